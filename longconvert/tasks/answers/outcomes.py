"""From answers to the metrics of a set of questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np

from ...modeling.answering.decoding import AnswerSpan, Decoded
from ..core.outcomes import Outcome, by_tokens, mean, percent
from .layouts.qasper import SPAN_SEPARATOR, UNANSWERABLE
from .official_scores import score
from .required_spans import (
    THRESHOLDS,
    Counts,
    aupr,
    cuad_counts,
    multispanqa_counts,
    multispanqa_overlaps,
    normalized,
    precision_at_recall,
)

UNANSWERED = Decoded([], accepted=0)  # The result of a question that could not be read.
RANKED_SPANS = 20  # How many spans a precision-recall curve needs of each question, the rejected ones included.


@dataclass(frozen=True, kw_only=True)
class SpanOutcome(Outcome):
    """That of a question whose spans are all required. The mean of such outcomes is the F1 over all their spans."""

    counts: Counts  # Of the spans that were accepted.
    curve: np.ndarray  # (thresholds, 3): the counts at each of `THRESHOLDS`.


def outcome_of(
    example: dict[str, Any], decoded: Decoded, all_required: bool = False, answer_token: int | None = None
) -> Outcome:
    """One question's F1, with its record. `answer_token` is the token at which the right answer starts."""
    scores = _scores(example, decoded.answers)
    record = {
        "id": example["id"],
        "name": example["name"] or None,
        "question": example["question"],
        "gold_answers": example["answers"],
        "found": decoded.found,
        **decoded.best._asdict(),
        "no_answer_probability": decoded.no_answer_probability,
        **scores,
        "layout": example["scorer"],
        "answers": [span._asdict() for span in decoded.answers],
        "candidates": [span._asdict() for span in decoded.candidates],
    }
    if not all_required:
        if decoded is UNANSWERED:  # It earns nothing, even if the question has no answer.
            record |= dict.fromkeys(scores, 0.0)
        return Outcome(record["f1"], tokens=answer_token, details=record)

    counts_by_accepted = _counts_by_accepted(example, decoded.spans)
    found, given, required = counts = counts_by_accepted[decoded.accepted]
    if example["scorer"] != "qasper":
        is_exact = normalized([span.answer for span in decoded.answers]) == normalized(example["answers"])
        record["exact_match"] = 100.0 * is_exact
        record["f1"] = percent(2 * found, given + required) if given or required else 100.0
    probabilities = np.array([span.score for span in decoded.spans])
    accepted_by_threshold = (probabilities > THRESHOLDS[:, None]).sum(axis=1)
    curve = np.array(counts_by_accepted, dtype=np.float64)[accepted_by_threshold]
    return SpanOutcome(200 * found, given + required, answer_token, record, counts=counts, curve=curve)


def _scores(example: dict[str, Any], accepted: Sequence[AnswerSpan]) -> dict[str, float]:
    """Exact match and F1 by words: of the best span or, for Qasper, of all together."""
    if example["scorer"] != "qasper":
        return score(accepted[0].answer if accepted else "", example["answers"], example["scorer"])
    in_order = sorted(accepted, key=lambda span: span.start or 0)
    prediction = SPAN_SEPARATOR.join(span.answer for span in in_order) or UNANSWERABLE
    return score(prediction, example["answers"] or [UNANSWERABLE], "qasper")


def _counts_by_accepted(example: dict[str, Any], ranked: Sequence[AnswerSpan]) -> list[Counts]:
    """The counts for each number of accepted spans, from 0 on. In Qasper, every question weighs the same."""
    texts = [span.answer for span in ranked]
    numbers = range(len(ranked) + 1)
    if example["scorer"] == "qasper":
        return [(_scores(example, ranked[:number])["f1"] / 100, 1, 1) for number in numbers]
    if example["scorer"] == "multispanqa":
        return [multispanqa_counts(texts[:number], example["answers"]) for number in numbers]
    return cuad_counts(texts, example["answers"], holding_is_enough="Parties" in example["id"])


def summed_curve(outcomes: Sequence[Outcome]) -> np.ndarray:
    return np.sum([outcome.curve for outcome in outcomes if isinstance(outcome, SpanOutcome)], axis=0)


def average(outcomes: Sequence[Outcome]) -> dict[str, float]:
    exact_match = fmean(outcome.details["exact_match"] for outcome in outcomes)
    metrics = {"examples": len(outcomes), "exact_match": exact_match, "f1": mean(outcomes)}
    layouts = {outcome.details["layout"] for outcome in outcomes}
    counts = [outcome.counts for outcome in outcomes if isinstance(outcome, SpanOutcome)]
    if not counts or layouts == {"qasper"}:
        return metrics

    found, given, required = np.sum(counts, axis=0)
    curve = summed_curve(outcomes)
    metrics["precision"] = percent(found, given)
    metrics["recall"] = percent(found, required)
    metrics["aupr"] = aupr(curve)
    metrics["precision_at_80_recall"] = precision_at_recall(curve, 0.8)
    if layouts == {"multispanqa"}:
        overlaps = []
        for outcome in outcomes:
            accepted = [span["answer"] for span in outcome.details["answers"]]
            overlaps.append(multispanqa_overlaps(accepted, outcome.details["gold_answers"]))
        for_precision, for_recall = np.sum(overlaps, axis=0)
        metrics["overlap_f1"] = float(harmonic_mean([percent(for_precision, given), percent(for_recall, required)]))
    return metrics


def summarize(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The averages of all questions, and by where the answer lies, by whether there is one and by name."""
    metrics: dict[str, Any] = average(outcomes)
    metrics["by_position"] = [{"tokens": name, **_of_group(group)} for name, group in by_tokens(outcomes).items()]

    answerable = [outcome for outcome in outcomes if outcome.details["gold_answers"]]
    unanswerable = [outcome for outcome in outcomes if not outcome.details["gold_answers"]]
    if unanswerable:
        groups = {"with an answer": answerable, "without an answer": unanswerable}
        metrics["by_answerability"] = [
            {"questions": name, **_of_group(group)} for name, group in groups.items() if group
        ]
        if answerable:
            metrics["answerable_f1"] = mean(answerable)

    by_name: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.details["name"]:
            by_name.setdefault(outcome.details["name"], []).append(outcome)
    if by_name:
        metrics["by_question"] = [{"question": name, **_of_question(group)} for name, group in by_name.items()]
    return metrics


def _of_group(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Where no question has an answer, F1 is the share that were rightly left unanswered, as in SQuAD 2.0."""
    metrics = average(outcomes)
    has_answers = any(outcome.details["gold_answers"] for outcome in outcomes)
    f1 = metrics["f1"] if has_answers else metrics["exact_match"]
    return {"examples": metrics["examples"], "exact_match": metrics["exact_match"], "f1": f1}


def _of_question(outcomes: Sequence[Outcome]) -> dict[str, float]:
    answerable = [outcome for outcome in outcomes if outcome.details["gold_answers"]]
    counts = {"examples": len(outcomes), "answerable": len(answerable)}
    return counts | average(outcomes) | {"answerable_f1": mean(answerable)}
