"""The commands that train, evaluate and predict. Each task's are made from its spec."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from ..commands.task_functions import evaluate_options, train_options
from ..common.options import offered
from ..tasks.core.options import InferenceOptions
from ..tasks.core.spec import TaskSpec
from ..tasks.table import EVALUABLE, TASKS, TRAINABLE, predict_options
from . import flags
from . import output as show
from .flags import given, with_flags

app = Typer()
train = Typer(no_args_is_help=True, help="Fine-tune a checkpoint with Trainer.")
evaluate = Typer(no_args_is_help=True, help="Score a checkpoint on labelled data, and compare it with chunking.")
app.add_typer(train, name="train")
app.add_typer(evaluate, name="evaluate")

FURTHER_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}
EPILOG = "Any flag of Transformers' TrainingArguments may follow, such as --max-steps 500 or --learning-rate 5e-5."


def _data_flag(spec: TaskSpec) -> Any:
    help = f"{spec.data_help} May be repeated." if spec.several_sources else spec.data_help
    return Annotated[list[str], Option(metavar="DATA", help=help)]


def _add_train(spec: TaskSpec) -> None:
    data_flag: Any = _data_flag(spec)

    @train.command(spec.name, help=spec.train_help, context_settings=FURTHER_FLAGS, epilog=EPILOG)
    @with_flags(train_options(spec), repeated=["eval_data"] if spec.several_sources else [])
    def train_task(
        ctx: Context,
        model: flags.Model,
        output: flags.Output,
        data: data_flag,
        as_json: flags.Json = False,
        **options: Any,
    ) -> None:
        if model.startswith("--") or output.startswith("--"):
            raise ValueError("Give MODEL and OUTPUT before the flags of TrainingArguments.")
        arguments = given(options) | {"model": model, "output": output, "data": _sources(spec, data)}
        from ..tasks.core.task import load_class
        from ..training.arguments import parse_flags

        arguments |= parse_flags(load_class(spec.recipe).arguments_class, ctx.args)
        show.run(f"train_{spec.name}", arguments, as_json, show.trained)


def _add_evaluate(spec: TaskSpec) -> None:
    data_flag: Any = _data_flag(spec)

    @evaluate.command(spec.name, help=spec.evaluate_help)
    @with_flags(evaluate_options(spec))
    def evaluate_task(model: flags.Model, data: data_flag, as_json: flags.Json = False, **options: Any) -> None:
        arguments = given(options) | {"model": model, "data": _sources(spec, data)}
        show.run(f"evaluate_{spec.name}", arguments, as_json, lambda report: show.scored(report, spec.metrics))


def _sources(spec: TaskSpec, data: list[str]) -> Any:
    if len(data) > 1 and not spec.several_sources:
        raise ValueError(f"--data is given {len(data)} times, and `{spec.name}` reads one file, folder or dataset.")
    return data if spec.several_sources else data[0]


for task_spec in TRAINABLE:
    _add_train(task_spec)
for task_spec in EVALUABLE:
    _add_evaluate(task_spec)


@app.command()
@with_flags(predict_options())
def predict(
    model: flags.Model,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Files (text, Markdown, HTML, PDF, DOCX), folders, globs or tables; - is standard input.",
        ),
    ],
    as_json: flags.Json = False,
    **options: Any,
) -> None:
    """Run a model over documents: answer, classify, tag, summarize, embed or rank, as its head decides.

    Without --output, the records go to standard output as JSON Lines.
    """
    streams = not (options["output"] or as_json)
    arguments = given(options) | {"model": model, "inputs": inputs}
    if streams:
        arguments["output"] = sys.stdout
    report = show.run("predict", arguments, as_json, show.predicted, to_stderr=streams)
    if report["failed"]:
        raise Exit(1)


@app.command()
@with_flags(offered("ask", TASKS["qa"].options, InferenceOptions))
def ask(
    model: flags.Model,
    question: Annotated[list[str], Argument(metavar="QUESTION...", help="One question or several.")],
    file: Annotated[list[str], Option(metavar="FILE", help="The document: text, Markdown, HTML, PDF or DOCX.")],
    as_json: flags.Json = False,
    **options: Any,
) -> None:
    """Answer questions about one file, and show the runners-up."""
    other_files = [*file[1:], *filter(_is_file, question)]  # A shell's glob gives further files as questions.
    if other_files:
        raise ValueError(
            f"`ask` reads one file, and {other_files[0]} is another. For several, run: longconvert predict MODEL "
            "FILE... --question QUESTION"
        )
    asked = {"model": model, "question": question if len(question) > 1 else question[0], "file": file[0]}
    show.run("ask", given(options) | asked, as_json, show.answered)


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # A long question is no valid path.
        return False
