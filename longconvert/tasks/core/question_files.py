"""The questions and statements that a user lists, with flags or in a file."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...common.folders import PathLike
from ...data.cells import as_text
from ...data.files import ReadOptions, is_table, read_text
from ...data.records import Records

QUESTION = ("question", "query", "questiontext")
NAME = ("name", "questionname", "shortname")


def texts_from(given: str | Sequence[str] | None, file: PathLike | None, encoding: str | None, name: str) -> list[str]:
    """The texts of a repeated flag and the lines of a file, each once."""
    texts = [given] if isinstance(given, str) else list(given or [])
    if file:
        texts += [line for line in re.split("[\r\n]", read_text(file, encoding)) if line.strip()]
    texts = [text.strip() for text in texts]
    if not all(texts):
        raise ValueError(f"A {name} is empty.")
    return list(dict.fromkeys(texts))


def is_question_table(file: PathLike, encoding: str | None) -> bool:
    """A CSV file that opens with a question has no header, and so holds one on each line, as a text file does."""
    if Path(file).suffix.lower() in (".csv", ".tsv"):
        first_line = read_text(file, encoding).strip().partition("\n")[0].rstrip()
        has_columns = re.search("[,;\t](?! )", first_line)
        return bool(has_columns) or not first_line.endswith("?")
    return is_table(Path(file))


def read_question_table(file: PathLike, encoding: str | None) -> dict[str, str]:
    """Each question of a table with its short name, which is empty if it has none."""
    options = ReadOptions(encoding=encoding)
    names: dict[str, str] = {}
    for record in Records(Path(file), (*QUESTION, *NAME), options):
        question = record.text(*QUESTION).strip()
        name = as_text(record.get(*NAME)).strip()
        if not question:
            raise ValueError(f"{record.where}: the question is empty.")
        if question not in names and name and name in names.values():
            raise ValueError(f"{record.where}: another question has the name {name!r} too; give each its own.")
        if names.setdefault(question, name) != name:
            raise ValueError(f"{record.where}: this question stands in an earlier row, under another name.")
    options.notes.log()
    return names
