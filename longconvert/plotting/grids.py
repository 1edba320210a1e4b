"""Tokens x tokens reduced to a grid of cells, without ever holding the whole matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..backends.registry import using_backend
from ..modeling.attention.backend import AttentionInputs
from ..modeling.attention.maps import tile_weights
from ..modeling.attention.patterns import Pattern
from ..modeling.attention.sdpa import SdpaBackend
from ..verification.probes import encoder_of

CELLS = 256
SLICE_ELEMENTS = 2**22


@dataclass(frozen=True)
class Grid:
    title: str
    length: int
    cells: Tensor  # In each cell, the share of pairs that are connected, or the mean attention weight.
    connections: int

    @property
    def sparsity(self) -> float:
        return 1 - self.connections / self.length**2


def _cell_of_each_token(length: int) -> Tensor:
    """The row, and likewise the column, of the grid in which each token lies."""
    return torch.arange(length) * min(CELLS, length) // length


def _pairs_in_each_cell(cell_of: Tensor) -> Tensor:
    tokens = cell_of.bincount()
    return tokens[:, None] * tokens


def pattern_grid(title: str, pattern: Pattern, is_global: Tensor, causal: bool = False) -> Grid:
    """The connections of a pattern and of some global tokens."""
    length = len(is_global)
    cell_of = _cell_of_each_token(length)
    pairs = _pairs_in_each_cell(cell_of)
    counts = torch.zeros_like(pairs)
    keys = torch.arange(length)
    for queries in keys.split(max(1, SLICE_ELEMENTS // length)):
        allowed = pattern.allows(queries[:, None], keys, torch.tensor(length)) | is_global[queries, None] | is_global
        if causal:
            allowed &= keys <= queries[:, None]
        rows, columns = allowed.nonzero(as_tuple=True)
        cells = cell_of[queries[rows]] * len(pairs) + cell_of[columns]
        counts += cells.bincount(minlength=pairs.numel()).view_as(pairs)
    return Grid(title, length, counts / pairs, int(counts.sum()))


class _RecordingBackend(SdpaBackend):
    """Also sums one head's attention weights into the cells of a grid."""

    def __init__(self, length: int, layer: int, head: int) -> None:
        self.length = length
        self.layer = layer
        self.head = head
        self.cell_of = _cell_of_each_token(length)
        self.sums = torch.zeros(_pairs_in_each_cell(self.cell_of).shape)
        self.connections = 0

    def attend(self, inputs: AttentionInputs) -> Tensor:
        if inputs.layer == self.layer and not self.connections:  # ALBERT may run a layer more than once.
            self._record(inputs)
        return super().attend(inputs)

    def _record(self, inputs: AttentionInputs) -> None:
        for heads, queries, keys, all_weights in tile_weights(inputs):
            is_query = queries < self.length  # A tile may have unused slots.
            weights = all_weights[:, heads == self.head].sum(1) * is_query[..., None]
            rows = self.cell_of[queries.clamp(max=self.length - 1)]
            columns = self.cell_of[keys]
            self.sums.index_put_((rows[:, :, None], columns[:, None, :]), weights.float(), accumulate=True)
            self.connections += int(weights.count_nonzero())


@torch.no_grad()
def weights_grid(model: PreTrainedModel, inputs: dict[str, Tensor], layer: int, head: int) -> Grid:
    """The attention weights of one head on one unpadded input."""
    length = inputs["input_ids"].shape[1]
    recorder = _RecordingBackend(length, layer, head)
    with using_backend(model, recorder):
        encoder_of(model)(**inputs)
    means = recorder.sums / _pairs_in_each_cell(recorder.cell_of)
    return Grid(f"Layer {layer}, head {head}", length, means, recorder.connections)
