"""Evaluation, written once for every task: the model, beside what a user would do without converting."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backends.registry import backend_label, recording_backends
from ..checkpoints.checkpoint import Checkpoint, window_length
from ..common.folders import PathLike, check_output_file, staged_file
from ..tasks.core.lengths import document_lengths
from ..tasks.core.options import EvaluateOptions, TaskOptions
from ..tasks.core.outcomes import Outcome
from ..tasks.core.predicting import predictor_of
from ..tasks.core.reader import evaluation_splits, reader_of
from ..tasks.core.scoring import EvaluationReport, scorer_of, timed_outcomes
from ..tasks.core.task import Task, Windowing
from ..tasks.core.trained_on import TrainedOn, read_record, without_trained
from ..tasks.table import task_named
from .formats import format_for
from .loading import load_model

LOWER_IS_BETTER = ("loss", "mse")


def evaluate(
    name: str, model: PathLike, source: Any, options: EvaluateOptions, task_options: TaskOptions
) -> EvaluationReport:
    checkpoint = Checkpoint(model, options.revision)
    task = Task(task_named(name, checkpoint), checkpoint, task_options)
    predictor = predictor_of(task)
    scorer = scorer_of(task)
    output = _check_output(task, source)
    data, split, left_out = _examples_to_score(task, source, options)
    scorer.check(data)
    baseline = None if options.baseline is None else _baseline_task(name, task, Checkpoint(options.baseline), options)
    if baseline is not None:
        scorer_of(baseline).check(data)
    loaded, precision = load_model(predictor, options)
    baseline_model = baseline and predictor_of(baseline).load(options.device)

    with recording_backends(loaded, options.backend) as backends:
        outcomes, seconds = timed_outcomes(task, loaded, data, str(model))
    scorer.write_predictions(outcomes)
    if output:
        _write_outcomes(output, outcomes)
    report = scorer.report_class(
        **scorer.metrics(outcomes),
        seconds=seconds,
        metric=scorer.main_metric,
        split=split,
        precision_used=precision,
        backend_used=backend_label(backends),
        lengths=document_lengths(task, data),
        trained_on_left_out=left_out or None,
        notes=dict(data.notes),
    )
    if baseline is not None:
        report.baseline = {}
        for system, windowings in scorer_of(baseline).baselines(options.chunk_tokens).items():
            report.baseline[system] = _compare(outcomes, baseline, baseline_model, data, system, windowings)
    return report


def _check_output(task: Task, source: Any) -> Path | None:
    """The file for each example's outcome, if the task has the option `output` and it is given."""
    output = getattr(task.options, "output", None)
    if output is None:
        return None
    format_for(Path(output), [])  # Refuses another suffix.
    inputs = [source, task.checkpoint.folder] if isinstance(source, PathLike) else [task.checkpoint.folder]
    return check_output_file(output, inputs, overwrite=task.options.overwrite)


def _write_outcomes(path: Path, outcomes: Sequence[Outcome]) -> None:
    records = [outcome.details for outcome in outcomes]
    file_format = format_for(path, list(records[0]))
    with staged_file(path) as stage:
        stage.write_bytes(file_format.header + file_format.encode(records))


def _examples_to_score(task: Task, source: Any, options: EvaluateOptions) -> tuple[Any, str | None, int]:
    """The examples, the name of their split, and how many were left out because the model was trained on them."""
    reader = reader_of(task)
    splits, split = evaluation_splits(source, options.split, task.options.subset)
    include_trained = options.include_trained or options.split == "train"
    record = TrainedOn()
    if not include_trained:
        record = read_record(task.checkpoint.folder)
        if options.baseline is not None:  # It must not have the advantage either.
            record |= read_record(Checkpoint(options.baseline).folder)
    data, left_out = without_trained(task, reader.read(source, splits), record)
    if split == "train" and not (include_trained or left_out or record.checksums):
        raise ValueError(
            f"The data has only a train split, and nothing says which of it {task.checkpoint.name} was trained on. "
            "To score it all the same, pass --split train."
        )
    if reader.count(data) == 0:
        raise ValueError(
            f"{task.checkpoint.name} was trained on every document of this data, so its score would say nothing about "
            "new ones. Give other data, or pass --split train to score it all the same."
        )
    return reader.sample(data), split, left_out


def _baseline_task(name: str, task: Task, source: Checkpoint, options: EvaluateOptions) -> Task:
    baseline = scorer_of(task).baseline_task(source)
    spec = task_named(name, source)
    if spec.predictor != task.spec.predictor:
        raise ValueError(
            f"{task.checkpoint.name} is for {task.spec.head} and {source.name} for {spec.head}; score each by itself."
        )
    window_length(source.config, options.chunk_tokens)  # Refuses chunks that are too long, before any scoring.
    return baseline


def _compare(
    ours: list[Outcome], baseline: Task, model: Any, data: Any, system: str, windowings: list[Windowing]
) -> EvaluationReport:
    """The report of a baseline's best windowing, with the seconds of that one alone and our difference from it."""
    scorer = scorer_of(baseline)
    runs = []
    for windowing in windowings:
        title = f"source, {system}, {windowing.length} tokens"
        outcomes, seconds = timed_outcomes(baseline, model, data, title, replace(windowing, is_baseline=True))
        runs.append((outcomes, seconds, windowing))
    best = min if scorer.main_metric in LOWER_IS_BETTER else max
    outcomes, seconds, windowing = best(runs, key=lambda run: scorer.main_score(run[0]))
    # Lengths and positions are in the model's tokens, so that every system's groups hold the same examples.
    outcomes = [replace(theirs, tokens=our.tokens) for theirs, our in zip(outcomes, ours, strict=True)]
    return scorer.report_class(
        **scorer.metrics(outcomes),
        seconds=seconds,
        chunk_tokens=windowing.length,
        merge=windowing.merge,
        difference=scorer.main_score(ours) - scorer.main_score(outcomes),
        interval=scorer.interval(ours, outcomes),
    )
