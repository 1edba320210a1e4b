"""Running a model over the windows of many texts, in batches of similar lengths and in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from .windows import Window

IGNORED = -100
CPU_BATCH_TOKENS, ACCELERATOR_BATCH_TOKENS = 4096, 32768
BATCHES_SORTED_TOGETHER = 8
SHORTEST_SHARE = 0.8  # Of a batch's longest window, so that little of the batch is padding.

Item = TypeVar("Item")
Forward = Callable[[dict[str, Tensor]], Iterable[Any]]  # From a batch to one result for each of its windows.


@dataclass
class Collator:
    """Pads features on the right to the batch's longest, and leaves out the columns that a model does not take."""

    tokenizer: PreTrainedTokenizerBase
    label_names: tuple[str, ...] = ()  # Those that are padded.
    target_names: tuple[str, ...] = ()  # Those that are the same size in every feature.

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        fills = {
            "input_ids": self.tokenizer.pad_token_id or 0,
            **dict.fromkeys(("attention_mask", "global_attention_mask", "token_type_ids"), 0),
            **dict.fromkeys(self.label_names, IGNORED),
        }
        features = [{"attention_mask": np.ones(len(own["input_ids"]), dtype=np.int64), **own} for own in rows]
        padded = {
            name: pad_sequence([torch.atleast_1d(torch.tensor(own[name])).long() for own in features], True, fill)
            for name, fill in fills.items()
            if name in features[0]
        }
        return padded | {name: torch.tensor([own[name] for own in features]) for name in self.target_names}


def run_windows(
    forward: Forward,
    tokenizer: PreTrainedTokenizerBase,
    device: torch.device,
    items: Iterable[tuple[Item, Iterable[Window]]],
) -> Iterator[tuple[Item, Iterator[tuple[Window, Any]]]]:
    """For each item in order, its windows with their results. Read those before asking for the next item."""
    stream = ((number, item, window) for number, (item, windows) in enumerate(items) for window in windows)
    budget = CPU_BATCH_TOKENS if device.type == "cpu" else ACCELERATOR_BATCH_TOKENS

    def results() -> Iterator[tuple[int, Item, Window, Any]]:
        for buffer in buffered(stream, lambda entry: len(entry[2]["input_ids"]), BATCHES_SORTED_TOGETHER * budget):
            done: dict[int, Any] = {}
            for batch in _batches([len(window["input_ids"]) for _, _, window in buffer], budget):
                inputs = Collator(tokenizer)([buffer[index][2] for index in batch])
                with torch.no_grad():
                    done |= zip(batch, forward({name: value.to(device) for name, value in inputs.items()}), strict=True)
            yield from ((*entry, done[index]) for index, entry in enumerate(buffer))

    for _, group in itertools.groupby(results(), key=lambda entry: entry[0]):
        first = next(group)
        yield first[1], (entry[2:] for entry in itertools.chain([first], group))


def buffered(items: Iterable[Item], size_of: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive items, in lists that end once their sizes reach a budget."""
    buffer, size = [], 0
    for item in items:
        buffer.append(item)
        size += size_of(item)
        if size >= budget:
            yield buffer
            buffer, size = [], 0
    if buffer:
        yield buffer


def _batches(lengths: list[int], budget: int) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[batches[-1][0]] if batches else 0
        if batches and (len(batches[-1]) + 1) * longest <= budget and lengths[index] >= SHORTEST_SHARE * longest:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches
