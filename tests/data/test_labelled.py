"""Data for classification and regression."""

import json

import datasets
import pytest
from samples import counts, write

from longconvert.data.splits import EVALUATION_SPLITS
from longconvert.tasks.classification.reading import read_labelled


def labelled(*labels, **keywords):
    return read_labelled([{"text": f"text {i}", "label": label} for i, label in enumerate(labels)], **keywords)


@pytest.mark.parametrize(
    ("cells", "given", "problem", "names", "labels"),
    [
        (["pos", " neg", "", "NA"], None, "single", ["NA", "neg", "pos"], [["pos"], ["neg"], ["NA"]]),
        ([10, "2", 2.0, "NaN"], None, "single", ["2", "10"], [["10"], ["2"], ["2"]]),
        (["10.0", "2E+00", "#N/A"], None, "single", ["2", "10"], [["10"], ["2"]]),
        (["250", "250.0", "250.00"], None, "single", ["250", "250.0", "250.00"], [["250"], ["250.0"], ["250.00"]]),
        (["1.1", "1.10", "01"], "single", "single", ["01", "1.1", "1.10"], [["1.1"], ["1.10"], ["01"]]),
        ([1, -1], None, "single", ["-1", "1"], [["1"], ["-1"]]),
        (["Food, drink", "Cars"], None, "single", ["Cars", "Food, drink"], [["Food, drink"], ["Cars"]]),
        ([["b", "a"], [], None], None, "multi", ["a", "b"], [["b", "a"], []]),
        (["['a', 'b']", "['a' 'c']", "[]"], None, "multi", ["a", "b", "c"], [["a", "b"], ["a", "c"], []]),
        (["a; b", "a|c", ""], "multi", "multi", ["a", "b", "c"], [["a", "b"], ["a", "c"], []]),
        ([[0, 1, 1], [0, 0, 0]], None, "multi", ["0", "1", "2"], [["1", "2"], []]),
        ([0.5, 1], "single", "single", ["0.5", "1"], [["0.5"], ["1"]]),
    ],
)
def test_classes(cells, given, problem, names, labels):
    data = labelled(*cells, problem=given)
    assert (data.problem, data.label_names, list(data.examples["labels"])) == (problem, names, labels)
    assert counts(data.notes).get("examples_without_a_label_left_out", 0) == len(cells) - len(labels)


@pytest.mark.parametrize(
    ("cells", "given", "values"),
    [(["1.5", 2, "n/a", "-3e-1"], None, [1.5, 2, -0.3]), (["1,5", "4", "1,234.5"], "regression", [1.5, 4, 1234.5])],
)
def test_regression(cells, given, values):
    data = labelled(*cells, problem=given)
    assert (data.problem, data.label_names, list(data.examples["value"])) == ("regression", [], values)


@pytest.mark.parametrize(
    ("cells", "given", "message"),
    [
        ([-1, -1], None, "no labels"),
        (["", None], None, "no labels"),
        ([[], []], None, "no labels"),
        ([-1.0, -1.0], "regression", "no labels"),
        (["a,b", "a"], None, "--problem single, multi or regression"),
        (["1,5", "2,25"], None, "--problem single, multi or regression"),
        (["1.1", "1.2", "2.1"] * 10, None, "'1.1' could be one class, several or a number"),
        ([401.9, 250.01, 428] * 3, None, "--problem single, multi or regression"),
        (["1,234"], "regression", "thousands or decimals"),
        ([0.5, 1.5, "about 2"], None, "row 3: the label must be a number"),
        ([["a", "b"]], "single", "--problem multi"),
    ],
)
def test_labels_that_are_missing_or_unclear_are_refused(cells, given, message):
    with pytest.raises(ValueError, match=message):
        labelled(*cells, problem=given)


@pytest.mark.parametrize(
    ("labels", "below"),
    [
        ([1, 0, 1], [("Total", 2)]),
        ([0.25, 1.5, 0.75], [("GRAND TOTAL:", 2.5), ("Average", 0.83)]),
        ([1, 2, 0, 2, 1, 2], [("Gesamt", 8)]),
        ([1, 0, 1], [("Mean", "0,67")]),
    ],
)
def test_a_row_of_totals_is_left_out_and_named(labels, below):
    rows = [*((f"text {index}", label) for index, label in enumerate(labels)), *below]
    data = read_labelled([{"text": text, "label": label} for text, label in rows])
    assert list(data.examples["text"]) == [f"text {index}" for index in range(len(labels))]
    assert data.notes["rows_of_totals_left_out"] == {"count": len(below), "example": f"The data, row {len(labels) + 1}"}


def test_examples_that_only_resemble_totals_stay():
    rows = [("Average", 3), ("bad", 1), ("Total rubbish", 0), ("good", 4), ("Average", 3), ("Total", "firm")]
    assert len(read_labelled([{"text": text, "label": label} for text, label in rows]).examples) == len(rows)


def test_repeated_decimals_that_are_measurements():
    assert labelled(*[3.799999952, 2.5] * 5).problem == "regression"
    assert read_labelled([{"text": "a", "rating": stars} for stars in ["3,5", 2] * 5]).problem == "regression"


def test_a_full_export_of_label_studio(tmp_path):
    def task(text, *annotations):
        results = [{"result": [{"type": "choices", "value": {"choices": [name]}}]} for name in annotations]
        return {"id": 1, "data": {"text": text}, "annotations": results, "predictions": [], "meta": {}}

    write(tmp_path, {"project.json": json.dumps([task("a", "pos"), task("b"), task("c", "pos", "neg")])})
    data = read_labelled(tmp_path / "project.json")
    assert (data.problem, list(data.examples["labels"])) == ("single", [["pos"], ["neg"]])


@pytest.mark.parametrize("slip", ["Good", "good.", "\uff47ood"])
def test_labels_that_look_alike_are_kept_apart_only_on_request(slip):
    with pytest.raises(ValueError, match=r"look alike.*--problem single"):
        labelled("good", slip)
    assert set(labelled("good", slip, "café", "cafe\u0301", problem="single").label_names) == {"good", slip, "café"}


def test_a_class_label_keeps_its_names_and_order(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["z", "unseen", "a"]))
    train, test = (
        datasets.Dataset.from_dict({"text": list("abc"), "label": labels}, features)
        for labels in ([2, 0, -1], [-1] * 3)
    )
    train.to_parquet(tmp_path / "data.parquet")
    for source in (datasets.DatasetDict(train=train, test=test), tmp_path / "data.parquet"):
        data = read_labelled(source)
        assert (data.label_names, list(data.examples["labels"])) == (["z", "unseen", "a"], [["a"], ["z"]])
    with pytest.raises(ValueError, match=r"no labels.*--split"):
        read_labelled(datasets.DatasetDict(train=train, test=test), splits=EVALUATION_SPLITS)


def test_a_column_for_each_label(tmp_path):
    write(tmp_path, {"data.csv": "comment,rude,spam,rare\na,1,1.0,0\nb,0,,0\nc,-1,-1,-1\n"})
    data = read_labelled(tmp_path / "data.csv", label_column="rude, Spam,rare")
    assert (data.problem, data.label_names) == ("multi", ["rare", "rude", "spam"])
    assert list(data.examples["labels"]) == [["rude", "spam"], []]


def test_columns_are_found_or_chosen():
    def texts(record, **keywords):
        example = read_labelled([record], **keywords).examples[0]
        return example["text"], example["pair"], *example["labels"]

    assert texts({"Premise": "a", "Hypothesis": "b", "Gold Label": "x"}) == ("a", "b", "x")
    assert texts({"text": "a", "text_pair": "b", "class": "x"}) == ("a", "b", "x")
    unclear = {"question": "a", "passage": "b", "label": "x", "category": "y"}
    with pytest.raises(ValueError, match=r"`label` and `category`.*--label-column"):
        texts(unclear)
    with pytest.raises(ValueError, match=r"`question` and `passage`.*--text-column"):
        texts(unclear, label_column="category")
    with pytest.raises(ValueError, match=r"no `other` column; found question, passage.*--pair-column"):
        texts(unclear, label_column="category", pair_column="other")
    assert texts(unclear, label_column="category", pair_column="passage") == ("a", "b", "y")


def test_a_subfolder_for_each_class(tmp_path):
    files = {"train/pos/1.txt": "a", "train/neg/deep/2.md": "b", "train/neg/3.txt": "", "train/urls.txt": "c"}
    write(tmp_path, files | {"test/pos/1.txt": "d"})
    for data in (read_labelled(tmp_path), read_labelled(tmp_path / "train")):
        assert [(example["text"], example["labels"]) for example in data.examples] == [("b", ["neg"]), ("a", ["pos"])]
        assert counts(data.notes) == {"unreadable_files_left_out": 1, "files_in_no_class_left_out": 1}
    assert list(read_labelled(tmp_path, splits=EVALUATION_SPLITS).examples["text"]) == ["d"]
    with pytest.raises(ValueError, match="subfolder of documents for each class"):
        read_labelled(tmp_path / "test/pos")


def test_real_reviews(data):
    sizes = [len(read_labelled(data / "reviews", splits=splits).examples) for splits in (["train"], EVALUATION_SPLITS)]
    assert sizes == [600, 400]
