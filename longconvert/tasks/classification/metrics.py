"""The metrics of classification and regression."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..core.outcomes import Outcome, by_tokens, mean
from ..labels.heads import class_scores, precision_recall_f1


def summarize(outcomes: Sequence[Outcome], labels: Sequence[str] | None) -> dict[str, Any]:
    """The scores of all examples, and by their length. Regression has no `labels`."""

    def scores_of(group: Sequence[Outcome]) -> dict[str, Any]:
        scores = _regression(group) if labels is None else _classification(group, labels)
        return {"examples": len(group), **scores}

    by_length = []
    for name, group in by_tokens(outcomes).items():
        scores = scores_of(group)
        scores.pop("by_class", None)
        by_length.append({"tokens": name, **scores})
    return scores_of(outcomes) | {"by_length": by_length}


def _classification(outcomes: Sequence[Outcome], labels: Sequence[str]) -> dict[str, Any]:
    right = Counter[int]()
    predicted = Counter[int]()
    true = Counter[int]()
    for outcome in outcomes:
        predicted.update(outcome.details["predicted"])
        true.update(outcome.details["true"])
        right.update(outcome.details["predicted"] & outcome.details["true"])
    outputs = sorted(predicted | true)
    by_class = class_scores({labels[output]: (right[output], predicted[output], true[output]) for output in outputs})
    return {
        "accuracy": mean(outcomes),
        "f1": statistics.fmean(scores["f1"] for scores in by_class) if by_class else 0.0,
        "micro_f1": precision_recall_f1(right.total(), predicted.total(), true.total())["f1"],
        "by_class": by_class,
    }


def _regression(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    predicted = [outcome.details["predicted"] for outcome in outcomes]
    true = [outcome.details["true"] for outcome in outcomes]
    both_vary = len(set(predicted)) > 1 and len(set(true)) > 1
    return {"mse": mean(outcomes), "pearson": 100 * statistics.correlation(predicted, true) if both_vary else 0.0}
