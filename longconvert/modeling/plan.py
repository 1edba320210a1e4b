"""Turns a signed mask and a pattern into tiles: small dense attention problems that together give the sparse one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .patterns import NO_KEY, Pattern, largest
from .settings import Settings


@dataclass(frozen=True)
class Tiles:
    """Queries and the keys that they see, as indices into the batch's tokens laid end to end.

    A query slot that is not needed holds the index one past the last query. It sees some key, so that its softmax
    is finite, and its result is thrown away.
    """

    queries: Tensor  # (tiles, Q)
    keys: Tensor  # (tiles, K)
    allowed: Tensor  # (tiles, Q or 1, K)
    is_random: Tensor | None = None  # like `allowed`

    def split(self, size: int) -> list["Tiles"]:
        return [self._slice(slice(first, first + size)) for first in range(0, len(self.keys), size)]

    def _slice(self, part: slice) -> "Tiles":
        is_random = None if self.is_random is None else self.is_random[part]
        return Tiles(self.queries[part], self.keys[part], self.allowed[part], is_random)


class Plan:
    """What all layers need to know about one batch.

    `mask` is (batch, tokens): negative for padding, 0 for local and positive for global tokens. The first `past`
    tokens are in a cache, and are keys only. Work that the batch does not need is left out, except while a graph is
    exported, since that must serve every batch.
    """

    def __init__(self, mask: Tensor, past: int = 0) -> None:
        self.exporting = torch.compiler.is_exporting()
        self.batch, self.width = mask.shape
        self.past = past
        self.real, self.is_global = mask >= 0, mask > 0
        self.count = self.real.sum(1)
        self.start, self.length = real_span(self.real)
        self.padded = self.exporting or not bool(self.real.all())
        self.has_globals = self.exporting or bool(self.is_global.any())
        self.global_columns = first_true(self.is_global, largest(self.is_global.sum(1)))
        self._tiles: dict[Pattern, list[Tiles]] = {}

    @staticmethod
    def attach(mask: Tensor, past: int = 0) -> Tensor:
        """Let a model's own (batch, 1, 1, tokens) mask carry its plan, since the mask is all that reaches a layer."""
        vars(mask)["sparse_plan"] = Plan(mask[:, 0, 0], past)
        return mask

    @staticmethod
    def of(mask: Tensor, past: int = 0) -> "Plan":
        """The plan that a mask carries, or else a new one."""
        return vars(mask).get("sparse_plan") or Plan(mask.flatten(1), past)

    def tiles(self, patterns: list[Pattern], settings: Settings, size: int) -> list[list[Tiles]]:
        """For each pattern, the tiles of all local queries. Consecutive layers with equal patterns share them."""
        self._tiles = {
            pattern: self._tiles.get(pattern) or self._short_rows(settings) + self._long_rows(pattern, settings, size)
            for pattern in patterns
        }
        return list(self._tiles.values())

    def global_tile(self, causal: bool) -> Tiles:
        """One tile a row, of its global queries and all its tokens."""
        rows = self._arange(self.batch)[:, None]
        columns, keys = self.global_columns, self._arange(self.width)
        wanted = columns >= self.past
        allowed = (self.real | (self.count == 0)[:, None])[:, None]
        if causal:
            allowed = allowed & ((keys <= columns[..., None]) | ~wanted[..., None])
        return Tiles(self._query_index(rows, columns, wanted), rows * self.width + keys, allowed)

    def _short_rows(self, settings: Settings) -> list[Tiles]:
        """One tile for each row that gets full attention."""
        if not settings.dense_up_to:
            return []
        short = (self.count > 0) & (self.count <= settings.dense_up_to)
        if not (self.exporting or short.any()):
            return []
        rows = self._select(short)[:, None]
        columns = first_true(self.real & short[:, None], largest(self.count * short))[rows[:, 0]]
        present, columns = columns >= 0, columns.clamp(min=0)
        wanted = present & ~self.is_global[rows, columns]
        allowed = present | ~short[rows]
        return [Tiles(self._query_index(rows, columns, wanted), rows * self.width + columns, allowed[:, None])]

    def _long_rows(self, pattern: Pattern, settings: Settings, size: int) -> list[Tiles]:
        long = self.count > settings.dense_up_to
        if not (self.exporting or long.any()):
            return []
        start, length = self.start[:, None, None], self.length[:, None, None]
        queries = self._query_layout(size, pattern.stride) + (self.past - start).clamp(min=0)  # (batch, tiles, Q)
        global_keys = (self.global_columns[:, None] - start).expand(-1, queries.shape[1], -1)
        keys = torch.cat([pattern.candidates(queries, length, pattern.stride), global_keys], dim=-1)

        rows = self._arange(self.batch)[:, None].expand(-1, queries.shape[1]).flatten()
        queries, keys = queries.flatten(0, 1), keys.flatten(0, 1)
        wanted = self._at(self.real & ~self.is_global & long[:, None], rows, queries)
        if not self.exporting:
            needed = wanted.any(1)
            if not needed.any():
                return []
            rows, queries, keys, wanted = rows[needed], queries[needed], keys[needed], wanted[needed]
        usable = self._at(self.real, rows, keys)
        keys = self._distinct(keys, usable & (keys <= queries[:, -1:]) if settings.causal else usable)

        query, key, length = queries[:, :, None], keys[:, None, :], self.length[rows][:, None, None]
        is_global = self._at(self.is_global, rows, keys)[:, None]
        allowed = (pattern.allows(query, key, length) | is_global) & (key >= 0)
        if settings.causal:
            allowed = allowed & (key <= query)
        is_random = pattern.is_random(query, key, length) if settings.random_bias else None
        rows, start = rows[:, None], self.start[rows][:, None]
        tiles = Tiles(
            queries=self._query_index(rows, queries + start, wanted),
            keys=rows * self.width + (keys + start).clamp(0, self.width - 1),
            allowed=allowed | ~wanted[..., None],
            is_random=None if is_random is None else is_random & ~is_global,
        )
        return [tiles]

    def _query_layout(self, size: int, stride: int) -> Tensor:
        """Positions from 0 in tiles of `size`, each holding queries that are `stride` apart: (tiles, size)."""
        count = self.width - self.past
        if not self.exporting:
            size = min(size, -(-count // stride))
        longest = self.length.clamp(max=count) if self.past else self.length
        runs = largest((longest + size * stride - 1) // (size * stride))
        tile = self._arange(runs * stride)[:, None]
        return tile // stride * (size * stride) + tile % stride + self._arange(size) * stride

    def _distinct(self, keys: Tensor, usable: Tensor) -> Tensor:
        """Each tile's usable keys, once each; NO_KEY fills the rest."""
        keys = torch.where(usable, keys, NO_KEY).sort(descending=True).values
        repeated = torch.cat([torch.zeros_like(usable[:, :1]), keys[:, 1:] == keys[:, :-1]], dim=1)
        keys = torch.where(repeated, NO_KEY, keys)
        if self.exporting:
            return keys
        return keys.sort().values[:, -largest((keys >= 0).sum(1)) :]

    def _at(self, flags: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        """A (batch, tokens) flag at each tile's positions; false outside the row."""
        columns = positions + self.start[rows][:, None]
        inside = (positions >= 0) & (columns < self.width)
        return flags[rows[:, None], torch.where(inside, columns, 0)] & inside

    def _query_index(self, rows: Tensor, columns: Tensor, wanted: Tensor) -> Tensor:
        count = self.width - self.past
        return torch.where(wanted, rows * count + columns - self.past, self.batch * count)

    def _select(self, flags: Tensor) -> Tensor:
        rows = self._arange(self.batch)
        return rows if self.exporting else rows[flags]

    def _arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.real.device)


def real_span(real: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's first real column, and the length from there to its last."""
    seen = real.long().cumsum(1)
    return (seen == 0).sum(1), ((seen > 0) & (real | (seen < seen[:, -1:]))).sum(1)


def first_true(flags: Tensor, count: int) -> Tensor:
    """The columns of each row's true flags, of which there are at most `count`; NO_KEY fills the rest."""
    slots = torch.where(flags, flags.long().cumsum(1) - 1, count)
    columns = torch.arange(flags.shape[1], device=flags.device).expand_as(slots)
    return slots.new_full((flags.shape[0], count + 1), NO_KEY).scatter(1, slots, columns)[:, :count]
