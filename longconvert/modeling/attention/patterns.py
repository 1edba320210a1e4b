"""Which keys a query sees. One definition serves the plan of every back end, and the pictures.

Positions count from a sequence's first real token, and `length` is its own length. Global tokens and padding
depend on the input, so they are the plan's business and not a pattern's.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ..settings import Settings

NO_KEY = -1


class Pattern(ABC):
    @property
    def stride(self) -> int:
        """Queries this far apart share most of their keys, so a tile is made of them."""
        return 1

    @property
    def block(self) -> int:
        """Queries in one aligned block of this size see the same keys. 0 if all do."""
        return 1

    @abstractmethod
    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        """Whether `query` sees `key`. Pointwise, and broadcasting."""

    @abstractmethod
    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        """For tiles of queries (tiles, size), every key that any of them sees: (tiles, keys).

        Repeats and positions outside the sequence are harmless.
        """

    def is_random(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor | None:
        """Which connections exist only because they were drawn at random; None where none can."""
        return None


def _key_run(first: Tensor, count: int, step: int = 1) -> Tensor:
    return first + step * torch.arange(count, device=first.device)


@dataclass(frozen=True)
class Prefix(Pattern):
    """Every query sees the first `size` tokens."""

    size: int

    @property
    def block(self) -> int:
        return 0

    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        return (key < self.size) & (query >= 0)

    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        return _key_run(torch.zeros_like(queries[..., :1]), largest(length.clamp(max=self.size)))


@dataclass(frozen=True)
class Full(Prefix):
    size: int = 2**31 - 1


@dataclass(frozen=True)
class SlidingWindow(Pattern):
    """`reach` keys on each side, `dilation` apart."""

    reach: int
    dilation: int = 1

    @property
    def stride(self) -> int:
        return self.dilation

    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        span = self.reach * self.dilation
        near = (key >= query - span) & (key <= query + span)
        return near if self.dilation == 1 else near & (key % self.dilation == query % self.dilation)

    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        count = (queries.shape[-1] - 1) * (stride // self.dilation) + 2 * self.reach + 1
        first = torch.maximum(queries[..., :1] - self.reach * self.dilation, queries[..., :1] % self.dilation)
        room = (length + self.dilation - 1) // self.dilation
        return _key_run(first, largest(room.clamp(max=count)), self.dilation)


@dataclass(frozen=True)
class BlockWindow(Pattern):
    """The query's own block of `size` tokens, and `reach` blocks on each side."""

    size: int
    reach: int

    @property
    def block(self) -> int:
        return self.size

    def _bounds(self, query: Tensor) -> tuple[Tensor, Tensor]:
        block = query // self.size
        return (block - self.reach) * self.size, (block + self.reach + 1) * self.size

    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        first, stop = self._bounds(query)
        return (key >= first) & (key < stop)

    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        blocks = _blocks_touched(queries, self.size) + 2 * self.reach
        first = self._bounds(queries[..., :1])[0].clamp(min=0)
        keys = _key_run(first, largest(length.clamp(max=blocks * self.size)))
        return torch.where(keys < self._bounds(queries[..., -1:])[1], keys, NO_KEY)


@dataclass(frozen=True)
class RandomBlocks(Pattern):
    """BigBird's `count` further blocks for each query block, from outside its window of `reach` blocks a side.

    The blocks outside the window are cut into `count` equal stretches, and each slot draws from its own, so the
    draws differ and cover the whole text. They are part of the checkpoint format and must never change.
    """

    size: int
    reach: int
    count: int
    seed: int
    layer: int | Tensor  # A tensor of layers broadcasts like the queries.

    @property
    def block(self) -> int:
        return self.size

    def draw(self, block: Tensor, slot: int, length: Tensor) -> Tensor:
        """The key block of a query block's `slot`, or NO_KEY where the text has too few blocks."""
        blocks = (length + self.size - 1) // self.size
        first_near = (block - self.reach).clamp(min=0)
        near = (torch.minimum(block + self.reach + 1, blocks) - first_near).clamp(min=0)
        low = (blocks - near) * slot // self.count
        high = (blocks - near) * (slot + 1) // self.count
        drawn = low + _integer_hash(self.seed, self.layer, slot, block, blocks) % (high - low).clamp(min=1)
        return torch.where(high > low, torch.where(drawn < first_near, drawn, drawn + near), NO_KEY)

    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        query_block = query // self.size
        key_block = key // self.size
        seen = key_block == self.draw(query_block, 0, length)
        for slot in range(1, self.count):
            seen = seen | (key_block == self.draw(query_block, slot, length))
        return seen

    is_random = allows

    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        blocks = _key_run(queries[..., :1] // self.size, _blocks_touched(queries, self.size))
        blocks = torch.minimum(blocks, queries[..., -1:] // self.size)
        drawn = torch.cat([self.draw(blocks, slot, length) for slot in range(self.count)], dim=-1)
        return _key_run(drawn[..., None] * self.size, largest(length.clamp(max=self.size))).flatten(-2)


@dataclass(frozen=True)
class Union(Pattern):
    first: Pattern
    second: Pattern

    @property
    def stride(self) -> int:
        return max(self.first.stride, self.second.stride)

    @property
    def block(self) -> int:
        return math.gcd(self.first.block, self.second.block)

    def allows(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor:
        return self.first.allows(query, key, length) | self.second.allows(query, key, length)

    def candidates(self, queries: Tensor, length: Tensor, stride: int) -> Tensor:
        first = self.first.candidates(queries, length, stride)
        return torch.cat([first, self.second.candidates(queries, length, stride)], dim=-1)

    def is_random(self, query: Tensor, key: Tensor, length: Tensor) -> Tensor | None:
        drawn = self.second.is_random(query, key, length)
        return None if drawn is None else drawn & ~self.first.allows(query, key, length)


def _blocks_touched(queries: Tensor, size: int) -> int:
    return (queries.shape[-1] + size - 2) // size + 1


def _integer_hash(*values: int | Tensor) -> Tensor:
    """Mix non-negative integers. Nothing overflows 64 bits, so every device and ONNX give the same result."""
    prime = 2**31 - 1
    state: int | Tensor = 1_234_567_891
    for value in (*values, 0):  # Without a last round, neighbouring values would give results on a curve.
        state = (state + value) % prime * 48_271 % prime
        state = (state * state + 715_827_883) % prime
    assert isinstance(state, Tensor)
    return state


def largest(counts: Tensor) -> int:
    """The largest count as a size, at least 1. It stays symbolic in an exported graph."""
    size: int = counts.max().clamp(min=1).item()  # type: ignore[assignment]
    if torch.compiler.is_exporting():
        torch._check(size >= 1)
    return size


def head_pattern(settings: Settings, layer: int, head: int) -> Pattern:
    """The pattern of one head on a long sequence, before a causal model hides what follows."""
    if settings.attention in ("full", "linear"):
        return Full()
    reach = settings.window_of(layer) // 2
    dilation = settings.dilation_of(layer, head)
    block_reach = -(-reach // settings.block_size)
    pattern: Pattern
    if settings.attention == "bigbird":
        pattern = BlockWindow(settings.block_size, block_reach)
    elif settings.window_shape == "blocks":
        pattern = BlockWindow(reach, 1)
    elif settings.window_shape == "sliding+dilated" and dilation > 1:
        pattern = Union(SlidingWindow(reach), SlidingWindow(reach, dilation))
    else:
        pattern = SlidingWindow(reach, dilation)
    if settings.sink_tokens:
        pattern = Union(pattern, Prefix(settings.sink_tokens))
    if settings.attention == "bigbird" and settings.random_blocks:
        drawn = RandomBlocks(settings.block_size, block_reach, settings.random_blocks, settings.pattern_seed, layer)
        pattern = Union(pattern, drawn)
    return pattern


def layer_patterns(settings: Settings, layer: int, heads: int) -> dict[Pattern, list[int]]:
    """Each distinct pattern of a layer, with the heads that follow it."""
    groups: dict[Pattern, list[int]] = {}
    for head in range(heads):
        groups.setdefault(head_pattern(settings, layer, head), []).append(head)
    return groups
