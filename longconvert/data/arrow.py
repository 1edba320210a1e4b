"""Streaming rows into a memory-mapped Arrow dataset, so that memory does not grow with the data."""

import hashlib
import tempfile
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from datasets.arrow_writer import ArrowWriter


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """One folder for the process, removed when that ends."""
    return tempfile.TemporaryDirectory(prefix="longconvert-", ignore_cleanup_errors=True)


class TableWriter(ArrowWriter):
    def __init__(self, columns: dict[str, pyarrow.DataType]) -> None:
        self.columns = columns
        self.file = str(Path(_scratch().name, f"{uuid.uuid4().hex}.arrow"))
        super().__init__(schema=pyarrow.schema(columns), path=self.file, writer_batch_size=64)

    def __exit__(self, *_: object) -> None:
        self.finalize()

    def add(self, row: dict[str, Any]) -> None:
        self.write({name: row.get(name) for name in self.columns})

    def dataset(self) -> datasets.Dataset:
        return datasets.Dataset.from_file(self.file)


def to_dataset(rows: Iterable[dict[str, Any]], columns: dict[str, pyarrow.DataType]) -> datasets.Dataset:
    with TableWriter(columns) as writer:
        for row in rows:
            writer.add(row)
    return writer.dataset()


class TextWriter(TableWriter):
    """A table of one column, in which each text is stored once."""

    def __init__(self, column: str) -> None:
        super().__init__({column: pyarrow.large_string()})
        self._column = column
        self._indices: dict[bytes, int] = {}

    def index(self, text: str) -> int:
        """Where a text is stored. It is added if it is new."""
        digest = hashlib.sha256(text.encode()).digest()
        if digest not in self._indices:
            self._indices[digest] = len(self._indices)
            self.add({self._column: text})
        return self._indices[digest]
