"""Finding a record's fields by their usual names."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from .cells import as_text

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
def plain_key(name: Any) -> str:
    """A column's name without its case, spaces and punctuation: `Answer Start` is `answerstart`."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


def known_columns(*names: str | None) -> set[str]:
    """The plain keys of usual names and of those that a user gave."""
    return {plain_key(name) for name in names if name}


class Fields:
    """A record whose fields are found by any of several names, in any letter case."""

    def __init__(self, where: str, record: Any) -> None:
        if not isinstance(record, dict):
            raise ValueError(f"{where}: expected an object with named fields, not {type(record).__name__}.")
        self.where, self.record = where, record
        self.values = {plain_key(name): value for name, value in record.items()}

    def has(self, *names: str) -> bool:
        return any(name in self.values for name in names)

    def get(self, *names: str) -> Any:
        return next((self.values[name] for name in names if self.values.get(name) is not None), None)

    def require(self, *names: str) -> Any:
        if not self.has(*names):
            raise ValueError(f"{self._missing(names[0])}.")
        return self.get(*names)

    def text(self, *names: str) -> str:
        return self._as_text(names[0], self.require(*names))

    def items(self, *names: str) -> list[Any]:
        value = self.require(*names) or []
        if not isinstance(value, list):
            raise ValueError(f"{self.where}: `{names[0]}` must be a list, not {type(value).__name__}.")
        return value

    def column(self, usual: tuple[str, ...], chosen: str | None, flag: str, taken: Collection[str | None] = ()) -> str:
        """The column that a user has `chosen` with `flag`, or else the only one with a usual name, `taken` aside."""
        if chosen is not None and chosen in self.record:
            return chosen
        keys = usual if chosen is None else (plain_key(chosen),)
        found = [name for name in self.record if plain_key(name) in keys and (chosen or name not in taken)]
        found = [name for name in found if self.record[name] is not None] or found[:1]
        if not found:
            raise ValueError(f"{self._missing(chosen or usual[0])}. Choose one with {flag}.")
        if len(found) > 1:
            names = " and ".join(f"`{name}`" for name in found)
            raise ValueError(f"{self.where}: {names} could each be meant; choose one with {flag}.")
        return found[0]

    def text_in(self, column: str) -> str:
        """The text in a column that `column` has found."""
        return self._as_text(column, self.record[column])

    def text_columns(
        self, usual: tuple[str, ...], text: str | None, pair: str | None, taken: Collection[str | None] = ()
    ) -> tuple[str, str | None]:
        """The column of the text, and that of its pair if it has one."""
        second = None
        if pair is not None or (text is None and self.has(*PAIR)):
            second, usual = self.column(PAIR, pair, "--pair-column"), (*usual, *PAIRS)
        elif text is None:
            usual = (*usual, *(key for key, other in PAIRS.items() if self.has(other)))
        first = self.column(usual, text, "--text-column", (*taken, second))
        if text is None and second is None and plain_key(first) in PAIRS:
            second = self.column((PAIRS[plain_key(first)],), None, "--pair-column")
        return first, second

    def _as_text(self, name: str, value: Any) -> str:
        if isinstance(value, list | dict | bytes):
            raise ValueError(f"{self.where}: `{name}` must be text, not {type(value).__name__}.")
        return as_text(value)

    def _missing(self, name: str) -> str:
        found = " ".join(", ".join(map(str, self.record)).split())
        return f"{self.where}: there is no `{name}` column; found {found[:500]}"
