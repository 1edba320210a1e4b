"""Answering questions about a text of any length. Every command's answers come from `Answerer`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...checkpoints.checkpoint import window_length
from ...conversion.abstaining import can_abstain, should_try_abstaining
from ...families.table import find_family
from ...modeling.answering.decoding import MAX_ANSWER_TOKENS, AnswerDecoder, Decoded, WindowLogits
from ...modeling.answering.finder import AnswerFinder, saved_decoder
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import Window, Windower
from ..answers.records import Answer, as_answer
from ..passages.skimming import Skimmer
from .choices import choose
from .retrieval import Retriever

UNSURE_BELOW = 0.8  # After skimming, passages are read again only if the best span's probability is below this.

_abstaining_sources: WeakKeyDictionary[PreTrainedModel, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Query:
    question: str
    text: str
    choices: Sequence[str] = ()  # If there are any, the answer is one of them.


def query_of(example: dict[str, Any]) -> Query:
    """That of an item of `QAData`."""
    return Query(example["question"], example["context"], example["candidates"])


class Answerer:
    """A model, and how it reads documents.

    Args:
        model: A converted or an unconverted QA model, in evaluation mode.
        skimmer: Chooses what is read of a document, and has the windower that cuts that into inputs.
        decoder: Turns logits into an answer.
        reread: How many passages to read again. By default the checkpoint's number.
        retrieve: Read only this many windows, each by itself, as a baseline does.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        skimmer: Skimmer,
        decoder: AnswerDecoder,
        reread: int | None = None,
        retrieve: int | None = None,
    ) -> None:
        windower = skimmer.windower
        remember_separator(model, windower.tokenizer)
        family = find_family(model.config.model_type)
        self.finder = AnswerFinder(model, windower, reread, mark_question=bool(family and family.needs_global_mask))
        self.windower = windower
        self.decoder = decoder
        self.skimmer = skimmer
        self.retriever = Retriever(windower, retrieve) if retrieve else None

    def answer_all(self, queries: Iterable[Query]) -> Iterator[Decoded]:
        """The answer to each query, in order. Consecutive queries about one text share its tokens and its index."""
        for query, tokens, logits in self.first_pass(queries):
            yield self.decide(query, tokens, logits)

    def first_pass(self, queries: Iterable[Query]) -> Iterator[tuple[Query, Tokens, list[WindowLogits]]]:
        """For each query, the tokens that were read and the logits of their windows."""
        for (query, tokens), logits in self.finder.run_many(map(self._windows, queries)):
            yield query, tokens, logits

    def _windows(self, query: Query) -> tuple[tuple[Query, Tokens], Iterable[Window]]:
        question = self.windower.question(query.question)
        tokens = self.skimmer.tokens(query.text, query.question)
        if self.retriever:
            return (query, tokens), self.retriever.windows(query.text, query.question)
        return (query, tokens), self.windower.windows(tokens, question)

    def decide(self, query: Query, tokens: Tokens, logits: list[WindowLogits]) -> Decoded:
        """The answer that the first pass's logits give, after rereading if that is called for."""
        was_skimmed = tokens.matches is not None
        if was_skimmed:
            decoded = decode(self.decoder, query, tokens, logits)
            if decoded.best.score >= UNSURE_BELOW:
                return decoded
        logits = self.finder.reread(self.windower.question(query.question), tokens, logits)
        return decode(self.decoder, query, tokens, logits)


def decode(decoder: AnswerDecoder, query: Query, tokens: Tokens, logits: list[WindowLogits]) -> Decoded:
    """The best span, or the best of the query's choices."""
    if query.choices:
        return choose(query.choices, tokens, logits, decoder.top_k)
    return decoder(tokens, logits)


def remember_separator(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Tell a model that was converted without its tokenizer where a question ends."""
    saved = getattr(model.config, "longconvert", None)
    if saved is not None and saved.get("separator_id") is None:
        saved["separator_id"] = tokenizer.sep_token_id


def decoder_of(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, allow_no_answer: bool | None = None, **options: Any
) -> AnswerDecoder:
    """The decoder that a model was trained for, with those of `AnswerDecoder`'s options that are not None.

    An unconverted model that records nothing is tried once for whether it can abstain, as conversion would try it.
    """
    config = model.config
    if (
        allow_no_answer is None
        and find_family(config.model_type) is not None
        and should_try_abstaining(config, tokenizer)
    ):
        if model not in _abstaining_sources:
            _abstaining_sources[model] = can_abstain(model, tokenizer)
        allow_no_answer = _abstaining_sources[model]
    return saved_decoder(config, allow_no_answer=allow_no_answer, **options)


def answer(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    question: str,
    text: str,
    *,
    top_k: int = 5,
    allow_no_answer: bool | None = None,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
    max_length: int | None = None,
    overlap: int | None = None,
    reread: int | None = None,
    skim: int | None = None,
    min_score: float | None = None,
) -> Answer:
    """Answer one question with a loaded model.

    Args:
        model: A converted or an unconverted QA model.
        tokenizer: Its fast tokenizer.
        question: The question.
        text: The document. One longer than the model is read in overlapping windows.
        top_k: How many distinct spans to give, the best included.
        allow_no_answer: Let the model find no answer. By default, if it was trained on unanswerable questions.
        max_answer_tokens: The longest answer.
        max_length: The tokens in a window. By default all that the model takes.
        overlap: The tokens that neighbouring windows share.
        reread: How many of the likeliest passages to read again, together. By default the checkpoint's number.
        skim: Read only the sentences that match the question best, in an input of this many tokens.
        min_score: Reject a span whose probability is below this. By default the checkpoint's threshold, if it has one.

    Returns:
        `question`, `found`, `answer`, its probability `score`, its offsets `start` and `end` in `text`, every
        accepted span as `answers`, and the runners-up as `candidates`. If none was found, the answer is empty and
        `candidates` are the rejected spans.
    """
    query = Query(checked_question(question), text)
    skimmer = _last_skimmer(tokenizer, len(tokenizer), window_length(model.config, max_length), overlap, skim)
    decoder = decoder_of(
        model, tokenizer, allow_no_answer, max_answer_tokens=max_answer_tokens, top_k=top_k, min_score=min_score
    )
    was_training = model.training
    try:
        answerer = Answerer(model.eval(), skimmer, decoder, reread)
        return as_answer(query.question, next(answerer.answer_all([query])))
    finally:
        model.train(was_training)


@lru_cache(maxsize=1)
def _last_skimmer(
    tokenizer: PreTrainedTokenizerBase, vocabulary_size: int, max_length: int, overlap: int | None, skim: int | None
) -> Skimmer:
    """Kept between calls, so that several questions about one text tokenize and index it once.

    `vocabulary_size` is only a part of the key, for a tokenizer that has since been given new tokens.
    """
    return Skimmer(Windower(tokenizer, max_length, overlap), skim)


def checked_question(question: str) -> str:
    if not question.strip():
        raise ValueError("The question is empty.")
    return question.strip()
