"""The documents that a model is run on."""

import gzip
import io
import os
import sys
import tracemalloc
import zipfile
from unittest.mock import Mock

import pytest
from samples import write

from longconvert.data import files
from longconvert.data.documents import Document, read_document, read_documents
from longconvert.data.listing import find_inputs


def test_plain_text_keeps_its_line_ends(tmp_path):
    path = write(tmp_path, {"a.md": "# Café\r\n\r\n<b>two</b>\n".encode("utf-8-sig")}) / "a.md"
    document = read_document(path)
    assert document == Document(str(path), "# Café\r\n\r\n<b>two</b>\n")
    assert document.page_of(3) is None


UNREADABLE = {
    "empty.txt": (" \n", "is empty"),
    "empty.html": ("<p> </p>", "is empty"),
    "empty.pdf": ("", "is empty"),
    "empty.csv": ("id,text\n", "is empty"),
    "cut.pdf": ("%PDF-1.4 and no more", "damaged PDF"),
    "cut.docx": (b"PK\x03\x04 and no more", "damaged"),
    "old.doc": (b"\xd0\xcf\x11\xe0" + bytes(99), "old Office format"),
    "a.png": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "binary"),
    "two.csv": ("document,body\nr.pdf,It is red\ns.pdf,It is blue\n", "`document` and `body`"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_has_its_cause_and_stops_nothing(name, tmp_path):
    content, cause = UNREADABLE[name]
    write(tmp_path, {name: content, "z.txt": "Fine"})
    failed, read = read_documents(find_inputs([tmp_path]))
    assert (failed.file, failed.text, read.text) == (str(tmp_path / name), "", "Fine")
    assert cause in failed.error.replace(name, "")


@pytest.mark.parametrize(("failure", "cause"), [(MemoryError, "more memory"), (RecursionError, "nested too deeply")])
def test_a_reader_that_runs_out_of_room_stops_nothing(failure, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("longconvert.data.formats.html.html_text", Mock(side_effect=failure))
    failed, read = read_documents(find_inputs([write(tmp_path, {"a.html": "<p>Big", "z.txt": "Fine"})]))
    assert "a.html" in failed.error and cause in failed.error
    assert read.text == "Fine"


def test_a_table_gives_a_document_for_each_record(tmp_path):
    lines = '{"id": 7, "text": "a"}\n{broken\n\n{"id": "x", "text": ""}\n[1]\n{"Body": "b"}\n'
    table = "premise,hypothesis\na,b\nc,d,e\n\nf,g\n"
    found = list(read_documents(find_inputs([write(tmp_path, {"a.jsonl": lines, "b.csv": table})])))
    assert [(item.row, item.id, item.text, item.pair, bool(item.error)) for item in found] == [
        (1, "7", "a", None, False),
        (2, None, "", None, True),
        (3, "x", "", None, True),
        (4, None, "", None, True),
        (5, None, "b", None, False),
        (1, None, "a", "b", False),
        (2, None, "", None, True),
        (3, None, "f", "g", False),
    ]
    assert "line 2: not valid JSON" in found[1].error
    swapped = next(read_documents([found[-1].file], text_column="hypothesis", pair_column="premise"))
    assert (swapped.text, swapped.pair) == ("b", "a")


def test_a_file_whose_name_is_not_utf8(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.txt"): "Fine", os.fsdecode(b"th\xe9.txt"): ""})
    read, failed = read_documents(find_inputs([tmp_path]))
    assert (read.file, read.text) == (f"{tmp_path}/caf\\xe9.txt", "Fine")
    assert "th\\xe9.txt is empty" in failed.error


def test_standard_input_is_one_text(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("čaj\r\ntwo".encode("cp1250"))))
    assert list(read_documents(find_inputs(["-"]), encoding="cp1250")) == [Document("-", "čaj\r\ntwo")]


def test_inputs_are_expanded_in_order(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(
        write(tmp_path, dict.fromkeys(["d/b.txt", "d/a/c.md", "d/.old/e.txt", "d/~$f.docx", "[1].txt"], "a"))
    )
    (tmp_path / "d/a/circle").symlink_to(tmp_path / "d")
    assert find_inputs(["[1].txt", "d"]) == ["[1].txt", "d/a/c.md", "d/b.txt"]
    assert "hidden files left out: 2" in caplog.text
    (tmp_path / "d/a/circle").unlink()
    assert find_inputs(["d/**"]) == ["d/a/c.md", "d/b.txt"]
    assert find_inputs(["d/**/*.txt", "d/.old/*"]) == ["d/b.txt", "d/.old/e.txt"]
    (tmp_path / "bare").mkdir()
    for given, cause in (("absent.txt", "does not exist"), ("d/*.pdf", "holds no files"), ("bare", "holds no files")):
        with pytest.raises(FileNotFoundError, match=cause):
            find_inputs(["d", given])


def test_a_huge_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 200_000)
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(5 * files.MOST_CHARACTERS)
    for read in (read_document, files.read_text):
        with pytest.raises(ValueError, match="more than 50,000,000 characters"):
            read(tmp_path / "huge.txt")


@pytest.mark.parametrize("name", ["a.txt.gz", "a.csv.gz", "a.docx", "a.xlsx"])
def test_a_compressed_file_is_not_inflated_past_the_limit(name, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_CHARACTERS", 50_000)
    monkeypatch.setattr(files, "MOST_BYTES", 200_000)
    content = b"text\n" + b"words " * 600_000
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(content, 1))
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("word/document.xml", content)
    tracemalloc.start()
    (document,) = read_documents([tmp_path / name])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "more than" in document.error
    assert peak < len(content) / 3
