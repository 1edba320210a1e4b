"""Records from JSON Lines, and from a JSON document in the shapes that people and their tools give it."""

import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import pandas

from .cells import as_objects, parse_json
from .fields import Fields, count_known, plain_key
from .files import check_text, lines
from .tables import Found

SEQUENCES = ("tokens", "words", "meetingtranscripts", "paragraphs")  # These are lists in a single record too.


def json_records(path: Path, file: IO[str], columns: Collection[str]) -> Iterator[Found]:
    first = list(itertools.islice(filter(str.strip, lines(file)), 2))
    in_lines = len(first) > 1 and not first[0].lstrip().startswith("[")
    if in_lines and any(isinstance(_parse(line, ""), dict | str) for line in first):
        for number, line in enumerate(lines(file), 1):
            if line.strip():
                where = f"{path}, line {number}"
                yield where, _as_record(where, _parse(line, where))
    elif first:
        file.seek(0)
        document = _parse(file.read().removeprefix("\ufeff"), str(path), whole=True)
        if isinstance(document, ValueError):
            raise document
        for number, item in enumerate(_items(path, document, columns), 1):
            where = f"{path}, record {number}"
            yield where, _as_record(where, item)


def _parse(text: str, where: str, whole: bool = False) -> Any:
    """The value, or the ValueError that says why there is none."""
    try:
        return parse_json(text if whole else check_text(text, where))
    except RecursionError:
        return ValueError(f"{where}: the JSON is nested too deeply to be read; records need only a few levels.")
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if whole else ""
        return ValueError(f"{where}{line}: not valid JSON ({error.msg}).")
    except ValueError as error:
        return error


def _items(path: Path, document: object, columns: Collection[str]) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    fields = Fields(str(path), document)
    if isinstance(fields.get("data"), list):
        if fields.has("columns"):  # pandas' orient="split"
            return pandas.DataFrame(fields.get("data"), columns=fields.get("columns"), dtype=object).to_dict("records")
        return fields.get("data")

    known = count_known(document, columns)
    wrapped = {}
    for key, value in document.items():
        if plain_key(key) not in columns and isinstance(value, list) and value and isinstance(value[0], dict):
            wrapped[key] = count_known(value[0], columns)
    keys = [key for key in wrapped if wrapped[key] > known] or ([] if known else list(wrapped))
    if len(keys) > 1:
        raise ValueError(f"{path} holds several lists of records, {' and '.join(keys)}; give each its own file.")
    if keys:
        return document[keys[0]]

    kinds = set(map(type, document.values()))
    if kinds == {dict}:  # Columns by their names, as pandas writes them by default, or records by their ids.
        orient = "columns" if known or not count_known(next(iter(document.values())), columns) else "index"
        return pandas.DataFrame.from_dict(document, orient, dtype=object).to_dict("records")
    sequence = fields.get(*SEQUENCES)
    if kinds == {list} and not (sequence and not isinstance(sequence[0], list)):
        return as_objects(document, path)
    return [document]


def _as_record(where: str, item: object) -> object:
    """A string is a record's text. A task of Label Studio is its `data`, with what its last annotation marks."""
    if isinstance(item, str):
        return {"text": item}
    if not (isinstance(item, dict) and isinstance(item.get("data"), dict) and "annotations" in item):
        return item
    record = {"id": item.get("id"), "label": None, "annotations": None, **item["data"]}
    for annotation in Fields(where, item).objects("annotations"):
        if not annotation.get("wascancelled"):
            values = [result.get("value") or {} for result in annotation.objects("result")]
            record["annotations"] = [value for value in values if "start" in value]
            choices = [choice for value in values for choice in value.get("choices", [])]
            if choices:
                record["label"] = choices[0] if len(choices) == 1 else choices
    return record
