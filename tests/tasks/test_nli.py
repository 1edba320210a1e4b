"""Statements and labels for NLI models."""

import csv

import pytest
import tiny
import torch
import transformers

import longconvert
from longconvert.tasks.nli.predicting import NLIPredictor

LABELS = ["CONTRADICTION", "neutral", "entailment"]


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    names = {"id2label": dict(enumerate(LABELS)), "label2id": {name: output for output, name in enumerate(LABELS)}}
    return tiny.checkpoint(tmp_path_factory.mktemp("nli"), "bert", "SequenceClassification", names)


def predict(model, folder, text, **options):
    (folder / "a.txt").write_text(text, encoding="utf-8")
    return longconvert.predict(model, folder / "a.txt", **options).records


def test_a_short_document_gets_what_the_pipelines_give_the_source(nli, tmp_path):
    source = str(nli.with_name("source"))
    text = tiny.text(12)
    (record,) = predict(nli, tmp_path, text, labels=["river", "hill"], hypothesis_template="the {}")
    expected = transformers.pipeline("zero-shot-classification", source)(
        text, ["river", "hill"], hypothesis_template="the {}"
    )
    assert record["scores"] == pytest.approx(dict(zip(expected["labels"], expected["scores"], strict=True)), abs=1e-5)
    assert record["label"] == expected["labels"][0]

    (record,) = predict(nli, tmp_path, text, statements=["the river"])
    expected = transformers.pipeline("text-classification", source, top_k=None)(
        {"text": text, "text_pair": "the river"}
    )
    assert record["scores"] == pytest.approx({item["label"]: item["score"] for item in expected}, abs=1e-5)


@pytest.fixture
def literal(monkeypatch):
    """A model that finds a statement entailed by its word `copper`, and contradicted by `silver` after that."""
    copper, silver = tiny.tokenizer().convert_tokens_to_ids(["copper", "silver"])

    def logits(self, model, windows):
        rows = []
        for window in windows:
            premise = window["input_ids"][window["column"] :][: window["size"]]
            statement = window["input_ids"][window["column"] + window["size"] :]
            holds = copper in premise and copper in statement
            rows.append([9.0 * (holds and silver in premise), 3.0, 6.0 * holds])
        return torch.tensor(rows)

    monkeypatch.setattr(NLIPredictor, "_logits", logits)


@pytest.mark.parametrize("skim", [None, 128])
@pytest.mark.parametrize(("fact", "label"), [("copper", "entailment"), ("copper silver", "CONTRADICTION")])
@pytest.mark.usefixtures("literal")
def test_a_late_sentence_decides_and_is_the_evidence(fact, label, skim, nli, tmp_path):
    filler = "The " + "river hill " * 9 + "stone. "
    sentence = f"The {'river hill ' * 9}{fact}."
    text = f"{filler * 30}{sentence} {filler * 3}"
    (tmp_path / "statements").write_text("the copper\r\n\r\nthe garden\r\n")
    decided, silent = predict(nli, tmp_path, text, statements_file=tmp_path / "statements", skim=skim)
    assert (decided["statement"], decided["label"], decided["sentence"]) == ("the copper", label, sentence)
    assert text[decided["start"] : decided["end"]] == sentence
    assert (silent["label"], silent["sentence"], silent["start"]) == ("neutral", None, None)


@pytest.mark.parametrize(
    ("whole", "best_sentence", "other_sentence", "label"),
    [
        (0, 1, 2, "entailment"),
        (2, 1, 1, "entailment"),
        (0, 0, 1, "CONTRADICTION"),
        (0, 1, 0, "neutral"),
        (1, 0, 0, "neutral"),
    ],
)
def test_one_sentence_can_entail_but_a_contradiction_needs_both_readings(
    whole, best_sentence, other_sentence, label, nli, tmp_path, monkeypatch
):
    copper = tiny.tokenizer().convert_tokens_to_ids("copper")

    def output(window):
        if window["size"] > 40:
            return whole
        return best_sentence if copper in window["input_ids"][: window["column"] + window["size"]] else other_sentence

    monkeypatch.setattr(NLIPredictor, "_logits", lambda self, model, windows: torch.eye(3)[list(map(output, windows))])
    text = "".join(f"The {'river hill ' * 9}{word}. " for word in ["stone"] * 6 + ["copper"] + ["stone"] * 3)
    (record,) = predict(nli, tmp_path, text, statements=["copper"])
    assert record["label"] == max(record["scores"], key=record["scores"].get) == label


def test_the_command_writes_a_table_and_resumes_only_the_same_statements(nli, tmp_path, cli):
    (tmp_path / "a.txt").write_text(tiny.text(12))
    command = ["predict", nli, tmp_path / "a.txt", "--output", tmp_path / "out.csv", "--statement", "the hill"]
    cli(*command, "--report", tmp_path / "review.html")
    (record,) = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert record["statement"] == "the hill"
    assert record["label"] in LABELS
    assert "statements" in cli(*command, "--statement", "the river", "--resume", status=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["a"]}, "at least two labels"),
        ({"labels": ["a", "b"], "statements": ["c"]}, "either statements or labels"),
        ({"labels": ["a", "b"], "hypothesis_template": "About"}, "where the label goes"),
        ({"statements": [" "]}, "A statement is empty"),
        ({"statements": [tiny.text(200)]}, "The statement that begins"),
    ],
)
def test_what_cannot_work_is_refused(options, message, nli, tmp_path):
    with pytest.raises(ValueError, match=message):
        predict(nli, tmp_path, "hill", **options)


def test_another_classifier_is_refused(classifier, tmp_path):
    with pytest.raises(ValueError, match="is no NLI model: its labels are copper, forest, silver"):
        predict(classifier, tmp_path, "hill", statements=["hill"])


@pytest.mark.parametrize("options", [{"statements": ["Река течёт"]}, {"labels": ["river", "กีฬา"]}])
def test_a_statement_or_a_label_that_is_mostly_unknown_is_refused(options, nli, tmp_path):
    with pytest.raises(ValueError, match="mostly unknown"):
        predict(nli, tmp_path, "river hill", **options)
