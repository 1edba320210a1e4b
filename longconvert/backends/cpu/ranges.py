"""A layer's pattern as the kernel takes it: for each query, a few ranges in a list of its sequence's keys."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...modeling.attention.layout import Layout
from ...modeling.attention.patterns import BlockWindow, Pattern, Prefix, RandomBlocks, SlidingWindow, Union

TILE = 32  # As in task.h.


class Ranges(NamedTuple):
    """Tokens are indices into the layout's packed tokens. A slot is a place in a sequence's list of keys."""

    queries: Tensor  # (sequences, tiles, TILE): tokens, and -1 for a gap.
    keys: Tensor  # (sequences, slots): the global tokens, and then the local ones.
    bounds: Tensor  # (sequences, tiles, ranges, 2, TILE): the first slot of each range, and the one after its last.
    counts: Tensor  # (sequences, 2): the tiles and the slots that are in use.
    random_ranges: int  # So many of the last ranges were drawn at random.
    global_tokens: Tensor  # Those with queries of their own, which the kernel takes only as keys.
    others: Tensor  # All that are no query here: those, and padding.


def has_ranges(pattern: Pattern) -> bool:
    """Whether each query sees runs of keys, and much the same ones as the other queries of its tile."""
    if isinstance(pattern, Union):
        return has_ranges(pattern.first) and has_ranges(pattern.second)
    if isinstance(pattern, RandomBlocks):
        return pattern.size % TILE == 0
    return pattern.stride == 1


def has_own_query(layout: Layout, global_projections: bool) -> Tensor:
    """Without `global_projections`, a short sequence's global tokens attend just as its others do."""
    return layout.is_global if global_projections else layout.is_global & layout.is_long[:, None]


def make_ranges(layout: Layout, pattern: Pattern, global_projections: bool) -> Ranges:
    settings = layout.settings
    is_short = ~layout.is_long[:, None]
    is_global = has_own_query(layout, global_projections)
    is_local = layout.real & ~is_global
    tokens = layout.packed_index(torch.arange(layout.mask.numel(), device="cpu")).view(layout.mask.shape)
    keys = tokens.gather(1, (2 * is_global + is_local).argsort(dim=1, descending=True, stable=True))

    # All that follows is (sequences, positions), and positions count from a sequence's first real token.
    length = layout.length[:, None]
    positions = torch.arange(-(-layout.width // TILE) * TILE, device="cpu").expand(layout.batch, -1)
    columns = (positions + layout.start[:, None]).clamp(max=layout.width - 1)
    is_query = is_local.gather(1, columns) & (positions < length)
    queries = torch.where(is_query, tokens.gather(1, columns), -1)

    def count_before(flags: Tensor, position: Tensor) -> Tensor:
        if settings.causal:
            position = torch.minimum(position, positions + 1)
        running = torch.nn.functional.pad(flags.cumsum(1), (1, 0))
        return running.gather(1, (position + layout.start[:, None]).clamp(0, layout.width))

    window, *others = _intervals(pattern, positions, length)
    whole = torch.zeros_like(positions), length.expand_as(positions)
    intervals = [[torch.where(is_short, *ends) for ends in zip(whole, window, strict=True)]]
    intervals += [[end * ~is_short for end in interval] for interval in others]
    ends = [count_before(is_global, end) for end in whole]
    ends += [is_global.sum(1, keepdim=True) + count_before(is_local, end) for interval in intervals for end in interval]
    bounds = (torch.stack(ends, dim=1) * is_query[:, None]).view(layout.batch, len(ends) // 2, 2, -1, TILE)

    drawn = pattern.second if isinstance(pattern, Union) else None
    return Ranges(
        queries=queries.int().view(layout.batch, -1, TILE),
        keys=keys.int(),
        bounds=bounds.permute(0, 3, 1, 2, 4).int().contiguous(),
        counts=torch.stack([(layout.length + TILE - 1) // TILE, layout.count], dim=1).int(),
        random_ranges=drawn.count if isinstance(drawn, RandomBlocks) else 0,
        global_tokens=layout.pack(is_global).flatten().nonzero()[:, 0],
        others=layout.pack(~is_local).flatten().nonzero()[:, 0],
    )


def _intervals(pattern: Pattern, query: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The first and the stop of each run of positions that a query sees. None overlap, and the window comes first."""
    match pattern:
        case SlidingWindow(reach):
            return [(query - reach, query + reach + 1)]
        case BlockWindow(size, reach):
            return [((query // size - reach) * size, (query // size + reach + 1) * size)]
        case Union(window, Prefix(size)):
            [(first, stop)] = _intervals(window, query, length)
            return [(first, stop.clamp(min=size)), (torch.zeros_like(first), first.clamp(max=size))]
        case Union(fixed, RandomBlocks() as drawn):
            sinks = fixed.second.size if isinstance(fixed, Union) and isinstance(fixed.second, Prefix) else 0
            firsts = [drawn.draw(query // drawn.size, slot, length) * drawn.size for slot in range(drawn.count)]
            blocks = [(first.clamp(min=sinks), (first + drawn.size).clamp(min=sinks)) for first in firsts]
            return _intervals(fixed, query, length) + blocks
    return [(torch.zeros_like(query), length.expand_as(query))]
