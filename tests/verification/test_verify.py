"""The checks of a checkpoint."""

import json
import shutil

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import edit_config

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.verification import verify
from longconvert.verification.shipped_code import check_code


@pytest.fixture
def in_one_process(monkeypatch):
    """Leaves out the checks that start another process."""
    monkeypatch.setattr(verify, "check_standalone", lambda folder, model: [])


def test_each_check_passes_or_sees_its_fault(tmp_path, cli):
    folder = tiny.checkpoint(tmp_path, "bert", "QuestionAnswering")
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["qa_outputs.bias"] += 0.01
    tensors["bert.embeddings.position_embeddings.weight"][-1] = torch.nan
    save_file(tensors, folder / "model.safetensors")
    report = cli("verify", folder, "--json", status=1).json
    verdicts = {check["name"]: check["passed"] for check in report["checks"]}
    assert verdicts == {
        "weights": True,
        "source": False,
        "oracle": False,
        "code": True,
        "alone": True,
        "full_length": False,
    }
    assert "longconvert convert" in cli("verify", tmp_path / "source", status=1).err


@pytest.mark.parametrize(
    ("family", "head"), [("t5", "TextEncoding"), ("t5", "TokenClassification"), ("deberta-v2/v3", ""), ("gpt2", "")]
)
def test_a_model_without_an_encoders_position_table_passes_without_a_sweep(family, head, tmp_path, in_one_process):
    report = longconvert.verify(tiny.checkpoint(tmp_path, family, head))
    assert report.passed and report.sweep is None


def test_a_picture_replaces_no_file_unasked(qa_model, tmp_path, cli, in_one_process):
    picture = tmp_path / "sweep.svg"
    picture.write_text("mine")
    assert "--overwrite" in cli("verify", qa_model, "--plot", picture, status=1).err
    assert picture.read_text() == "mine"
    shown = cli("verify", qa_model, "--plot", picture, "--overwrite").out
    assert "modeling_long_bert.py is exactly the code of" in shown and "FAILED" not in shown
    assert "<svg" in picture.read_text()


@pytest.mark.parametrize(
    ("name", "change", "stranger"),
    [
        ("modeling_long_bert.py", "print('edited')\n", "modeling_long_bert.py"),
        ("custom_generate/generate.py", "", "generate.py"),
        ("config.json", {"auto_map": {"AutoModel": "someone/else--modeling.Model"}}, "someone/else"),
        ("config.json", {"custom_pipelines": {"question-answering": {"impl": "other.Pipeline"}}}, "other.py"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["other.Tokenizer", None]}}, "other.py"),
        ("modules.json", '[{"type": "installed.Module", "path": ""}]', "installed.Module"),
    ],
)
def test_code_that_no_release_wrote_is_named_and_not_run(name, change, stranger, qa_model, tmp_path):
    folder = shutil.copytree(qa_model, tmp_path / "model")
    (folder / "other.py").write_text("raise SystemExit")
    assert check_code(Checkpoint(folder)).passed  # Nothing leads to that file yet.
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(change if isinstance(change, str) else json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=f"{stranger}.*--trust-remote-code"):
        longconvert.verify(folder)


def test_line_ends_do_not_count_and_missing_code_fails(qa_model, tmp_path):
    folder = shutil.copytree(qa_model, tmp_path / "model")
    path = folder / "modeling_long_bert.py"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert check_code(Checkpoint(folder)).passed
    path.unlink()
    assert check_code(Checkpoint(folder)).passed is False


def test_a_later_format_is_refused(tmp_path):
    folder = tiny.checkpoint(tmp_path)
    edit_config(folder, longconvert={"format_version": 99})
    with pytest.raises(ValueError, match="upgrade longconvert"):
        transformers.AutoModel.from_pretrained(folder)


def test_rounding_that_a_model_magnifies_is_no_fault():
    source = tiny.source("modernbert", num_hidden_layers=6, max_position_embeddings=128)
    for layer in source.layers:
        layer.attn.Wqkv.weight.data *= 6
    model = tiny.convert(source, max_length=600)
    assert not verify._against_oracle(model).passed
    assert verify._beyond_rounding(verify._against_oracle, model).passed
    assert model.dtype == torch.float32
