"""The commands that train, evaluate and ask."""

from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from . import options as flag
from . import output as show
from .options import given

app = Typer()
train = Typer(no_args_is_help=True, help="Fine-tune with Trainer. Every TrainingArguments flag is taken too.")
evaluate = Typer(no_args_is_help=True, help="Score a checkpoint, beside its source if you name it.")
app.add_typer(train, name="train")
app.add_typer(evaluate, name="evaluate")

FURTHER_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}
EPILOG = "Any flag of transformers' TrainingArguments may follow, such as --max-steps 500 or --learning-rate 5e-5."

Resume = Annotated[bool, Option("--resume", help="Go on from the last complete checkpoint in OUTPUT.")]
Lora = Annotated[bool, Option("--lora", help="Train LoRA adapters and the positions, and merge them at the end.")]
LoraRank = Annotated[int | None, Option(help="The adapters' rank. By default 16.")]
Baseline = Annotated[str | None, Option(metavar="SOURCE", help="Also score this dense model, as it would be used.")]


def _train(function: str, parameters: dict[str, Any]) -> None:
    from ..training.arguments import parse_flags

    if parameters["model"].startswith("--") or parameters["output"].startswith("--"):
        raise ValueError("Give MODEL and OUTPUT before the flags of TrainingArguments.")
    show.run(function, given(parameters) | parse_flags(parameters["ctx"].args), parameters["as_json"], show.trained)


@train.command("qa", context_settings=FURTHER_FLAGS, epilog=EPILOG)
def train_qa(
    ctx: Context,
    model: flag.Model,
    output: flag.Output,
    data: flag.QAFile,
    eval_data: Annotated[str | None, Option(help="By default a tenth of the data, split by document.")] = None,
    resume: Resume = False,
    lora: Lora = False,
    lora_rank: LoraRank = None,
    split: flag.Split = None,
    subset: flag.Subset = None,
    join_paragraphs: flag.Join = None,
    max_length: flag.Length = None,
    overlap: flag.Overlap = None,
    empty_windows: Annotated[float | None, Option(help="The share to keep of windows that lack the answer.")] = None,
    max_questions: flag.MaxQuestions = None,
    as_json: flag.Json = False,
) -> None:
    """Fine-tune for extractive question answering."""
    _train("train_qa", locals())


@train.command("lm", context_settings=FURTHER_FLAGS, epilog=EPILOG, help="Continue a causal model's training.")
@train.command("mlm", context_settings=FURTHER_FLAGS, epilog=EPILOG, help="Continue masked-LM training.")
def train_text(
    ctx: Context,
    model: flag.Model,
    output: flag.Output,
    data: flag.TextFiles,
    eval_data: Annotated[list[str] | None, Option(help="By default the last twentieth of the data.")] = None,
    resume: Resume = False,
    lora: Lora = False,
    lora_rank: LoraRank = None,
    only_positions: Annotated[bool, Option("--only-positions", help="Train only the new position rows.")] = False,
    split: flag.Split = None,
    subset: flag.Subset = None,
    max_length: flag.Length = None,
    max_rows: flag.MaxRows = None,
    as_json: flag.Json = False,
) -> None:
    _train(f"train_{ctx.info_name}", locals())


@evaluate.command("qa")
def evaluate_qa(
    model: flag.Model,
    data: flag.QAFile,
    baseline: Baseline = None,
    predictions: Annotated[str | None, Option(help="A JSON file to write, from question id to answer.")] = None,
    split: flag.Split = None,
    subset: flag.Subset = None,
    join_paragraphs: flag.Join = None,
    max_questions: flag.MaxQuestions = None,
    max_length: flag.Length = None,
    overlap: flag.Overlap = None,
    max_answer_tokens: flag.AnswerTokens = None,
    device: flag.Device = None,
    as_json: flag.Json = False,
) -> None:
    """Exact match and F1, overall and by where the answer lies."""
    show.run("evaluate_qa", given(locals()), as_json, show.scored_qa)


@evaluate.command("lm", help="A causal model's loss and bits per token.")
@evaluate.command("mlm", help="The loss and bits per masked token.")
def evaluate_text(
    ctx: Context,
    model: flag.Model,
    data: flag.TextFiles,
    baseline: Baseline = None,
    split: flag.Split = None,
    subset: flag.Subset = None,
    max_length: flag.Length = None,
    max_rows: flag.MaxRows = None,
    device: flag.Device = None,
    as_json: flag.Json = False,
) -> None:
    show.run(f"evaluate_{ctx.info_name}", given(locals()), as_json, show.scored_text)


@app.command()
def ask(
    model: flag.Model,
    question: Annotated[list[str], Argument(metavar="QUESTION...", help="One question or several.")],
    file: Annotated[str, Option(help="A text file of any length.")],
    top_k: Annotated[int | None, Option(help="How many answers to give. By default 5.")] = None,
    allow_no_answer: Annotated[
        bool | None, Option("--allow-no-answer/--always-answer", help="Whether an empty answer may win.")
    ] = None,
    max_answer_tokens: flag.AnswerTokens = None,
    max_length: flag.Length = None,
    overlap: flag.Overlap = None,
    device: flag.Device = None,
    as_json: flag.Json = False,
) -> None:
    """Answer questions about a text file."""
    show.run("ask", given(locals()) | {"question": question if question[1:] else question[0]}, as_json, show.answered)
