"""Which row of a table is its header, and what becomes of each row below."""

import csv
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings, strategies
from samples import write

from longconvert.data import files
from longconvert.data.documents import read_documents
from longconvert.tasks.classification.reading import read_labelled


def texts(folder, content, name="a.csv", **keywords):
    documents = read_documents([write(folder, {name: content}) / name], **keywords)
    return [document.error or document.text for document in documents]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Report,,\n,,\nauthor,text,date\nann,good film,2020\n", ["good film"]),
        ("Review\nauthor;text\nann;good, long, film\n", ["good, long, film"]),
        ("text,type,channel\nHow do I pay?,question,message\nThanks,comment,mail\n", ["How do I pay?", "Thanks"]),
        ("Exported by,Ann\nDate,2020\n\ntext,label\ngood,comment\n", ["good"]),
        ("Films, March 2024\n\ntext,date\ngood,2020\n", ["good"]),
        ("```csv\ntext,label\ngood,pos\n```\n", ["good"]),
        (",text\n0,comment\n1,good\n", ["comment", "good"]),
        ('text\nGood, long film\nSo; so\n"One,two"\n', ["Good, long film", "So; so", "One,two"]),
    ],
)
def test_the_header_is_known_by_its_place_and_shape(content, expected, tmp_path):
    assert texts(tmp_path, content) == expected


@pytest.mark.parametrize("above", ["", "Report,\n"])
def test_a_row_of_data_is_no_header(above, tmp_path):
    content = f"{above}feedback,kind\nslow,bug\n\nnice,comment\nwhy?,question\n"
    (error,) = texts(tmp_path, content)
    assert "no `text` column; found feedback, kind" in error
    assert texts(tmp_path, content, text_column="feedback") == ["slow", "nice", "why?"]


def test_two_likely_headers_are_named_and_a_flag_chooses(tmp_path, caplog):
    content = "Report,2024\ntext,label\ngood,pos\n"
    (error,) = texts(tmp_path, content)
    assert "rows 1 (Report, 2024) and 2 (text, label) could each be the header" in error
    with caplog.at_level("INFO", "longconvert"):
        assert texts(tmp_path, content, header_row=2) == ["good"]
    assert caplog.messages == [f"Read files: {tmp_path}/a.csv; header: row 2 of a.csv, skipping 1 to 1; columns: text."]


DAMAGED = {"quote": b'9,"never closed\n', "byte": b"9,a\xffb\n", "long": b"9," + b"a" * 300 + b"\n", "wide": b"9,a,b\n"}
TEXTS = strategies.text('ab é,;"\n\t', max_size=12).map(lambda text: f"é{text}z")


@settings(max_examples=30)
@given(strategies.lists(TEXTS | strategies.sampled_from(list(DAMAGED)), min_size=1, max_size=8))
def test_every_row_ends_as_a_result_or_an_error(tmp_path_factory, rows):
    content = "numéro é é é é é é é,text\n".encode()
    for row in rows:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow([1, row])
        content += DAMAGED.get(row) or line.getvalue().encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "MOST_CHARACTERS", 200)
        path = write(tmp_path_factory.getbasetemp(), {"rows.csv": content}) / "rows.csv"
        found = list(read_documents([path], encoding="utf-8"))
    assert [document.row for document in found] == list(range(1, len(rows) + 1))
    assert [document.text for document in found] == ["" if row in DAMAGED else row for row in rows]
    assert [bool(document.error) for document in found] == [row in DAMAGED for row in rows]


def test_a_damaged_line_of_json_costs_one_record(tmp_path):
    content = '{"text": "é"}\n{"text": "\0"}\n{"text\n"é"\n'.encode().replace(b"\0", b"\xff")
    found = texts(tmp_path, content, "a.jsonl", encoding="utf-8")
    assert (found[0], found[3]) == ("é", "é")
    assert "line 2: the byte after" in found[1]
    assert "line 3: not valid JSON" in found[2]


@pytest.mark.parametrize("document", [["a", "b"], {"data": ["a", "b"]}])
def test_a_json_list_of_strings(document, tmp_path):
    assert texts(tmp_path, json.dumps(document, indent=1), "a.json") == ["a", "b"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = name if name in ("hidden", "veryHidden") else "visible"
        for row in [("text", "label"), *rows]:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_the_visible_sheets_are_read_unless_one_is_named(tmp_path):
    content = workbook(hidden=[("old", 1)], veryHidden=[("older", 1)], first=[("a", 1)], second=[("b", 1)])
    assert texts(tmp_path, content, "a.xlsx") == ["a", "b"]
    assert texts(tmp_path, content, "a.xlsx", subset="second") == ["b"]


def test_an_error_value_of_excel_is_missing(tmp_path):
    write(tmp_path, {"a.xlsx": workbook(first=[("a", "pos"), ("b", "#N/A"), ("c", "#DIV/0!"), ("d", "neg")])})
    assert read_labelled(tmp_path / "a.xlsx").label_names == ["neg", "pos"]


def test_a_workbook_with_an_empty_fill(tmp_path):
    source = zipfile.ZipFile(io.BytesIO(workbook(first=[("a", 1)])))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"</fills>", b"<fill/></fills>"))
    assert texts(tmp_path, content.getvalue(), "a.xlsx") == ["a"]


@pytest.mark.parametrize(("name", "row"), [("a.csv", 'x","y\n'), ("a.tsv", '5"\t"y\n')])
def test_no_line_is_searched_again_for_each_open_quote_above_it(name, row, tmp_path, monkeypatch):
    parsed = []

    def reader(lines, real=csv.reader, **keywords):
        return real((parsed.append(line) or line for line in lines), **keywords)

    monkeypatch.setattr(csv, "reader", reader)
    assert len(texts(tmp_path, f"text{row[2]}label\n{row * 300}", name)) == 300
    assert len(parsed) < 10 * 300
