"""Embedding documents, and ranking them for queries, with a sentence-transformers model."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch

from ...checkpoints.checkpoint import choose_device, quiet
from ...common.extras import require
from ...data.documents import Document
from ...modeling.windowing.windows import Windower
from ..core.lengths import source_length
from ..core.predicting import Model, Predictor, Record, with_transformer
from ..core.task import Task, Windowing
from .spec import saved_model_type
from .vectors import Vectors, chunk_vectors, late_chunk_vectors, whole_vectors

PASSAGE_TOKENS = 256


def load_embedder(task: Task, device: str | None) -> Model:
    """The SentenceTransformer, with the options' length and prompts."""
    require("embed")
    from sentence_transformers import SentenceTransformer

    checkpoint = task.checkpoint
    saved_as = saved_model_type(checkpoint)
    if saved_as not in (None, "SentenceTransformer"):  # The library would drop its head, and pool by the mean.
        raise ValueError(f"{checkpoint.name} is a {saved_as}; use it from Python, with sentence-transformers.")
    _ = checkpoint.weight_files  # Fetches them, or says what is wrong.
    with quiet():
        model = SentenceTransformer(
            str(checkpoint.folder), device=str(choose_device(device)), model_kwargs={"dtype": torch.float32}
        )
    checkpoint.require_finite(model.state_dict())
    if checkpoint.config.is_encoder_decoder and not (checkpoint.folder / "modules.json").is_file():
        # Only the encoder reads at length. The library would take the whole model, or a stock encoder.
        whole, _ = checkpoint.load("AutoModel", dtype=torch.float32)
        encoder = whole.get_encoder() if hasattr(whole, "decoder") else whole
        with_transformer(model, encoder.to(model.device))
    model.max_seq_length = task.max_length
    if task.options.query_prompt is not None:
        model.prompts["query"] = task.options.query_prompt
    if task.options.document_prompt is not None:
        model.prompts["document"] = task.options.document_prompt
    return model


class EmbedPredictor(Predictor):
    def __init__(self, task: Task, windowing: Windowing) -> None:
        super().__init__(task, windowing)
        if task.options.skim is not None or task.options.relevant_label is not None:
            raise ValueError("skim and relevant_label apply to a reranker, not to an embedding model.")
        self.ranks = bool(task.questions)
        if self.ranks:
            self.columns = ("question", "score", "rank", "start", "end", "page")
        elif task.options.passage_tokens:
            self.columns = ("start", "end", "page", "embedding")
        else:
            self.columns = ("embedding",)

    def load(self, device: str | None) -> Model:
        self.task.checkpoint.require_trained()
        return load_embedder(self.task, device).eval()

    def predict(self, model: Model, documents: Sequence[Document]) -> Iterator[list[Record]]:
        if self.ranks:
            return self._similarities(model, documents)
        return self._embeddings(model, documents)

    def _embeddings(self, model: Model, documents: Sequence[Document]) -> Iterator[list[Record]]:
        texts = (document.text for document in documents)
        passage_tokens = self.task.options.passage_tokens
        if not passage_tokens:
            for whole in whole_vectors(model, self._windower(model), texts, "document"):
                yield [{"embedding": whole.vectors[0].tolist()}]
            return
        results = late_chunk_vectors(model, self._windower(model), texts, passage_tokens)
        for document, passages in zip(documents, results, strict=True):
            vectors = passages.vectors.tolist()
            yield [_place(document, passages, index) | {"embedding": vector} for index, vector in enumerate(vectors)]

    def _similarities(self, model: Model, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """For each query, a document has the similarity of its best passage."""
        queries = self.task.questions
        query_vectors = self.query_vectors(model, queries)
        results = self.vectors_for_ranking(model, (document.text for document in documents))
        for document, passages in zip(documents, results, strict=True):
            scores, best = model.similarity(query_vectors, passages.vectors).max(1)
            yield [
                {"question": query, "score": score, **_place(document, passages, index)}
                for query, score, index in zip(queries, scores.tolist(), best.tolist(), strict=True)
            ]

    def query_vectors(self, model: Model, queries: Iterable[str]) -> torch.Tensor:
        return torch.cat([query.vectors for query in whole_vectors(model, self._windower(model), queries, "query")])

    def vectors_for_ranking(self, model: Model, texts: Iterable[str]) -> Iterator[Vectors]:
        """Each document's vectors, as a baseline's windowing or else the options say."""
        windower = self._windower(model)
        passage_tokens = self.task.options.passage_tokens
        if self.windowing.merge == "best chunk":
            return chunk_vectors(model, windower, texts)
        if self.windowing.merge == "mean" or self.windowing.truncate or passage_tokens == 0:
            return whole_vectors(model, windower, texts, "document")
        if passage_tokens:
            return late_chunk_vectors(model, windower, texts, passage_tokens)
        return self._passages_of_long_documents(model, windower, texts)

    def _passages_of_long_documents(self, model: Model, windower: Windower, texts: Iterable[str]) -> Iterator[Vectors]:
        """A document that the source could read keeps its one vector. A longer one would blur in one."""
        longest_whole = max(source_length(self.task), PASSAGE_TOKENS)
        pools_by_mean = getattr(model[1], "pooling_mode", None) == "mean"
        counter = self._windower(model)
        for is_long, run in itertools.groupby(texts, key=lambda text: len(counter.tokenize(text)) > longest_whole):
            if not is_long:
                yield from whole_vectors(model, windower, run, "document")
            elif pools_by_mean:
                yield from late_chunk_vectors(model, windower, run, PASSAGE_TOKENS)
            else:  # Its tokens' states were not trained to be averaged.
                chunker = Windower(model.tokenizer, min(PASSAGE_TOKENS, windower.max_length), overlap=0)
                yield from chunk_vectors(model, chunker, run)

    def _windower(self, model: Model) -> Windower:
        """With the model's tokenizer, to which sentence-transformers may have added lower-casing."""
        return Windower(model.tokenizer, self.windowing.length, self.windowing.overlap, self.windowing.truncate)


def _place(document: Document, passages: Vectors, index: int) -> Record:
    if not passages.spans:
        return {"start": None, "end": None, "page": None}
    start, end = passages.spans[index]
    return {"start": start, "end": end, "page": document.page_of(start)}
