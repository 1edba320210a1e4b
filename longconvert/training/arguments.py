"""TrainingArguments with defaults that suit long inputs, from keywords or from flags."""

import argparse
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn

import torch
from transformers import HfArgumentParser, TrainingArguments

from ..folders import PathLike

DEFAULTS = {
    "per_device_train_batch_size": 1,
    "per_device_eval_batch_size": 1,
    "gradient_accumulation_steps": 4,
    "learning_rate": 3e-5,
    "num_train_epochs": 2,
    "warmup_steps": 0.06,
    "weight_decay": 0.01,
    "logging_steps": 10,
    "save_steps": 100,
    "save_total_limit": 2,
    "eval_accumulation_steps": 16,
    "ddp_find_unused_parameters": False,
    "hub_strategy": "end",
}
CHECKPOINTING_ABOVE = 4096


def training_arguments(
    output: PathLike, given: Mapping[str, Any], length: int, evaluates: bool, **defaults: Any
) -> TrainingArguments:
    """The caller's values, then a task's `defaults`, then ours."""
    known = {field.name for field in fields(TrainingArguments) if field.init}
    for name in given.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        raise ValueError(f"{name} is not an argument of TrainingArguments{f'; try {close[0]}' if close else ''}.")
    if "output_dir" in given:
        raise ValueError("The output folder is given by position, not as output_dir.")
    # Under torchrun on a CPU, only `use_cpu` makes the processes train together.
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    values = DEFAULTS | defaults | {"use_cpu": on_cpu, "dataloader_pin_memory": not on_cpu}
    values["bf16"] = not on_cpu and "fp16" not in given and torch.cuda.is_available() and torch.cuda.is_bf16_supported()
    if length > CHECKPOINTING_ABOVE and not any(name.endswith("_checkpointing") for name in given):
        values["gradient_checkpointing"] = True
    values["eval_strategy"] = "steps" if "eval_steps" in given else "epoch"
    if given.get("load_best_model_at_end"):
        values["save_strategy"] = given.get("eval_strategy", values["eval_strategy"])
        values["save_steps"] = given.get("eval_steps", values["save_steps"])
    values |= {**given, "remove_unused_columns": False}  # The collators do that, and need the others.
    if not evaluates:
        values |= {"eval_strategy": "no", "eval_on_start": False}
    return TrainingArguments(output_dir=str(output), **values)


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. Besides its own flags, `train` takes those of transformers' TrainingArguments.")


def parse_flags(flags: Sequence[str]) -> dict[str, Any]:
    """The TrainingArguments that these flags set, and no others."""
    parser = _Parser(TrainingArguments, allow_abbrev=False)
    unset = argparse.Namespace(**dict.fromkeys((field.name for field in fields(TrainingArguments)), ...))
    parsed, unknown = parser.parse_known_args(flags, unset)
    if unknown:  # Only the flags are repeated, since a value may be a token.
        names = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        parser.error(f"Unknown flag {', '.join(names)}" if names else "There are more arguments than MODEL and OUTPUT")
    return {name: value for name, value in vars(parsed).items() if value is not ...}
