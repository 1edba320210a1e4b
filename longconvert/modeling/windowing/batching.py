"""Running a model over the windows of many texts, in batches of similar lengths and in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from .windows import Window

IGNORED = -100
CPU_BATCH_TOKENS = 4096
ACCELERATOR_BATCH_TOKENS = 32768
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

    def __call__(self, features: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        padding = {
            "input_ids": self.tokenizer.pad_token_id or 0,
            "attention_mask": 0,
            "global_attention_mask": 0,
            "token_type_ids": 0,
            **dict.fromkeys(self.label_names, IGNORED),
        }
        batch = {}
        for name, value in padding.items():
            if name in features[0]:
                rows = [torch.atleast_1d(torch.tensor(feature[name])).long() for feature in features]
            elif name == "attention_mask":
                rows = [torch.ones(len(feature["input_ids"]), dtype=torch.long) for feature in features]
            else:
                continue
            batch[name] = pad_sequence(rows, batch_first=True, padding_value=value)
        for name in self.target_names:
            batch[name] = torch.tensor([feature[name] for feature in features])
        return batch


@dataclass
class QueuedWindow:
    """A window on its way through the model."""

    item_number: int
    item: Any
    window: Window
    result: Any = None

    def length(self) -> int:
        return len(self.window["input_ids"])


def run_windows(
    forward: Forward,
    tokenizer: PreTrainedTokenizerBase,
    device: torch.device,
    items: Iterable[tuple[Item, Iterable[Window]]],
) -> Iterator[tuple[Item, Iterator[tuple[Window, Any]]]]:
    """For each item in order, its windows with their results. Read those before asking for the next item."""
    finished = _run_queue(forward, Collator(tokenizer), device, _queue(items))
    for _, group in itertools.groupby(finished, key=lambda queued: queued.item_number):
        first = next(group)
        yield first.item, ((queued.window, queued.result) for queued in itertools.chain([first], group))


def _queue(items: Iterable[tuple[Any, Iterable[Window]]]) -> Iterator[QueuedWindow]:
    for number, (item, windows) in enumerate(items):
        for window in windows:
            yield QueuedWindow(number, item, window)


def _run_queue(
    forward: Forward, collate: Collator, device: torch.device, queue: Iterable[QueuedWindow]
) -> Iterator[QueuedWindow]:
    """The same windows in the same order, each with its result."""
    batch_tokens = CPU_BATCH_TOKENS if device.type == "cpu" else ACCELERATOR_BATCH_TOKENS
    for buffer in buffered(queue, QueuedWindow.length, BATCHES_SORTED_TOGETHER * batch_tokens):
        for batch in _similar_lengths(buffer, batch_tokens):
            inputs = collate([queued.window for queued in batch])
            with torch.no_grad():
                results = forward({name: tensor.to(device) for name, tensor in inputs.items()})
                for queued, result in zip(batch, results, strict=True):
                    queued.result = result
        yield from buffer


def _similar_lengths(windows: list[QueuedWindow], batch_tokens: int) -> Iterator[list[QueuedWindow]]:
    """Batches, the longest windows first."""
    batch: list[QueuedWindow] = []
    for queued in sorted(windows, key=QueuedWindow.length, reverse=True):
        if batch:
            longest = batch[0].length()
            is_full = (len(batch) + 1) * longest > batch_tokens
            if is_full or queued.length() < SHORTEST_SHARE * longest:
                yield batch
                batch = []
        batch.append(queued)
    yield batch


def buffered(items: Iterable[Item], size_of: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive items, in lists that end once their sizes reach a budget."""
    buffer = []
    size = 0
    for item in items:
        buffer.append(item)
        size += size_of(item)
        if size >= budget:
            yield buffer
            buffer = []
            size = 0
    if buffer:
        yield buffer
