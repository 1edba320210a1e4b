"""`convert --calibrate`: tries a few settings on the user's own data within a time budget."""

import logging
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from .checkpoints import Checkpoint, choose_device
from .conversion.config import long_config
from .conversion.cycles import CONTRAST, allows_window
from .conversion.model import assemble
from .conversion.settings import (
    NO_CYCLE,
    QUESTION_SHARPNESS,
    TABLE_SETTINGS,
    previous_settings,
    resolve_settings,
    source_length_of,
)
from .conversion.weights import convert_tensors
from .data.records import label
from .data.splits import choose_split
from .families.table import family_of
from .folders import PathLike
from .modeling.settings import Settings
from .tasks.spec import TaskSpec
from .tasks.table import TASKS, task_of
from .tasks.task import Task

logger = logging.getLogger("longconvert")

# The training split comes first, since `evaluate` scores the others.
CALIBRATION_SPLITS = ("train", "validation", "dev", "test")

Trial = Callable[[PreTrainedModel], float]  # A model's loss on one example.


def candidates(
    default: Settings, source_length: int, fixed: Collection[str], has_question: bool
) -> list[dict[str, Any]]:
    """Changes to try, the empty one and then the likeliest first. None alters a `fixed` setting."""
    changes: list[dict[str, Any]] = []
    if default.cycle_rows and not default.cycle_fade and not default.causal:
        changes.append({"skip_late_rows": not default.skip_late_rows})
    if default.dense_up_to and default.global_tokens != "none":
        changes.append({"global_sharpness": QUESTION_SHARPNESS if default.global_sharpness == 1 else 1.0})
    if default.attention == "bigbird" and default.random_blocks:
        changes += [{"random_bias": 0.0}, {"random_bias": -8.0}]
    if default.attention in ("longformer", "bigbird") and isinstance(default.window, int):
        changes.append({"window": max(2, default.window // 4 * 2)})
        if default.cycle_rows and allows_window(default.cycle_rows, wider := default.window * 3 // 4 * 2):
            changes.append({"window": wider})
    if default.cycle_rows:
        changes.append({"cycle_contrast": CONTRAST if default.cycle_contrast == 1 else 1.0})
        for first, last in ((1 / 8, 3 / 4), (1 / 8, 15 / 16), (1 / 8, 1 / 2)):
            cycle = [int(first * source_length), max(int(last * source_length) - 1, 0)]
            shape = {"cycle_fade": min(default.cycle_fade, cycle[0]), "cycle_contrast": default.cycle_contrast}
            changes.append({"cycle_rows": cycle} | {name: own for name, own in shape.items() if own != NO_CYCLE[name]})
    if default.attention == "longformer" and not has_question:  # A question's tokens are seen by all already.
        changes.append({"sink_tokens": 4 if not default.sink_tokens else 16})
    now = default.to_dict()
    altered = [{name for name, value in change.items() if value != now[name]} for change in changes]
    return [{}] + [change for change, names in zip(changes, altered, strict=True) if names and names.isdisjoint(fixed)]


def choose_settings(
    source: Checkpoint,
    tensors: Mapping[str, torch.Tensor],
    settings: Mapping[str, Any],
    given: Mapping[str, Any],
    data: PathLike,
    seconds: float,
    split: str | None,
    subset: str | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`settings` with the best change made to one that is not `given`, and the record of every candidate's loss.

    All candidates score one example before any scores the next, so they are always compared on the same ones.
    """
    if not seconds > 0:
        raise ValueError(f"The time for calibration must be a positive number of seconds; got {seconds}.")
    deadline = time.monotonic() + seconds
    fixed = Settings.given(settings)
    default, splits = resolve_settings(source.config, fixed, tensors), [split] if split else CALIBRATION_SPLITS
    task, every_trial = _trials(source, data, splits, subset, default.max_length)
    trials = [trial for length, trial in every_trial if length > default.dense_up_to]
    if not trials:
        raise ValueError(f"{data} has nothing longer than {default.dense_up_to} tokens, where settings would matter.")
    random.Random(0).shuffle(trials)
    # The positions of a source that is already long may be trained.
    kept = [*Settings.given(given), *[*TABLE_SETTINGS, "skip_late_rows"] * bool(previous_settings(source.config))]
    changes = candidates(default, source_length_of(source.config), kept, task.has_question)
    changes = [change for change in changes if _is_possible(source, fixed | change, tensors)]

    models = _Candidates(source, tensors, [fixed | change for change in changes])
    losses = _losses(trials, models, len(changes), deadline)
    scores: list[dict[str, Any]] = [
        {"settings": change, "loss": fmean(own)} for change, own in zip(changes, losses, strict=True) if own
    ]
    best = min(scores, key=lambda score: score["loss"])
    if len(losses[0]) < 10:
        logger.warning("Calibration scored only %d examples; more time or data makes it surer.", len(losses[0]))
    record = {"data": label(data), "split": choose_split(data, splits, subset), "metric": task.loss_name}
    return fixed | best["settings"], record | {
        "examples": len(losses[0]),
        "candidates": scores,
        "chosen": best["settings"],
    }


def _losses(
    trials: list[Trial], models: Callable[[int], PreTrainedModel], count: int, deadline: float
) -> list[list[float]]:
    """Each candidate's loss on as many examples as there is time for."""
    losses, slowest = [list[float]() for _ in range(count)], 0.0
    for trial in trials:
        if losses[0] and time.monotonic() + slowest * count > deadline:
            break
        for index, own in enumerate(losses):
            if index and not own and time.monotonic() + slowest > deadline:
                break
            model, began = models(index), time.monotonic()
            own.append(trial(model))
            slowest = max(slowest, time.monotonic() - began)
    return losses


def _is_possible(source: Checkpoint, settings: dict[str, Any], tensors: Mapping[str, torch.Tensor]) -> bool:
    try:
        resolve_settings(source.config, settings, tensors)
    except ValueError:  # The family cannot follow them.
        return False
    return True


def _trials(
    source: Checkpoint, data: PathLike, splits: Sequence[str], subset: str | None, length: int
) -> tuple[Task, list[tuple[int, Trial]]]:
    """Losses on the data's labels or, if it has none that the head can use, against the source over chunks."""

    def task_for(spec: TaskSpec) -> Task:
        return spec.load()(spec, source, spec.options(subset=subset), length)

    try:
        return (task := task_for(task_of(source))), task.loss_trials(data, splits)
    except ValueError as no_labels:
        try:
            trials = (task := task_for(TASKS["distill"])).loss_trials(data, splits)
        except ValueError as error:
            raise no_labels from error
        logger.warning("%s Calibrating without labels, by agreement with the source over chunks.", no_labels)
        return task, trials


class _Candidates:
    """One model that takes each candidate's settings and position embeddings in turn."""

    def __init__(self, source: Checkpoint, tensors: Mapping[str, torch.Tensor], settings: list[dict[str, Any]]) -> None:
        self.source, self.settings = source, settings
        self.tensors = {name: own.float() if own.is_floating_point() else own for name, own in tensors.items()}
        self.model = assemble(*self._converted(0), torch.float32).to(choose_device(None))
        self.table_name = family_of(source.config.model_type).position_table
        self._parts = cache(self._own_parts)

    def _converted(self, index: int) -> tuple[PreTrainedConfig, dict[str, torch.Tensor]]:
        source = self.source
        settings = resolve_settings(source.config, self.settings[index], self.tensors)
        config = long_config(source.config, settings, source.tokenizer)
        return config, convert_tensors(self.tensors, source.config, config)[0]

    def _own_parts(self, index: int) -> tuple[dict[str, Any], list[torch.Tensor]]:
        config, tensors = self._converted(index)
        tables = [own for name, own in tensors.items() if self.table_name and name.endswith(self.table_name)]
        return config.longconvert, tables

    def __call__(self, index: int) -> PreTrainedModel:
        self.model.config.longconvert, tables = self._parts(index)
        for table in tables:  # There is one, or with relative positions none.
            self.model.base_model.get_parameter(self.table_name).data = table.to(self.model.device)
        return self.model
