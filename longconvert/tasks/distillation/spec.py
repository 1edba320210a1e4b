"""Distillation, as the commands know it."""

from dataclasses import dataclass

from ...common.folders import PathLike
from ...common.options import option
from ..core.options import TaskOptions
from ..core.spec import TaskSpec


@dataclass(frozen=True, kw_only=True)
class DistillOptions(TaskOptions):
    teacher: PathLike | None = option(
        None,
        "The unconverted model to learn from. By default the source that `convert` recorded.",
        commands=("train",),
        metavar="SOURCE",
    )
    chunk_tokens: int | None = option(
        None, "The size of the teacher's chunks. By default what suits its head.", commands=("train",), least=16
    )
    kernel_only: bool = option(
        False,
        "Leave linear attention without a linear_window. By default it gets one of 32 tokens, since its kernel alone "
        "does not learn to tell neighbours apart.",
        commands=("train",),
    )
    max_examples: int | None = option(
        32, "Evaluate on this many sequences. By default 32.", commands=("train",), least=1
    )


DISTILL = TaskSpec(
    name="distill",
    reader="distillation.reading.DistillReader",
    recipe="distillation.training.DistillRecipe",
    options=DistillOptions,
    head="encoder",
    auto_name="AutoModel",
    architectures=(),  # It is no head's own task, and works on whichever the checkpoint has.
    keeps_modules=True,
    pipeline_tag="",
    snippet="",
    train_help="Teach a converted encoder, without labels, to give on whole documents what its source gives on chunks.",
    data_help="Long texts, as for `train mlm`. A model that takes questions needs a table of questions and texts.",
    several_sources=True,
)
