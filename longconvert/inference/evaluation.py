"""Evaluation, written once for every task: the model, beside what a user would do without converting."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..checkpoints import Checkpoint
from ..folders import PathLike
from ..tasks.options import EvaluateOptions, TaskOptions
from ..tasks.outcomes import EvaluationReport, Outcome, mean
from ..tasks.table import task_named
from ..tasks.task import Reading, Task
from .loading import load_model

RESAMPLES = 2000


def evaluate(name: str, model: PathLike, data: Any, options: EvaluateOptions, own: TaskOptions) -> EvaluationReport:
    checkpoint = Checkpoint(model, options.revision)
    spec = task_named(name, checkpoint)
    task: Task = spec.load()(spec, checkpoint, own)
    splits, split = task.evaluation_splits(data, options.split)
    examples = task.sample(task.read(data, splits))
    source = None if options.baseline is None else task.for_source(Checkpoint(options.baseline))
    if source and (theirs := task_named(name, source.checkpoint)).implementation != spec.implementation:
        raise ValueError(f"{model} is for {spec.head} and {options.baseline} for {theirs.head}; score each by itself.")
    (loaded, precision), source_model = load_model(task, options), source and source.load(options.device)

    outcomes, seconds = _run(task, loaded, examples, task.reading, str(model))
    task.save_outcomes(outcomes)
    report = task.report_class(**task.metrics(outcomes), seconds=seconds, metric=task.main_metric, split=split)
    report.precision_used, report.notes = precision, dict(examples.notes)
    if source is not None:
        report.baseline = {
            kind: _baseline(source, source_model, examples, readings, outcomes)
            for kind, readings in source.baselines(options.chunk_tokens).items()
        }
    return report


def _run(task: Task, model: Any, examples: Any, reading: Reading, title: str) -> tuple[list[Outcome], float]:
    began = time.perf_counter()
    outcomes = list(tqdm(task.score(model, examples, reading), title, task.count(examples), disable=None))
    return outcomes, time.perf_counter() - began


def _baseline(task: Task, model: Any, examples: Any, readings: list[Reading], ours: list[Outcome]) -> EvaluationReport:
    """The best of some readings, with the seconds of that one alone."""
    runs = []
    for reading in readings:
        title = f"source, {'truncated at' if reading.truncate else 'chunks of'} {reading.length}"
        runs.append((reading, *_run(task, model, examples, reading, title)))
    reading, outcomes, seconds = (min if task.lower_is_better else max)(runs, key=lambda run: mean(run[1]))
    # Lengths and positions are in the model's tokens, so that every system's groups hold the same examples.
    outcomes = [replace(theirs, tokens=own.tokens) for theirs, own in zip(outcomes, ours, strict=True)]
    return task.report_class(
        **task.metrics(outcomes),
        seconds=seconds,
        chunk_tokens=reading.length,
        merge=reading.merge,
        difference=mean(ours) - mean(outcomes),
        interval=paired_interval(ours, outcomes),
    )


def paired_interval(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> list[float]:
    """A 95% bootstrap interval, over examples, for the difference in the main metric."""
    figures = np.array([[(outcome.total, outcome.weight) for outcome in side] for side in (ours, theirs)], dtype=float)
    chance, differences = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        totals, weights = figures[:, chance.integers(len(ours), size=len(ours))].sum(1).T
        differences.append(np.subtract(*totals / np.maximum(weights, 1e-12)))
    return np.percentile(differences, [2.5, 97.5]).tolist()
