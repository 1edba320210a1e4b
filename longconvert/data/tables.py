"""Records from delimited text and from workbooks. Every cell of delimited text stays as it was typed."""

import csv
import itertools
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .fields import PAIRS, SHORT_TEXT, TEXT, count_known, plain_key
from .files import MOST_CHARACTERS, ReadOptions, check_text, lines, suffix_of
from .splits import split_sheets
from .workbooks.sheets import Sheet, open_sheets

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
    yield from _records(str(path), "line", header, _rows(path, file, delimiter, header), options)


def workbook_records(path: Path, columns: Collection[str], options: ReadOptions) -> Iterator[Found]:
    """The records of the sheet that `subset` names, or else of every visible one that holds the data."""
    with open_sheets(path) as all_sheets:
        sheets = {sheet.name: sheet for sheet in all_sheets if sheet.is_visible}
        if options.subset is not None:
            names = ", ".join(sheets)
            sheets = {sheet.name: sheet for sheet in all_sheets if sheet.name == options.subset}
            if not sheets:
                raise ValueError(f"{path} has no sheet {options.subset!r}; choose among {names} with --subset.")
        headers = _headers_of_data(path, sheets.values(), columns, options)
        for name in split_sheets(path, list(headers), options):
            options.notes.add_read("sheets", name)
            where = f"{path}, sheet {name}" if len(headers) > 1 else str(path)
            header = headers[name]
            named = [column for column, cell in enumerate(header.cells) if cell.strip()]
            rows = (Row(number, [cells.get(column, "") for column in named]) for number, cells in sheets[name].rows())
            header = Row(header.number, [header.cells[column] for column in named])
            yield from _records(where, "row", header, rows, options)


def _headers_of_data(
    path: Path, sheets: Iterable[Sheet], columns: Collection[str], options: ReadOptions
) -> dict[str, Row]:
    """The headers of the sheet with the most known columns, and of each other that has its columns of text."""
    tops = {sheet.name: top for sheet in sheets if (top := _top_of_sheet(sheet, options))}
    if not tops:
        raise ValueError(f"{path} is empty: it holds no records.")
    best = max(tops, key=lambda name: _most_known(tops[name], columns))
    known = set(map(plain_key, _header(path, tops[best], columns, options).cells)) & set(columns)
    needed = known & {*TEXT, *SHORT_TEXT, *PAIRS, plain_key(options.text_column)} or known

    def has_the_columns(row: Row) -> bool:
        return bool(needed) and count_known(row.cells, needed) == len(needed)

    headers = {}
    for name, top in tops.items():
        if name == best or any(map(has_the_columns, top)):
            header = _header(path if name == best else Path(f"{path}, sheet {name}"), top, columns, options)
            if name == best or has_the_columns(header):
                headers[name] = header
                continue
        options.notes.add("sheets_with_other_columns_left_out", f"{path}, {name}; --subset chooses a sheet")
    return headers


def _top_of_sheet(sheet: Sheet, options: ReadOptions) -> list[Row]:
    filled = ((number, cells) for number, cells in sheet.rows() if any(map(str.strip, cells.values())))
    rows = (Row(number, [cells.get(column, "") for column in range(max(cells) + 1)]) for number, cells in filled)
    return _top(rows, options)


def _rows(path: Path, file: IO[str], delimiter: str, header: Row | None = None) -> Iterator[Row]:
    """A broken quote costs one line: reading goes on at the next."""
    spaced = header is not None and header.is_spaced
    width = len(header.cells) if header else 0
    remaining = lines(file)
    number = 1
    searched = 0  # The last line that was searched for a closing quote. No line is searched twice.
    while True:
        remaining, ahead, to_check = itertools.tee(remaining, 3)
        to_parse = itertools.islice(ahead, 1 if number < searched else None)
        reader = csv.reader(to_parse, delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        except StopIteration:
            return
        searched = max(searched, number + reader.line_num - 1)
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


def _records(table: str, unit: str, header: Row, rows: Iterable[Row], options: ReadOptions) -> Iterator[Found]:
    """A record or an error for each row below the header that is neither blank nor the header again."""
    heading = [cell.strip() for cell in header.cells]
    names = []
    seen: Counter[str] = Counter()
    for name in heading:  # A space tells two equal names apart, so that a reader which wants one finds both.
        names.append(name and name + " " * min(seen[name], 1))
        seen[name] += 1
    for row in rows:
        where = f"{table}, {unit} {row.number}"
        cells = [",".join(row.cells)] if len(names) == 1 and row.is_spaced else row.cells
        if row.number <= header.number or "".join(cells).strip() in ("", "```"):  # That ends a table from a chat.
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
