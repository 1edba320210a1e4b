"""A task and its model, ready for inference."""

from typing import Any

from ..tasks.options import InferenceOptions
from ..tasks.task import Task


def load_model(task: Task, options: InferenceOptions) -> tuple[Any, str]:
    """The model, and the precision that it runs in."""
    model = task.load(options.device)
    if options.precision == "fp32":
        return model, "fp32"
    from .precision import optimize

    optimized = optimize(task.transformer(model), options.precision)
    return task.with_transformer(model, optimized), optimized.precision
