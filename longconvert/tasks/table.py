"""The table of tasks."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from .choice.spec import CHOOSE
from .classification.spec import CLASSIFY
from .embedding.spec import EMBED, FEATURES, RERANK, SPARSE
from .language.spec import LM, MLM
from .qa.spec import QA
from .spec import TaskSpec
from .summarization.spec import SUMMARIZE
from .tagging.spec import TAG

if TYPE_CHECKING:
    from ..checkpoints import Checkpoint

# A checkpoint belongs to the first that recognises it.
TASKS = {spec.name: spec for spec in (QA, RERANK, CLASSIFY, TAG, CHOOSE, SUMMARIZE, SPARSE, EMBED, MLM, LM, FEATURES)}
TRAINABLE = [spec for spec in TASKS.values() if spec.train_help]


def task_of(checkpoint: "Checkpoint") -> TaskSpec:
    """The task that a checkpoint's head is for."""
    return next(spec for spec in TASKS.values() if spec.has_head(checkpoint) and spec.recognises(checkpoint))


def task_named(name: str, checkpoint: "Checkpoint") -> TaskSpec:
    """The task that a command means for this checkpoint."""
    own = task_of(checkpoint)
    return own if own.variant_of == name else TASKS[name]


def predicting_task(checkpoint: "Checkpoint", options: Collection[str]) -> TaskSpec:
    """The checkpoint's own task, unless that needs questions, has none, and another task shares its head."""
    own = task_of(checkpoint)
    lacks_questions = own.predict_flags and not any(name.startswith("questions") for name in options)
    others = (spec for spec in TRAINABLE if spec.architectures == own.architectures and not spec.predict_flags)
    return next(others, own) if lacks_questions else own
