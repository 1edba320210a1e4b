"""The rule for every output: nothing is replaced unasked, and an input never."""

import csv
import errno
import os
import shutil

import pytest

from longconvert.common.folders import check_output, check_output_file, staged_file
from longconvert.inference.formats import Csv


@pytest.mark.parametrize("work", ["notes.txt", "other-model/config.json", "config.json", ".git/HEAD"])
def test_a_folder_of_other_work_is_never_replaced(qa_model, tmp_path, cli, work):
    path = tmp_path / "models" / work
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    for flags in ([], ["--overwrite"]):
        message = cli("convert", qa_model, tmp_path / "models", *flags, status=1).err
        assert "did not write" in message
        assert "--overwrite" not in message
    assert path.exists()


@pytest.mark.parametrize("work", ["results.csv", "train.py", "tuned/config.json"])
def test_an_earlier_output_is_replaced_only_while_it_holds_nothing_else(qa_model, tmp_path, work):
    output = shutil.copytree(qa_model, tmp_path / "long")
    with pytest.raises(FileExistsError, match="--overwrite"):
        check_output(output, overwrite=False)
    assert check_output(output, overwrite=True) == output
    (output / work).parent.mkdir(exist_ok=True)
    (output / work).write_text("{}")
    with pytest.raises(FileExistsError, match=work.split("/")[0]):
        check_output(output, overwrite=True)


def test_an_input_is_never_an_output_under_any_name(tmp_path):
    (tmp_path / "data").mkdir()
    source = tmp_path / "data/dev.jsonl"
    source.write_text("{}")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    for output, inputs in [(source, source.parent), ("soft", source.parent), ("hard", source), (source, "soft")]:
        with pytest.raises(ValueError, match="also an input"):
            check_output_file(tmp_path / output, [tmp_path / inputs], overwrite=True)
    assert check_output_file(tmp_path / "data/new.jsonl", [source.parent], overwrite=False).name == "new.jsonl"


def test_a_picture_needs_overwrite(tmp_path, cli):
    picture = tmp_path / "photo.png"
    picture.write_text("mine")
    assert "--overwrite" in cli("plot", "--length", 8, "--output", picture, status=1).err
    assert picture.read_text() == "mine"
    cli("plot", "--length", 8, "--output", picture, "--overwrite")
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(OSError, match="Free some disk space"), staged_file(path) as stage:
        stage.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(qa_model, tmp_path, cli, monkeypatch):
    def open_unless_locked(path, *arguments, real=os.open, **keywords):  # Permissions do not bind root.
        if str(path).startswith(str(tmp_path / "locked")):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **keywords)

    locked = tmp_path / "locked"
    locked.mkdir()
    (tmp_path / "a.txt").write_text("A text.")
    monkeypatch.setattr(os, "open", open_unless_locked)
    monkeypatch.delattr("longconvert.checkpoints.checkpoint.Checkpoint.load")
    predict = ["predict", qa_model, tmp_path / "a.txt", "--question", "What?"]
    for command in (
        [*predict, "--report", locked / "review.xlsx"],
        [*predict, "--report", locked / "new/review.html"],
        [*predict, "--output", locked / "results.csv"],
        ["convert", qa_model, locked / "long"],
    ):
        assert f"cannot be written in {locked} (Permission denied)" in cli(*command, status=1).err
    assert "a.txt is a file" in cli(*predict, "--report", tmp_path / "a.txt/review.xlsx", status=1).err


def test_a_csv_marks_formulas_and_leaves_numbers_as_they_are():
    numbers = ["-450", "+1,200.50", "-15%", "-2.5e-3"]
    formulas = ["-1+1", "-A1", "=5", "-", "'-450"]
    records = [{"answer": answer} for answer in numbers + formulas]
    table = Csv(["answer", "error"])
    cells = [row[0] for row in csv.reader(table.encode(records).decode().splitlines())]
    assert cells == numbers + [f"'{formula}" for formula in formulas]
    assert table.decode(table.encode(records)) == records
