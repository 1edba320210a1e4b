"""The part of a task that reads its labelled data."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import datasets

from ...data.records import Source
from ...data.splits import EVALUATION_SPLITS, choose_split
from ...data.tally import Tally
from .options import TaskOptions
from .sampling import connected_groups, sample_indices, split_indices
from .task import Task, load_class


class TaskData(Protocol):
    """What a reader returns: `Examples`, or a class of the task's own."""

    @property
    def notes(self) -> Tally: ...


@dataclass(frozen=True)
class Examples:
    examples: datasets.Dataset
    notes: Tally = field(default_factory=Tally)  # What was mended or left out.


Data = TypeVar("Data", bound=TaskData)


class Reader(Generic[Data]):
    """The defaults expect `read` to return `Examples`."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def read(self, source: Source, splits: Sequence[str]) -> Data:
        """The examples in the first of `splits` that the source has."""
        raise NotImplementedError

    def count(self, data: Any) -> int:
        return len(data.examples)

    def select(self, data: Any, indices: Iterable[int]) -> Any:
        return replace(data, examples=data.examples.select(list(indices), keep_in_memory=True))

    def documents(self, data: Any) -> Iterator[list[str]]:
        """For each example, the texts of its documents. Examples that hold only tokens have none."""
        if "text" in data.examples.column_names:
            return ([text] for text in data.examples["text"])
        return ([] for _ in range(self.count(data)))

    def checksums(self, data: Data) -> Iterator[list[str]]:
        """For each example, what it is known by. One that shares a checksum with the training data was trained on."""
        for texts in self.documents(data):
            yield [checksum(text) for text in texts]

    def groups(self, data: Data) -> Sequence[Hashable]:
        """For each example, a key that it shares with those that must stay on its side of a split."""
        return connected_groups(self.checksums(data))

    def sample(self, data: Data) -> Data:
        """At most `max_examples` examples, the same ones each time."""
        most = self.task.options.max_examples
        return data if most is None else self.select(data, sample_indices(self.count(data), most))

    def split(self, data: Data) -> tuple[Data, Data | None]:
        """A part to train on, and about a tenth held out; None for that if there are too few documents."""
        training, held_out = split_indices(self.groups(data))
        if not held_out:
            return data, None
        return self.select(data, training), self.select(data, held_out)


def reader_of(task: Task) -> Reader:
    return load_class(task.spec.reader)(task)


def source_keywords(options: TaskOptions) -> dict[str, Any]:
    """The options that every reading function takes."""
    names = ("subset", "encoding", "header_row", "text_column", "skip_scanned_pages")
    return {name: getattr(options, name) for name in names}


def evaluation_splits(source: Source, split: str | None, subset: str | None) -> tuple[Sequence[str], str | None]:
    """The splits to ask a reader for, and the one that it will take if the source has splits."""
    splits = [split] if split else EVALUATION_SPLITS
    return splits, choose_split(source, splits, subset)


def checksum(text: str) -> str:
    """A checksum of a document that ignores how its white space is laid out."""
    words = " ".join(text.split())
    return hashlib.blake2b(words.encode(errors="replace"), digest_size=8).hexdigest()
