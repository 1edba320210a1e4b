"""Features for a QA head, in Arrow, and the collator that pads them."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import pyarrow
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...data.tally import Tally
from ...modeling.settings import LENGTH_LIMIT
from .reader import QAData
from .windows import Document, Windower

IGNORED = -100
NO_ANSWER = 0  # The first token stands for "not in this window".

COLUMNS = {
    **dict.fromkeys(("input_ids", "start_positions", "end_positions"), pyarrow.list_(pyarrow.int32())),
    **dict.fromkeys(("question", "first", "column", "size", "length"), pyarrow.int64()),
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
    """One row for each window of each question. What is cut or cannot be aligned is added to `data.notes`.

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
    columns = COLUMNS | ({"token_type_ids": pyarrow.list_(pyarrow.int8())} if windower.with_types else {})
    features = to_dataset(_rows(data, windower, notes, training, empty_windows), columns)
    notes.log()
    data.notes.update({f"{kind}_in_training" if training else kind: entry for kind, entry in notes.items()})
    if not len(features):
        raise ValueError("No answer is in its context, so there is nothing to train on; check the data's columns.")
    return features


def _rows(
    data: QAData, windower: Windower, notes: Tally, training: bool, empty_windows: float
) -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    for index, example in enumerate(data):
        document = windower.document(example["context"])
        question, cut = windower.question(example["question"])
        if cut:
            notes.add("questions_truncated", f"id {example['id']}, to {windower.question_limit} tokens")
        spans, room = _aligned(example, document, notes), windower.room(question)
        firsts = windower.firsts(question, document)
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
            row = windower.window(question, document, first)
            shift = row["column"] - first
            yield row | {
                "start_positions": [start + shift for start, _ in inside] or [NO_ANSWER],
                "end_positions": [end + shift for _, end in inside] or [NO_ANSWER],
                "question": index,
                "length": len(row["input_ids"]),
            }


def _inside(spans: list[tuple[int, int]], first: int, room: int) -> list[tuple[int, int]]:
    return [(start, end) for start, end in spans if first <= start and end < first + room]


def _aligned(example: dict[str, Any], document: Document, notes: Tally) -> list[tuple[int, int]]:
    pairs = [(span, tokens) for span in map(tuple, example["spans"]) if (tokens := document.tokens_of(span))]
    if example["spans"] and not any(document.span_of(*tokens) == span for span, tokens in pairs):
        found = document.text[slice(*document.span_of(*pairs[0][1]))] if pairs else ""
        notes.add(
            "answers_not_on_token_boundaries", f"id {example['id']}: {example['answers'][0][:60]!r} as {found[:60]!r}"
        )
    return list(dict.fromkeys(tokens for _, tokens in pairs))


@dataclass
class QACollator:
    """Pads features on the right to the batch's longest, with any mask columns that you added to them."""

    tokenizer: PreTrainedTokenizerBase

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        fills = {
            "input_ids": self.tokenizer.pad_token_id or 0,
            **dict.fromkeys(("attention_mask", "global_attention_mask", "token_type_ids"), 0),
            **dict.fromkeys(("start_positions", "end_positions"), IGNORED),
        }
        rows = [{"attention_mask": [1] * len(row["input_ids"]), **row} for row in rows]
        return {
            name: pad_sequence([torch.atleast_1d(torch.tensor(row[name])).long() for row in rows], True, fill)
            for name, fill in fills.items()
            if name in rows[0]
        }
