"""The reranking task: a cross-encoder reads the query and the document together."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from ...data.documents import Document
from ..batching import run_windows
from ..outcomes import Outcome
from ..task import Reading, Record
from .reading import RetrievalData
from .search import SearchTask, ranking_outcome


class Reranking(SearchTask):
    columns, ranks = ("question", "score", "rank"), True

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        raise ValueError(
            f"{self.checkpoint.name} is a reranker. Fine-tune it with sentence-transformers' CrossEncoderTrainer, or "
            "with `train classify` on scored pairs."
        )

    def load(self, device: str | None) -> PreTrainedModel:
        if (count := self.checkpoint.config.num_labels) > 2:
            raise ValueError(f"{self.checkpoint.name} has {count} labels, and ranking for a query takes one or two.")
        return super().load(device)

    def chunk_sizes(self) -> list[int]:
        return [self.max_length // 2, self.max_length]

    def _logits(self, model: PreTrainedModel, pairs: Iterable[tuple[str, str]], reading: Reading) -> Iterator[float]:
        """A document has the logit of its best window."""
        windower = self.windower(reading)
        items = ((None, windower.windows(windower.tokenize(text), windower.question(query))) for query, text in pairs)

        def forward(batch: dict[str, Tensor]) -> list[float]:
            logits = model(**batch).logits  # Of two, the second means relevant.
            return (logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]).tolist()

        results = run_windows(forward, self.tokenizer, model.device, items)
        return (max(logit for _, logit in scored) for _, scored in results)

    def score(self, model: PreTrainedModel, data: RetrievalData, reading: Reading) -> Iterator[Outcome]:
        count, most = len(data.documents), self.options.candidates
        for example in data.queries:
            relevant = example["relevant"]
            drawn = random.Random(example["query"]).sample(range(count), min(count, most))
            chosen = list(dict.fromkeys([*relevant, *example["irrelevant"], *drawn]))[: max(most, len(relevant) + 1)]
            logits = self._logits(model, ((example["query"], data.documents[at]["text"]) for at in chosen), reading)
            yield ranking_outcome(dict(zip(chosen, logits, strict=True)), relevant)

    def check_prediction(self) -> None:
        if self.options.passage_tokens:
            raise ValueError("passage_tokens applies to an embedding model, not to a reranker.")
        self.queries = self.questions(needed_for="ranks documents for a query")

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        pairs = ((query, document.text) for document in documents for query in self.queries)
        logits = self._logits(model, pairs, self.reading)
        for _ in documents:
            scores = zip(self.queries, itertools.islice(logits, len(self.queries)), strict=True)
            yield [{"question": query, "score": score} for query, score in scores]
