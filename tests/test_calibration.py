"""Choosing settings on the user's data."""

import datasets
import examples
import pytest
import tiny
import transformers
from tiny import table

import longconvert


@pytest.mark.parametrize("head", ["QuestionAnswering", "MaskedLM"])
def test_calibration_keeps_the_best_and_records_the_scores(head, tmp_path, cli):
    source = tiny.save(tiny.source("bert", head), tmp_path / "source")
    data = tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows())
    flags = ["--max-length", 128, "--window", 8, "--calibrate", data, "--json"]
    record = cli("convert", source, tmp_path / "long", *flags).json["calibration"]
    saved = transformers.AutoConfig.from_pretrained(tmp_path / "long").longconvert
    assert saved["calibration"] == record
    assert len({candidate["loss"] for candidate in record["candidates"]}) > 2
    assert record["chosen"] == min(record["candidates"], key=lambda candidate: candidate["loss"])["settings"]
    assert saved | record["chosen"] | {"window": 8} == saved
    hurried = longconvert.convert(source, tmp_path / "hurried", calibrate=data, calibrate_seconds=1e-3)["calibration"]
    assert (hurried["examples"], hurried["chosen"]) == (1, {})


def test_calibration_leaves_a_long_source_its_positions(tmp_path):
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"), max_length=128, skip_late_rows=True)
    table(model.bert).data[40] += 1
    source, data = tiny.save(model, tmp_path / "source"), tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(4))
    record = longconvert.convert(source, tmp_path / "long", calibrate=data)["calibration"]
    tried = {name for candidate in record["candidates"] for name in candidate["settings"]}
    assert tried == {"window", "global_sharpness"}


def test_calibration_reads_the_training_split_unless_another_is_chosen(tmp_path):
    source = tiny.save(tiny.source("bert", "QuestionAnswering"), tmp_path / "source")
    sizes = {"train": 3, "validation": 2, "test": 1}
    splits = {name: datasets.Dataset.from_list(tiny.qa_rows(size, words=90)) for name, size in sizes.items()}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "data")
    for asked, name in ((None, "train"), ("test", "test")):
        record = longconvert.convert(source, tmp_path / name, calibrate=tmp_path / "data", split=asked).calibration
        assert (record["split"], record["examples"]) == (name, sizes[name])


@pytest.mark.parametrize(
    ("task", "family", "head", "labels"),
    [
        ("classify", "bert", "SequenceClassification", ["copper", "forest", "silver"]),
        ("tag", "bert", "TokenClassification", ["O", "B-PLACE", "I-PLACE"]),
        ("summarize", "bart", "Seq2SeqLM", ["a"]),
    ],
)
def test_the_other_heads_are_calibrated_on_their_own_data(task, family, head, labels, tmp_path):
    source = tiny.save(tiny.source(family, head, id2label=dict(enumerate(labels))), tmp_path / "source")
    data = tiny.write_lines(tmp_path / "data.jsonl", examples.TASKS[task][0](3))
    record = longconvert.convert(source, tmp_path / "long", max_length=128, window=8, calibrate=data).calibration
    assert record["examples"] == 3
    assert len({candidate["loss"] for candidate in record["candidates"]}) > 2


@pytest.mark.parametrize("head", ["", "TokenClassification", "QuestionAnswering"])
def test_without_labels_calibration_seeks_agreement_with_the_source(head, tmp_path, caplog):
    source = tiny.save(tiny.source("bert", head), tmp_path / "source")
    data = tiny.write_lines(tmp_path / "data.jsonl", [row | {"question": "where?"} for row in examples.texts(3)])
    record = longconvert.convert(source, tmp_path / "long", max_length=128, calibrate=data).calibration
    assert (record["metric"], record["examples"], "without labels" in caplog.text) == ("disagreement", 3, True)
    # The one model that took each candidate's settings in turn scored as that candidate's own conversion does.
    last = record["candidates"][-1 if head == "QuestionAnswering" else -2]
    options = {"max_length": 128, "calibrate": data, **last["settings"]}
    alone = longconvert.convert(source, tmp_path / "last", **options).calibration["candidates"][0]
    assert alone["loss"] == pytest.approx(last["loss"]) != record["candidates"][0]["loss"]
