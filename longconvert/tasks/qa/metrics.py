"""Answers and metrics from the logits that a Trainer of one's own gives for `qa_features`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import datasets
import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...modeling.answering.decoding import MAX_ANSWER_TOKENS, USUAL_MIN_SCORE, AnswerDecoder, Decoded, WindowLogits
from ...modeling.windowing.windows import Windower
from ..answers.data import QAData
from ..answers.outcomes import RANKED_SPANS, UNANSWERED, average, outcome_of
from ..answers.records import Answer, as_answer
from ..passages.skimming import Skimmer
from .answering import Answerer, decode, decoder_of, query_of
from .features import POSITION_COLUMNS, evaluation_features

SHORTEST_WINDOWER = 512


def qa_answers(
    data: QAData,
    features: datasets.Dataset,
    tokenizer: PreTrainedTokenizerBase,
    predictions: Any,
    *,
    model: PreTrainedModel,
    top_k: int = 1,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
) -> list[Answer]:
    """Decode logits to the answers that `answer` gives, one for each question and with its `id`.

    Args:
        data: What `read_qa` returns.
        features: Made from `data` by `qa_features`.
        tokenizer: The tokenizer that made them.
        predictions: What `trainer.predict(features)` returns, or the start and the end logits of every feature.
        model: The model that gave them. It decides whether "not found" is possible, and rereads if it does so.
        top_k: How many distinct spans to give, the best included.
        max_answer_tokens: The longest answer.
    """
    decoder = decoder_of(model, tokenizer, max_answer_tokens=max_answer_tokens, top_k=top_k)
    logits = getattr(predictions, "predictions", predictions)
    answers = []
    for example, decoded in zip(data, _decode_all(data, features, tokenizer, logits, decoder, model), strict=True):
        answer = as_answer(example["question"], decoded, example["name"])
        answer.id = example["id"]
        answers.append(answer)
    return answers


def qa_metrics(
    data: QAData,
    features: datasets.Dataset,
    tokenizer: PreTrainedTokenizerBase,
    *,
    model: PreTrainedModel | None = None,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` function for a Trainer, which gives exact match and F1, and more for required spans.

    It also scores any other features that `qa_features` made, as in `trainer.predict(test_features)`.

    Args:
        data: What `read_qa` returns.
        features: The Trainer's `eval_dataset`, made from `data` by `qa_features`.
        tokenizer: The tokenizer that made them.
        model: The Trainer's model, so that the answers are exactly those of `answer`. Without it they are those of
            a model that was trained on such data: not reread, and with the kinds of answer that `data` has.
        max_answer_tokens: The longest answer.
    """

    def compute_metrics(prediction: Any) -> dict[str, float]:
        scored_data, scored_features = _what_was_predicted(prediction, data, features)
        top_k = RANKED_SPANS if scored_data.all_required else 1
        if model is None:
            min_score = USUAL_MIN_SCORE if data.all_required else 0.0
            kinds = {"all_spans": data.all_required, "yes_no": data.has_yes_no}
            decoder = AnswerDecoder(max_answer_tokens, data.has_unanswerable, top_k, min_score, **kinds)
        else:
            decoder = decoder_of(model, tokenizer, max_answer_tokens=max_answer_tokens, top_k=top_k)
        answers = _decode_all(scored_data, scored_features, tokenizer, prediction.predictions, decoder, model)
        pairs = zip(scored_data, answers, strict=True)
        return average([outcome_of(example, decoded, scored_data.all_required) for example, decoded in pairs])

    return compute_metrics


def _what_was_predicted(prediction: Any, data: QAData, features: datasets.Dataset) -> tuple[QAData, datasets.Dataset]:
    """The data and the features that have a prediction's labels: those given, or else the latest that were made."""
    labels = getattr(prediction, "label_ids", None)
    if labels is None:
        return data, features
    predicted_labels = [side[:, 0].tolist() for side in labels[:2]]
    for other_features, other_data in [(features, data), *reversed(list(evaluation_features.items()))]:
        if len(other_features) == len(predicted_labels[0]) and _first_positions(other_features) == predicted_labels:
            return other_data, other_features
    raise ValueError(
        "These predictions are not for features as `qa_features` made them, in their order. Evaluate without grouping "
        "by length, and give `qa_metrics` the features that you changed."
    )


def _first_positions(features: datasets.Dataset) -> list[list[int]]:
    sides = []
    for name in POSITION_COLUMNS:
        sides.append([int(np.ravel(positions)[0]) for positions in features[name]])
    return sides


def _decode_all(
    data: QAData,
    features: datasets.Dataset,
    tokenizer: PreTrainedTokenizerBase,
    logits: Any,
    decoder: AnswerDecoder,
    model: PreTrainedModel | None,
) -> list[Decoded]:
    """The answer to each question of `data`."""
    # No window is made here, so any length will do that holds the questions.
    windower = Windower(tokenizer, max(SHORTEST_WINDOWER, 2 * max(features["length"])))
    skimmer = Skimmer(windower, features[0]["skim"])
    answerer = None if model is None else Answerer(model, skimmer, decoder)

    answers = [UNANSWERED] * len(data)
    for number, windows in _by_question(features, logits):
        example = data[number]
        query = query_of(example)
        tokens = skimmer.tokens(query.text, query.question)
        if answerer is None:
            answers[number] = decode(decoder, query, tokens, windows)
        else:
            answers[number] = answerer.decide(query, tokens, windows)
    return answers


def _by_question(features: datasets.Dataset, logits: Any) -> Iterator[tuple[int, list[WindowLogits]]]:
    """Each question's number, and its windows with their logits."""
    start_logits, end_logits = logits[:2]
    if len(start_logits) != len(features):
        raise ValueError(f"There are {len(start_logits)} predictions for {len(features)} features; each needs one.")
    windows = features.select_columns(["question", "first", "column", "size", "length"])
    rows = zip(windows, start_logits, end_logits, strict=True)
    for number, group in itertools.groupby(rows, key=lambda row: row[0]["question"]):
        unpadded = []
        for window, start, end in group:
            start = torch.as_tensor(start[: window["length"]]).cpu()
            end = torch.as_tensor(end[: window["length"]]).cpu()
            unpadded.append(WindowLogits(window, start, end))
        yield number, unpadded
