"""QA data and text, in every format and as people save them."""

import csv
import gzip
import io
import json

import datasets
import pytest
import tiny

from longconvert import read_qa
from longconvert.tasks.language.corpus import pack

ROWS = tiny.qa_rows(4)
CONTEXT = "The café is in Zürich.\nIt opened in 1999; the other café, in 2001."


def essentials(data):
    return [(item["id"], item["question"], item["context"], item["answers"], item["spans"]) for item in data]


def as_table(delimiter=",", header=("id", "question", "context", "answer", "answer_start")):
    file = io.StringIO()
    rows = [
        (1, "When, exactly?", CONTEXT, 1999, 36),
        (2, "Where?", CONTEXT, "Zürich", 15),
        (3, "Who?", CONTEXT, "", ""),
    ]
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return file.getvalue()


TABLES = {
    "plain": as_table().encode(),
    "BOM": as_table().encode("utf-8-sig"),
    "CRLF": as_table().replace("\n", "\r\n").encode(),
    "UTF-16": as_table("\t").encode("utf-16"),
    "UTF-16 without a mark": as_table().encode("utf-16-le"),
    "Windows-1252": as_table().encode("cp1252"),
    "semicolons": as_table(";").encode(),
    "letter case": as_table(header=("ID", " Question", "CONTEXT", "Answer", "Answer Start")).encode(),
    "blank rows and a title": ("My questions\n\n" + as_table() + "\n,,,,\n").encode(),
    "offsets with exponents": as_table().replace(",36", ",3.6E+01").encode(),
    "spaces after semicolons": as_table("|").replace("|", "; ").encode(),
    "gzip": gzip.compress(as_table().encode()),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it(name, tmp_path):
    (tmp_path / "data").write_bytes(TABLES[name])
    data = read_qa(tmp_path / "data")
    assert essentials(data) == [
        ("1", "When, exactly?", CONTEXT, ["1999"], [[36, 40]]),
        ("2", "Where?", CONTEXT, ["Zürich"], [[15, 21]]),
        ("3", "Who?", CONTEXT, [], []),
    ]
    assert list(data.notes) == ["blank_answers_taken_as_unanswerable"]
    assert len(data.documents) == 1


def squad(rows):
    def paragraph(row):
        answers = [{"text": row["answers"]["text"][0], "answer_start": row["answers"]["answer_start"][0]}]
        return {
            "context": row["context"],
            "qas": [{"id": int(row["id"]), "question": row["question"], "answers": answers}],
        }

    return {"version": "1.1", "data": [{"title": "One", "paragraphs": list(map(paragraph, rows))}]}


WRITERS = {
    "lines": lambda path: tiny.write_lines(path, ROWS),
    "array": lambda path: path.write_text(json.dumps(ROWS, indent=2), encoding="utf-16"),
    "squad": lambda path: path.write_text(json.dumps(squad(ROWS))),
    "no offsets": lambda path: tiny.write_lines(path, [row | {"answers": row["answers"]["text"]} for row in ROWS]),
    "parquet": lambda path: datasets.Dataset.from_list(ROWS).to_parquet(path),
    "csv by datasets": lambda path: datasets.Dataset.from_list(ROWS).to_csv(path),
    "columns by pandas": lambda path: datasets.Dataset.from_list(ROWS).to_pandas().to_json(path),
    "saved": lambda path: datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)).save_to_disk(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_are_recognised_from_the_content(name, tmp_path):
    WRITERS[name](tmp_path / "data")
    data = read_qa(tmp_path / "data")
    assert essentials(data) == essentials(read_qa(ROWS))
    assert [item["context"][slice(*item["spans"][0])] for item in data] == [f"copper {i}" for i in range(4)]


def test_what_is_mended_or_left_out_is_counted():
    row = {"id": 7, "question": "Which?", "context": CONTEXT, "answer": "café"}
    rows = [row | {"answer_start": 50}, row, row | {"id": 8, "answer": "Bern"}, row | {"id": 9, "question": " "}]
    data = read_qa(rows)
    assert [item["spans"] for item in data] == [[[52, 56]], [[4, 8], [52, 56]], []]
    kinds = ("offsets_mended", "repeated_ids_renamed", "answers_not_in_context", "empty_questions_left_out")
    assert {kind: entry["count"] for kind, entry in data.notes.items()} == dict.fromkeys(kinds, 1)
    assert "Bern" in data.notes["answers_not_in_context"]["example"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"question,context,answer\n\n", "empty"),
        (b"prompt,context,answer\na,b,c\n", "no `question` column; found prompt, context, answer"),
        (b"question,context\na,b\n", "no `answers` column"),
        (b'question,context,answer\na,"b\nb",b\nd,e,f,g\n', "line 4"),
        (json.dumps(ROWS[0]).encode() + b'\n\n{"question": \n', "line 3"),
        (b'{"question": \n' + json.dumps(ROWS[0]).encode(), "line 1"),
        (b"[1, 2]", "record 1"),
        (b"question,context,answer,answer_start\na,b,b,soon\n", "whole number"),
        pytest.param(("question,context,answer\n" + "é,b,b\n" * 2000).encode() + b"\xff,b,b\n", "line 2002", id="byte"),
        (bytes(range(256)) * 9, "binary"),
        (b"%PDF-1.7 and so on", "binary"),
    ],
)
def test_bad_data_is_reported_before_the_model_is_loaded(content, message, tmp_path, cli, qa_model, monkeypatch):
    monkeypatch.delattr("longconvert.checkpoints.Checkpoint.load")
    (tmp_path / "data").write_bytes(content)
    assert message in cli("evaluate", "qa", qa_model, "--data", tmp_path / "data", status=1).err
    assert message in cli("train", "qa", qa_model, tmp_path / "out", "--data", tmp_path / "data", status=1).err
    assert not (tmp_path / "out").exists()


def test_paragraphs_are_joined_up_to_a_length(tmp_path):
    (tmp_path / "squad.json").write_text(json.dumps(squad(tiny.qa_rows(12))))
    tokenizer = tiny.tokenizer("bpe")
    data = read_qa(tmp_path / "squad.json", join_paragraphs=400, tokenizer=tokenizer)
    assert 1 < len(data.documents) < 6
    assert max(map(len, tokenizer(list(data.documents["context"]), add_special_tokens=False).input_ids)) <= 400
    assert [item["context"][slice(*item["spans"][0])] for item in data] == [f"copper {i}" for i in range(12)]
    assert not data.notes


def test_a_split_shares_no_document():
    training, held_out = read_qa(tiny.qa_rows(20) * 2).split()
    assert (len(training), len(held_out)) == (36, 4)
    assert not {item["context"] for item in training} & {item["context"] for item in held_out}
    assert read_qa(ROWS).split()[1] is None


def test_triviaqa_hotpotqa_and_wikihop(tmp_path):
    (tmp_path / "evidence/wikipedia").mkdir(parents=True)
    (tmp_path / "qa").mkdir()
    (tmp_path / "evidence/wikipedia/York.txt").write_text("Yorkshire holds YORK, once Eboracum.")
    trivia = {"Question": "Where?", "QuestionId": "t", "Answer": {"Value": "York", "Aliases": ["Eboracum", "Jorvik"]}}
    path = tmp_path / "qa/dev.json"
    path.write_text(json.dumps({"Data": [trivia | {"EntityPages": [{"Filename": "York.txt"}]}]}))
    assert read_qa(path)[0]["spans"] == [[16, 20], [27, 35]]
    path.write_text(json.dumps({"Data": [trivia | {"EntityPages": [{"Filename": "Hull.txt"}]}]}))
    with pytest.raises(FileNotFoundError, match=r"Hull\.txt"):
        read_qa(path)

    hotpot = {"_id": "h", "question": "Is it?", "answer": "no", "context": [["York", ["It is no", " village."]]]}
    hub_hotpot = hotpot | {"context": {"title": ["York"], "sentences": [["It is no", " village."]]}}
    for record in (hotpot, hub_hotpot):
        assert essentials(read_qa([record])) == [("h", "Is it?", "yes no\n\nYork. It is no village.", ["no"], [[4, 6]])]
    hop = read_qa([{"query": "located_in york", "answer": "uk", "candidates": ["uk", "us"], "supports": ["The UK."]}])[
        0
    ]
    assert (hop["question"], hop["candidates"], len(hop["spans"])) == ("located in york", ["uk", "us"], 2)


@pytest.mark.parametrize(
    ("name", "count", "located"),
    [
        ("covidqa/covidqa.json", 1016, 1016),
        ("squad/dev-v1.1-24-articles.json", 4961, 4961),
        ("hotpotqa/hotpot_dev_distractor_v1_100.json", 103, 100),
        ("wikihop/qangaroo.json", 2, 2),
        ("triviaqa/qa/web-dev.json", 2, 2),
    ],
)
def test_real_data_sets(data, name, count, located):
    read = read_qa(data / name)
    assert len(read) == count
    assert sum(map(bool, read.questions["spans"])) >= located


def test_text_is_packed_alike_however_it_was_saved(tmp_path):
    lines, tokenizer = [tiny.text(30, seed) for seed in range(9)], tiny.tokenizer("bpe")
    (tmp_path / "plain.txt").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "windows.txt").write_bytes("\r\n\r\n".join(lines).encode("utf-16"))
    plain, windows = (list(pack(tmp_path / name, tokenizer, 66)["tokens"]) for name in ("plain.txt", "windows.txt"))
    assert plain == windows
    assert {len(row) for row in plain[:-1]} == {64}
    table = pack(tiny.write_lines(tmp_path / "rows.jsonl", [{"Text": line} for line in lines]), tokenizer, 66)
    assert sum(row.count(tokenizer.sep_token_id) for row in table["tokens"]) == 8


def test_quotes_in_a_plain_tsv_and_lists_as_numpy_prints_them(tmp_path):
    rows = [
        "question\tcontext\tanswer",
        'a?\t"hill and river\thill',
        "b?\thill river\t['hill' 'river']",
        'c?\ta 5" nail\tnail',
    ]
    (tmp_path / "data").write_text("\n".join(rows))
    assert [item["answers"] for item in read_qa(tmp_path / "data")] == [["hill"], ["hill", "river"], ["nail"]]


def test_a_folder_of_text(tmp_path):
    for name, text in {"LICENSE.txt": "of a", "train.txt": "hill hill", "test.txt": "river river"}.items():
        (tmp_path / name).write_text(text)
    tokenizer = tiny.tokenizer()
    assert tokenizer.decode(pack(tmp_path, tokenizer, 64)[0]["tokens"]) == "hill hill"
    tiny.write_lines(tmp_path / "more.jsonl", [{"text": "stone"}])
    with pytest.raises(ValueError, match=r"more\.jsonl"):
        pack(tmp_path, tokenizer, 64)
