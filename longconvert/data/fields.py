"""Finding a record's fields by their usual names."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from .cells import as_objects, as_text
from .tally import Tally

TEXT = (
    *("text", "content", "document", "context", "body", "article", "passage", "paragraph", "sentence", "review"),
    *("comment", "message", "dialogue", "transcript", "report", "contents", "fulltext", "reviewtext", "commenttext"),
)
SHORT_TEXT = ("question", "query", "tweet", "utterance")
PAIRS = {
    "sentence1": "sentence2",
    "sentencea": "sentenceb",
    "text1": "text2",
    "texta": "textb",
    "question1": "question2",
    "premise": "hypothesis",
}
PAIR = ("pair", "textpair")
ID = ("id", "docid", "documentid")


@lru_cache(maxsize=4096)
def plain_key(name: object) -> str:
    """A column's name without its case, spaces and punctuation: `Answer Start` is `answerstart`."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


def count_known(names: Iterable[object], columns: Collection[str]) -> int:
    """How many of the plain keys in `columns` are among some names."""
    return len({plain_key(str(name)[:200]) for name in names} & set(columns))


class Fields:
    """A record whose fields are found by any of several names, in any letter case. `notes` learns which were read."""

    def __init__(self, where: str, record: object, notes: Tally | None = None) -> None:
        if isinstance(record, ValueError):  # A row that could not be read.
            raise record
        if not isinstance(record, dict):
            raise ValueError(f"{where}: expected an object with named fields, not {type(record).__name__}.")
        self.where = where
        self.record = record
        self._notes = notes
        self._names = {plain_key(name): name for name in record}

    def has(self, *keys: str) -> bool:
        return any(key in self._names for key in keys)

    def get(self, *keys: str) -> Any:
        for key in keys:
            if key in self._names and self.record[self._names[key]] is not None:
                return self.record[self._noted(self._names[key])]
        return None

    def require(self, *keys: str) -> Any:
        if not self.has(*keys):
            raise ValueError(self._missing(keys[0]))
        return self.get(*keys)

    def text(self, *keys: str) -> str:
        return self.as_text(keys[0], self.require(*keys))

    def objects(self, key: str) -> list["Fields"]:
        """The records that a field holds; none if it is missing."""
        return [Fields(self.where, item) for item in as_objects(self.get(key), self.where)]

    def column(self, usual: tuple[str, ...], chosen: str | None, flag: str, taken: Collection[str | None] = ()) -> str:
        """The column that a user has `chosen` with `flag`, or else the only one with a usual name, `taken` aside."""
        if chosen is None:
            found = [name for name in self.record if plain_key(name) in usual and name not in taken]
        elif chosen in self.record:
            found = [chosen]
        else:
            found = [name for name in self.record if plain_key(name) == plain_key(chosen)]
        if not found:
            raise ValueError(f"{self._missing(chosen or usual[0])} Choose a column with {flag}.")
        filled = [name for name in found if self.record[name] is not None] or found[:1]
        if len(filled) > 1:
            raise ValueError(f"{self.where}: `{'` and `'.join(filled)}` could each be meant; choose one with {flag}.")
        return self._noted(filled[0])

    def text_in(self, column: str) -> str:
        """The text in a column that `column` has found."""
        return self.as_text(column, self.record[column])

    def text_columns(
        self, usual: tuple[str, ...], text: str | None, pair: str | None, taken: Collection[str | None] = ()
    ) -> tuple[str, str | None]:
        """The column of the text, and that of its pair if it has one."""
        if pair is not None or (text is None and self.has(*PAIR)):
            second = self.column(PAIR, pair, "--pair-column")
            return self.column((*usual, *PAIRS), text, "--text-column", (*taken, second)), second
        paired = [key for key, other in PAIRS.items() if self.has(other)]
        first = self.column((*usual, *paired), text, "--text-column", taken)
        if text is None and plain_key(first) in paired:
            return first, self.column((PAIRS[plain_key(first)],), None, "--pair-column")
        return first, None

    def as_text(self, name: str, value: object) -> str:
        if isinstance(value, list | dict | bytes):
            raise ValueError(f"{self.where}: `{name}` must be text, not {type(value).__name__}.")
        return as_text(value)

    def _noted(self, name: str) -> str:
        if self._notes is not None:
            self._notes.add_read("columns", name)
        return name

    def _missing(self, name: str) -> str:
        found = " ".join(", ".join(map(str, self.record)).split())[:500]
        has_header = self._notes is not None and "header" in self._notes.read
        advice = " If that is not the header, pass --header-row." if has_header else ""
        if self._notes is not None and len(self._notes.read.get("sheets", ())) > 1:
            advice += " To read one sheet, pass --subset."
        return f"{self.where}: there is no `{name}` column; found {found}.{advice}"
