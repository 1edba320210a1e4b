"""`train --push-to-hub`, against a stand-in Hub."""

import pytest
import tiny
from examples import QUICK

import longconvert


def test_a_run_that_fails_creates_nothing(hub, qa_model, tmp_path, cli):
    command = ["train", "qa", qa_model, tmp_path / "tuned", "--push-to-hub", "--data", tmp_path / "data.jsonl"]
    assert "data.jsonl" in cli(*command, status=1).err
    tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(2))
    assert "may not make a repository" in cli(*command, "--hub-model-id", "others/model", status=1).err
    hub.role = "read"
    assert "may only read" in cli(*command, status=1).err
    assert not (tmp_path / "tuned").exists()
    hub.role = "write"
    assert "diverged" in cli(*command, "--learning-rate", 1e30, status=1).err
    assert not hub.repos


def test_every_save_uploads_what_push_would(hub, qa_model, tmp_path, cli):
    data = tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(2))
    flags = ["--max-steps", 2, "--save-steps", 1, "--push-to-hub", "--hub-strategy", "every_save", "--public"]
    out = cli("train", "qa", qa_model, tmp_path / "tuned", "--data", data, *flags).out
    assert f"which is public: {hub.url}/me/tuned" in out
    assert len(hub.commits) == 3
    assert set(hub.repos["me/tuned"]) == set(longconvert.push(tmp_path / "tuned", "me/tuned", dry_run=True).files)
    assert not any(str(tmp_path).encode() in content for content in hub.repos["me/tuned"].values())


def test_another_model_in_the_repository_is_found_before_training(hub, mlm_model, tmp_path):
    longconvert.push(mlm_model, "me/tuned")
    with pytest.raises(FileExistsError, match="another model"):
        longconvert.train_qa(mlm_model, tmp_path / "tuned", tiny.qa_rows(2), push_to_hub=True, **QUICK)
    assert not list((tmp_path / "tuned").iterdir())


def test_a_new_run_of_the_same_model_replaces_the_earlier_one(hub, example_for, tmp_path):
    model, data = example_for("classify")
    for name in ("first", "second"):
        longconvert.train_classify(model, tmp_path / name, data, push_to_hub=True, hub_model_id="me/model", **QUICK)
    assert len(hub.commits) == 2


def test_a_public_repository_is_refused_before_training(hub, qa_model, tmp_path):
    hub.repos["me/tuned"] = {}
    hub.private["me/tuned"] = False
    with pytest.raises(ValueError, match="pass --public"):
        longconvert.train_qa(qa_model, tmp_path / "tuned", tiny.qa_rows(2), push_to_hub=True, **QUICK)
    assert not hub.commits
    assert not (tmp_path / "tuned").exists()
