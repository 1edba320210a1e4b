"""The scripts behind the manual's figures still run."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import tiny
from examples import loosely_answered

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Runs a script in this process, and returns the words of each line that it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(name, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        return [line.split() for line in capsys.readouterr().out.splitlines() if line]

    return run


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_quality_scores_each_example_once(script, mlm_model):
    Path("data.txt").write_text(tiny.text(2000))
    words = ["mlm", mlm_model.with_name("source"), "data.txt", "--length=256", "--results=results.jsonl"]
    words += ["--systems", "chunks", '{"window": 16}']
    script("quality.py", *words, "--examples=2")
    _, chunks, converted = script("quality.py", *words, "--examples=3")
    assert (chunks[:3], converted[:3]) == (["chunks", "32", "3"], ['{"window":', "16}", "3"])
    assert len(lines_of("results.jsonl")) == 6


def test_a_conversion_is_no_baseline_whatever_its_recipe_is_called(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    best_baseline = runpy.run_path(str(SCRIPTS / "finetuning.py"))["best_baseline"]
    totals = {"source-chunks, skim": 58, "source-chunks, chunks 256": 56, "skim-512, retrieval 256": 53}
    rows = [{"system": system, "total": total} for system, total in totals.items()]
    assert best_baseline(rows) == "source-chunks, chunks 256"


def test_finetuning_sets_the_conversion_against_its_best_baseline(script, tmp_path):
    source = tiny.save(tiny.source("bert", "QuestionAnswering", max_position_embeddings=384), "source")
    data = tiny.write_lines(tmp_path / "data.jsonl", loosely_answered(tiny.qa_rows(2)))
    recipes = ["source-chunks", "skim-1024"]
    lines = script("finetuning.py", source, data, data, "run", "--seconds=1e-9", "--length=512", "--recipes", *recipes)
    assert [run["recipe"] for run in lines_of("run/training.jsonl")] == recipes
    assert "source-chunks," in lines[-8]
    assert [line[:3] for line in lines[-2:]] == [["skim-1024,", "skim", "2"], ["skim-1024,", "converted", "2"]]


def test_skimming_gives_the_share_of_answers_that_it_keeps(script, qa_model, tmp_path):
    context = "hill stone. " * 800 + "the copper castle. " + "hill stone. " * 800 + "silver."
    answers = {"which castle?": "copper", "what castle?": "silver"}
    rows = [{"question": question, "context": context, "answer": answer} for question, answer in answers.items()]
    ((_, *words),) = script("skimming.py", qa_model, tiny.write_lines(tmp_path / "data.jsonl", rows))
    assert words[:3] == ["2", "questions;", "50.0%"]


def test_statements_are_scored_beside_the_commonest_label(script, tmp_path):
    labels = {"id2label": dict(enumerate(["contradiction", "neutral", "entailment"]))}
    model = tiny.checkpoint(tmp_path, "bert", "SequenceClassification", labels)
    choices = {"a": "Entailment", "b": "Entailment", "c": "NotMentioned"}
    annotations = {key: {"choice": choice, "spans": []} for key, choice in choices.items()}
    contract = {"text": tiny.text(9), "spans": [], "annotation_sets": [{"annotations": annotations}]}
    statements = {key: {"hypothesis": f"river {key}"} for key in choices}
    Path("dev.json").write_text(json.dumps({"documents": [contract], "labels": statements}))
    *_, always, _ = script("statements.py", model.with_name("source"), model, "dev.json")
    assert always == ["always", "entailment", "accuracy", "66.7", "macro", "F1", "40.0"]
