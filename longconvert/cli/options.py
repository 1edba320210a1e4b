"""Flags that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

Model = Annotated[str, Argument(metavar="MODEL", help="A checkpoint: a folder or a Hub id.")]
Output = Annotated[str, Argument(metavar="OUTPUT", help="The folder to write.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output folder that holds anything.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Token = Annotated[str | None, Option(help="A Hub token. By default that of `hf auth login` or HF_TOKEN.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let a checkpoint's own code run.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. By default an accelerator, if there is one.")]

Split = Annotated[str | None, Option(help="The split of a dataset.")]
Subset = Annotated[str | None, Option(help="The configuration of a Hub dataset.")]
Join = Annotated[int | None, Option(help="Join an article's paragraphs into documents of up to this many tokens.")]
Length = Annotated[int | None, Option(help="The tokens read at once. By default all that the model takes.")]
Overlap = Annotated[int | None, Option(help="The tokens that neighbouring windows share.")]
AnswerTokens = Annotated[int | None, Option(help="The longest answer. By default 256.")]
MaxQuestions = Annotated[int | None, Option(help="Evaluate on a seeded sample of this many questions.")]
MaxRows = Annotated[int | None, Option(help="Evaluate on this many packed rows.")]
QAFile = Annotated[str, Option(help="QA data: a file, a saved dataset or a Hub dataset id.")]
TextFiles = Annotated[list[str], Option(help="Text: a file, a folder or a dataset. May be repeated.")]


def setting(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Settings (a source that is already long passes on its own)")


Attention = Annotated[str | None, setting("longformer (the default), bigbird, full or linear.")]
Window = Annotated[str | None, setting("Both sides together; even. By default 512 or 768. One value, or one a layer.")]
Dilation = Annotated[str | None, setting("Take every d-th token. One value, one a layer, or JSON by layer and head.")]
WindowShape = Annotated[str | None, setting("sliding (the default), blocks or sliding+dilated.")]
Causal = Annotated[bool | None, setting("No token sees a later one.", "--causal/--no-causal")]
SinkTokens = Annotated[int | None, setting("How many first tokens every token sees.")]
BlockSize = Annotated[int | None, setting("BigBird's block. By default 64.")]
RandomBlocks = Annotated[int | None, setting("BigBird's random blocks for each block. By default 3.")]
PatternSeed = Annotated[int | None, setting("The seed of the random blocks.")]
GlobalTokens = Annotated[str | None, setting("auto (the default), none, first, ends, question or stock.")]

LISTS = ("window", "dilation", "cycle_rows")


def numbers(name: str, text: str) -> Any:
    """One number, several with commas between, or a JSON list."""
    try:
        return json.loads(f"[{text}]" if "," in text and not text.lstrip().startswith("[") else text)
    except ValueError:
        raise ValueError(
            f"--{name.replace('_', '-')} takes whole numbers, with commas between; got {text!r}."
        ) from None


def given(parameters: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters as its function takes them. Those left unset keep the function's defaults."""
    values = {name: value for name, value in parameters.items() if value is not None and name not in ("as_json", "ctx")}
    return {name: numbers(name, value) if name in LISTS else value for name, value in values.items()}
