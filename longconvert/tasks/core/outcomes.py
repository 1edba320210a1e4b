"""What scoring gives for each example, and the ways of summing that up."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

LENGTH_EDGES = (0, 512, 1024, 2048, 4096, 8192)


@dataclass(frozen=True)
class Outcome:
    """One example's result. The main metric of some examples is the sum of `total` over the sum of `weight`."""

    total: float
    weight: float = 1.0
    tokens: int | None = None  # The length or position by which scores are grouped.
    details: dict[str, Any] = field(default_factory=dict)


def mean(outcomes: Sequence[Outcome]) -> float:
    weight = sum(outcome.weight for outcome in outcomes)
    return sum(outcome.total for outcome in outcomes) / weight if weight else 0.0


def by_tokens(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """Outcomes by the range that their `tokens` lie in. Those that have none come last."""
    names = [f"{low}-{high - 1}" for low, high in itertools.pairwise(LENGTH_EDGES)]
    names.append(f"{LENGTH_EDGES[-1]}+")
    groups: dict[str, list[Outcome]] = {name: [] for name in (*names, "none")}
    for outcome in outcomes:
        name = "none" if outcome.tokens is None else names[bisect.bisect(LENGTH_EDGES, outcome.tokens) - 1]
        groups[name].append(outcome)
    return {name: group for name, group in groups.items() if group}
