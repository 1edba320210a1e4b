"""What scoring gives for each example, and the ways of summing that up."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

LENGTH_EDGES = (0, 512, 1024, 2048, 4096, 8192)
RESAMPLES = 2000
FEWEST_FOR_INTERVAL = 20  # With fewer examples, a bootstrap interval is much too narrow.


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


def percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0


def by_tokens(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """Outcomes by the range that their `tokens` lie in. Those that have none come last."""
    names = [f"{low}-{high - 1}" for low, high in itertools.pairwise(LENGTH_EDGES)]
    names.append(f"{LENGTH_EDGES[-1]}+")
    groups: dict[str, list[Outcome]] = {name: [] for name in (*names, "none")}
    for outcome in outcomes:
        name = "none" if outcome.tokens is None else names[bisect.bisect(LENGTH_EDGES, outcome.tokens) - 1]
        groups[name].append(outcome)
    return {name: group for name, group in groups.items() if group}


def paired_interval(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> list[float] | None:
    """A 95% bootstrap interval, over examples, for the difference in the mean; None for too few examples."""
    our_sums = np.array([(outcome.total, outcome.weight) for outcome in ours])
    their_sums = np.array([(outcome.total, outcome.weight) for outcome in theirs])
    return bootstrap_interval(our_sums, their_sums, lambda sums: sums[0] / max(sums[1], 1))


def bootstrap_interval(
    ours: np.ndarray, theirs: np.ndarray, score: Callable[[np.ndarray], float]
) -> list[float] | None:
    """The same for any `score` of a sum. Each system has a row of counts for each example."""
    if len(ours) < FEWEST_FOR_INTERVAL:
        return None

    def difference(drawn: np.ndarray) -> float:
        return score(ours[drawn].sum(axis=0)) - score(theirs[drawn].sum(axis=0))

    examples = np.arange(len(ours))
    result = stats.bootstrap([examples], difference, n_resamples=RESAMPLES, batch=100, method="percentile", rng=0)
    return [float(end) for end in result.confidence_interval]
