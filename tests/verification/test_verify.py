"""The checks of a checkpoint."""

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import edit_config


def test_verify_passes_and_then_sees_each_fault(tmp_path, cli):
    folder = tiny.checkpoint(tmp_path, "bert", "QuestionAnswering")
    report = cli("verify", folder, "--json").json
    assert [(check["name"], check["passed"]) for check in report["checks"]] == [
        (name, True) for name in ("weights", "source", "oracle", "alone", "full_length")
    ]
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["qa_outputs.bias"] += 0.01
    tensors["bert.embeddings.position_embeddings.weight"][-1] = torch.nan
    save_file(tensors, folder / "model.safetensors")
    report = cli("verify", folder, "--json", status=1).json
    assert {"source", "full_length"} <= {check["name"] for check in report["checks"] if not check["passed"]}
    (folder / "plan.py").write_text("raise SystemExit")
    assert "plan.py" in cli("verify", folder, status=1).err
    assert "longconvert convert" in cli("verify", tmp_path / "source", status=1).err


def test_a_later_format_is_refused(tmp_path):
    folder = tiny.checkpoint(tmp_path)
    edit_config(folder, longconvert={"format_version": 99})
    with pytest.raises(ValueError, match="upgrade longconvert"):
        transformers.AutoModel.from_pretrained(folder)
