"""Vectors for texts of any length, and for their passages, from a sentence-transformers model."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...modeling.windowing.batching import run_windows
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import Windower, columns_of
from ..core.predicting import Model
from ..passages.windows import best_placed
from .pieces import Piece, pieces_of, run_pieces

SENTENCE_STOPS = tuple(".!?\u3002")


@dataclass(frozen=True)
class Vectors:
    vectors: Tensor  # (1 or passages, size)
    spans: Sequence[tuple[int, int]] = ()  # The passages' characters; none for a vector of the whole text.


def prompt_for(model: Model, role: str) -> str:
    """What `encode_query` or `encode_document` puts before a text. The library always has both entries."""
    return model.prompts.get(role) or ""


def whole_vectors(model: Model, windower: Windower, texts: Iterable[str], role: str) -> Iterator[Vectors]:
    """One vector for each text. That of several windows is their mean by length, scaled to their mean norm."""
    for _, pieces, vectors in _window_vectors(model, windower, texts, role):
        if len(pieces) > 1:
            sizes = torch.tensor([[piece.size for piece in pieces]]).float()
            vectors = functional.normalize(sizes @ vectors) * vectors.norm(dim=1).mean()
        yield Vectors(vectors)


def chunk_vectors(model: Model, windower: Windower, texts: Iterable[str]) -> Iterator[Vectors]:
    """One vector for each window of each document, from that window alone."""
    for tokens, pieces, vectors in _window_vectors(model, windower, texts, "document"):
        spans = [tokens.span_of(piece.first, piece.first + piece.size - 1) for piece in pieces if piece.size]
        yield Vectors(vectors, spans)


def _window_vectors(
    model: Model, windower: Windower, texts: Iterable[str], role: str
) -> Iterator[tuple[Tokens, list[Piece], Tensor]]:
    prompt = windower.prefix(prompt_for(model, role))
    encode = model.encode_query if role == "query" else model.encode_document
    items = ((tokens, pieces_of(windower, tokens, prompt)) for tokens in map(windower.tokenize, texts))
    for tokens, pieces, vectors in run_pieces(model, encode, windower.max_length, items):
        yield tokens, pieces, torch.stack(vectors)


def late_chunk_vectors(
    model: Model, windower: Windower, texts: Iterable[str], passage_tokens: int
) -> Iterator[Vectors]:
    """Late chunking: a passage's vector is made from the mean of its tokens' states, which have seen its context."""
    prompt = windower.prefix(prompt_for(model, "document"))

    def forward(batch: dict[str, Tensor]) -> Tensor:
        return model(batch, task="document")["token_embeddings"].float().cpu()

    items = ((tokens, windower.windows(tokens, prompt)) for tokens in map(windower.tokenize, texts))
    for tokens, results in run_windows(forward, windower.tokenizer, model.device, items):
        windows, window_states = zip(*results, strict=True)
        if not len(tokens):
            yield Vectors(_after_pooling(model, window_states[0][:1]))
            continue
        parts = best_placed(windows, len(tokens))
        kept = zip(windows, window_states, parts, strict=True)
        states = torch.cat([states[columns_of(window, part)] for window, states, part in kept])
        passages = list(itertools.pairwise(_passage_edges(tokens, len(states), passage_tokens)))
        means = torch.stack([states[first:stop].mean(0) for first, stop in passages])
        yield Vectors(_after_pooling(model, means), [tokens.span_of(first, stop - 1) for first, stop in passages])


@torch.no_grad()
def _after_pooling(model: Model, states: Tensor) -> Tensor:
    """Run the modules after the Transformer on each state, as if it were a text of one token."""
    mask = torch.ones(len(states), 1, dtype=torch.long, device=model.device)
    features = {"token_embeddings": states[:, None].to(model.device), "attention_mask": mask}
    for module in list(model)[1:]:
        features = module(features)
    return features["sentence_embedding"][:, : model.truncate_dim].float().cpu()


def _passage_edges(tokens: Tokens, count: int, size: int) -> list[int]:
    """Passages of at most `size` tokens, each ending at a sentence's end, or else a word's, within its last quarter."""

    def preference(edge: int) -> tuple[bool, bool, int]:
        space = tokens.text[tokens.ends[edge - 1] : tokens.starts[edge]]
        ends_word = bool(space)
        after_stop = tokens.text.endswith(SENTENCE_STOPS, 0, tokens.ends[edge - 1])
        ends_sentence = "\n" in space or (after_stop and ends_word)
        return ends_sentence, ends_word, edge

    edges = [0]
    while count - edges[-1] > size:
        latest = edges[-1] + size
        edges.append(max(range(latest - size // 4, latest + 1), key=preference))
    return [*edges, count]
