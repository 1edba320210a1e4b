"""Scoring the rankings of embedding models and rerankers."""

import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch.nn import functional

from ...checkpoints.checkpoint import Checkpoint
from ..core.outcomes import Outcome
from ..core.predicting import Model
from ..core.scoring import EvaluationReport, Scorer
from ..core.task import Task, Windowing
from .predicting import EmbedPredictor
from .reading import RetrievalData
from .reranking import RerankPredictor

DEPTH = 10
METRICS = {"ndcg_at_10": "ndcg@k", "mrr_at_10": "mrr@k", "recall_at_10": "recall@k"}


class SearchReport(EvaluationReport):
    queries: int
    ndcg_at_10: float
    mrr_at_10: float
    recall_at_10: float


class SearchScorer(Scorer):
    report_class = SearchReport

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        scores = {name: fmean(outcome.details[name] for outcome in outcomes) for name in METRICS}
        return {"queries": len(outcomes), **scores}


class EmbedScorer(SearchScorer):
    def score(self, predictor: EmbedPredictor, model: Model, data: RetrievalData) -> Iterator[Outcome]:
        queries = predictor.query_vectors(model, data.queries["query"])
        # Only each query's best documents so far are kept, so that memory does not grow with the corpus.
        best_scores = torch.empty(len(queries), 0)
        best_documents = torch.empty(len(queries), 0, dtype=torch.long)
        for index, passages in enumerate(predictor.vectors_for_ranking(model, data.documents["text"])):
            similarity = model.similarity(queries, passages.vectors).amax(1, keepdim=True)
            scores = torch.cat([best_scores, similarity], dim=1)
            best_scores, kept = scores.topk(min(DEPTH, scores.shape[1]))
            best_documents = functional.pad(best_documents, (0, 1), value=index).gather(1, kept)
        rankings = zip(best_documents.tolist(), best_scores.tolist(), data.queries["relevant"], strict=True)
        for documents, values, relevant in rankings:
            yield ranking_outcome(dict(zip(documents, values, strict=True)), relevant)

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        size = chunk_tokens or self.task.max_length
        return [Windowing(size, 0, merge="mean"), Windowing(size, 0, merge="best chunk")]


class RerankScorer(SearchScorer):
    def score(self, predictor: RerankPredictor, model: Model, data: RetrievalData) -> Iterator[Outcome]:
        for example in data.queries:
            candidates = self._candidates(example, len(data.documents))
            pairs = ((example["query"], data.documents[index]["text"]) for index in candidates)
            scores = dict(zip(candidates, predictor.relevance(model, pairs), strict=True))
            yield ranking_outcome(scores, example["relevant"])

    def baseline_task(self, source: Checkpoint) -> Task:
        return self.task.at_full_length(source, skim=None)

    def _candidates(self, example: dict[str, Any], corpus_size: int) -> list[int]:
        """A query's relevant documents, then its hard negatives, then others at random."""
        most = self.task.options.candidates
        drawn = random.Random(example["query"]).sample(range(corpus_size), min(corpus_size, most))
        candidates = list(dict.fromkeys([*example["relevant"], *example["irrelevant"], *drawn]))
        return candidates[: max(most, len(example["relevant"]) + 1)]

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        length = self.task.max_length
        sizes = [chunk_tokens] if chunk_tokens else [length // 2, length]
        return [Windowing(size) for size in sizes]


def evaluator(
    queries: Mapping[int, str], corpus: Mapping[int, str], relevant: Mapping[int, set[int]], **options: Any
) -> Any:
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    depths = {f"{name}_at_k": [DEPTH] for name in ("mrr", "ndcg", "accuracy", "precision_recall", "map")}
    return InformationRetrievalEvaluator(queries, corpus, relevant, write_csv=False, **depths, **options)


def ranking_outcome(scores: Mapping[int, float], relevant: Sequence[int]) -> Outcome:
    """One query's metrics, by sentence-transformers' evaluator, from its documents' scores."""
    hits = [{"corpus_id": document, "score": score} for document, score in scores.items()]
    results = evaluator({0: ""}, {}, {0: set(relevant)}).compute_metrics([hits])
    details = {name: 100 * float(results[key][DEPTH]) for name, key in METRICS.items()}
    return Outcome(details["ndcg_at_10"], details=details)
