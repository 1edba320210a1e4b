"""Records from a file, a folder of files or a dataset."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import datasets
from pyarrow import parquet

from ..common.folders import PathLike
from . import hf_datasets
from .cells import is_blank
from .fields import Fields, plain_key
from .files import (
    JSON_SUFFIXES,
    OLD_OFFICE,
    PARQUET,
    TABLE_SUFFIXES,
    ZIP,
    ReadOptions,
    is_table,
    open_bytes,
    open_text,
    signature,
    suffix_of,
)
from .json_records import json_records
from .splits import choose_split, split_files
from .tables import Found, delimited_records, workbook_records

Source: TypeAlias = PathLike | datasets.Dataset | datasets.DatasetDict | list[dict[str, Any]]

JSON_OBJECT = re.compile(r'\ufeff?\s*(\[\s*)?\{\s*"')


def label(source: object) -> str:
    """A name for data that does not give away where it is kept."""
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        return path.resolve().name if path.exists() else str(source)
    if isinstance(source, list) and source and isinstance(source[0], str | Path):
        return ", ".join(map(label, source))
    return "an in-memory dataset"


def name_of(source: object) -> str:
    """A name for data in a message."""
    return str(source) if isinstance(source, PathLike) else "The data"


def local_files(source: object, options: ReadOptions) -> list[Path]:
    """A source that is a file, or the files of a folder's chosen split; none for a dataset."""
    if not isinstance(source, PathLike) or hf_datasets.is_dataset(source):
        return []
    path = Path(source).expanduser()
    if path.is_dir():
        split, files = split_files(path, options)
    else:
        split, files = choose_split(path, options.splits, options.subset), [path]
    if split:
        options.notes.add_read("split", split)
    return files


class Records:
    """The records of one split of a source.

    Args:
        columns: The names of the columns that the reader looks for, usual or chosen.
        files: What `local_files` gives, if the caller has it already.
    """

    def __init__(
        self, source: Source, columns: Iterable[str | None], options: ReadOptions, files: list[Path] | None = None
    ) -> None:
        self.source = source
        self.columns = {plain_key(name) for name in (*columns, options.text_column) if name}
        self.options = options
        self.files = local_files(source, options) if files is None else files
        self.classes: dict[str, list[str]] = {}  # The names of each ClassLabel column, once a record has been read.

    def __iter__(self) -> Iterator[Fields]:
        empty = True
        for where, record in self.found():
            fields = Fields(where, record, self.options.notes)
            if not all(map(is_blank, record.values())):
                empty = False
                yield fields
        if empty:
            raise ValueError(f"{name_of(self.source)} is empty: it holds no records.")

    def found(self) -> Iterator[Found]:
        """Every record, with a ValueError in the place of each that cannot be read."""
        if not self.files:
            yield from self._of_dataset()
            return
        tables = [file for file in self.files if is_table(file) or file == Path(str(self.source)).expanduser()]
        if not tables:
            raise ValueError(
                f"{self.source} holds no table ({', '.join(TABLE_SUFFIXES)}); name the file with the data."
            )
        for file in sorted(set(self.files) - set(tables)):
            self.options.notes.add("files_of_other_formats_left_out", str(file))
        for file in tables:
            self.options.notes.add_read("files", file)
            yield from self._of_file(file)

    def _of_dataset(self) -> Iterator[Found]:
        source: Any = self.source
        split = choose_split(source, self.options.splits, self.options.subset)
        if isinstance(source, PathLike):
            self.options.notes.add_read("dataset", source)
            source = hf_datasets.load_split(source, split, self.options.subset)
        elif split:
            source = source[split]
        if split:
            self.options.notes.add_read("split", split)
        if isinstance(source, datasets.Dataset):
            source = source.with_format(None)
        yield from self._numbered(name_of(self.source), source, getattr(source, "features", None) or {})

    def _of_file(self, path: Path) -> Iterator[Found]:
        start = signature(path)
        if start in (ZIP, OLD_OFFICE):
            yield from workbook_records(path, self.columns, self.options)
        elif start == PARQUET:
            with open_bytes(path) as file:
                table = parquet.ParquetFile(file)
                has_features = b"huggingface" in (table.schema_arrow.metadata or {})
                features = datasets.Features.from_arrow_schema(table.schema_arrow) if has_features else {}
                rows = (row for batch in table.iter_batches(batch_size=64) for row in batch.to_pylist())
                yield from self._numbered(path, rows, features)
        else:
            with open_text(path, self.options) as text:
                if suffix_of(path) in JSON_SUFFIXES or JSON_OBJECT.match(text.read(10_000)):
                    yield from json_records(path, text, self.columns)
                else:
                    yield from delimited_records(path, text, self.columns, self.options)

    def _numbered(self, name: PathLike, rows: Iterable[Any], features: dict[str, Any]) -> Iterator[Found]:
        for column, feature in features.items():
            item = getattr(feature, "feature", feature)
            if isinstance(item, datasets.ClassLabel):
                self.classes[column] = list(item.names)
        for number, row in enumerate(rows, 1):
            yield f"{name}, row {number}", row
