"""The part of a task that compares its predictions with labelled data."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic

from tqdm.auto import tqdm

from ...checkpoints.checkpoint import Checkpoint
from ...common.reports import Report
from .outcomes import Outcome, mean, paired_interval
from .predicting import Model, predictor_of
from .reader import Data, TaskData, reader_of
from .task import Task, Windowing, load_class


class EvaluationReport(Report):
    """What every task reports beside its own metrics.

    `lengths` are the documents', and `trained_on_left_out` counts the examples that the model was trained on.

    A baseline also has its `chunk_tokens` and `merge`, and the model's `difference` from it in the main `metric`, with
    a paired 95% bootstrap `interval` if there are enough examples for one.
    """

    seconds: float
    metric: str | None = None
    split: str | None = None
    precision_used: str | None = None
    backend_used: str | None = None
    lengths: dict[str, int] | None = None
    trained_on_left_out: int | None = None
    notes: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    chunk_tokens: int | None = None
    merge: str | None = None
    difference: float | None = None
    interval: list[float] | None = None


class Scorer(Generic[Data]):
    report_class: ClassVar[type[EvaluationReport]]

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def main_metric(self) -> str:
        """The one that systems are compared on."""
        return self.task.spec.metrics[0]

    def check(self, data: Data) -> None:
        """Refuse data that the checkpoint cannot be scored on, before any model is loaded."""

    def score(self, predictor: Any, model: Model, data: Data) -> Iterator[Outcome]:
        """The outcome of each example, in order, from what the task's predictor gives for it."""
        raise NotImplementedError

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """The task's fields of its `report_class`."""
        raise NotImplementedError

    def main_score(self, outcomes: Sequence[Outcome]) -> float:
        return mean(outcomes)

    def interval(self, ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> list[float] | None:
        """A paired 95% interval for the difference in `main_score`, if there are enough examples for one."""
        return paired_interval(ours, theirs)

    def write_predictions(self, outcomes: Sequence[Outcome]) -> None:
        """Write whatever files the options ask for."""

    def baseline_task(self, source: Checkpoint) -> Task:
        """The same task on the unconverted model that it is compared with."""
        return self.task.at_full_length(source)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Windowing]]:
        """The ways in which this task's model, as a baseline, reads a long document. The best of each list counts."""
        length = self.task.max_length
        return {"truncated": [Windowing(length, truncate=True)], "chunks": self.chunkings(chunk_tokens)}

    def chunkings(self, chunk_tokens: int | None) -> list[Windowing]:
        """The ways of chunking that are worth trying, with chunks of `chunk_tokens` if that is given."""
        return [Windowing(chunk_tokens or self.task.max_length)]


def scorer_of(task: Task) -> Scorer:
    return load_class(task.spec.scorer)(task)


def timed_outcomes(
    task: Task, model: Model, data: TaskData, title: str, windowing: Windowing | None = None
) -> tuple[list[Outcome], float]:
    """Score a model under a progress bar, and give the seconds that it took."""
    began = time.perf_counter()
    outcomes = scorer_of(task).score(predictor_of(task, windowing), model, data)
    finished = list(tqdm(outcomes, title, reader_of(task).count(data), disable=None))
    return finished, time.perf_counter() - began
