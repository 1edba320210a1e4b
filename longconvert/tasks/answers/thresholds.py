"""The probability from which a span is accepted: choosing it, saving it and applying it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import PreTrainedConfig

from ...modeling.answering.decoding import USUAL_MIN_SCORE, AnswerSpan, Decoded
from ...modeling.answering.finder import saved_facts
from ..core.outcomes import Outcome
from .outcomes import summed_curve
from .required_spans import THRESHOLDS


def best_threshold(outcomes: Sequence[Outcome]) -> float:
    """The one with the best F1. Of several that are as good, the middle one."""
    found, given, required = summed_curve(outcomes)[:-1].T  # At 0, any span at all would be accepted.
    if not found.any():
        return USUAL_MIN_SCORE
    f1 = found / (given + required)
    best = np.flatnonzero(np.isclose(f1, f1.max()))
    return float(THRESHOLDS[best[len(best) // 2]])


def decoding_facts(config: PreTrainedConfig) -> dict[str, Any]:
    """Where a config records how its model is decoded, to be written to. An unconverted one gets a key for that."""
    if not hasattr(config, "longconvert") and not hasattr(config, "longconvert_decoding"):
        config.longconvert_decoding = {}
    return saved_facts(config)


def min_score_of(config: PreTrainedConfig, given: float | None) -> float:
    """The user's threshold, or else the checkpoint's."""
    return saved_facts(config).get("min_score", USUAL_MIN_SCORE) if given is None else given


def accept(ranked: Sequence[AnswerSpan], min_score: float) -> Decoded:
    """Accept those of some spans, the best first, that reach a threshold."""
    return Decoded(list(ranked), sum(span.score >= min_score for span in ranked))
