"""Scoring a QA model on questions with their answers."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from ...checkpoints.checkpoint import Checkpoint
from ...modeling.answering.finder import knows_no_answer
from ...modeling.windowing.windows import Windower
from ..answers.data import QAData
from ..answers.outcomes import RANKED_SPANS, UNANSWERED, outcome_of
from ..answers.scoring import AnswerScorer
from ..core.outcomes import Outcome, percent
from ..core.task import Task, Windowing
from ..passages.skimming import Skimmer
from ..passages.windows import fits
from .answering import query_of
from .chunks import CHUNK_LENGTH, CHUNK_OVERLAP, SHORT_CHUNK_LENGTH
from .predicting import RETRIEVAL, QAPredictor

logger = logging.getLogger("longconvert")


class QAScorer(AnswerScorer):
    def score(self, predictor: QAPredictor, model: PreTrainedModel, data: QAData) -> Iterator[Outcome]:
        """A question that is too long for the windows is left unanswered, and scores 0."""
        needs_ranking = data.all_required or "cuad" in data.questions["scorer"]
        answerer = predictor.answerer(model, RANKED_SPANS if needs_ranking else 1)
        fitting = [fits(answerer.windower, question) for question in data.questions["question"]]
        answers = answerer.answer_all(map(query_of, itertools.compress(data, fitting)))
        windower = self.task.windower()  # The answerer's has run ahead to other documents.
        skimmer = Skimmer(windower, self.task.options.skim)
        for example, question_fits in zip(data, fitting, strict=True):
            if not question_fits:
                logger.warning(
                    "Question %s is too long for windows of %d tokens.", example["id"], predictor.windowing.length
                )
            decoded = next(answers) if question_fits else UNANSWERED
            outcome = outcome_of(example, decoded, data.all_required, _answer_token(windower, example))
            if skimmer.length:
                outcome.details.update(kept_by_skimming(skimmer, example, data.all_required))
            yield outcome

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        metrics = super().metrics(outcomes)
        needed = sum(outcome.details.get("spans_needed", 0) for outcome in outcomes)
        if needed:
            metrics["skim_recall"] = percent(sum(outcome.details["spans_kept"] for outcome in outcomes), needed)
        return metrics

    def baseline_task(self, source: Checkpoint) -> Task:
        """The source reads each chunk once, and may find no answer if the model may."""
        allowed = self.task.options.allow_no_answer
        if allowed is None and knows_no_answer(self.task.checkpoint.config):
            allowed = True
        return self.task.at_full_length(source, reread=0, skim=None, allow_no_answer=allowed)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Windowing]]:
        retrievals = [replace(chunks, merge=RETRIEVAL) for chunks in self.chunkings(chunk_tokens)]
        return super().baselines(chunk_tokens) | {"retrieval": retrievals}

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        usual = {min(size, self.task.max_length) for size in (CHUNK_LENGTH, SHORT_CHUNK_LENGTH)}
        sizes = [chunk_tokens] if chunk_tokens else sorted(usual, reverse=True)
        return [Windowing(size, CHUNK_OVERLAP if size == CHUNK_LENGTH else None) for size in sizes]


def kept_by_skimming(skimmer: Skimmer, example: dict[str, Any], all_required: bool) -> dict[str, int]:
    """How many spans a right answer needs, and how many of them skimming leaves to be read."""
    whole = skimmer.windower.tokenize(example["context"])
    kept = skimmer.tokens(example["context"], example["question"])
    is_kept_by_text: dict[str, bool] = {}  # Any occurrence of an answer will do.
    for start, end in example["spans"]:
        text = whole.text[start:end].casefold() if all_required else ""
        is_kept_by_text[text] = is_kept_by_text.get(text, False) or kept.holds((start, end), whole)
    return {"spans_needed": len(is_kept_by_text), "spans_kept": sum(is_kept_by_text.values())}


def _answer_token(windower: Windower, example: dict[str, Any]) -> int | None:
    """The token at which the right answer first stands."""
    if not example["spans"]:
        return None
    touched = windower.tokenize(example["context"]).tokens_of(min(example["spans"]))
    return touched[0] if touched else None
