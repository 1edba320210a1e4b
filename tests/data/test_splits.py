"""Which split is read: of a folder, of a dataset, and of one in the Hub's layout."""

import datasets
import pytest
from samples import counts, write

from longconvert.data.files import ReadOptions
from longconvert.data.splits import EVALUATION_SPLITS, choose_split, split_files
from longconvert.tasks.classification.reading import read_labelled

CARD = """---
configs:
- config_name: films
  data_files:
  - {split: train, path: films/a.jsonl}
  - {split: test, path: films/b.jsonl}
- config_name: books
  data_files:
  - {split: train, path: books/a.jsonl}
dataset_info:
- config_name: films
  features:
  - {name: text, dtype: string}
  - {name: label, dtype: {class_label: {names: [poor, good]}}}
  splits:
  - {name: train, num_examples: 1}
  - {name: test, num_examples: 1}
- config_name: books
---
"""


@pytest.mark.parametrize(
    ("names", "for_training", "for_evaluation"),
    [
        (["train.csv", "dev.csv", "test.csv"], "train", "validation"),
        (["data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"], "train", "test"),
        (["Training/a/1.txt", "Val/a/1.txt", "notes.txt"], "train", "validation"),
        (["eng.train", "eng.testa", "eng.testb"], "train", "validation"),
        (["trainset.csv", "testset.csv"], "train", "test"),
        (["reviewsTrain.csv", "reviewsTest.csv"], "train", "test"),
        (["training_data/train.csv", "training_data/test.csv"], "train", "test"),
        (["train_data.csv", "test_data.csv", "sample_submission.csv"], "train", "test"),
        (["data.csv", "test.csv"], "train", "test"),
        (["TrainData_v2.csv", "final_test.csv", "clean.py"], "train", "test"),
        (["train.jsonl"], "train", "train"),
        (["brief.txt", "blood-test.txt", "the-train-robbery.txt"], None, None),
        (["pos/test.txt", "neg/1.txt"], None, None),
        (["contest.txt", "constraint.txt"], None, None),
    ],
)
def test_splits_are_known_from_the_names_of_files(names, for_training, for_evaluation, tmp_path):
    write(tmp_path, dict.fromkeys(names, "a"))
    assert choose_split(tmp_path, ["train"]) == for_training
    assert choose_split(tmp_path, EVALUATION_SPLITS) == for_evaluation


@pytest.mark.parametrize(
    "names",
    [
        ["mytrainfile.csv", "myvalfile.jsonl", "notes.txt"],
        ["blood-test.csv", "xray.csv"],
        ["training_notes.csv", "data.csv"],
        ["train_and_test.csv", "dev.csv"],
        ["training_data/final_test.csv", "training_data/a.csv"],
        ["training/1.txt", "development/1.txt", "sales/1.txt"],
        ["car/1.txt", "train/1.txt"],
        ["wiki.train.txt", "wiki.test.txt", "notes.txt"],
        ["train-times.txt", "test-times.txt", *(f"{number}.txt" for number in range(30))],
    ],
    ids=lambda names: names[0],
)
def test_names_that_leave_a_doubt_stop_the_command(names, tmp_path):
    write(tmp_path, dict.fromkeys(names, "a"))
    for splits in (["train"], EVALUATION_SPLITS):
        with pytest.raises(ValueError, match=r"do not say which split .* belongs to.*--split all"):
            choose_split(tmp_path, splits)
    assert split_files(tmp_path, ReadOptions(["all"])) == (None, sorted(tmp_path / name for name in names))


def test_a_missing_split_lists_the_others(tmp_path):
    write(tmp_path, {"valid.txt": "a", "test.txt": "a"})
    with pytest.raises(ValueError, match="no split 'train'; its splits are test, validation"):
        choose_split(tmp_path, ["train"])


def test_splits_of_datasets(tmp_path):
    data = datasets.Dataset.from_list([{"text": "a"}])
    divided = datasets.DatasetDict(train=data, valid=data)
    divided.save_to_disk(tmp_path / "saved")
    assert choose_split(divided, EVALUATION_SPLITS) == choose_split(tmp_path / "saved", EVALUATION_SPLITS) == "valid"
    for plain in (data, [{"text": "a"}], write(tmp_path / "one", {"a.csv": "a"}), tmp_path / "one/a.csv"):
        assert choose_split(plain, EVALUATION_SPLITS) is None
        with pytest.raises(ValueError, match="no split 'test', nor any other"):
            choose_split(plain, ["test"])
    assert choose_split(write(tmp_path, {"my-test.csv": "a"}) / "my-test.csv", ["test"]) is None
    with pytest.raises(FileNotFoundError, match="does not exist"):
        choose_split(tmp_path / "absent.csv", ["train"])


def test_all_tables_of_a_split_are_read_and_named(tmp_path, caplog):
    files = {"train-1.csv": "text,label\nNA,007\n", "train-2.csv": "Label;Text\n8;b\n", "test.csv": "text,label\nc,9\n"}
    write(tmp_path, files | {"train.jsonl": '{"text": "d", "label": 8}', "extra.csv": "x"})
    with caplog.at_level("INFO", "longconvert"):
        data = read_labelled(tmp_path)
    assert list(data.examples["text"]) == ["NA", "b", "d"]
    assert data.label_names == ["007", "8"]
    assert counts(data.notes) == {"files_in_no_split_left_out": 1}
    line = caplog.messages[0].replace(f"{tmp_path}/", "")
    assert line.startswith("Read split: train; files: train-1.csv, train-2.csv, train.jsonl; header: row 1; columns: l")


@pytest.mark.parametrize(("training", "test"), [("train_data", "test_data"), ("imdbTrain", "imdbTest")])
def test_class_folders_within_split_folders(training, test, tmp_path):
    write(tmp_path, {f"{split}/{name}/blood-test.txt": split for split in (training, test) for name in ("pos", "neg")})
    for splits, text in ((["train"], training), (EVALUATION_SPLITS, test)):
        data = read_labelled(tmp_path, splits=splits)
        assert (data.label_names, list(data.examples["text"])) == (["neg", "pos"], [text, text])


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A dataset as the Hub holds it, whose training split fails if it is so much as prepared."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    files = {"films/a.jsonl": "{damaged", "films/b.jsonl": '{"text": "a", "label": 1}\n', "books/a.jsonl": "{}"}
    return write(tmp_path / "reviews", files | {"README.md": CARD})


@pytest.mark.parametrize("subset", [None, "plays"])
def test_the_subsets_are_shown(repository, subset):
    with pytest.raises(ValueError, match="subsets films, books; choose one with --subset"):
        read_labelled(repository, subset=subset)


def test_only_one_split_is_fetched(repository):
    assert choose_split(repository, EVALUATION_SPLITS, "films") == "test"
    data = read_labelled(repository, splits=EVALUATION_SPLITS, subset="films")
    assert (data.examples[0]["labels"], data.label_names) == (["good"], ["poor", "good"])
