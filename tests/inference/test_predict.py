"""`predict`: inputs, outputs, failures and the report."""

import csv
import io
import json
import sys
import tracemalloc

import docx
import examples
import fpdf
import pytest
import tiny

import longconvert
from longconvert.inference import predicting
from longconvert.modeling.windowing import windows
from longconvert.tasks.passages.evidence import sentence_around

QUESTIONS = ["--question", "where is the river?", "--question", "=which hill?"]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    for index in range(6):
        (folder / f"{index}.txt").write_text(tiny.text(10 + 30 * index, index), encoding="utf-8")
    return folder


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def test_every_format_and_a_damaged_file_into_one_csv(qa_model, folder, tmp_path, cli):
    pdf = fpdf.FPDF()
    for text in ("river hill.", "stone cloud."):
        pdf.add_page()
        pdf.set_font("helvetica")
        pdf.cell(text=text)
    pdf.output(folder / "a.pdf")
    word = docx.Document()
    word.add_paragraph("copper garden")
    word.save(folder / "b.docx")
    (folder / "2.pdf").write_bytes(b"%PDF-1.7 cut short")
    result = cli("predict", qa_model, folder, *QUESTIONS, "--output", tmp_path / "out.csv", status=1)
    assert "1 could not be read" in result.out
    records = read(tmp_path / "out.csv")
    names = [record["file"].rpartition("/")[2] for record in records]
    readable = [path.name for path in folder.iterdir() if path.name != "2.pdf"]
    assert names == sorted([*readable, *readable, "2.pdf"])
    assert [name for name, record in zip(names, records, strict=True) if record["error"]] == ["2.pdf"]
    assert {record["question"] for record in records} == {"where is the river?", "'=which hill?", ""}
    for record in records[-4:-2]:
        assert record["page"] == ("1" if int(record["start"]) < len("river hill.") else "2")
        assert record["answer"] in record["sentence"]


def test_answers_are_those_of_ask_and_each_document_is_tokenized_once(qa_model, folder, tmp_path, cli, monkeypatch):
    texts = []
    tokenize = windows.tokenize
    monkeypatch.setattr(windows, "tokenize", lambda *given: texts.append(given[1]) or tokenize(*given))
    (tmp_path / "questions.txt").write_bytes(b"\xef\xbb\xbfwhere?\r\n\r\nwhich hill?\r\n")
    streamed = cli("predict", qa_model, folder, "--questions", tmp_path / "questions.txt", "--top-k=5").out
    records = [json.loads(line) for line in streamed.splitlines()]
    assert len([text for text in texts if "?" not in text]) == 6
    asked = longconvert.ask(qa_model, ["where?", "which hill?"], folder / "5.txt").answers
    for record, answer in zip(records[-2:], asked, strict=True):
        assert record == {"file": str(folder / "5.txt")} | {name: answer[name] for name in list(record)[1:]} | {
            "score": pytest.approx(answer.score, abs=1e-5)
        }
    least = sorted(record["score"] for record in records)[6] - 1e-4
    kept = longconvert.predict(qa_model, folder, questions_file=tmp_path / "questions.txt", min_score=least).records
    assert [bool(record["answer"]) for record in kept] == [record["score"] > least for record in records]


@pytest.mark.parametrize(
    ("fixture", "asked"), [("qa_model", QUESTIONS[:2]), ("reranker", QUESTIONS[:2]), ("classifier", [])]
)
def test_a_text_without_a_token_gets_an_error_and_no_score(fixture, asked, request, tmp_path, cli):
    model = request.getfixturevalue(fixture)
    texts = tiny.write_lines(tmp_path / "texts.jsonl", [{"text": "\u200b" * 200 + end} for end in ("", "hill")])
    result = cli("predict", model, texts, *asked, "--output", tmp_path / "out.jsonl", status=1)
    empty, other = read(tmp_path / "out.jsonl")
    assert "tokenizer drops" in empty["error"]
    assert not other.get("error")
    assert "Read 1 document." in result.out


def test_a_table_and_standard_input(classifier, tmp_path, cli, monkeypatch):
    (tmp_path / "table.csv").write_text("ID;Text\na;river hill\nb;stone\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"stone")))
    records = cli("predict", classifier, tmp_path / "table.csv", "-", "--json").json["records"]
    assert [(record.get("row"), record.get("id")) for record in records] == [(1, "a"), (2, "b"), (None, None)]
    assert records[2]["scores"] == pytest.approx(records[1]["scores"])


@pytest.mark.parametrize(
    ("family", "head"), [("bert", "MultipleChoice"), ("bert", "MaskedLM"), ("gpt2", "CausalLM"), ("bert", "")]
)
def test_the_other_heads_read_past_the_models_length(family, head, tmp_path):
    model = tiny.checkpoint(tmp_path, family, head)
    options = {"questions": ["a", "hill"]} if "Choice" in head else {}
    inputs = tiny.write_lines(
        tmp_path / "inputs.jsonl", [{"text": "hill " * 130 + tiny.text(600, seed)} for seed in (0, 1)]
    )
    first, second = longconvert.predict(model, inputs, **options).records
    assert first | {"row": 2} != second


def test_memory_does_not_grow_with_the_documents(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "BATCH_CHARACTERS", 50_000)
    row = {"text": "hill" + " " * 10_000 + "river", "id": "x" * 10_000}  # Each document and each record has 10 kB.
    peaks = []
    for count in (1, 15, 115):
        inputs = tiny.write_lines(tmp_path / "inputs.jsonl", [row] * count)
        tracemalloc.start()
        longconvert.predict(classifier, inputs, output=tmp_path / f"{count}.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100 * 2_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--question"),
        (["--question", "hill " * 100], "has 100 tokens"),
        ([*QUESTIONS, "--passage-tokens", 9], "passage_tokens does not apply"),
        ([*QUESTIONS, "--output", "out.xlsx"], ".jsonl or .csv"),
        ([*QUESTIONS, "--report", "out.txt"], ".html"),
        ([*QUESTIONS, "--resume"], "--output"),
        ([*QUESTIONS, "--min-score", 30], "at most 1"),
        ([*QUESTIONS, "absent.txt"], "absent.txt"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(flags, message, qa_model, folder, cli, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.delattr("longconvert.checkpoints.checkpoint.Checkpoint.load")
    assert message in cli("predict", qa_model, folder, *flags, status=1).err
    assert [path.name for path in folder.parent.iterdir()] == ["documents"]


def test_ask_refuses_a_second_file(qa_model, folder, cli):
    for files in (
        ["--file", folder / "0.txt", folder / "1.txt"],
        ["--file", folder / "0.txt", "--file", folder / "1.txt"],
    ):
        assert "longconvert predict" in cli("ask", qa_model, "where?", *files, status=1).err


def test_the_sentence_around_an_answer():
    text = "It rained. Dr. J. Smith paid 3.5 pounds, i.e. little, to “Ann.” Then he left.\n\nHeading\n\nEnd"
    around = {
        word: sentence_around(text, text.index(word), text.index(word) + len(word))
        for word in ("paid", "Heading", "It")
    }
    assert list(around.values()) == ["Dr. J. Smith paid 3.5 pounds, i.e. little, to “Ann.”", "Heading", "It rained."]


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "name,size\nann,3\n"), ("a.jsonl", '{"name": "a", "size": 3}')]
)
def test_a_table_without_a_text_column_is_told_to_name_it(name, content, classifier, tmp_path):
    (tmp_path / name).write_text(content)
    (record,) = longconvert.predict(classifier, tmp_path / name).records
    assert "--text-column" in record["error"]
    assert "question" not in record["error"]


@pytest.mark.parametrize(("head", "task"), [("SequenceClassification", "classify"), ("", "embed")])
def test_a_conversion_that_needs_training_is_refused_until_it_has_had_it(head, task, folder, tmp_path):
    labels = {"id2label": dict(enumerate(["copper", "forest", "silver"]))}
    model = tiny.checkpoint(tmp_path, "bert", head, labels, attention="linear")
    rows = examples.TASKS[task][0](3)
    with pytest.raises(ValueError, match="longconvert train"):
        longconvert.predict(model, folder)
    with pytest.raises(ValueError, match="longconvert train"):
        getattr(longconvert, f"evaluate_{task}")(model, rows)
    getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", rows, **examples.QUICK)
    assert longconvert.predict(tmp_path / "tuned", folder / "0.txt").failed == 0
