"""A language model's data: text that is packed into sequences of its full length."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.reader import Examples, Reader, checksum, source_keywords
from ..core.task import Task
from ..core.trained_on import read_record
from .corpus import Corpus, pack

FEWEST_TO_SPLIT = 10
MOST_HELD_OUT = 64
SHINGLE_TOKENS = 24
ENDING_TOKENS = 8
LONGEST_WINNOWING_WINDOW = 128


def read_packed(task: Task, source: Corpus, splits: Sequence[str], most: int | None) -> Examples:
    keywords = source_keywords(task.options) | {"cached_for": task if task.feature_cache else None}
    return Examples(pack(source, task.tokenizer, task.max_length, splits=splits, max_rows=most, **keywords))


def _winnowed(ids: Sequence[int]) -> list[str]:
    """Checksums that any sequence shares with this one if the two have a long passage in common, however it is packed.

    This is winnowing: every run of tokens (a shingle) is hashed, and the least hash in each window of them is kept.
    """
    window = min(max(len(ids) // 8, 1), LONGEST_WINNOWING_WINDOW)
    if len(ids) < SHINGLE_TOKENS + window:
        return []
    multipliers = np.cumprod(np.full(SHINGLE_TOKENS, 0x9E3779B97F4A7C15, dtype=np.uint64))
    hashes = sliding_window_view(np.array(ids, dtype=np.uint64), SHINGLE_TOKENS) @ multipliers
    return [f"{least:016x}" for least in np.unique(sliding_window_view(hashes, window).min(1))]


class LanguageReader(Reader[Examples]):
    def read(self, source: Corpus, splits: Sequence[str]) -> Examples:
        """With `max_examples`, only the start of a large corpus is read, unless the model may have trained on that."""
        most = None if read_record(self.task.checkpoint.folder) else self.task.options.max_examples
        return read_packed(self.task, source, splits, most)

    def checksums(self, data: Examples) -> Iterator[list[str]]:
        for ids in data.examples["tokens"]:
            # A text's last sequence can be too short to winnow, but it always ends in the same way.
            yield [checksum(str(ids[-ENDING_TOKENS:])), *_winnowed(ids)]

    def split(self, data: Examples) -> tuple[Examples, Examples | None]:
        """The last twentieth is held out, since neighbouring sequences share documents."""
        count = self.count(data)
        if count < FEWEST_TO_SPLIT:
            return data, None
        held_out = min(self.task.options.max_examples or MOST_HELD_OUT, max(2, count // 20))
        training = data.examples.select(range(count - held_out))
        return Examples(training), Examples(data.examples.select(range(count - held_out, count)))
