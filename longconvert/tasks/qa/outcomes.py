"""From answers to the metrics of a set of questions."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ...modeling.answering.decoding import Decoded
from ..core.outcomes import Outcome, by_tokens, mean
from .official_scores import score

UNANSWERED = Decoded([], found=False)  # The result of a question that could not be read.


def outcome_of(example: dict[str, Any], decoded: Decoded, answer_token: int | None = None) -> Outcome:
    """One question's F1, with its record. `answer_token` is the token at which the right answer starts."""
    scores = score(decoded.best.answer, example["answers"], example["scorer"])
    if decoded is UNANSWERED:  # It earns nothing, even if the question has no answer.
        scores = dict.fromkeys(scores, 0.0)
    record = {
        "id": example["id"],
        "question": example["question"],
        "gold_answers": example["answers"],
        "found": decoded.found,
        **decoded.best._asdict(),
        "no_answer_probability": decoded.no_answer_probability,
        **scores,
        "layout": example["scorer"],
    }
    return Outcome(scores["f1"], tokens=answer_token, details=record)


def average(outcomes: Sequence[Outcome]) -> dict[str, float]:
    exact_match = fmean(outcome.details["exact_match"] for outcome in outcomes)
    return {"examples": len(outcomes), "exact_match": exact_match, "f1": mean(outcomes)}


def summarize(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The averages of all questions, by where the answer lies and, as SQuAD 2.0 has them, by whether there is one."""
    metrics: dict[str, Any] = average(outcomes)
    metrics["by_position"] = [{"tokens": name, **average(group)} for name, group in by_tokens(outcomes).items()]
    answerable = [outcome for outcome in outcomes if outcome.details["gold_answers"]]
    unanswerable = [outcome for outcome in outcomes if not outcome.details["gold_answers"]]
    if unanswerable:
        groups = {"with an answer": answerable, "without an answer": unanswerable}
        metrics["by_answerability"] = [{"questions": name, **average(group)} for name, group in groups.items() if group]
    return metrics
