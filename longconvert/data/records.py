"""Records from a file, a folder of files or a dataset, with the format recognised from the content."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import datasets
import pyarrow
from pyarrow import parquet

from ..folders import PathLike
from . import hub
from .cells import is_blank
from .fields import Fields
from .files import OLD_OFFICE, PARQUET, TABLE_SUFFIXES, ZIP, open_bytes, open_text, signature, suffix_of
from .json_files import json_records
from .splits import EVALUATION_SPLITS, choose_split, folder_part
from .tables import Found, delimited_records, find_header, workbook_records
from .tally import Tally

__all__ = ["EVALUATION_SPLITS", "Records", "Source", "label"]

Source: TypeAlias = PathLike | datasets.Dataset | datasets.DatasetDict | list[dict[str, Any]]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"')


def label(source: Any) -> str:
    """A name for data that does not give away where it is kept."""
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        return path.resolve().name if path.exists() else str(source)
    if isinstance(source, list) and source and isinstance(source[0], str | Path):
        return ", ".join(map(label, source))
    return "an in-memory dataset"


def name_of(source: Any) -> str:
    """A name for data in a message."""
    return str(source) if isinstance(source, PathLike) else "The data"


def plain_folder(source: Any) -> Path | None:
    """The source, if it is a folder of a user's own files."""
    if isinstance(source, PathLike) and (path := Path(source).expanduser()).is_dir() and not hub.is_dataset(source):
        return path
    return None


class Records:
    """A stream of the records of one split of a source.

    Args:
        columns: Plain keys of the columns that the reader looks for. A table's header is known by them.
        notes: Counts what is left out.
        files: The files of the split, if the source is a folder that the caller has already listed.
    """

    def __init__(
        self,
        source: Source,
        columns: Collection[str],
        notes: Tally,
        splits: Sequence[str] = ("train",),
        subset: str | None = None,
        encoding: str | None = None,
        files: list[Path] | None = None,
    ) -> None:
        self.source, self.columns, self.notes = source, columns, notes
        self.splits, self.subset, self.encoding, self.files = splits, subset, encoding, files
        self.classes: dict[str, list[str]] = {}  # The names of each ClassLabel column, once a record has been read.

    def __iter__(self) -> Iterator[Fields]:
        empty = True
        for where, record in self._all():
            if isinstance(record, ValueError):
                raise ValueError(f"{where}: {record}.")
            fields = Fields(where, record)
            if not all(map(is_blank, record.values())):
                empty = False
                yield fields
        if empty:
            raise ValueError(f"{name_of(self.source)} is empty: it holds no records.")

    def _all(self) -> Iterator[Found]:
        source: Any = self.source
        if isinstance(source, PathLike) and not hub.is_dataset(source):
            for path in self._files(Path(source).expanduser()):
                for where, record in self.of_file(path):
                    yield f"{path}, {where}", record
            return
        split = choose_split(source, self.splits, self.subset)
        if isinstance(source, PathLike):
            source = hub.load_split(source, split, self.subset)
        elif split is not None:
            source = source[split]
        if isinstance(source, datasets.Dataset):
            source = source.with_format(None)
        self._learn_classes(getattr(source, "features", None) or {})
        for number, record in enumerate(source, 1):
            yield f"{name_of(self.source)}, row {number}", record

    def _files(self, path: Path) -> list[Path]:
        """A folder's tables in its commonest format, since another is most often a copy or a description."""
        if not path.is_dir():
            return [path]
        files = self.files or folder_part(path, self.splits, self.notes).files
        formats = Counter(suffix_of(file) for file in files if suffix_of(file) in TABLE_SUFFIXES)
        if not formats:
            raise ValueError(f"{path} holds no table ({', '.join(TABLE_SUFFIXES)}); name a file that has the data.")
        commonest = max(formats, key=formats.__getitem__)
        for file in files:
            if suffix_of(file) != commonest:
                self.notes.add("files_of_other_formats_left_out", str(file))
        return [file for file in files if suffix_of(file) == commonest]

    def of_file(self, path: Path) -> Iterator[Found]:
        """One file's records, with a ValueError in the place of each that cannot be read."""
        start = signature(path)
        if start == PARQUET:
            yield from self._of_parquet(path)
        elif start == ZIP:
            yield from workbook_records(path, self.columns, self.subset, self.notes)
        elif start == OLD_OFFICE:
            raise ValueError(f"{path} is an old or encrypted Office file; save it as .xlsx or .csv, with no password.")
        else:
            with open_text(path, encoding=self.encoding) as file:
                if is_json(path, file, self.columns):
                    yield from json_records(path, file, self.columns)
                else:
                    yield from delimited_records(path, file, find_header(file, self.columns), self.notes)

    def _of_parquet(self, path: Path) -> Iterator[Found]:
        try:
            with open_bytes(path) as file:
                table = parquet.ParquetFile(file)
                if b"huggingface" in (table.schema_arrow.metadata or {}):
                    self._learn_classes(datasets.Features.from_arrow_schema(table.schema_arrow))
                records = (record for batch in table.iter_batches(batch_size=64) for record in batch.to_pylist())
                yield from ((f"row {number}", record) for number, record in enumerate(records, 1))
        except pyarrow.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error

    def _learn_classes(self, features: dict[str, Any]) -> None:
        for column, feature in features.items():
            if isinstance(inner := getattr(feature, "feature", feature), datasets.ClassLabel):
                self.classes[column] = list(inner.names)


def is_json(path: Path, file: IO[str], columns: Collection[str]) -> bool:
    """A table's title may start with a bracket too, but a header follows it."""
    start = file.read(10_000).lstrip()
    file.seek(0)
    if JSON_OBJECT.match(start) or (suffix_of(path) in JSON_SUFFIXES and re.search(r"(?m)^[\[{]", start)):
        return True
    return start.startswith(("[", "{")) and not find_header(file, columns).known
