"""What all commands share: help, one-line errors, and text that stays text."""

import os
import re
import signal
import subprocess
import sys

import pytest
import tiny
import typer

from longconvert.cli.main import app
from longconvert.commands import convert as convert_checkpoint
from longconvert.common.reports import Report


def commands(command, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


def test_every_flag_has_help_and_no_switch_seems_to_take_a_value(cli):
    for path, command in commands(typer.main.get_command(app)):
        text = cli(*path, "--help").out
        assert all(parameter.help for parameter in command.params), path
        assert not re.search("<bool>|BOOLEAN", text), path
        assert ("--revision" in text) == (not hasattr(command, "commands")), path


def test_an_argument_that_is_not_utf8_is_named(cli):
    assert "Argument 3, b'caf\\xe9?', is not valid UTF-8" in cli("ask", "model", os.fsdecode(b"caf\xe9?"), status=1).err


def test_a_document_cannot_command_the_terminal(qa_model, tmp_path, cli):
    (tmp_path / "a.txt").write_text(f"{tiny.text(20)} \x1b[2J {tiny.text(20)}", encoding="utf-8")
    out = cli("ask", qa_model, "where\x07?", "--file", tmp_path / "a.txt").out
    assert "\\x1b[2J" in out
    assert not {"\x1b", "\x07"} & set(out)


def test_a_hang_up_leaves_nothing(mlm_model, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(convert_checkpoint, "write_side_files", lambda *_: signal.raise_signal(signal.SIGHUP))
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    cli("convert", mlm_model, tmp_path / "long", status=130)
    assert not list(tmp_path.iterdir())


KILLED = """
import os, pathlib, sys
from longconvert.common.folders import staged
with staged(pathlib.Path(sys.argv[1]), False) as folder:
    (folder / "model.safetensors").write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_the_next_run_clears_what_a_killed_one_left(mlm_model, tmp_path, cli):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path.resolve() / "long"]).returncode == -9
    assert list(tmp_path.glob(".long.partial-*/model.safetensors"))
    cli("convert", mlm_model, tmp_path / "long")
    assert [path.name for path in tmp_path.iterdir()] == ["long"]


def test_a_report_is_a_dict_that_checks_itself():
    class Scores(Report):
        f1: float
        split: str | None = None

    assert (Scores(f1=1.0), Scores(f1=1.0).split, Scores(f1=1.0, split="dev").split) == ({"f1": 1.0}, None, "dev")
    for wrong in ({}, {"f1": "high"}, {"f1": 1.0, "f2": 1.0}):
        with pytest.raises(TypeError):
            Scores(**wrong)
