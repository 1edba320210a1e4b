"""Records from a file or a dataset, with the format recognised from the content."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import datasets
import pyarrow
from pyarrow import parquet

from ..folders import PathLike
from .files import open_text

Source: TypeAlias = PathLike | datasets.Dataset | datasets.DatasetDict | list[dict[str, Any]]
Record = tuple[str, dict[str, Any]]  # Where it stands, for messages, and its fields.

DELIMITERS = ",;\t|"
HEADER_ROWS = 20
EVALUATION_SPLITS = ("validation", "dev", "test", "train")
DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".parquet", ".txt", ".gz")


def plain_key(name: Any) -> str:
    """A column's name without its case, spaces and punctuation: `Answer Start` is `answerstart`."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


def label(source: Any) -> str:
    """A name for data that does not give away where it is kept."""
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        return path.resolve().name if path.exists() else str(source)
    if isinstance(source, list) and source and isinstance(source[0], str | Path):
        return ", ".join(map(label, source))
    return "an in-memory dataset"


def read_records(
    source: Source, columns: Collection[str], splits: Iterable[str] = ("train",), subset: str | None = None
) -> Iterator[Record]:
    """Stream the records of a source. `columns` are plain keys by which a table's header row is known."""
    name = str(source) if isinstance(source, str | Path) else "the data"
    if isinstance(source, str | Path) and Path(source).expanduser().is_file():
        records = _from_file(Path(source).expanduser(), columns)
    else:
        rows = source if isinstance(source, list) else _dataset(source, tuple(splits), subset)
        records = ((f"row {number}", row) for number, row in enumerate(rows, 1))
    empty = True
    for where, record in records:
        if not isinstance(record, dict):
            raise ValueError(f"{name}, {where}: expected an object with named fields, not {type(record).__name__}.")
        if any(value is not None and str(value)[:100].strip() for value in record.values()):
            empty = False
            yield f"{name}, {where}", record
    if empty:
        raise ValueError(f"{name} is empty: it holds no records.")


def _dataset(source: Any, splits: tuple[str, ...], subset: str | None) -> datasets.Dataset:
    data = source
    if not isinstance(source, datasets.Dataset | datasets.DatasetDict):
        path = Path(source).expanduser()
        if not path.exists() and (
            path.suffix.lower() in DATA_SUFFIXES or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(source))
        ):
            raise FileNotFoundError(f"{source} does not exist; check the path.")
        try:
            saved = (path / "state.json").exists() or (path / "dataset_dict.json").exists()
            data = datasets.load_from_disk(str(path)) if saved else datasets.load_dataset(str(source), subset)
        except Exception as error:  # The library has a dozen exceptions with no common base.
            kind = "a folder that could not be read as a dataset" if path.exists() else "not a file or a Hub dataset"
            raise ValueError(f"{source} is {kind}: {str(error).splitlines()[0]}") from error
    if isinstance(data, datasets.Dataset):
        return data
    for split in splits:
        if split in data:
            return data[split]
    raise ValueError(f"The dataset has no split {splits[0]!r}; its splits are {', '.join(data)}. Choose with --split.")


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _from_file(path: Path, columns: Collection[str]) -> Iterator[tuple[str, Any]]:
    if is_parquet(path):
        try:
            batches = parquet.ParquetFile(path).iter_batches(batch_size=64)
            rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
        except pyarrow.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
        return
    with open_text(path) as file:
        filled = list(itertools.islice(filter(str.strip, file), 2))
        file.seek(0)
        if not filled:
            return
        if filled[0].lstrip()[0] not in "[{":
            yield from _from_table(path, file, columns)
        elif len(filled) > 1 and filled[0].lstrip()[0] == "{" and any(map(_is_object, filled)):
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"line {number}", _parse(path, line.strip().lstrip("\ufeff"), number)
        else:
            del filled
            yield from _from_document(_parse(path, file.read(), 1))


def _is_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and isinstance(json.loads(line), dict)
    except ValueError:
        return False


def _parse(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from None


def _from_document(document: Any) -> Iterator[tuple[str, Any]]:
    """A list of records, an object that holds one under `data`, or a single record."""
    if isinstance(document, dict) and len(document) > 1 and all(isinstance(v, dict) for v in document.values()):
        rows = next(iter(document.values()))  # pandas' default: each column maps row labels to values.
        document = [{name: column.get(row) for name, column in document.items()} for row in rows]
    if isinstance(document, dict):
        lists = (value for key, value in document.items() if plain_key(key) == "data" and isinstance(value, list))
        document = next(lists, [document])
    return ((f"record {number}", record) for number, record in enumerate(document, 1))


def _find_header(file: IO[str], columns: Collection[str]) -> tuple[str, int]:
    """The delimiter and the line that name the most known columns. Titles may stand above the header."""
    lines = [(number, line[:10_000]) for number, line in enumerate(itertools.islice(file, 1000)) if line.strip()]
    file.seek(0)

    def merit(choice: tuple[str, tuple[int, str]]) -> tuple[int, int, int]:
        delimiter, (number, line) = choice
        cells = next(csv.reader([line], delimiter=delimiter))
        return len({plain_key(cell) for cell in cells} & set(columns)), -number, len(cells)

    delimiter, (number, _) = max(itertools.product(DELIMITERS, lines[:HEADER_ROWS]), key=merit)
    return delimiter, number


def _is_unquoted(file: IO[str], skipped: int) -> bool:
    """Whether a tab-separated file has quotes that are just text: every line is a row, and not read so with quoting."""

    def lines() -> Iterator[str]:
        file.seek(0)
        return filter(str.strip, itertools.islice(file, skipped, None))

    tabs = Counter(line.count("\t") for line in lines())
    try:
        return len(tabs) == 1 and sum(1 for _ in csv.reader(lines(), delimiter="\t", strict=True)) < tabs.total()
    except csv.Error:
        return True
    finally:
        file.seek(0)


def _from_table(path: Path, file: IO[str], columns: Collection[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    delimiter, skipped = _find_header(file, columns)
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _is_unquoted(file, skipped) else csv.QUOTE_MINIMAL
    first = next(itertools.islice(file, skipped, None))
    spaced = f"{delimiter} " in first
    reader = csv.reader(
        itertools.chain([first], file), delimiter=delimiter, skipinitialspace=spaced, quoting=quoting, strict=True
    )
    line = skipped + 1
    try:
        header = [name.strip() for name in next(reader)]
        named = max((index + 1 for index, name in enumerate(header) if name), default=0)
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
                if len(cells) < named or any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"it has {len(cells)} fields and the header has {named}: {', '.join(header)}")
                yield f"line {line}", {name: cell for name, cell in zip(header, cells, strict=False) if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: not a valid table row ({error}).") from None


class Fields:
    """A record whose fields are found by any of several names, in any letter case."""

    def __init__(self, where: str, record: Any) -> None:
        if not isinstance(record, dict):
            raise ValueError(f"{where}: expected an object with named fields, not {type(record).__name__}.")
        self.where, self.names = where, list(record)
        self.values = {plain_key(name): value for name, value in record.items()}

    def has(self, *names: str) -> bool:
        return any(name in self.values for name in names)

    def get(self, *names: str) -> Any:
        return next((self.values[name] for name in names if self.values.get(name) is not None), None)

    def require(self, *names: str) -> Any:
        if not self.has(*names):
            raise ValueError(f"{self.where}: there is no `{names[0]}` column; found {', '.join(map(str, self.names))}.")
        return self.get(*names)

    def text(self, *names: str) -> str:
        value = self.require(*names)
        if isinstance(value, list | dict | bytes):
            raise ValueError(f"{self.where}: `{names[0]}` must be text, not {type(value).__name__}.")
        return as_text(value)

    def items(self, *names: str) -> list[Any]:
        value = self.require(*names) or []
        if not isinstance(value, list):
            raise ValueError(f"{self.where}: `{names[0]}` must be a list, not {type(value).__name__}.")
        return value


def as_text(value: Any) -> str:
    """A cell as text. Spreadsheets and pandas turn 1999 into 1999.0, and nothing into NaN."""
    if value is None or value != value:
        return ""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
