"""The options that the tasks share. Like each task's `spec.py`, this imports nothing heavy."""

from dataclasses import dataclass
from typing import Any

from ...common.folders import PathLike
from ...common.options import Options, option

WITH_DATA = ("train", "evaluate")
WITH_MODEL_OUTPUT = ("evaluate", "predict", "ask")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """A task subclasses this, and says of each field which commands offer it."""

    max_length: int | None = option(None, "How many tokens the model reads at once. By default its limit.")
    subset: str | None = option(
        None, "The sheet of a workbook, or the subset (configuration) of a dataset.", commands=(*WITH_DATA, "predict")
    )
    header_row: int | None = option(
        None,
        "The line or row of a table that names its columns, counted from 1. By default it is found.",
        commands=(*WITH_DATA, "predict"),
        least=1,
    )
    text_column: str | None = option(
        None, "The column that holds the document. By default found by its name.", commands=(*WITH_DATA, "predict")
    )
    encoding: str | None = option(None, "The encoding of text files, such as cp1251. By default it is detected.")
    skip_scanned_pages: bool = option(
        False, "Read the other pages of a PDF that has scanned ones, and do not refuse it."
    )


@dataclass(frozen=True, kw_only=True)
class WindowOptions(TaskOptions):
    overlap: int | None = option(
        None,
        "How many tokens are shared by the windows in which a longer text is read. By default a third; at most 512.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class SampleOptions(WindowOptions):
    max_examples: int | None = option(
        None, "Evaluate on a random sample of this many examples, the same each time.", commands=WITH_DATA, least=1
    )


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(WindowOptions):
    questions: list[str] | None = option(
        None,
        "A question to answer in each document, a query to rank the documents for, or a choice to score.",
        commands=("predict",),
        flag="--question",
        many=True,
    )
    questions_file: PathLike | None = option(
        None, "A text file with one question on each line.", commands=("predict",), flag="--questions", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class SkimOptions(TaskOptions):
    skim: int | None = option(
        None,
        "Read only the sentences that match the question best, in one input of this many tokens, such as 1024.",
        metavar="TOKENS",
        least=128,
    )


@dataclass(frozen=True, kw_only=True)
class LabelMapOptions(TaskOptions):
    label_map: Any = option(
        None,
        "Which of the model's labels a label of the data is, such as fresh=LABEL_1, where their names do not tell.",
        commands=("evaluate",),
        metavar="DATA=MODEL",
        many=True,
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    revision: str | None = option(None, "The branch, tag or commit of a model on the Hub.")
    backend: str | None = option(
        None,
        "What computes the attention: sdpa, cpu, triton or flex_attention. By default cpu on a CPU, if it was built "
        "at install, and else sdpa.",
        choices=("sdpa", "cpu", "triton", "flex_attention"),
    )


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(ModelOptions):
    device: str | None = option(None, "Such as cpu or cuda:1. By default an accelerator, if there is one.")
    precision: str = option(
        "fp32",
        "The arithmetic: fp32 (the default), bf16, int8, or auto for the fastest that runs well on this machine.",
        choices=("auto", "fp32", "bf16", "int8"),
    )


@dataclass(frozen=True, kw_only=True)
class PredictOptions(InferenceOptions):
    output: Any = option(None, "The file to write: JSON Lines, or CSV if its name ends in .csv.", metavar="FILE")
    report: PathLike | None = option(
        None, "Also write a report for review: a web page (.html) or a workbook (.xlsx).", metavar="FILE"
    )
    resume: bool = option(False, "Keep what the output file already holds, and do the remaining documents.")
    overwrite: bool = option(False, "Replace an output file or a report that exists.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ModelOptions):
    eval_data: Any = option(
        None,
        "The data to evaluate on. By default the validation split, or else a part that is held out.",
        metavar="DATA",
    )
    split: str = option("train", "The split of a dataset to train on. By default train.")
    resume: bool = option(False, "Go on from the last whole checkpoint in the output folder, with its arguments.")
    lora: bool = option(
        False, "Train LoRA adapters, the position embeddings and the head, and merge the adapters at the end."
    )
    lora_rank: int = option(16, "The rank of the LoRA adapters. By default 16.", least=1)
    early_stopping: int | None = option(
        None, "Stop after this many evaluations without a new best, and keep the best model.", least=1, metavar="N"
    )
    public: bool = option(False, "With --push-to-hub, make a new repository public, or upload to one that is.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(InferenceOptions):
    baseline: PathLike | None = option(
        None,
        "Also score this unconverted model, in fp32, on documents cut into chunks and, for most tasks, truncated.",
        metavar="SOURCE",
    )
    chunk_tokens: int | None = option(
        None, "The size of the baseline's chunks. By default a few sizes are tried, and the best counts.", least=8
    )
    split: str | None = option(
        None, "The split to score. By default validation, dev or test, or else what training held out of train."
    )
    include_trained: bool = option(
        False, "Also score the documents that the model was trained on, as --split train does."
    )
