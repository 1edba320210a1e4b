"""Records from delimited text and from workbooks. Every cell of delimited text stays as it was typed."""

import csv
import itertools
import statistics
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..common import extras
from .cells import as_text
from .fields import count_known
from .files import MOST_CHARACTERS, ReadOptions, check_inflated_size, check_text, lines, open_bytes, suffix_of

Found = tuple[str, Any]  # Where it stands, and a record or the ValueError that says why there is none.

TOP_ROWS = 20  # The header is looked for among these.


@dataclass(frozen=True)
class Row:
    number: int  # Of its first line, or in its sheet; from 1.
    cells: list[str]
    error: ValueError | None = None

    @property
    def width(self) -> int:
        """How many cells are filled. The first always counts, since pandas leaves its index without a name."""
        return 1 + sum(bool(cell.strip()) for cell in self.cells[1:])

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter, as in prose."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def delimited_records(path: Path, file: IO[str], columns: Collection[str], options: ReadOptions) -> Iterator[Found]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    tops = {delimiter: _top(_rows(path, file, delimiter), options) for delimiter in "\t;|,"}

    def fit(delimiter: str) -> tuple[int, float]:
        top = tops[delimiter]
        return _most_known(top, columns), sum(len(row.cells) > 1 for row in top) / max(len(top), 1)

    delimiter = max(tops, key=fit)
    header = _header(path, tops[delimiter], columns, options)
    if len(header.cells) == 1:
        delimiter = "\t" if suffix_of(path) == ".tsv" else ","
    yield from _records(path, "line", header, _rows(path, file, delimiter, header), options)


def workbook_records(path: Path, columns: Collection[str], options: ReadOptions) -> Iterator[Found]:
    """The records of the sheet that `subset` names, or else of the first visible one with the most known columns."""
    extras.require("documents")
    import python_calamine as calamine

    with open_bytes(path) as file:
        check_inflated_size(file, path)
        try:
            book = calamine.CalamineWorkbook.from_filelike(file)
        except calamine.CalamineError as error:
            raise ValueError(f"{path} is an archive, or an encrypted or damaged workbook; save it as .xlsx.") from error
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        if options.subset is not None and options.subset not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {options.subset!r}; choose among {', '.join(names)} with --subset.")
        sheets = {}
        for name in [options.subset] if options.subset else names:
            values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            texts = ([as_text(value).replace("\r\n", "\n") for value in cells] for cells in values)
            sheets[name] = [Row(number, cells) for number, cells in enumerate(texts, 1)]
    chosen = max(sheets, key=lambda name: (_most_known(_top(sheets[name], options), columns), bool(sheets[name])))
    options.notes.add_read("sheet", chosen)
    for name, rows in sheets.items():
        if rows and name != chosen:
            options.notes.add("other_sheets_left_out", f"{path}, {name}; --subset chooses a sheet")
    header = _header(path, _top(sheets[chosen], options), columns, options)
    yield from _records(path, "row", header, sheets[chosen], options)


def _rows(path: Path, file: IO[str], delimiter: str, header: Row | None = None) -> Iterator[Row]:
    """A broken quote costs one line: reading goes on at the next."""
    spaced = header is not None and header.is_spaced
    width = len(header.cells) if header else 0
    remaining = lines(file)
    number = 1
    while True:
        remaining, to_parse, to_check = itertools.tee(remaining, 3)
        reader = csv.reader(to_parse, delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        except StopIteration:
            return
        text = list(itertools.islice(to_check, 1 if cells is None else reader.line_num))
        lines_are_rows = len(text) > 1 and all(line.count("\t") + 1 == width > 1 for line in text)
        if delimiter == "\t" and (cells is None or lines_are_rows):  # Many TSV files do not quote.
            text = text[:1]
            cells = text[0].rstrip("\n").split("\t")
        try:
            check_text("".join(text), f"{path}, line {number}")
            if cells is None:
                raise ValueError(f"{path}, line {number}: a quote is not closed, or stands inside a quoted text.")
            yield Row(number, cells)
        except ValueError as error:
            yield Row(number, cells or [text[0]], error)
        number += len(list(itertools.islice(remaining, len(text))))


def _top(rows: Iterable[Row], options: ReadOptions) -> list[Row]:
    filled = (row for row in rows if row.number >= (options.header_row or 1) and any(map(str.strip, row.cells)))
    return list(itertools.islice(filled, 1 if options.header_row else TOP_ROWS))


def _most_known(rows: list[Row], columns: Collection[str]) -> int:
    return max((count_known(row.cells, columns) for row in rows), default=0)


def _header(path: Path, top: list[Row], columns: Collection[str], options: ReadOptions) -> Row:
    """The first row that is as wide as the table. Known names count only where they could not be a title or data."""
    if not top:
        raise ValueError(f"{path} is empty: it holds no records.")
    likely = []
    possible = []
    for index, row in enumerate(top):
        known = count_known(row.cells, columns)
        below = [other.width for other in top[index + 1 :]] or [row.width]
        above = [other.width for other in top[:index] if row.is_spaced or not other.is_spaced]
        starts_table = min(row.width, max(below)) > max(above, default=0)
        if known and row.width >= statistics.median_low(below) and (starts_table or known >= row.width):
            likely.append(row)
        if 2 * row.width > statistics.median_low(below) or known == len(row.cells):
            possible.append(row)
    header = (likely or possible)[0]
    for rival in likely[1:]:
        if rival.cells != header.cells and count_known(rival.cells, columns) >= count_known(header.cells, columns):
            both = " and ".join(f"{row.number} ({', '.join(row.cells)[:80]})" for row in (header, rival))
            raise ValueError(f"{path}: rows {both} could each be the header; choose one with --header-row.")
    if header.error:
        raise header.error
    skipped = f" of {path.name}, skipping 1 to {header.number - 1}" if header.number > 1 else ""
    options.notes.add_read("header", f"row {header.number}{skipped}")
    return header


def _records(path: Path, unit: str, header: Row, rows: Iterable[Row], options: ReadOptions) -> Iterator[Found]:
    """A record or an error for each row below the header that is neither blank nor the header again."""
    heading = [cell.strip() for cell in header.cells]
    # Spaces tell equal names apart, so that a reader which wants one finds both.
    names = [name and name + " " * heading[:index].count(name) for index, name in enumerate(heading)]
    for row in rows:
        where = f"{path}, {unit} {row.number}"
        cells = [",".join(row.cells)] if len(names) == 1 and row.is_spaced else row.cells
        if row.number <= header.number or not any(map(str.strip, cells)):
            continue
        if row.error:
            yield where, row.error
        elif [cell.strip() for cell in cells] == heading:
            options.notes.add("repeated_headers_left_out", where)
        elif any(map(str.strip, cells[len(names) :])):
            cause = f"it has {len(cells)} fields and the header has {len(names)}: {', '.join(names)[:300]}"
            yield where, ValueError(f"{where}: {cause}; put quotes around text with a delimiter, or pass --header-row.")
        else:
            if any(names[len(cells) :]):
                options.notes.add("rows_without_their_last_cells", where)
            yield where, {name: cell for name, cell in itertools.zip_longest(names, cells) if name}
