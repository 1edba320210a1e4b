"""Exact match and F1, as the official SQuAD 2.0 script defines them."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import datasets
import torch
from transformers import PreTrainedTokenizerBase

from .decoding import MAX_ANSWER_TOKENS, Decoder
from .reader import QAData
from .scorers import score
from .windows import Windower

POSITION_EDGES = (0, 512, 1024, 2048, 4096, 8192)


def average(results: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {name: fmean(result[name] for result in results) for name in ("exact_match", "f1")}


def by_position(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The scores by the token at which the answer starts. Questions without a place in the text come last."""
    names = [f"{low}-{high - 1}" for low, high in itertools.pairwise(POSITION_EDGES)] + [f"{POSITION_EDGES[-1]}+"]
    groups: dict[str, list[dict[str, Any]]] = {name: [] for name in (*names, "none")}
    for result in results:
        position = result["position"]
        groups["none" if position is None else names[bisect.bisect(POSITION_EDGES, position) - 1]].append(result)
    return [{"tokens": name, "questions": len(group), **average(group)} for name, group in groups.items() if group]


def qa_metrics(
    data: QAData,
    features: datasets.Dataset,
    tokenizer: PreTrainedTokenizerBase,
    *,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for a Trainer whose `eval_dataset` is `features`, made from `data` by `qa_features`."""
    windower, decoder = Windower(tokenizer, 512), Decoder(max_answer_tokens, data.has_unanswerable)
    windows = features.select_columns(["question", "first", "column", "size"])

    def compute_metrics(prediction: Any) -> dict[str, float]:
        starts, ends = prediction.predictions[:2]
        if len(starts) != len(windows):
            raise ValueError(f"There are {len(starts)} predictions for {len(windows)} features; each needs one.")
        labels = getattr(prediction, "label_ids", None)
        if labels is not None and labels[0][:, 0].tolist() != [row[0] for row in features["start_positions"]]:
            raise ValueError("The predictions are not in the features' order; evaluate without group_by_length.")
        scored = zip(windows, map(torch.as_tensor, starts), map(torch.as_tensor, ends), strict=True)
        results = []
        for index, group in itertools.groupby(scored, key=lambda item: item[0]["question"]):
            example = data[index]
            best = decoder(windower.document(example["context"]), group, example["candidates"])[0]
            results.append(score(best["answer"], example["answers"]))
        return {"questions": len(results), **average(results)}

    return compute_metrics
