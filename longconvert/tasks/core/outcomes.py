"""What scoring gives: an outcome for each example, and the report that sums them up."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...common.reports import Report

LENGTH_EDGES = (0, 512, 1024, 2048, 4096, 8192)


@dataclass(frozen=True)
class Outcome:
    """One example's result. The main metric of some examples is the sum of `total` over the sum of `weight`."""

    total: float
    weight: float = 1.0
    tokens: int | None = None  # The length or position by which scores are grouped.
    details: dict[str, Any] = field(default_factory=dict)


class EvaluationReport(Report):
    """What every task reports beside its own metrics.

    `lengths` are the documents', and `trained_on_left_out` counts the examples that the model was trained on.

    A baseline also has its `chunk_tokens` and `merge`, and the model's `difference` from it in the main `metric`, with
    a paired 95% bootstrap `interval` if there are enough examples for one.
    """

    seconds: float
    metric: str | None = None
    split: str | None = None
    precision_used: str | None = None
    lengths: dict[str, int] | None = None
    trained_on_left_out: int | None = None
    notes: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    chunk_tokens: int | None = None
    merge: str | None = None
    difference: float | None = None
    interval: list[float] | None = None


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
