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


def pad_inputs(windows: Sequence[Window], tokenizer: PreTrainedTokenizerBase) -> dict[str, Tensor]:
    """Windows as a batch, padded on the right to the longest."""
    input_ids = pad_column(windows, "input_ids", tokenizer.pad_token_id or 0)
    lengths = torch.tensor([len(window["input_ids"]) for window in windows])
    batch = {"input_ids": input_ids, "attention_mask": (torch.arange(input_ids.shape[1]) < lengths[:, None]).long()}
    if "token_type_ids" in windows[0]:
        batch["token_type_ids"] = pad_column(windows, "token_type_ids", 0)
    return batch


def pad_column(windows: Sequence[Window], name: str, value: int) -> Tensor:
    rows = [torch.atleast_1d(torch.tensor(window[name])).long() for window in windows]
    return pad_sequence(rows, batch_first=True, padding_value=value)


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
    batch_tokens = CPU_BATCH_TOKENS if device.type == "cpu" else ACCELERATOR_BATCH_TOKENS
    queue = (QueuedWindow(number, item, window) for number, (item, windows) in enumerate(items) for window in windows)

    def finished() -> Iterator[QueuedWindow]:
        for buffer in buffered(queue, QueuedWindow.length, BATCHES_SORTED_TOGETHER * batch_tokens):
            for batch in _similar_lengths(buffer, batch_tokens):
                inputs = pad_inputs([queued.window for queued in batch], tokenizer)
                with torch.no_grad():
                    results = forward({name: tensor.to(device) for name, tensor in inputs.items()})
                    for queued, result in zip(batch, results, strict=True):
                        queued.result = result
            yield from buffer

    for _, group in itertools.groupby(finished(), key=lambda queued: queued.item_number):
        first = next(group)
        yield first.item, ((queued.window, queued.result) for queued in itertools.chain([first], group))


def _similar_lengths(windows: list[QueuedWindow], batch_tokens: int) -> Iterator[list[QueuedWindow]]:
    """Batches, the longest windows first."""
    batch: list[QueuedWindow] = []
    for queued in sorted(windows, key=QueuedWindow.length, reverse=True):
        longest = (batch[0] if batch else queued).length()
        if batch and ((len(batch) + 1) * longest > batch_tokens or queued.length() < SHORTEST_SHARE * longest):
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
