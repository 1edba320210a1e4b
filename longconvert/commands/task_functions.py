"""Makes each task's public functions, `train_<task>` and `evaluate_<task>`, from its spec."""

from collections.abc import Callable
from dataclasses import Field
from typing import TYPE_CHECKING, Any

from ..common.folders import PathLike
from ..common.options import documented, offered, refuse_others, take, with_keywords
from ..tasks.core.options import EvaluateOptions, TrainOptions
from ..tasks.core.spec import TaskSpec

if TYPE_CHECKING:
    from ..tasks.core.scoring import EvaluationReport
    from ..training.run import TrainingReport


def train_options(spec: TaskSpec) -> list[Field[Any]]:
    return offered("train", TrainOptions, spec.options)


def evaluate_options(spec: TaskSpec) -> list[Field[Any]]:
    return offered("evaluate", EvaluateOptions, spec.options)


def train_function(spec: TaskSpec) -> Callable[..., "TrainingReport"]:
    def train(model: PathLike, output: PathLike, data: Any, **arguments: Any) -> "TrainingReport":
        from ..training import run

        return run.train(spec.name, model, output, data, arguments)

    train.__doc__ = f"""{spec.train_help}

Args:
    model: A checkpoint, converted or, for a baseline, not. It gets a new head if it has none for this task.
    output: The folder for the checkpoints and the finished model.
{documented("data", spec.data_help)}
    **arguments: Any of Transformers' `TrainingArguments`, and `callbacks`, a list of its `TrainerCallback`s.
"""
    return _named(with_keywords(train_options(spec), rest=True)(train), f"train_{spec.name}")


def evaluate_function(spec: TaskSpec) -> Callable[..., "EvaluationReport"]:
    def evaluate(model: PathLike, data: Any, **keywords: Any) -> "EvaluationReport":
        from ..inference import evaluation

        options = take("evaluate", EvaluateOptions, keywords)
        task_options = take("evaluate", spec.options, keywords)
        refuse_others(f"evaluate_{spec.name}", keywords)
        return evaluation.evaluate(spec.name, model, data, options, task_options)

    evaluate.__doc__ = f"""{spec.evaluate_help}

Args:
    model: A converted or an unconverted checkpoint.
{documented("data", spec.data_help)}
    **keywords: The options.
"""
    return _named(with_keywords(evaluate_options(spec))(evaluate), f"evaluate_{spec.name}")


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__module__ = "longconvert"
    function.__name__ = name
    function.__qualname__ = name
    return function
