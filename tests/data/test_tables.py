"""Tables, in every format and as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma

import datasets
import openpyxl
import pandas
import pytest
import tiny
from samples import CONTEXT, ROWS, essentials, squad

from longconvert import read_qa


def as_table(delimiter=",", header=("id", "question", "context", "answer", "answer_start")):
    file = io.StringIO()
    rows = [
        (1, "When, exactly?", CONTEXT, 1999, 36),
        (2, "Where?", CONTEXT, "Zürich", 15),
        (3, "Who?", CONTEXT, "", ""),
    ]
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return file.getvalue()


def as_workbook(sheets=("Questions",)):
    book = openpyxl.Workbook()
    file = io.BytesIO()
    for title in sheets:
        page = book.create_sheet(title)
        page.append([title])
        for cells in csv.reader(io.StringIO(as_table().replace("Who?", "Who?" if title == sheets[0] else title))):
            page.append([int(cell) if cell.isdigit() else cell or None for cell in cells])
    book.save(file)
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
    "bzip2": bz2.compress(as_table().encode()),
    "xz": lzma.compress(as_table().encode("utf-16")),
    "a title in brackets": ("[Draft] My questions\n" + as_table()).encode(),
    "a title in braces": ("{2024} export\n" + as_table(";")).encode(),
    "a title with commas": ("Ann, Bob, Cy, Di, Ed, Flo\n" + as_table()).encode(),
    "details of the export": ("sep=;\nReport;Questions\nBy;Ann\n\n" + as_table(";")).encode(),
    "Excel": as_workbook(),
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


WRITERS = {
    "lines": lambda path: tiny.write_lines(path, ROWS),
    "array": lambda path: path.write_text(json.dumps(ROWS, indent=2), encoding="utf-16"),
    "squad": lambda path: path.write_text(json.dumps(squad(ROWS))),
    "no offsets": lambda path: tiny.write_lines(path, [row | {"answers": row["answers"]["text"]} for row in ROWS]),
    "parquet": lambda path: datasets.Dataset.from_list(ROWS).to_parquet(path),
    "csv by datasets": lambda path: datasets.Dataset.from_list(ROWS).to_csv(path),
    "columns by pandas": lambda path: datasets.Dataset.from_list(ROWS).to_pandas().to_json(path),
    **{
        f"pandas' {orient}": lambda path, orient=orient: pandas.DataFrame(ROWS).to_json(path, orient=orient)
        for orient in ("split", "index", "table")
    },
    "under a name": lambda path: path.write_text(json.dumps({"title": "Mine", "tags": ["a"], "questions": ROWS})),
    "columns of lists": lambda path: path.write_text(json.dumps(datasets.Dataset.from_list(ROWS).to_dict())),
    "saved": lambda path: datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)).save_to_disk(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_are_recognised_from_the_content(name, tmp_path):
    WRITERS[name](tmp_path / "data")
    data = read_qa(tmp_path / "data")
    assert essentials(data) == essentials(read_qa(ROWS))
    assert [item["context"][slice(*item["spans"][0])] for item in data] == [f"copper {i}" for i in range(4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"question,context,answer\n\n", "empty"),
        (b"prompt,context,answer\na,b,c\n", "no `question` column; found prompt, context, answer"),
        (b"question,context\na,b\n", "no question has an `answer`"),
        (b'question,context,answer\na,"b\nb",b\nd,e,f,g\n', "line 4"),
        (json.dumps(ROWS[0]).encode() + b'\n\n{"question": \n', "line 3"),
        (b'{"question": \n' + json.dumps(ROWS[0]).encode(), "line 1"),
        (b'[{"a": 1}', "not valid JSON"),
        (b"question,context,answer,answer_start\na,b,b,soon\n", "must be a number"),
        pytest.param(
            b"question,context,answer\n" + (b"a," + b"b " * 999 + b",b\n") * 200 + b"\xff", "line 202", id="byte"
        ),
        (bytes(range(256)) * 9, "binary"),
        (b"question,context,answer\na,b,\n", "no labels"),
    ],
)
def test_bad_data_names_its_cause(content, message, tmp_path):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_qa(tmp_path / "data")


def test_bad_data_is_reported_before_the_model_is_loaded(tmp_path, cli, qa_model, monkeypatch):
    monkeypatch.delattr("longconvert.checkpoints.checkpoint.Checkpoint.load")
    (tmp_path / "data").write_text("question,context,answer\nd,e,f,g\n")
    assert "line 2" in cli("evaluate", "qa", qa_model, "--data", tmp_path / "data", status=1).err
    assert "line 2" in cli("train", "qa", qa_model, tmp_path / "out", "--data", tmp_path / "data", status=1).err
    assert not (tmp_path / "out").exists()


def test_quotes_in_a_plain_tsv_and_lists_as_numpy_prints_them(tmp_path):
    rows = [
        "question\tcontext\tanswer",
        'a?\t"hill and river\thill',
        "b?\thill river\t['hill' 'river']",
        'c?\ta 5" nail\tnail',
    ]
    (tmp_path / "data").write_text("\n".join(rows))
    data = read_qa(tmp_path / "data", answers="any")
    assert [item["answers"] for item in data] == [["hill"], ["hill", "river"], ["nail"]]


def test_a_row_without_its_empty_last_cell(tmp_path):
    (tmp_path / "data.csv").write_text("question,context,answer\na?,the hill,hill\nb?,the river\nTotal: 2\n")
    data = read_qa(tmp_path / "data.csv")
    assert [(item["context"], item["answers"]) for item in data] == [("the hill", ["hill"]), ("the river", [])]
    assert data.notes["rows_without_their_last_cells"]["count"] == 2
    assert data.notes["questions_without_a_context_left_out"]["count"] == 1


def test_subset_chooses_one_sheet_of_a_workbook(tmp_path):
    (tmp_path / "data.xlsx").write_bytes(as_workbook(("First", "Second")))
    both, second = read_qa(tmp_path / "data.xlsx"), read_qa(tmp_path / "data.xlsx", subset="Second")
    assert (len(both), both[2]["question"], both[5]["question"]) == (6, "Who?", "Second")
    assert (len(second), second[2]["question"]) == (3, "Second")
    with pytest.raises(ValueError, match="First, Second"):
        read_qa(tmp_path / "data.xlsx", subset="Third")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"train": ROWS, "test": ROWS}), "several lists of records, train and test"),
        ('{"question": ["a", "b"], "context": ["c"], "answer": ["c"]}', "must be lists of one length"),
        (json.dumps(ROWS[0]) + '\n{"a": ' + "[" * 5000 + "]" * 5000 + "}", "line 2: the JSON is nested too deeply"),
        ('{"question": "a", "context": "b", "answer": ' + "[" * 500 + "]" * 500 + "}", "nested too deeply"),
        ("question,context,context,answer\na,b,c,b\n", "could each be meant"),
        (gzip.compress(as_table().encode())[:-20], "damaged or cut short"),
        (lzma.compress(as_table().encode())[:-20], "damaged or cut short"),
        (as_workbook()[:-200], "damaged workbook"),
    ],
    ids=["two lists", "ragged", "deep line", "deep answer", "a name twice", "cut gzip", "cut xz", "cut workbook"],
)
def test_what_cannot_be_read_names_the_file_and_the_cause(content, message, tmp_path):
    (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=f"data.*{message}"):
        read_qa(tmp_path / "data")
