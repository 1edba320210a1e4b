"""`convert --calibrate`: tries a few settings on the user's own data within a time budget."""

import logging
import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import torch
from transformers import PreTrainedModel

from .checkpoints import Checkpoint, choose_device
from .conversion.config import long_config
from .conversion.cycles import CONTRAST, allows_window
from .conversion.model import assemble
from .conversion.settings import (
    NO_CYCLE,
    TABLE_SETTINGS,
    previous_settings,
    resolve_settings,
    source_length_of,
)
from .conversion.weights import convert_tensors
from .data.records import EVALUATION_SPLITS, label
from .families.table import family_of
from .folders import PathLike
from .modeling.settings import Settings
from .tasks.language.corpus import pack
from .tasks.language.evaluation import AUTO_NAMES, row_losses
from .tasks.language.objectives import Objective
from .tasks.qa.features import QACollator, qa_features
from .tasks.qa.reader import read_qa

logger = logging.getLogger("longconvert")

MOST_EXAMPLES = 500

Trial = Callable[[PreTrainedModel], float]  # A model's loss on one example.


def candidates(default: Settings, source_length: int, fixed: Collection[str], is_qa: bool) -> list[dict[str, Any]]:
    """Changes to try, the empty one and then the likeliest first. None alters a `fixed` setting."""
    changes: list[dict[str, Any]] = []
    if default.cycle_rows and not default.cycle_fade and not default.causal:
        changes.append({"skip_late_rows": not default.skip_late_rows})
    if default.attention == "bigbird" and default.random_blocks:
        changes += [{"random_bias": 0.0}, {"random_bias": -8.0}]
    if default.attention in ("longformer", "bigbird") and isinstance(default.window, int):
        changes.append({"window": max(2, default.window // 4 * 2)})
        if default.cycle_rows and allows_window(default.cycle_rows, wider := default.window * 3 // 4 * 2):
            changes.append({"window": wider})
    if default.cycle_rows:
        changes.append({"cycle_contrast": CONTRAST if default.cycle_contrast == 1 else 1.0})
        for first, last in ((1 / 8, 3 / 4), (1 / 8, 15 / 16), (1 / 8, 1 / 2)):
            rows = [int(first * source_length), max(int(last * source_length) - 1, 0)]
            shape = {"cycle_fade": min(default.cycle_fade, rows[0]), "cycle_contrast": default.cycle_contrast}
            changes.append({"cycle_rows": rows} | {name: own for name, own in shape.items() if own != NO_CYCLE[name]})
    if default.attention == "longformer" and not is_qa:  # A question's tokens are seen by all already.
        changes.append({"sink_tokens": 4 if not default.sink_tokens else 16})
    now = default.to_dict()
    altered = [{name for name, value in change.items() if value != now[name]} for change in changes]
    return [{}] + [change for change, names in zip(changes, altered, strict=True) if names and names.isdisjoint(fixed)]


def choose_settings(
    source: Checkpoint, tensors: Mapping[str, torch.Tensor], data: PathLike, seconds: float, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The caller's settings with the best change made, and the record of every candidate's loss.

    All candidates score one example before any scores the next, so they are always compared on the same ones.
    """
    if not seconds > 0:
        raise ValueError(f"The time for calibration must be a positive number of seconds; got {seconds}.")
    deadline = time.monotonic() + seconds
    fixed = Settings.given(settings)
    default = resolve_settings(source.config, fixed, tensors)
    metric, trials = _trials(source, data, default)
    tensors = {name: value.float() if value.is_floating_point() else value for name, value in tensors.items()}
    kept = (
        [*fixed, *TABLE_SETTINGS, "skip_late_rows"] if previous_settings(source.config) else fixed
    )  # Its rows may be trained.
    changes = candidates(default, source_length_of(source.config), kept, is_qa=metric == "answer_loss")

    models, losses = {}, [list[float]() for _ in changes]
    slowest = 0.0
    for trial in trials:
        if losses[0] and time.monotonic() + slowest * len(losses) > deadline:
            break
        for index, change in enumerate(changes):
            if index and not losses[index] and time.monotonic() + slowest > deadline:
                break
            if index not in models:
                models[index] = _model(source, tensors, fixed | change)
            began = time.monotonic()
            losses[index].append(trial(models[index]))
            slowest = max(slowest, time.monotonic() - began)
    scores: list[dict[str, Any]] = [
        {"settings": change, "loss": fmean(own)} for change, own in zip(changes, losses, strict=True) if own
    ]
    best = min(scores, key=lambda score: score["loss"])
    if len(losses[0]) < 10:
        logger.warning("Calibration scored only %d examples; more time or data makes it surer.", len(losses[0]))
    record = {"data": label(data), "metric": metric, "examples": len(losses[0]), "candidates": scores}
    return fixed | best["settings"], record | {"chosen": best["settings"]}


def _model(source: Checkpoint, tensors: dict[str, torch.Tensor], settings: dict[str, Any]) -> PreTrainedModel:
    """A candidate. All share the source's tensors."""
    config = long_config(source.config, resolve_settings(source.config, settings, tensors), source.tokenizer)
    return assemble(config, convert_tensors(tensors, source.config, config)[0], torch.float32).to(choose_device(None))


def _trials(source: Checkpoint, data: PathLike, settings: Settings) -> tuple[str, Iterator[Trial]]:
    """The name of the loss that the source's head allows, and the examples that are long enough to tell."""
    auto_name = family_of(source.config.model_type).auto_name(source.config.architectures)
    tokenizer, length = source.require_tokenizer(), settings.max_length
    if auto_name == "AutoModelForQuestionAnswering":
        examples = read_qa(data, split=EVALUATION_SPLITS, join_paragraphs=max(1, length - 64), tokenizer=tokenizer)
        rows = qa_features(examples.sample(MOST_EXAMPLES), tokenizer, max_length=length, training=True, empty_windows=0)
        lengths, collate = list(rows["length"]), QACollator(tokenizer)

        @torch.no_grad()
        def loss(model: PreTrainedModel, row: dict[str, Any]) -> float:
            return float(model(**{name: value.to(model.device) for name, value in collate([row]).items()}).loss)

    elif auto_name in AUTO_NAMES.values():
        objective = Objective(tokenizer, causal=auto_name == AUTO_NAMES[True])
        rows = pack(data, tokenizer, length, EVALUATION_SPLITS, max_rows=MOST_EXAMPLES)
        lengths = [len(tokens) + tokenizer.num_special_tokens_to_add() for tokens in rows["tokens"]]

        def loss(model: PreTrainedModel, row: dict[str, Any]) -> float:
            result = next(row_losses(model, objective, [row["tokens"]]))
            return result["summed_loss"] / result["tokens"]

    else:
        raise ValueError(f"Calibration needs a QA or a language-model head to score with, and {source.name} has none.")
    long = [index for index, size in enumerate(lengths) if size > settings.dense_up_to]
    if not long:
        raise ValueError(f"{data} has nothing longer than {settings.dense_up_to} tokens, where settings would matter.")
    random.Random(0).shuffle(long)
    metric = "answer_loss" if auto_name.endswith("Answering") else "token_loss"
    return metric, (partial(loss, row=rows[index]) for index in long)
