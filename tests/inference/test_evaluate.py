"""`evaluate`: which examples it scores, and what it says beside the score."""

import csv
import json
import random
import shutil

import datasets
import examples
import numpy as np
import pytest
import tiny
from examples import QUICK

import longconvert
from longconvert.checkpoints.checkpoint import TRAINED_ON_FILE, Checkpoint
from longconvert.tasks.core.outcomes import Outcome, paired_interval
from longconvert.tasks.core.reader import reader_of
from longconvert.tasks.core.sampling import connected_groups, split_indices
from longconvert.tasks.core.task import Task
from longconvert.tasks.table import TASKS

ROWS = examples.labelled(30)


@pytest.fixture(scope="module")
def trained(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    return folder, longconvert.train_classify(classifier, folder, ROWS, **QUICK)


def test_the_training_file_scores_its_held_out_part_as_the_card_does(trained, tmp_path, cli):
    model, training = trained
    data = tiny.write_lines(tmp_path / "data.jsonl", ROWS)
    report = cli("evaluate", "classify", model, "--data", data, "--json").json
    assert (report["examples"], report["trained_on_left_out"]) == (3, 27)
    assert report["accuracy"] == training.metrics["accuracy"]
    assert "27 examples that the model was trained on" in cli("evaluate", "classify", model, "--data", data).out
    for everything in ({"split": "train"}, {"include_trained": True}):
        assert longconvert.evaluate_classify(model, data, **everything).examples == 30


def test_a_document_is_known_in_another_file_and_by_a_longer_conversion(trained, tmp_path):
    longconvert.convert(trained[0], tmp_path / "longer", max_length=256)
    respaced = [row | {"text": row["text"].replace(" ", "\r\n", 2) + " "} for row in reversed(ROWS)]
    assert longconvert.evaluate_classify(tmp_path / "longer", respaced + examples.labelled(4, seed=1)).examples == 7


def test_the_record_holds_no_text_and_is_not_pushed(trained):
    assert set((trained[0] / TRAINED_ON_FILE).read_text()) <= set("0123456789abcdef\n")
    assert TRAINED_ON_FILE not in longconvert.push(trained[0], "ann/model", dry_run=True).files


def downloaded(model, folder):
    for name in longconvert.push(model, "ann/model", dry_run=True).files:
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(model / name, folder / name)
    return folder


def test_a_downloaded_model_knows_its_whole_training_data_and_no_single_document(trained, tmp_path):
    model = downloaded(trained[0], tmp_path / "model")
    checksums = (trained[0] / TRAINED_ON_FILE).read_bytes().split()
    assert not any(checksum in path.read_bytes() for path in model.iterdir() for checksum in checksums)
    longconvert.convert(model, tmp_path / "longer", max_length=256)
    for folder in (model, tmp_path / "longer"):
        report = longconvert.evaluate_classify(folder, ROWS[::-1])
        assert (report.examples, report.trained_on_left_out) == (3, 27)
        assert report.accuracy == trained[1].metrics["accuracy"]
    with pytest.raises(ValueError, match="--split train"):
        longconvert.evaluate_classify(model, datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS[:9])))


def test_only_a_train_split_or_a_missing_split(classifier, trained):
    only_train = datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS))
    assert longconvert.evaluate_classify(trained[0], only_train).examples == 3
    with pytest.raises(ValueError, match="--split train"):
        longconvert.evaluate_classify(classifier, only_train)
    for data in (only_train, ROWS):
        with pytest.raises(ValueError, match="no split 'test'"):
            longconvert.evaluate_classify(classifier, data, split="test")


@pytest.mark.parametrize(
    ("task", "options"), [("qa", {"join_paragraphs": 500}), ("mlm", {"max_length": 100}), ("embed", {})]
)
def test_data_that_was_all_trained_on_is_refused(task, options, example_for, tmp_path):
    model, data = example_for(task)
    if task == "qa":
        data = [row | {"title": "one article"} for row in tiny.qa_rows(4)]
    getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", data, **QUICK | {"eval_strategy": "no"})
    with pytest.raises(ValueError, match="was trained on every document"):
        getattr(longconvert, f"evaluate_{task}")(tmp_path / "tuned", data, **options)
    with pytest.raises(ValueError, match="was trained on every document"):
        getattr(longconvert, f"evaluate_{task}")(downloaded(tmp_path / "tuned", tmp_path / "copy"), data)


def test_the_documents_lengths_are_reported(classifier, tmp_path, cli):
    rows = [{"text": "hill " * words, "label": "copper"} for words in (8, 8, 38, 198)]
    data = tiny.write_lines(tmp_path / "data.jsonl", rows)
    assert longconvert.evaluate_classify(classifier, data).lengths == {
        **{"documents": 3, "shortest": 10, "median": 40, "longest": 200},
        **{"source_length": 32, "over_source_length": 2, "max_length": 128, "over_max_length": 1},
    }
    assert "10 to 200 tokens" in cli("evaluate", "classify", classifier, "--data", data).out


@pytest.mark.parametrize("count", [3, 19])
def test_a_few_examples_get_no_interval(count, classifier, tmp_path, cli):
    data = tiny.write_lines(tmp_path / "data.jsonl", ROWS[:count])
    command = ["evaluate", "classify", classifier, "--data", data, "--baseline", classifier.with_name("source")]
    assert "interval" not in json.dumps(cli(*command, "--json").json)
    assert "too few examples" in cli(*command).out


def test_the_interval_is_paired_and_as_wide_as_theory_says():
    generator = np.random.default_rng(0)
    theirs = generator.normal(50, 30, 400)
    gains = generator.normal(2, 1, 400)
    interval = paired_interval(list(map(Outcome, theirs + gains)), list(map(Outcome, theirs)))
    margin = 1.96 * gains.std() / 20
    assert interval == pytest.approx([gains.mean() - margin, gains.mean() + margin], abs=0.1 * margin)


def test_examples_that_are_joined_through_others_stay_on_one_side():
    groups = connected_groups([["a"], ["b"], ["c"], ["d"], ["e"], ["f"], ["g", "a"], ["b", "g"]])
    assert groups[0] == groups[1] == groups[6] == groups[7]
    assert len(set(groups)) == 5
    training, held_out = split_indices(groups)
    assert held_out
    assert not {groups[index] for index in training} & {groups[index] for index in held_out}


@pytest.mark.parametrize("seed", range(3))
def test_no_document_of_a_search_is_on_both_sides(seed, mlm_model):
    chance = random.Random(seed)
    rows = [
        {"query": f"q{index}", "positive": [f"d{index}", f"d{chance.randrange(200)}"], "negative": f"d{index + 1}"}
        for index in range(60)
    ]
    reader = reader_of(Task(TASKS["embed"], Checkpoint(mlm_model), TASKS["embed"].options()))
    training, held_out = reader.split(reader.read(rows, ["train"]))
    trained = {index for query in training.queries for index in query["relevant"] + query["irrelevant"]}
    assert len(held_out.queries) >= 6
    assert not trained & {index for query in held_out.queries for index in query["relevant"]}


def test_each_questions_outcome_is_written_and_never_over_the_data(qa_model, tmp_path):
    data = tiny.write_lines(tmp_path / "data.jsonl", examples.loosely_answered(tiny.qa_rows(3)))
    report = longconvert.evaluate_qa(qa_model, data, output=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    assert [record["id"] for record in records] == ["0", "1", "2"]
    assert np.mean([float(record["f1"]) for record in records]) == pytest.approx(report.f1)
    assert {"gold_answers", "answer"} <= records[0].keys()
    with pytest.raises(FileExistsError):
        longconvert.evaluate_qa(qa_model, data, output=tmp_path / "out.csv")
    with pytest.raises(ValueError, match="is also an input"):
        longconvert.evaluate_qa(qa_model, data, output=data, overwrite=True)
