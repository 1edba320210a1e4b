"""What embedding models and rerankers share: their data, and the scoring of a ranking."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from ...extras import require
from ..outcomes import EvaluationReport, Outcome
from ..task import Task
from .reading import RetrievalData, read_retrieval
from .spec import EmbedOptions

DEPTH = 10
METRICS = {"ndcg_at_10": "ndcg@k", "mrr_at_10": "mrr@k", "recall_at_10": "recall@k"}


class SearchReport(EvaluationReport):
    queries: int
    ndcg_at_10: float
    mrr_at_10: float
    recall_at_10: float


class SearchTask(Task):
    options: EmbedOptions
    report_class = SearchReport

    def read(self, source: Any, splits: Sequence[str], training: bool = False) -> RetrievalData:
        require("embed")
        return read_retrieval(source, query_column=self.options.query_column, **self.reader_options(splits))

    def count(self, data: RetrievalData) -> int:
        return len(data.queries)

    def select(self, data: RetrievalData, indices: Iterable[int]) -> RetrievalData:
        return replace(data, queries=data.queries.select(list(indices), keep_in_memory=True))

    def groups(self, data: RetrievalData) -> list[Any]:
        return [relevant[0] for relevant in data.queries["relevant"]]

    def loss_trials(self, source: Any, splits: Sequence[str]) -> list[Any]:
        raise ValueError(f"{self.checkpoint.name} is for search, whose labels give no loss on a single example.")

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return {"queries": len(outcomes), **{name: fmean(own.details[name] for own in outcomes) for name in METRICS}}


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
    details = {name: 100 * float(results[theirs][DEPTH]) for name, theirs in METRICS.items()}
    return Outcome(details["ndcg_at_10"], details=details)
