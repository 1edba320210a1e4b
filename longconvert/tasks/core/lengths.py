"""How long the documents of some data are, which tells whether a long model can gain anything on it."""

import statistics

from ...checkpoints.checkpoint import usable_length
from ...common.reports import Report
from ...modeling.windowing.tokens import tokenize
from .reader import TaskData, checksum, reader_of
from .sampling import sample_indices
from .task import Task

MOST_MEASURED = 1000


class Lengths(Report):
    """In tokens, over the distinct `documents` of at most 1,000 examples, drawn at random.

    `over_source_length` and `over_max_length` count those that the source, and the model, cannot read at once.
    """

    documents: int
    shortest: int
    median: int
    longest: int
    source_length: int
    over_source_length: int
    max_length: int
    over_max_length: int


def source_length(task: Task) -> int:
    """The most tokens that the model could read before it was converted."""
    config = task.checkpoint.config
    return getattr(config, "longconvert", {}).get("source_length") or usable_length(config)


def document_lengths(task: Task, data: TaskData) -> Lengths | None:
    """None for data that is one stream of text, as a language model's is."""
    reader = reader_of(task)
    sample = reader.select(data, sample_indices(reader.count(data), MOST_MEASURED))
    special_tokens = task.tokenizer.num_special_tokens_to_add()
    by_document: dict[str, int] = {}
    for texts in reader.documents(sample):
        for text in texts:
            key = checksum(text)
            if key not in by_document:
                by_document[key] = len(tokenize(task.tokenizer, text)) + special_tokens
    if not by_document:
        return None
    lengths = list(by_document.values())
    short = source_length(task)
    return Lengths(
        documents=len(lengths),
        shortest=min(lengths),
        median=statistics.median_low(lengths),
        longest=max(lengths),
        source_length=short,
        over_source_length=sum(length > short for length in lengths),
        max_length=task.max_length,
        over_max_length=sum(length > task.max_length for length in lengths),
    )
