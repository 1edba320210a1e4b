"""Features for a QA head, in Arrow, and the collator that pads them."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import datasets
import pyarrow
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...data.tally import Tally
from ...modeling.answering.decoding import VERDICT_COLUMN
from ...modeling.settings import LENGTH_LIMIT
from ...modeling.windowing.tokens import Tokens, TooLongError
from ...modeling.windowing.windows import RepeatedText, Window, Windower
from ..answers.data import QAData
from ..core.recipe import window_columns
from ..labels.collator import Collator
from ..passages.skimming import Skimmer

TokenSpan = tuple[int, int]  # An answer's first and last token.

NO_ANSWER = 0  # The first token stands for "not in this window".
POSITION_COLUMNS = ("start_positions", "end_positions")
VERDICT_POSITIONS = {"yes": ([VERDICT_COLUMN], [NO_ANSWER]), "no": ([NO_ANSWER], [VERDICT_COLUMN])}
FLAG_COLUMNS = ("is_impossible", "is_yes_no", "all_required")  # They tell a converted head what it is learning.

# The data of each set of evaluation features that is still in use. A Trainer hands its metrics only logits and labels.
evaluation_features: WeakKeyDictionary[datasets.Dataset, QAData] = WeakKeyDictionary()


def qa_features(
    data: QAData,
    tokenizer: PreTrainedTokenizerBase,
    *,
    max_length: int | None = None,
    overlap: int | None = None,
    training: bool = False,
    empty_windows: float = 1.0,
    skim: int | None = None,
) -> datasets.Dataset:
    """One feature for each window of each question. What is left out or cannot be aligned is added to `data.notes`.

    No global token is marked: a converted QA model makes the question global by itself.

    Args:
        data: What `read_qa` returns.
        tokenizer: A fast tokenizer.
        max_length: The tokens in a window. By default the tokenizer's limit.
        overlap: The tokens that neighbouring windows share. By default a third of a window, and at most 512.
        training: Leave out questions whose answer is not in the text, and add a window for an answer that no
            other holds whole.
        empty_windows: When training, the share to keep of the windows that hold no answer.
        skim: Keep only the sentences that match the question best, in an input of this many tokens. When training,
            the answer's sentence is always among them.
    """
    if not 0 <= empty_windows <= 1:
        raise ValueError(f"empty_windows is a share from 0 to 1; got {empty_windows}.")
    if max_length is None and tokenizer.model_max_length > LENGTH_LIMIT:
        raise ValueError("This tokenizer states no length limit; give max_length.")
    windower = Windower(tokenizer, max_length or tokenizer.model_max_length, overlap)
    maker = FeatureMaker(windower, Skimmer(windower, skim), training, empty_windows, data.all_required)

    columns = window_columns(windower) | dict.fromkeys(POSITION_COLUMNS, pyarrow.list_(pyarrow.int32()))
    columns |= {"question": pyarrow.int64(), "skim": pyarrow.int64()}
    is_needed = (training and data.has_unanswerable, training and data.has_yes_no, data.all_required)
    columns |= dict.fromkeys(itertools.compress(FLAG_COLUMNS, is_needed), pyarrow.bool_())
    features = to_dataset(maker.features(data), columns)

    maker.notes.log()
    for kind, entry in maker.notes.items():
        data.notes[f"{kind}_in_training" if training else kind] = entry
    if len(features) == 0:
        raise ValueError(f"No question is left{maker.notes.summary()}; check the data's columns and max_length.")
    if not training:
        evaluation_features[features] = data
    return features


class FeatureMaker:
    """Makes each question's windows, and labels its answer in them."""

    def __init__(
        self, windower: Windower, skimmer: Skimmer, training: bool, empty_windows: float, all_required: bool
    ) -> None:
        self.windower = windower
        self.skimmer = skimmer
        self.training = training
        self.empty_windows = empty_windows
        self.all_required = all_required
        self.notes = Tally()
        self.random = random.Random(0)

    def features(self, data: QAData) -> Iterator[dict[str, Any]]:
        for number, example in enumerate(data):
            try:
                question = self.windower.question(example["question"])
            except TooLongError as error:
                self.notes.add("questions_too_long", f"id {example['id']}: {error}")
                continue
            shared = {"question": number, "skim": self.skimmer.length, "all_required": self.all_required}
            shared |= {"is_impossible": not example["answers"], "is_yes_no": bool(example["verdict"])}
            for feature in self._labelled_windows(example, question):
                yield feature | shared

    def _labelled_windows(self, example: dict[str, Any], question: RepeatedText) -> Iterator[dict[str, Any]]:
        required = (example["spans"] or example["evidence"]) if self.training else ()
        tokens = self.skimmer.tokens(example["context"], example["question"], required)
        answers = self._answer_tokens(example, tokens)
        evidence = [touched for touched in map(tokens.tokens_of, example["evidence"]) if touched]
        room = self.windower.room(question)
        starts = self.windower.window_starts(tokens, question)
        if self.training and example["answers"] and not example["verdict"]:
            fitting = [(first, last) for first, last in answers if last - first < room]
            if not fitting:
                reason = "its answer is not in the text, or fits no window"
                self.notes.add("questions_left_out", f"id {example['id']}: {reason}")
                return
            for needed in [[answer] for answer in fitting] if self.all_required else [fitting]:
                if not any(_answers_inside(needed, start, room) for start in starts):
                    first, last = needed[0]
                    spare = room - (last + 1 - first)
                    starts.append(max(0, first - spare // 2))

        for start in starts:
            window = self.windower.window(tokens, start, question)
            if example["verdict"]:
                is_supported = not evidence or any(first < start + room and start <= last for first, last in evidence)
                firsts, lasts = VERDICT_POSITIONS[example["verdict"]] if is_supported else ([], [])
            else:
                firsts, lasts = self._positions(answers, window, room)
            if self.training and not (firsts or lasts) and self.random.random() >= self.empty_windows:
                continue
            yield window | {
                "start_positions": firsts or [NO_ANSWER],
                "end_positions": lasts or [NO_ANSWER],
                "length": len(window["input_ids"]),
            }

    def _positions(self, answers: list[TokenSpan], window: Window, room: int) -> tuple[list[int], list[int]]:
        """The columns at which answers start and end. Of a required one that the window cuts, the end that it has."""
        start = window["first"]
        if not self.all_required:
            answers = _answers_inside(answers, start, room)
        shift = window["column"] - start
        firsts = [first + shift for first, _ in answers if start <= first < start + room]
        lasts = [last + shift for _, last in answers if start <= last < start + room]
        return firsts, lasts

    def _answer_tokens(self, example: dict[str, Any], tokens: Tokens) -> list[TokenSpan]:
        """The answer's occurrences that `tokens`, which may be skimmed, hold whole."""
        document = self.windower.tokenize(example["context"])
        answers = []
        as_tokenized = []
        for span in example["spans"]:
            in_document = document.tokens_of(span)
            if in_document is None:
                continue
            as_tokenized.append(document.span_of(*in_document))
            kept = tokens.tokens_of(span)
            if kept and tokens.holds(span, document):
                answers.append(kept)

        if example["spans"] and not any(tuple(span) in as_tokenized for span in example["spans"]):
            found = document.text[slice(*as_tokenized[0])] if as_tokenized else ""
            change = f"{example['answers'][0][:60]!r} as {found[:60]!r}"
            self.notes.add("answers_not_on_token_boundaries", f"id {example['id']}: {change}")
        return list(dict.fromkeys(answers))


def _answers_inside(answers: list[TokenSpan], start: int, room: int) -> list[TokenSpan]:
    return [(first, last) for first, last in answers if start <= first and last < start + room]


class QACollator(Collator):
    """Pads what `qa_features` makes to the batch's longest, with any mask columns that you added to it.

    Args:
        tokenizer: Gives the padding token.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer, label_names=POSITION_COLUMNS)

    def __call__(self, features: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        batch = super().__call__(features)
        for name in FLAG_COLUMNS:
            if name in features[0]:
                batch[name] = torch.tensor([feature[name] for feature in features])
        return batch
