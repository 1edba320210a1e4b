"""Convert Transformers checkpoints to Longformer and BigBird sparse attention.

Importing this package registers its model types with the Auto classes. Everything is imported on first use, so that
the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .families import registration

if TYPE_CHECKING:
    from .benchmarking.run import benchmark
    from .conversion.model import convert_model
    from .converting import convert
    from .exporters.export import export
    from .hub.push import push
    from .modeling.attention import SparseSelfAttention
    from .plotting.figures import plot
    from .tasks.language.evaluation import evaluate_lm, evaluate_mlm
    from .tasks.qa.answering import answer, ask
    from .tasks.qa.evaluation import evaluate_qa
    from .tasks.qa.features import QACollator, qa_features
    from .tasks.qa.metrics import qa_metrics
    from .tasks.qa.reader import read_qa
    from .training.language import train_lm, train_mlm
    from .training.qa import train_qa
    from .verification.checks import VerificationError
    from .verification.verify import verify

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
    "conversion.model": ("convert_model",),
    "converting": ("convert",),
    "verification.checks": ("VerificationError",),
    "verification.verify": ("verify",),
    "exporters.export": ("export",),
    "hub.push": ("push",),
    "modeling.attention": ("SparseSelfAttention",),
    "plotting.figures": ("plot",),
    "tasks.qa.answering": ("answer", "ask"),
    "tasks.qa.evaluation": ("evaluate_qa",),
    "tasks.qa.features": ("QACollator", "qa_features"),
    "tasks.qa.metrics": ("qa_metrics",),
    "tasks.qa.reader": ("read_qa",),
    "tasks.language.evaluation": ("evaluate_lm", "evaluate_mlm"),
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


registration.install()
