"""Convert Transformers checkpoints to Longformer and BigBird sparse attention.

Importing this package registers its model types with the Auto classes. Everything heavy is imported on first use, so
that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .commands.task_functions import evaluate_function, train_function
from .extensions import registration
from .tasks.table import EVALUABLE, TRAINABLE

if TYPE_CHECKING:
    from .benchmarking.run import benchmark as benchmark
    from .commands.convert import convert as convert
    from .conversion.model import convert_model as convert_model
    from .exporters.export import export as export
    from .hub.push import push as push
    from .inference.asking import ask as ask
    from .inference.precision import optimize as optimize
    from .inference.predicting import predict as predict
    from .modeling.attention.self_attention import SparseSelfAttention as SparseSelfAttention
    from .plotting.figures import plot as plot
    from .tasks.answers.reading import read_qa as read_qa
    from .tasks.qa.answering import answer as answer
    from .tasks.qa.features import QACollator as QACollator
    from .tasks.qa.features import qa_features as qa_features
    from .tasks.qa.metrics import qa_answers as qa_answers
    from .tasks.qa.metrics import qa_metrics as qa_metrics
    from .verification.checks import VerificationError as VerificationError
    from .verification.verify import verify as verify

__version__ = "0.4.0"

_MODULES = {
    "convert": "commands.convert",
    "convert_model": "conversion.model",
    "verify": "verification.verify",
    "VerificationError": "verification.checks",
    "predict": "inference.predicting",
    "ask": "inference.asking",
    "answer": "tasks.qa.answering",
    "optimize": "inference.precision",
    "export": "exporters.export",
    "push": "hub.push",
    "plot": "plotting.figures",
    "benchmark": "benchmarking.run",
    "read_qa": "tasks.answers.reading",
    "qa_features": "tasks.qa.features",
    "QACollator": "tasks.qa.features",
    "qa_metrics": "tasks.qa.metrics",
    "qa_answers": "tasks.qa.metrics",
    "SparseSelfAttention": "backends.registry",  # So that it comes with its back ends.
}
_TASK_FUNCTIONS: dict[str, Any] = {f"train_{spec.name}": train_function(spec) for spec in TRAINABLE}
_TASK_FUNCTIONS |= {f"evaluate_{spec.name}": evaluate_function(spec) for spec in EVALUABLE}

__all__ = [*_MODULES, *_TASK_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
    if name in _TASK_FUNCTIONS:
        return _TASK_FUNCTIONS[name]
    model_class = registration.class_named(name)  # Such as LongRobertaModel. `__all__` would import every family.
    if model_class is not None:
        return model_class
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


registration.install()
