"""Records from delimited text and from Excel workbooks. Every cell of delimited text stays as it was typed."""

import csv
import datetime
import itertools
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .. import extras
from .cells import as_text, is_blank
from .fields import plain_key
from .files import MOST_CHARACTERS, check_inflated_size, in_memory, lines, open_bytes
from .tally import Tally

Found = tuple[str, Any]  # Where it stands in its file, and a record or the ValueError that says why it is none.

DELIMITERS = ",;\t|"
HEADER_ROWS = 20  # Titles may stand above the header.


@dataclass(frozen=True)
class Header:
    known: int  # How many of the columns that the reader looks for it names.
    lines_above: int
    delimiter: str


def count_known(names: Iterable[Any], columns: Collection[str]) -> int:
    return len({plain_key(str(name)[:200]) for name in names} & set(columns))


def find_header(file: IO[str], columns: Collection[str]) -> Header:
    """The line and the delimiter that name the most known columns."""
    starts = enumerate(file.readline(100_000) for _ in range(1000))
    filled = list(itertools.islice(((number, line) for number, line in starts if line.strip()), HEADER_ROWS))
    file.seek(0)
    splits = [
        (count_known(cells, columns), -number, len(cells), -place)
        for number, line in filled
        for place, delimiter in enumerate(DELIMITERS)
        for cells in csv.reader([line], delimiter=delimiter)
    ]
    known, number, _, place = max(splits, default=(0, 0, 0, 0))
    return Header(known, -number, DELIMITERS[-place])


def delimited_records(path: Path, file: IO[str], header: Header, notes: Tally) -> Iterator[Found]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))

    def from_header() -> Iterator[str]:
        file.seek(0)
        return itertools.islice(lines(file, path), header.lines_above, None)

    unquoted = header.delimiter == "\t" and _quotes_are_text(from_header)
    spaced = f"{header.delimiter} " in next(from_header(), "")
    reader = csv.reader(
        from_header(),
        delimiter=header.delimiter,
        skipinitialspace=spaced,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        strict=True,
    )

    def rows() -> Iterator[Found]:
        while True:
            where = f"line {header.lines_above + reader.line_num + 1}"
            try:
                yield where, next(reader)
            except csv.Error as error:
                yield where, ValueError(f"not a valid table row ({error}); check its quotes")
            except StopIteration:
                return

    yield from _named(path, rows(), notes)


def _named(path: Path, rows: Iterator[Found], notes: Tally) -> Iterator[Found]:
    """Rows of cells as records, by the names in the first row."""
    where, first = next(rows, ("", []))
    if isinstance(first, ValueError):
        raise ValueError(f"{path}, {where}: {first}.")
    names = [as_text(name).strip() for name in first]
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    unique, seen = [], Counter[str]()
    for name in names:  # Spaces tell equal names apart, so that a reader which wants one finds both.
        unique.append(name and name + " " * seen[name])
        seen[name] += 1
    for where, cells in rows:
        if isinstance(cells, ValueError):
            yield where, cells
        elif not all(map(is_blank, cells[len(names) :])):
            cause = f"it has {len(cells)} fields and the header has {width}: {', '.join(names)[:300]}"
            yield where, ValueError(f"not a valid table row ({cause}); put quotes around text that holds the delimiter")
        elif not all(map(is_blank, cells)) and [as_text(cell).strip() for cell in cells] != names:
            if len(cells) < width:
                notes.add("rows_without_their_last_cells", f"{path}, {where}")
            yield where, {name: cell for name, cell in itertools.zip_longest(unique, cells) if name}


def _quotes_are_text(from_header: Callable[[], Iterator[str]]) -> bool:
    """Tab-separated files come in two dialects. In the one without quoting, each line is a whole row."""
    tabs = Counter(line.count("\t") for line in from_header() if line.strip())
    try:
        rows = csv.reader(filter(str.strip, from_header()), csv.excel_tab, strict=True)
        return len(tabs) == 1 and sum(1 for _ in rows) < tabs.total()
    except csv.Error:
        return True


def workbook_records(path: Path, columns: Collection[str], sheet: str | None, notes: Tally) -> Iterator[Found]:
    """The records of the named sheet, or else of the first that names the most known columns."""
    extras.require("documents")
    import openpyxl

    with open_bytes(path) as file:
        content = in_memory(file, path)
    check_inflated_size(content, path)
    try:
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        headers = {
            title: max(tops)
            for title, page in pages.items()
            if (tops := [(count_known(cells, columns), -number) for number, cells in _top(page)])
        }
        if sheet is not None and sheet not in headers:
            raise ValueError(f"{path} has no sheet {sheet!r}; choose among {', '.join(headers)} with --subset.")
        if headers:
            chosen = sheet or max(headers, key=lambda title: headers[title][0])
            for title in headers if sheet is None else ():
                if title != chosen:
                    notes.add("other_sheets_left_out", f"{path}, {title}; --subset chooses a sheet")
            rows = itertools.islice(_rows(pages[chosen]), -headers[chosen][1] - 1, None)
            yield from _named(path, ((f"row {number}", cells) for number, cells in rows), Tally())
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, OSError) as error:
        raise ValueError(
            f"{path} is an archive or a damaged workbook; unpack it, or save it again as .xlsx."
        ) from error


def _top(page: Any) -> list[tuple[int, Sequence[Any]]]:
    return list(itertools.islice((row for row in _rows(page) if not all(map(is_blank, row[1]))), HEADER_ROWS))


def _rows(page: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    from openpyxl.utils.escape import unescape

    def plain(value: Any) -> Any:
        if isinstance(value, datetime.datetime) and value.time() == datetime.time():
            return value.date()
        return unescape(value).replace("\r\n", "\n") if isinstance(value, str) else "" if value is None else value

    page.reset_dimensions()  # Some programs record them wrongly, and the rest of the sheet would be lost.
    return enumerate((list(map(plain, cells)) for cells in page.iter_rows(values_only=True)), 1)
