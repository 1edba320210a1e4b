"""Scoring a language model on text that is packed into sequences of its full length."""

from collections.abc import Iterator, Sequence
from typing import Any

from transformers import PreTrainedModel

from ...checkpoints.checkpoint import Checkpoint
from ..core.outcomes import Outcome, mean
from ..core.reader import Examples
from ..core.scoring import EvaluationReport, Scorer
from ..core.task import Task, Windowing
from .predicting import LanguagePredictor, loss_metrics


class LanguageReport(EvaluationReport):
    """`examples` counts the sequences, of `length` tokens, and `tokens` those predicted. `loss` is in nats."""

    length: int
    examples: int
    tokens: int
    loss: float
    bits_per_token: float
    perplexity: float


class LanguageScorer(Scorer):
    report_class = LanguageReport

    def score(self, predictor: LanguagePredictor, model: PreTrainedModel, data: Examples) -> Iterator[Outcome]:
        for ids in data.examples["tokens"]:
            yield predictor.loss_on(model, ids)

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        tokens = sum(outcome.weight for outcome in outcomes)
        counts = {"length": self.task.max_length, "examples": len(outcomes), "tokens": tokens}
        return counts | loss_metrics(mean(outcomes))

    def baseline_task(self, source: Checkpoint) -> Task:
        if source.require_tokenizer().get_vocab() != self.task.tokenizer.get_vocab():
            name = self.task.checkpoint.name
            raise ValueError(f"{source.name} has another vocabulary than {name}, so their losses cannot be compared.")
        return super().baseline_task(source)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Windowing]]:
        """A truncated model would predict other tokens."""
        return {"chunks": self.chunkings(chunk_tokens)}
