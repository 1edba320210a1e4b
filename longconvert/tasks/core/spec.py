"""What the commands and the cards know of a task without importing it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...conversion.defaults import HEADS
from .options import TaskOptions

if TYPE_CHECKING:
    from ...checkpoints.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str  # As in `longconvert train NAME` and `longconvert.train_NAME`.
    options: type[TaskOptions]
    head: str  # In words, for messages.
    auto_name: str
    architectures: tuple[str, ...]  # How the names of classes with this head end.
    recognises: Callable[["Checkpoint"], bool] = lambda _: True  # Where several tasks share a head.
    variant_of: str | None = None  # The task whose commands this one answers to, on a checkpoint that is its own.
    keeps_modules: bool = False  # Whether a source's sentence-transformers modules still suit it after training.
    default_length: Callable[["Checkpoint"], int | None] = lambda _: None  # Where it is less than the model's limit.

    # The classes that do the work, as `folder.module.Class` within `tasks`. A task has those that its commands need.
    predictor: str = ""  # For `predict` and `evaluate`.
    reader: str = ""  # For `evaluate` and `train`.
    scorer: str = ""  # For `evaluate`.
    recipe: str = ""  # For `train`.

    # For cards.
    pipeline_tag: str
    other_tags: tuple[str, ...] = ()  # Those that a source with this head passes on.
    library: str = "transformers"
    snippet: str  # A template within `tasks`.
    metrics: tuple[str, ...] = ()  # Those that are shown, the one that systems are compared on first.

    # For commands. A task has a `train` and an `evaluate` command of its own only if it has their help.
    train_help: str = ""
    evaluate_help: str = ""
    data_help: str = ""
    several_sources: bool = False  # Whether `--data` may be repeated.
    predicts: bool = True  # Whether `predict` is what its user would run next, and not training for another task.
    predict_flags: tuple[str, ...] = ()  # What `predict` needs besides its inputs.

    def has_head(self, checkpoint: "Checkpoint") -> bool:
        return any(name.endswith(self.architectures) for name in checkpoint.config.architectures or [""])


def is_classifier(checkpoint: "Checkpoint") -> bool:
    return any(name.endswith("ForSequenceClassification") for name in checkpoint.config.architectures or [])


def is_reranker(checkpoint: "Checkpoint") -> bool:
    """Whether a classifier ranks. Unlike `head_of`, this also takes a family that cannot be converted."""
    return is_classifier(checkpoint) and any(head.ranks and head.recognises(checkpoint.config) for head in HEADS)
