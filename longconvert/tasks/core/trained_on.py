"""The record of what a model was trained on, so that `evaluate` can leave it out. It holds no text.

A document's checksum would confirm a guess at that document, so the checksums stay in the model's folder. What `push`
sends is one digest of each whole data set, which only someone who has all of that data can match.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, compress
from pathlib import Path

import numpy as np

from ...checkpoints.checkpoint import TRAINED_ON_FILE, read_json
from ...common.folders import staged_file
from ...common.model_files import DATA_DIGESTS
from .reader import Data, TaskData, reader_of
from .task import Task


@dataclass(frozen=True)
class TrainedOn:
    checksums: set[str] = field(default_factory=set)
    # A data set's digest, and in Base64 a bit for each of its sorted checksums, which is set if that was trained on.
    data_sets: set[tuple[str, str]] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.checksums or self.data_sets)

    def __or__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(self.checksums | other.checksums, self.data_sets | other.data_sets)


def read_record(folder: Path) -> TrainedOn:
    """A checkpoint's record, which is empty if it has none."""
    checksums = folder / TRAINED_ON_FILE
    digests = folder / DATA_DIGESTS
    entries = read_json(digests)["data_sets"] if digests.is_file() else []
    return TrainedOn(
        set(checksums.read_text().split()) if checksums.is_file() else set(),
        {(entry["digest"], entry["trained"]) for entry in entries},
    )


def record_after(task: Task, everything: TaskData, training: TaskData) -> TrainedOn:
    """The record of the task's checkpoint, once it has been trained on this part of `everything` too."""
    record = read_record(task.checkpoint.folder)
    if getattr(task.options, "only_positions", False):  # Position embeddings alone learn no text by heart.
        return record
    reader = reader_of(task)
    trained = set(chain.from_iterable(reader.checksums(training)))
    digest, checksums = _digest(reader.checksums(everything))
    if not checksums:  # As in distillation, which learns no labels.
        return record
    bits = np.packbits([checksum in trained or checksum in record.checksums for checksum in checksums])
    return record | TrainedOn(trained, {(digest, b64encode(bits.tobytes()).decode())})


def write_record(folder: Path, record: TrainedOn) -> None:
    if record.checksums:
        with staged_file(folder / TRAINED_ON_FILE) as path:
            path.write_text("\n".join(sorted(record.checksums)) + "\n")
    if record.data_sets:
        entries = [{"digest": digest, "trained": bits} for digest, bits in sorted(record.data_sets)]
        with staged_file(folder / DATA_DIGESTS) as path:
            path.write_text(json.dumps({"data_sets": entries}) + "\n")


def without_trained(task: Task, data: Data, record: TrainedOn) -> tuple[Data, int]:
    """The examples that a record does not have, and how many it has."""
    if not record:
        return data, 0
    reader = reader_of(task)
    of_examples = list(reader.checksums(data))
    digest, checksums = _digest(of_examples)
    trained = set(record.checksums)
    for known, bits in record.data_sets:
        if known == digest:
            trained.update(compress(checksums, np.unpackbits(np.frombuffer(b64decode(bits), np.uint8))))
    unseen = [index for index, of_example in enumerate(of_examples) if trained.isdisjoint(of_example)]
    return reader.select(data, unseen), len(of_examples) - len(unseen)


def _digest(of_examples: Iterable[list[str]]) -> tuple[str, list[str]]:
    """One digest of all the examples' checksums, whatever their order, and those checksums sorted."""
    checksums = sorted(set(chain.from_iterable(of_examples)))
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest(), checksums
