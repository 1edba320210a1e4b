"""Answering questions about a text of any length."""

import bisect
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...checkpoints import Checkpoint, window_length
from ...data.files import read_text
from ...folders import PathLike
from ...reports import command
from .decoding import MAX_ANSWER_TOKENS, Decoder, Scored
from .features import QACollator
from .windows import Document, Windower

logger = logging.getLogger("longconvert")

BATCH_TOKENS = 4096


def load_qa_model(checkpoint: Checkpoint, device: str | None) -> PreTrainedModel:
    cure = f"Train one with: {command('train', 'qa', checkpoint.name, 'OUTPUT', '--data', 'FILE')}"
    model = checkpoint.load_trained("AutoModelForQuestionAnswering", "question-answering", cure, device)
    remember_separator(model, checkpoint.require_tokenizer())
    return model


def remember_separator(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """For a model that was converted without its tokenizer."""
    saved = getattr(model.config, "longconvert", None)
    if saved is not None and saved.get("separator_id") is None:
        saved["separator_id"] = tokenizer.sep_token_id


@torch.no_grad()
def read(
    model: PreTrainedModel, windower: Windower, question: list[int], document: Document, truncate: bool = False
) -> Iterator[Scored]:
    """Run the model over a document's windows, or only over the first."""
    firsts = windower.firsts(question, document)[: 1 if truncate else None]
    size, collate = max(1, BATCH_TOKENS // windower.max_length), QACollator(windower.tokenizer)
    for index in range(0, len(firsts), size):
        windows = [windower.window(question, document, first) for first in firsts[index : index + size]]
        inputs = collate(windows)
        if model.config.model_type == "longformer":  # Its own rule, without its demand for exactly three separators.
            separators = inputs["input_ids"] == windower.tokenizer.sep_token_id
            inputs["global_attention_mask"] = (separators.cumsum(1) == 0).long()
        output = model(**{name: tensor.to(model.device) for name, tensor in inputs.items()}, return_dict=True)
        yield from zip(windows, output.start_logits.cpu(), output.end_logits.cpu(), strict=True)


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
) -> dict[str, Any]:
    """Answer one question with a loaded model.

    Args:
        model: A converted or a stock QA model.
        tokenizer: Its fast tokenizer.
        question: The question.
        text: The document. One longer than the model is read in overlapping windows.
        top_k: How many answers to give, the best included.
        allow_no_answer: Let an empty answer win. By default, if `train qa` saw unanswerable questions.
        max_answer_tokens: The longest answer.
        max_length: The tokens in a window. By default all that the model takes.
        overlap: The tokens that neighbouring windows share.

    Returns:
        `question`, `answer`, its probability `score`, its offsets `start` and `end` in `text`, and the runners-up
        as `candidates`. No answer is an empty one, with None for offsets.
    """
    if allow_no_answer is None:
        allow_no_answer = getattr(model.config, "longconvert", {}).get("knows_no_answer", False)
    decoder = Decoder(max_answer_tokens, allow_no_answer, top_k)
    windower = Windower(tokenizer, window_length(model.config, max_length), overlap)
    tokens, cut = windower.question(_checked(question))
    if cut:
        logger.warning("The question was truncated to its first %d tokens.", len(tokens))
    # The model reads Windows line ends as plain ones, and offsets are mapped back.
    removed = [match.start() - count for count, match in enumerate(re.finditer("\r\n", text))]
    document = windower.document(text.replace("\r\n", "\n").replace("\r", "\n"))
    training = model.training
    try:
        answers = decoder(document, read(model.eval(), windower, tokens, document))
    finally:
        model.train(training)
    for found in answers:
        if found["start"] is not None:
            start, end = (found[name] + bisect.bisect_left(removed, found[name]) for name in ("start", "end"))
            found.update(answer=text[start:end], start=start, end=end)
    return {"question": question, **answers[0], "candidates": answers[1:]}


def ask(
    model: PathLike, question: str | Sequence[str], file: PathLike, *, device: str | None = None, **options: Any
) -> dict[str, Any]:
    """Answer questions about a text file with a checkpoint. `options` are those of `answer`.

    For one question this returns what `answer` does, and for a list of them `{"answers": [...]}`.
    """
    questions = [_checked(item) for item in ([question] if isinstance(question, str) else question)]
    text, checkpoint = read_text(file), Checkpoint(model)
    loaded = load_qa_model(checkpoint, device)
    answers = [answer(loaded, checkpoint.require_tokenizer(), item, text, **options) for item in questions]
    return answers[0] if isinstance(question, str) else {"answers": answers}


def _checked(question: str) -> str:
    if not question.strip():
        raise ValueError("The question is empty.")
    return question.strip()
