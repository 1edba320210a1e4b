"""The table of tasks."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from .choice.spec import CHOOSE
from .classification.spec import CLASSIFY
from .distillation.spec import DISTILL
from .embedding.spec import EMBED, FEATURES, RERANK, SPARSE
from .language.spec import LM, MLM
from .qa.spec import QA
from .spec import TaskSpec
from .summarization.spec import SUMMARIZE
from .tagging.spec import TAG

if TYPE_CHECKING:
    from ..checkpoints import Checkpoint

# A checkpoint belongs to the first that recognises it.
TASKS = {
    spec.name: spec
    for spec in (QA, RERANK, CLASSIFY, TAG, CHOOSE, SUMMARIZE, SPARSE, EMBED, MLM, LM, FEATURES, DISTILL)
}
TRAINABLE = [spec for spec in TASKS.values() if spec.train_help]
EVALUABLE = [spec for spec in TASKS.values() if spec.evaluate_help]


def task_of(checkpoint: "Checkpoint") -> TaskSpec:
    """The task that a checkpoint's head is for."""
    return next(spec for spec in TASKS.values() if spec.has_head(checkpoint) and spec.recognises(checkpoint))


def task_named(name: str, checkpoint: "Checkpoint") -> TaskSpec:
    """The task that a command means for this checkpoint: its own, or a variant for the checkpoint's head."""
    own = task_of(checkpoint)
    return next((spec for spec in (own, *_sharing_head(own)) if spec.variant_of == name), TASKS[name])


def predicting_task(checkpoint: "Checkpoint", options: Collection[str]) -> TaskSpec:
    """The checkpoint's own task, or another with its head if only that suits there being questions, or none."""
    own, asks = task_of(checkpoint), any(name.startswith("questions") for name in options)
    return next((spec for spec in (own, *_sharing_head(own)) if bool(spec.predict_flags) == asks), own)


def _sharing_head(own: TaskSpec) -> list[TaskSpec]:
    """A classifier can rerank, and a reranker's score is a regression."""
    return [spec for spec in TASKS.values() if spec.architectures == own.architectures != ("",)]
