"""Tokens x tokens reduced to a grid of cells, without ever holding the whole matrix."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..conversion.layers import replaced_attention
from ..conversion.probes import encoder_of
from ..modeling.patterns import Pattern

CELLS = 256
SLICE_ELEMENTS = 2**22


@dataclass(frozen=True)
class Grid:
    title: str
    length: int
    cells: Tensor  # In each cell, the share of pairs that are connected, or the mean attention weight.
    connections: int

    @property
    def facts(self) -> dict[str, Any]:
        return {"title": self.title, "connections": self.connections, "sparsity": 1 - self.connections / self.length**2}


def _cell_of(length: int) -> tuple[Tensor, Tensor]:
    """Each token's cell, and how many pairs each cell of the grid holds."""
    cell = torch.arange(length) * min(CELLS, length) // length
    sizes = cell.bincount()
    return cell, sizes[:, None] * sizes


def pattern_grid(title: str, pattern: Pattern, is_global: Tensor, causal: bool = False) -> Grid:
    length = len(is_global)
    (cell, pairs), key = _cell_of(length), torch.arange(length)
    counts = torch.zeros_like(pairs)
    for query in key.split(max(1, SLICE_ELEMENTS // length)):
        allowed = pattern.allows(query[:, None], key, torch.tensor(length)) | is_global[query, None] | is_global
        allowed = allowed & (key <= query[:, None]) if causal else allowed
        rows, columns = allowed.nonzero(as_tuple=True)
        counts += (cell[query[rows]] * len(pairs) + cell[columns]).bincount(minlength=pairs.numel()).view_as(pairs)
    return Grid(title, length, counts / pairs, int(counts.sum()))


@torch.no_grad()
def weights_grid(model: PreTrainedModel, inputs: dict[str, Tensor], layer: int, head: int) -> Grid:
    """The attention weights of one head on one unpadded input."""
    length = inputs["input_ids"].shape[1]
    cell, pairs = _cell_of(length)
    sums, found = torch.zeros(pairs.shape), list[int]()

    def record(module: Any, hidden: Tensor, mask: Tensor, _: bool, relative: Any = None, **extra: Any) -> Any:
        if extra.get("layer", module.layer_idx) == layer and not found:
            projected = module.project(hidden)
            plan = module.plan(hidden, mask, projected)
            found.append(0)
            for heads, queries, keys, weights in module.connections(hidden, projected, plan, relative, layer):
                own = weights[:, heads == head].sum(1) * (queries < length)[..., None]
                index = (cell[queries.clamp(max=length - 1)][:, :, None], cell[keys][:, None, :])
                sums.index_put_(index, own.float(), accumulate=True)
                found.append(int(own.count_nonzero()))
        return type(module).attend(module, hidden, mask, False, relative, **extra)

    with replaced_attention(model, record):
        encoder_of(model)(**inputs)
    return Grid(f"Layer {layer}, head {head}", length, sums / pairs, sum(found))
