"""Records from JSON Lines, and from a JSON document in the shapes that people and pandas give it."""

import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from .cells import parse_json
from .fields import plain_key
from .files import MOST_CHARACTERS, lines
from .tables import Found, count_known

SEQUENCES = ("tokens", "words", "meetingtranscripts", "paragraphs")  # These are lists in a single record too.


def json_records(path: Path, file: IO[str], columns: Collection[str]) -> Iterator[Found]:
    first = list(itertools.islice(filter(str.strip, iter(lambda: file.readline(MOST_CHARACTERS), "")), 2))
    in_lines = len(first) > 1 and first[0].lstrip()[0] == "{" and any(isinstance(_parse(line), dict) for line in first)
    del first
    file.seek(0)
    if in_lines:
        for number, line in enumerate(lines(file, path), 1):
            if line.strip():
                yield f"line {number}", _parse(line.strip().lstrip("\ufeff"))
        return
    document = _parse(file.read())
    if isinstance(document, ValueError):
        line = f", line {document.__cause__.lineno}" if isinstance(document.__cause__, json.JSONDecodeError) else ""
        raise ValueError(f"{path}{line}: {document}.")
    for number, record in enumerate(_records(path, document, columns), 1):
        yield f"record {number}", record


def _parse(text: str) -> Any:
    """The value, or the ValueError that says why there is none."""
    try:
        return parse_json(text)
    except RecursionError:
        return ValueError("the JSON is nested too deeply to be read; records need only a few levels")
    except ValueError as error:
        failure = ValueError(f"not valid JSON ({getattr(error, 'msg', error)})")
        failure.__cause__ = error
        return failure


def _records(path: Path, document: Any, columns: Collection[str]) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = {plain_key(key): value for key, value in document.items()}
    known, values = count_known(document, columns), list(document.values())

    if isinstance(data := parts.get("data"), list):
        if isinstance(names := parts.get("columns"), list):  # pandas' orient="split"
            return [_paired(names, cells) for cells in data]
        return data

    wrapped = [
        key
        for key, value in document.items()
        if plain_key(key) not in columns and isinstance(value, list) and value and isinstance(value[0], dict)
        if count_known(value[0], columns) > known or not known
    ]
    wrapped = [key for key in wrapped if count_known(document[key][0], columns)] or wrapped
    if len(wrapped) > 1:
        raise ValueError(f"{path} holds several lists of records, {' and '.join(wrapped)}; give each its own file.")
    if wrapped:
        return document[wrapped[0]]

    if values and all(isinstance(value, dict) for value in values):
        if not known and count_known(values[0], columns):  # Records by their ids, as in pandas' orient="index"
            return values
        if all(value.keys() == values[0].keys() for value in values):  # pandas' default: columns by their names
            return [{name: column[label] for name, column in document.items()} for label in values[0]]

    if values and all(isinstance(value, list) for value in values) and not _is_one_record(parts):
        if len(set(map(len, values))) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in document.items())
            raise ValueError(f"{path}: its columns must be of one length; {lengths}.")
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]


def _paired(names: list[Any], cells: Any) -> dict[str, Any] | ValueError:
    if not isinstance(cells, list) or len(cells) != len(names):
        return ValueError(f"expected a list of {len(names)} values, one for each of `columns`")
    return dict(zip(map(str, names), cells, strict=True))


def _is_one_record(parts: dict[str, list[Any]]) -> bool:
    return any(parts.get(key) and not isinstance(parts[key][0], list) for key in SEQUENCES)
