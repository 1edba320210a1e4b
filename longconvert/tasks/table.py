"""The table of tasks."""

from collections.abc import Collection
from dataclasses import Field
from typing import TYPE_CHECKING, Any

from ..common.options import offered
from .checklist.spec import CHECKLIST
from .choice.spec import CHOOSE
from .classification.spec import CLASSIFY
from .core.options import PredictOptions
from .core.spec import TaskSpec
from .distillation.spec import DISTILL
from .embedding.spec import EMBED, FEATURES, RERANK, SPARSE
from .language.spec import LM, MLM
from .nli.spec import NLI, NLI_OPTIONS
from .qa.spec import QA
from .summarization.spec import SUMMARIZE
from .tagging.spec import TAG

if TYPE_CHECKING:
    from ..checkpoints.checkpoint import Checkpoint

# A checkpoint belongs to the first that recognises it.
TASKS = {
    spec.name: spec
    for spec in (
        QA,
        RERANK,
        CLASSIFY,
        NLI,
        CHECKLIST,
        TAG,
        CHOOSE,
        SUMMARIZE,
        SPARSE,
        EMBED,
        MLM,
        LM,
        FEATURES,
        DISTILL,
    )
}
TRAINABLE = [spec for spec in TASKS.values() if spec.train_help]
EVALUABLE = [spec for spec in TASKS.values() if spec.evaluate_help]


def task_of(checkpoint: "Checkpoint") -> TaskSpec:
    """The task that a checkpoint's head is for."""
    return next(spec for spec in TASKS.values() if spec.has_head(checkpoint) and spec.recognises(checkpoint))


def task_named(name: str, checkpoint: "Checkpoint") -> TaskSpec:
    """The task that `train NAME` or `evaluate NAME` means for a checkpoint.

    Some tasks share a name, and the head tells them apart: `embed` means reranking for a classifier.
    """
    spec = task_of(checkpoint)
    if spec.variant_of == name:
        return spec
    if spec is CLASSIFY and name == EMBED.name:
        return RERANK
    return TASKS[name]


def predicting_task(checkpoint: "Checkpoint", given: Collection[str]) -> TaskSpec:
    """The task that `predict` means for a checkpoint, given the names of the options that the user set."""
    spec = task_of(checkpoint)
    if not CLASSIFY.has_head(checkpoint):
        return spec
    if any(name in given for name in NLI_OPTIONS):
        return NLI
    has_query = "questions" in given or "questions_file" in given
    return RERANK if has_query else CLASSIFY


def predict_options() -> list[Field[Any]]:
    """The options of `predict`: those for every head, and each task's."""
    return offered("predict", PredictOptions, *(spec.options for spec in TASKS.values()))
