"""`predict --report`: the page and the workbook."""

import errno
import tempfile
import zipfile

import lxml.html
import openpyxl
import pytest
import tiny

import longconvert
from longconvert.data.documents import Document
from longconvert.inference.report.excel import excel_report
from longconvert.inference.report.grid import Grid
from longconvert.inference.report.html import html_report
from longconvert.inference.report.writing import is_earlier_report

TEXT = '<script>alert("{{ 1 }}")</script> & =1+1 is <r>due</r> on Friday. <img src=x>'
COLUMNS = ("question", "found", "answer", "score", "start", "end", "page", "sentence", "candidates", "answers")
QUESTIONS = ['"><i>What?', "=When?"]


def span(answer, score):
    start = TEXT.index(answer)
    return {"answer": answer, "score": score, "start": start, "end": start + len(answer)}


RECORDS = [
    {"question": QUESTIONS[0], "found": True, **span("=1+1", 0.9), "sentence": "<r>due</r>", "candidates": []},
    {"question": QUESTIONS[1], "found": False, "answer": "", "score": 1.0, "candidates": [span("Friday", 0.25)]},
]
RECORDS[0]["answers"] = [span("=1+1", 0.9), span("due", 0.6)]


def write(writer, path):
    with writer(path, Grid(has_questions=True), COLUMNS, {"task": "QA", "model": "<b>m"}) as add:
        add(Document("<b>.txt", TEXT), [{"file": "<b>.txt"} | record for record in RECORDS])
        add(Document("b.pdf", error="Damaged."), [{"file": "b.pdf", "error": "Damaged."}])
    return path


def grid_of(page):
    return [[cell.text_content() for cell in row] for row in page.get_element_by_id("grid").iter("tr")]


def test_the_page_opens_with_a_grid_that_links_to_the_evidence(tmp_path):
    page = lxml.html.parse(write(html_report, tmp_path / "a.html")).getroot()
    assert grid_of(page) == [
        ["document", *QUESTIONS],
        ["<b>.txt", "=1+1 0.90due 0.60", "not found"],
        ["b.pdf", "Damaged."],
    ]
    targets = {link.text: page.get_element_by_id(link.get("href")[1:]) for link in page.iter("a")}
    assert [targets[answer].getnext().text for answer in ("=1+1", "due", "Friday")] == ["=1+1", "due", "Friday"]
    assert "not foundrejected: Friday 0.250" in targets["not found"].text_content()
    assert "1.000" not in targets["not found"].text_content()
    assert page.find_class("document")[0].text_content() == TEXT
    assert not list(page.iter("script", "img", "b", "i", "link"))


def test_the_workbook_has_the_same_grid_and_keeps_text_as_text(tmp_path):
    book = openpyxl.load_workbook(write(excel_report, tmp_path / "a.xlsx"))
    expected = [("document", *QUESTIONS), ("<b>.txt", "=1+1\ndue", "not found"), ("b.pdf", "Damaged.", None)]
    assert list(book["Grid"].values) == expected
    assert book["Grid"]["C2"].hyperlink.location == "Records!A3"
    names, *rows = book["Records"].values
    found, missing, failed = (dict(zip(names, row, strict=True)) for row in rows)
    assert (found["answer"], found["score"], found["sentence"].strip()) == ("=1+1", 0.9, "<r>due</r>")
    assert (missing["answer"], missing["score"], missing["candidates"]) == ("not found", None, "Friday (0.250)")
    assert failed["error"] == "Damaged."
    assert "f" not in {cell.data_type for sheet in book for row in sheet for cell in row}


def test_entities_of_one_type_share_a_cell():
    entities = [("PER", "Ann"), ("LOC", "Bern"), ("PER", "Bob"), ("PER", "Ann")]
    records = [{"label": label, "text": text, "score": 0.5, "start": 0, "end": 3} for label, text in entities]
    row = Grid(has_questions=False).add(Document("a.txt", "Ann"), records)
    entries = {heading: [(entry.text, entry.anchor) for entry in cell.entries] for heading, cell in row.cells.items()}
    assert entries == {"PER": [("Ann", "0"), ("Bob", "2")], "LOC": [("Bern", "1")]}


@pytest.mark.parametrize("name", ["review.html", "review.xlsx"])
def test_predict_names_the_model_and_replaces_a_report_only_on_request(name, qa_model, tmp_path):
    (tmp_path / "a.txt").write_text(tiny.text(50), encoding="utf-8")
    options = {"questions": ["where?"], "report": tmp_path / name}
    (record,) = longconvert.predict(qa_model, tmp_path, **options).records
    if name.endswith(".html"):
        page = lxml.html.parse(tmp_path / name).getroot()
        assert grid_of(page)[1][1].startswith(record["answer"])
        facts = {term.text: term.getnext().text for term in page.iter("dt")}
    else:
        facts = dict(openpyxl.load_workbook(tmp_path / name)["Settings"].values)
    assert (facts["model"], facts["precision"]) == (qa_model.name, "fp32")
    assert is_earlier_report(tmp_path / name)
    with pytest.raises(FileExistsError, match="--overwrite"):
        longconvert.predict(qa_model, tmp_path, **options)


@pytest.mark.parametrize("failure", ["no folder", "full disk"])
def test_a_workbook_that_fails_leaves_no_text_behind(failure, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(zipfile.ZipFile, "write", full_disk)
    with pytest.raises(OSError, match="Could not write the report"):
        write(excel_report, tmp_path / ("gone/a.xlsx" if failure == "no folder" else "a.xlsx"))
    assert not list(scratch.iterdir())
