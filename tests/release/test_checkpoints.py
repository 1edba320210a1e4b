"""A checkpoint that a release saved opens whole, with the outputs that it had."""

import json
import runpy
from pathlib import Path

import history
import pytest
import snapshots
import tiny
import transformers
from safetensors.torch import save_file

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.verification.shipped_code import check_code

HERE = Path(__file__).parent
RELEASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("*/checkpoints.json"))}

CASES = [(release, name) for release in RELEASES for name in RELEASES[release]]
# One of each kind of model, with settings that a later default could overrule. The others are left out of CI.
TYPICAL = (
    "bert-pairs",
    "bert-reranker",
    "bert-linear-window",
    "roberta",
    "deberta-v3",
    "pegasus",
    "t5-encoder",
    "gpt2",
)


def rebuild(release, name, folder):
    """Write a checkpoint as the release saved it, but for its code."""
    saved = RELEASES[release][name]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(saved["config"]))
    model = tiny.auto(saved["head"]).from_config(transformers.AutoConfig.from_pretrained(folder))
    tensors = snapshots.seeded_weights(model)
    assert snapshots.tensor_digest(tensors) == saved["tensors"]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return saved


@pytest.mark.parametrize(("release", "name"), CASES)
def test_checkpoints_open_whole_and_keep_their_outputs(release, name, tmp_path):
    saved = rebuild(release, name, tmp_path / "old")
    model, info = tiny.auto(saved["head"]).from_pretrained(tmp_path / "old", output_loading_info=True)
    assert not any(info.values())
    assert snapshots.outputs(model) == pytest.approx(saved["outputs"], abs=1e-4)


@pytest.mark.parametrize(
    ("release", "name"), [pytest.param(*case, marks=() if case[1] in TYPICAL else pytest.mark.slow) for case in CASES]
)
def test_checkpoints_keep_their_outputs_when_saved_or_converted_again(release, name, tmp_path):
    saved = rebuild(release, name, tmp_path / "old")
    expected = pytest.approx(saved["outputs"], abs=1e-4)
    auto = tiny.auto(saved["head"])
    auto.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "saved")
    assert snapshots.outputs(auto.from_pretrained(tmp_path / "saved")) == expected
    longconvert.convert(tmp_path / "old", tmp_path / "converted")
    assert snapshots.outputs(auto.from_pretrained(tmp_path / "converted")) == expected


@pytest.mark.parametrize(("release", "version"), [("a34990a", "0.1.0"), ("a8041e3", "0.2.0")])
def test_a_releases_code_is_recognised_unless_edited_or_mixed(release, version, tmp_path):
    folder = tmp_path / "old"
    rebuild(release, "roberta", folder)
    history.copy_folder(release, "longconvert/modeling", folder)
    check = check_code(Checkpoint(folder))
    assert check.passed and check.detail.endswith(f"exactly the code of longconvert {version}")

    [other] = {"a34990a", "a8041e3"} - {release}
    (folder / "dropout.py").write_bytes(history.read(other, "longconvert/modeling/dropout.py"))
    assert check_code(Checkpoint(folder)).detail.startswith("dropout.py is not")
    (folder / "attention.py").write_text("print('edited')\n")
    with pytest.raises(ValueError, match=r"attention\.py.*--trust-remote-code"):
        longconvert.verify(folder)


def test_a_releases_joined_file_is_recognised_unless_edited(tmp_path):
    folder = tmp_path / "old"
    rebuild("3cdf82e", "roberta-global-blocks", folder)
    history.copy_folder("3cdf82e", "longconvert/modeling", tmp_path / "modeling")
    code = runpy.run_path(tmp_path / "modeling/joining.py")["join"]("modeling_long_roberta", "qa_pipeline")
    (folder / "modeling_long_roberta.py").write_text(code, encoding="utf-8")
    check = check_code(Checkpoint(folder))
    assert check.passed and check.detail.endswith("exactly the code of longconvert 0.3.0")
    (folder / "modeling_long_roberta.py").write_text(code + "print('edited')\n", encoding="utf-8")
    assert check_code(Checkpoint(folder)).passed is None
