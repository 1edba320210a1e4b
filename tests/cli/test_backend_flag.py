"""`--backend`, and the reports' word on which back end ran."""

import json

import pytest
import tiny

from longconvert.backends.cpu.library import library

DEFAULT = "cpu" if library() else "sdpa"


@pytest.fixture
def commands(qa_model, tmp_path):
    data, text = tmp_path / "qa.jsonl", tmp_path / "text.txt"
    data.write_text("\n".join(map(json.dumps, tiny.qa_rows(4))))
    text.write_text(tiny.text(60, 0))
    return {
        "predict": [
            "predict",
            qa_model,
            text,
            "--question",
            "where?",
            "--output",
            tmp_path / "out.jsonl",
            "--overwrite",
        ],
        "evaluate": ["evaluate", "qa", qa_model, "--data", data],
        "train": ["train", "qa", qa_model, tmp_path / "tuned", "--data", data, "--max-steps", 1, "--use-cpu"],
    }


@pytest.mark.parametrize(
    ("command", "backend"), [("predict", None), ("predict", "sdpa"), ("evaluate", "sdpa"), ("train", "sdpa")]
)
def test_the_report_names_the_back_end_that_ran(command, backend, commands, cli):
    flags = ["--backend", backend] if backend else ["--device", "cpu"]
    assert cli(*commands[command], *flags, "--json").json["backend_used"] == (backend or DEFAULT)


def test_a_back_end_that_did_none_of_the_work_is_not_named(commands, cli, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    done = cli(*commands["predict"], "--backend", "triton", "--device", "cpu", "--json")
    assert done.json["backend_used"] == "sdpa" and "SDPA did the work" in done.err


def test_an_unknown_back_end_and_an_unconverted_model_are_refused(commands, cli, tmp_path):
    assert "flex_attention" in cli(*commands["predict"], "--backend", "cuda", status=1).err
    commands["predict"][1] = tiny.save(tiny.source("bert", "QuestionAnswering"), tmp_path / "source")
    assert "converted models" in cli(*commands["predict"], "--backend", "triton", status=1).err
