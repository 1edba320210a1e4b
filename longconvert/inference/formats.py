"""The formats that records are written in: JSON Lines and CSV."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..tasks.core.predicting import Record

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
SIGNED_NUMBER = re.compile(r"[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?%?")  # It starts so too, and runs nothing.
# How a CSV's cells are read back. The other columns are text.
CELL_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("row", "start", "end", "page", "rank", "tokens"), int),
    **dict.fromkeys(("score", "no_answer_probability", "loss", "bits_per_token", "perplexity"), float),
    **dict.fromkeys(("scores", "candidates", "answers", "embedding"), json.loads),
    **dict.fromkeys(("found", "truncated"), "True".__eq__),
}


class JsonLines:
    header = b""

    def encode(self, records: Iterable[Record]) -> bytes:
        return "".join(json.dumps(record) + "\n" for record in records).encode()

    def decode(self, content: bytes) -> list[Record]:
        return [json.loads(line) for line in content.splitlines()]


class Csv:
    """Lists and objects are JSON. Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self.header = self.encode([{name: name for name in columns}])

    def encode(self, records: Iterable[Record]) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text)
        for record in records:
            writer.writerow([_cell(record.get(name)) for name in self.columns])
        return text.getvalue().encode(errors="replace")

    def decode(self, content: bytes) -> list[Record]:
        csv.field_size_limit(2**31 - 1)
        records = []
        for cells in csv.reader(io.StringIO(content.decode(), newline="")):
            record = {name: _value(name, cell) for name, cell in zip(self.columns, cells, strict=True)}
            if not record["error"]:
                del record["error"]
            records.append(record)
        return records


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.startswith(FORMULA_STARTS) and not SIGNED_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _value(column: str, cell: str) -> Any:
    if column in CELL_TYPES:
        return CELL_TYPES[column](cell) if cell else None
    return cell.removeprefix("'")


def format_for(path: Path, columns: Sequence[str]) -> JsonLines | Csv:
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".csv"):
        raise ValueError(f"The output must end in .jsonl or .csv; got {path.name}.")
    return Csv(columns) if suffix == ".csv" else JsonLines()
