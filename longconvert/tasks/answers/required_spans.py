"""Precision and recall over spans that are all required, as the scripts of CUAD and MultiSpanQA define them."""

import difflib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .official_scores import words

# Those at which CUAD's script measures precision and recall, from the strictest.
THRESHOLDS = np.array([*np.arange(99, 0, -1) / 100, 0.001, 0])
LEAST_JACCARD = 0.5
CUAD_PUNCTUATION = str.maketrans("/", " ", ".,;:")

# How many gold spans were found, how many spans were given, and how many are required.
Counts = tuple[float, float, float]


@lru_cache(maxsize=1024)
def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.translate(CUAD_PUNCTUATION).lower().split(" "))


def are_alike(text: str, other: str) -> bool:
    """Whether two texts share at least half of the distinct words that they have between them."""
    ours = _word_set(text)
    theirs = _word_set(other)
    return len(ours & theirs) >= LEAST_JACCARD * len(ours | theirs)


def cuad_counts(ranked: Sequence[str], gold: Sequence[str], holding_is_enough: bool = False) -> list[Counts]:
    """The counts if none of the ranked spans is accepted, if the first is, if the first two are, and so on.

    A gold span counts once, however many spans match it. For CUAD's parties, a span that holds a gold one matches it.
    """
    found: set[int] = set()
    wrong = 0
    counts: list[Counts] = [(0, 0, len(gold))]
    for text in ranked:
        matched = [
            number
            for number, answer in enumerate(gold)
            if are_alike(text, answer) or (holding_is_enough and answer in text)
        ]
        found.update(matched)
        wrong += not matched
        counts.append((len(found), len(found) + wrong, len(gold)))
    return counts


def normalized(texts: Sequence[str]) -> set[str]:
    return {" ".join(words(text)) for text in texts}


def multispanqa_counts(given: Sequence[str], gold: Sequence[str]) -> Counts:
    """Spans must match exactly. No answer counts as one span, on either side."""
    ours = normalized(given)
    theirs = normalized(gold)
    found = len(ours & theirs) if ours or theirs else 1
    return found, max(len(ours), 1), max(len(theirs), 1)


def multispanqa_overlaps(given: Sequence[str], gold: Sequence[str]) -> tuple[float, float]:
    """Partial credit for precision and for recall: each span earns the longest part of it that the other side has."""
    ours = normalized(given)
    theirs = normalized(gold)
    if not (ours and theirs):
        return (0.0, 0.0) if ours or theirs else (1.0, 1.0)
    shared = np.array([[_longest_common(answer, text) for text in ours] for answer in theirs])
    for_precision = shared.max(axis=0) / [len(text) or 1 for text in ours]
    for_recall = shared.max(axis=1) / [len(answer) or 1 for answer in theirs]
    return float(for_precision.sum()), float(for_recall.sum())


def _longest_common(answer: str, text: str) -> int:
    return difflib.SequenceMatcher(None, answer, text).find_longest_match().size


def _precisions_and_recalls(curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a recall of 0 on. Each precision is raised to the best that a lower threshold has."""
    found, given, required = curve.T
    precisions = np.append(1, found / np.maximum(given, 1))
    recalls = np.append(0, found / np.maximum(required, 1))
    return np.maximum.accumulate(precisions[::-1])[::-1], recalls


def aupr(curve: np.ndarray) -> float:
    """The area under the precision-recall curve, out of 100. `curve` has the `Counts` at each of `THRESHOLDS`."""
    precisions, recalls = _precisions_and_recalls(curve)
    return float(100 * np.sum(np.diff(recalls) * (precisions[1:] + precisions[:-1]) / 2))


def precision_at_recall(curve: np.ndarray, recall: float) -> float:
    """Out of 100, and 0 if that recall is never reached. As in CUAD's script, the threshold 0 does not count."""
    precisions, recalls = _precisions_and_recalls(curve)
    reached = np.flatnonzero(recalls[:-1] >= recall)
    return float(100 * precisions[reached[0]]) if len(reached) else 0.0
