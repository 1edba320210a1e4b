"""Ranking documents with a cross-encoder, which reads the query and the document together."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ...checkpoints.checkpoint import choose_device, quiet
from ...common.extras import require
from ...data.documents import Document
from ..core.predicting import Model, Predictor, Record, require_questions, with_transformer
from ..core.task import Task, Windowing
from ..labels.heads import ensure_padding_token, labels_of
from ..labels.names import positive_output
from ..passages.skimming import Skimmer
from .pieces import Piece, pieces_of, run_pieces
from .spec import has_head_in_modules


class RerankPredictor(Predictor):
    columns = ("question", "score", "rank")
    ranks = True

    def __init__(self, task: Task, windowing: Windowing) -> None:
        super().__init__(task, windowing)
        if task.options.passage_tokens or task.options.document_prompt:
            raise ValueError("passage_tokens and document_prompt apply to an embedding model, not to a reranker.")
        self.relevant_output = _relevant_output(task)

    def load(self, device: str | None) -> Model:
        """The CrossEncoder, around a model that has passed the checks of every other task."""
        require("embed")
        from sentence_transformers import CrossEncoder

        checkpoint = self.task.checkpoint
        if has_head_in_modules(checkpoint):
            checkpoint.require_trained()
            transformer = checkpoint.load_whole().to(choose_device(device))
        else:
            transformer = super().load(device)
        with quiet():
            model = CrossEncoder(
                str(checkpoint.folder),
                device="cpu",
                max_length=self.task.max_length,
                model_kwargs={"dtype": torch.float32},
            )
        if self.relevant_output is None and model.num_labels != 1:
            raise ValueError(f"{checkpoint.name} gives {model.num_labels} scores without names, so it cannot rank.")
        ensure_padding_token(transformer, model.tokenizer)
        return with_transformer(model, transformer).to(transformer.device).eval()

    def read(self, files: Sequence[str]) -> Iterator[Document]:
        require_questions(self.task, "ranks documents for a query")
        return super().read(files)

    def predict(self, model: Model, documents: Sequence[Document]) -> Iterator[list[Record]]:
        queries = self.task.questions
        pairs = ((query, document.text) for document, query in itertools.product(documents, queries))
        scores = self.relevance(model, pairs)
        for _ in documents:
            yield [{"question": query, "score": next(scores)} for query in queries]

    def relevance(self, model: Model, pairs: Iterable[tuple[str, str]]) -> Iterator[float]:
        """For each query and document, the score of the document's best window."""
        windower = self.task.windower(self.windowing)
        skimmer = Skimmer(windower, self.task.options.skim)
        prompt = self.task.options.query_prompt
        if prompt is None:
            prompt = model.prompts.get(model.default_prompt_name) or ""

        def pieces(query: str, text: str) -> list[Piece]:
            return pieces_of(windower, skimmer.tokens(text, query), windower.question(prompt + query), query)

        predict = partial(model.predict, prompt=prompt)
        if self.relevant_output is not None:
            predict = partial(predict, activation_fn=torch.nn.Identity())
        items = ((None, pieces(query, text)) for query, text in pairs)
        for _, _, outputs in run_pieces(model, predict, windower.max_length, items):
            yield max(self._score(output) for output in outputs)

    def _score(self, output: Tensor) -> float:
        """A single output as the library gives it, after its activation. Of several, the relevant one's log-odds."""
        if self.relevant_output is None:
            return float(output)
        others = torch.cat([output[: self.relevant_output], output[self.relevant_output + 1 :]])
        return float(output[self.relevant_output] - others.logsumexp(0))


def _relevant_output(task: Task) -> int | None:
    """The output that means "relevant"; None if there is only one."""
    labels = labels_of(task.checkpoint.config)
    named = task.options.relevant_label
    if len(labels) == 1 or has_head_in_modules(task.checkpoint):
        return None
    if named in labels:
        return labels.index(named)
    output = positive_output(labels) if named is None else None
    if output is None:
        raise ValueError(
            f"{task.checkpoint.name} has the labels {', '.join(labels[:10])}. To rank with it, say with "
            "--relevant-label which of them means that a document is relevant."
        )
    return output
