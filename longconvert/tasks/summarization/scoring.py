"""Scoring summaries with ROUGE."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import regex
from transformers import PreTrainedModel

from ..core.outcomes import Outcome
from ..core.reader import Examples
from ..core.scoring import EvaluationReport, Scorer
from ..core.task import Windowing
from .predicting import SummarizePredictor

METRICS = ("rouge1", "rouge2", "rougeL")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A run of letters, marks and digits; in a script that has no spaces, one letter with its marks.
WORD = regex.compile(rf"[[{UNSPACED}]&&\p{{L}}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[[{UNSPACED}]&&\p{{L}}]]+", regex.V1)


class SummarizationReport(EvaluationReport):
    """Each score is rouge-score's F-measure with stemming, as a mean over the examples."""

    examples: int
    rouge1: float
    rouge2: float
    rougeL: float
    truncated: int  # How many summaries the length limit ended.


class SummarizeScorer(Scorer):
    report_class = SummarizationReport

    def score(self, predictor: SummarizePredictor, model: PreTrainedModel, data: Examples) -> Iterator[Outcome]:
        records, again = itertools.tee(predictor.summarize(model, data.examples["text"]))
        outcomes = rouge_outcomes((record["summary"] for record in records), data.examples["summary"])
        for outcome, record in zip(outcomes, again, strict=True):
            yield replace(outcome, details=outcome.details | {"truncated": record["truncated"]})

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        scores = {name: fmean(outcome.details[name] for outcome in outcomes) for name in METRICS}
        truncated = sum(outcome.details.get("truncated", False) for outcome in outcomes)
        return {"examples": len(outcomes), **scores, "truncated": truncated}

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        size = chunk_tokens or self.task.max_length
        return [Windowing(size, 0, merge="join"), Windowing(size, 0, merge="summarize again")]


class WordsOfAnyScript:
    """A tokenizer for rouge-score. Its default, which drops every letter but a to z, is kept for ASCII words."""

    def __init__(self) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        self.english = DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        words: list[str] = []
        for word in WORD.findall(unicodedata.normalize("NFC", text).lower()):
            words += self.english.tokenize(word) if word.isascii() else [word]
        return words


def rouge_outcomes(summaries: Iterable[str], references: Iterable[str]) -> Iterator[Outcome]:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(METRICS, tokenizer=WordsOfAnyScript())
    for summary, reference in zip(summaries, references, strict=True):
        scores = {name: 100.0 * score.fmeasure for name, score in scorer.score(reference, summary).items()}
        yield Outcome(scores["rouge1"], details=scores)
