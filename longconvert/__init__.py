"""Convert Transformers checkpoints to Longformer and BigBird sparse attention.

Importing this package registers its model types with the Auto classes. Everything is imported on first use, so that
the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .benchmarking.run import benchmark
    from .conversion.convert import convert, convert_model
    from .conversion.verify import VerificationError, verify
    from .exporters.export import export
    from .hub.push import push
    from .modeling.attention import SparseSelfAttention
    from .plotting.figures import plot
    from .qa.answering import answer, ask
    from .qa.evaluation import evaluate_qa
    from .qa.features import QACollator, qa_features
    from .qa.metrics import qa_metrics
    from .qa.reader import read_qa
    from .text.evaluation import evaluate_lm, evaluate_mlm
    from .training.language import train_lm, train_mlm
    from .training.qa import train_qa

__version__ = "0.1.0"

__all__ = [
    "QACollator",
    "SparseSelfAttention",
    "VerificationError",
    "answer",
    "ask",
    "benchmark",
    "convert",
    "convert_model",
    "evaluate_lm",
    "evaluate_mlm",
    "evaluate_qa",
    "export",
    "plot",
    "push",
    "qa_features",
    "qa_metrics",
    "read_qa",
    "train_lm",
    "train_mlm",
    "train_qa",
    "verify",
]

_MODULES = {
    "benchmarking.run": ("benchmark",),
    "conversion.convert": ("convert", "convert_model"),
    "conversion.verify": ("VerificationError", "verify"),
    "exporters.export": ("export",),
    "hub.push": ("push",),
    "modeling.attention": ("SparseSelfAttention",),
    "plotting.figures": ("plot",),
    "qa.answering": ("answer", "ask"),
    "qa.evaluation": ("evaluate_qa",),
    "qa.features": ("QACollator", "qa_features"),
    "qa.metrics": ("qa_metrics",),
    "qa.reader": ("read_qa",),
    "text.evaluation": ("evaluate_lm", "evaluate_mlm"),
    "training.language": ("train_lm", "train_mlm"),
    "training.qa": ("train_qa",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


@wrapt.when_imported("transformers")
def _register(_: Any) -> None:
    import_module(".registry", __name__).register()
