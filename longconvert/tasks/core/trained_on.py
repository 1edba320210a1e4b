"""The record of what a model was trained on, so that `evaluate` can leave it out. It holds checksums, and no text."""

from pathlib import Path

from ...checkpoints.checkpoint import TRAINED_ON_FILE
from ...common.folders import staged_file
from .reader import Data, TaskData, reader_of
from .task import Task


def read_record(folder: Path) -> set[str]:
    """The checksums in a checkpoint's record; none if it has no record."""
    path = folder / TRAINED_ON_FILE
    return set(path.read_text().split()) if path.is_file() else set()


def record_after(task: Task, training: TaskData) -> set[str]:
    """The record of the task's checkpoint, once it has been trained on this data too."""
    record = read_record(task.checkpoint.folder)
    if getattr(task.options, "only_positions", False):  # Position embeddings alone learn no text by heart.
        return record
    for checksums in reader_of(task).checksums(training):
        record.update(checksums)
    return record


def write_record(folder: Path, record: set[str]) -> None:
    if record:
        with staged_file(folder / TRAINED_ON_FILE) as path:
            path.write_text("\n".join(sorted(record)) + "\n")


def without_trained(task: Task, data: Data, record: set[str]) -> tuple[Data, int]:
    """The examples that a record does not have, and how many it has."""
    if not record:
        return data, 0
    reader = reader_of(task)
    unseen = [index for index, checksums in enumerate(reader.checksums(data)) if record.isdisjoint(checksums)]
    return reader.select(data, unseen), reader.count(data) - len(unseen)
