"""Features for a QA head, in Arrow, and the collator that pads them."""

import random
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...data.tally import Tally
from ...modeling.settings import LENGTH_LIMIT
from ..batching import Collator
from ..windows import Tokens, Windower
from .reader import QAData

NO_ANSWER = 0  # The first token stands for "not in this window".

COLUMNS = {
    **dict.fromkeys(("start_positions", "end_positions"), pyarrow.list_(pyarrow.int32())),
    "question": pyarrow.int64(),
}


def qa_features(
    data: QAData,
    tokenizer: PreTrainedTokenizerBase,
    *,
    max_length: int | None = None,
    overlap: int | None = None,
    training: bool = False,
    empty_windows: float = 1.0,
) -> datasets.Dataset:
    """One feature for each window of each question. What is cut or cannot be aligned is added to `data.notes`.

    No global token is marked: a converted QA model makes the question global by itself.

    Args:
        data: What `read_qa` returns.
        tokenizer: A fast tokenizer.
        max_length: The tokens in a window. By default the tokenizer's limit.
        overlap: The tokens that neighbouring windows share. By default a third of a window, and at most 512.
        training: Leave out questions whose answer is not in the text, and add a window for an answer that no
            other holds whole.
        empty_windows: When training, the share to keep of the windows that lack their question's answer.
    """
    if not 0 <= empty_windows <= 1:
        raise ValueError(f"empty_windows is a share from 0 to 1; got {empty_windows}.")
    if max_length is None and tokenizer.model_max_length > LENGTH_LIMIT:
        raise ValueError("This tokenizer states no length limit; give max_length.")
    windower, notes = Windower(tokenizer, max_length or tokenizer.model_max_length, overlap), Tally()
    features = to_dataset(_features(data, windower, notes, training, empty_windows), windower.columns() | COLUMNS)
    notes.log()
    data.notes.update({f"{kind}_in_training" if training else kind: entry for kind, entry in notes.items()})
    if not len(features):
        raise ValueError("No answer is in its context, so there is nothing to train on; check the data's columns.")
    return features


def _features(
    data: QAData, windower: Windower, notes: Tally, training: bool, empty_windows: float
) -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    for index, example in enumerate(data):
        document = windower.tokenize(example["context"])
        question = windower.question(example["question"])
        if question.was_cut:
            notes.add("questions_truncated", f"id {example['id']}, to {windower.question_limit} tokens")
        spans, room = _aligned(example, document, notes), windower.room(question)
        firsts = windower.firsts(document, question)
        if training and example["answers"]:
            spans = [(start, end) for start, end in spans if end - start < room]
            if not spans:
                notes.add("questions_left_out", f"id {example['id']}: its answer is not in the text, or fits no window")
                continue
            if not any(_inside(spans, first, room) for first in firsts):
                firsts.append(max(0, (sum(spans[0]) + 2 - room) // 2))
        for first in firsts:
            inside = _inside(spans, first, room)
            if training and spans and not inside and chance.random() >= empty_windows:
                continue
            window = windower.window(document, first, question)
            shift = window["column"] - first
            yield window | {
                "start_positions": [start + shift for start, _ in inside] or [NO_ANSWER],
                "end_positions": [end + shift for _, end in inside] or [NO_ANSWER],
                "question": index,
                "length": len(window["input_ids"]),
            }


def _inside(spans: list[tuple[int, int]], first: int, room: int) -> list[tuple[int, int]]:
    return [(start, end) for start, end in spans if first <= start and end < first + room]


def _aligned(example: dict[str, Any], document: Tokens, notes: Tally) -> list[tuple[int, int]]:
    pairs = [(span, tokens) for span in map(tuple, example["spans"]) if (tokens := document.tokens_of(span))]
    if example["spans"] and not any(document.span_of(*tokens) == span for span, tokens in pairs):
        found = document.text[slice(*document.span_of(*pairs[0][1]))] if pairs else ""
        notes.add(
            "answers_not_on_token_boundaries", f"id {example['id']}: {example['answers'][0][:60]!r} as {found[:60]!r}"
        )
    return list(dict.fromkeys(tokens for _, tokens in pairs))


class QACollator(Collator):
    """Pads what `qa_features` makes to the batch's longest, with any mask columns that you added to it.

    Args:
        tokenizer: Gives the padding token.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer, label_names=("start_positions", "end_positions"))
