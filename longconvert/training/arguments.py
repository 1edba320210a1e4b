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
CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # Older Transformers know only the second.
CHECKPOINTING_ABOVE = 4096


def training_arguments(
    cls: type, output: PathLike, given: Mapping[str, Any], length: int, evaluates: bool, defaults: dict[str, Any]
) -> TrainingArguments:
    """The caller's values, then a task's `defaults`, then ours. A task's `may_checkpoint` can forbid checkpointing."""
    known = {field.name for field in fields(cls) if field.init}
    for name in given.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        raise ValueError(f"{name} is not an argument of TrainingArguments{f'; try {close[0]}' if close else ''}.")
    if "output_dir" in given:
        raise ValueError("The output folder is given by position, not as output_dir.")
    # Under torchrun on a CPU, only `use_cpu` makes the processes train together.
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    values = DEFAULTS | {"use_cpu": on_cpu, "dataloader_pin_memory": not on_cpu, "eval_strategy": "epoch"}
    if not on_cpu and torch.cuda.is_available() and not given.keys() & {"bf16", "fp16"}:
        # Before Ampere, as on a T4 or a V100, bfloat16 is only emulated.
        values["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"] = True
    values |= defaults
    if values.pop("may_checkpoint", True) and length > CHECKPOINTING_ABOVE and not given.keys() & CHECKPOINTING:
        values[next(name for name in CHECKPOINTING if name in known)] = True
    if "eval_steps" in given:
        values["eval_strategy"] = "steps"
    if given.get("load_best_model_at_end"):
        values["eval_strategy"] = "steps" if "eval_steps" in given else "epoch"
        values["save_strategy"] = given.get("eval_strategy", values["eval_strategy"])
        values["save_steps"] = given.get("eval_steps", values["save_steps"])
    values |= {**given, "remove_unused_columns": False}  # The collators do that, and need the others.
    if not evaluates:
        values |= {"eval_strategy": "no", "eval_on_start": False}
    return cls(output_dir=str(output), **values)


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. Besides its own flags, `train` takes those of transformers' TrainingArguments.")


def parse_flags(cls: type, flags: Sequence[str]) -> dict[str, Any]:
    """The TrainingArguments that these flags set, and no others."""
    # The flags of a subclass can have types that only Python can give, which the parser refuses.
    cls = next(own for own in cls.__mro__ if own.__module__.startswith("transformers."))
    parser = _Parser(cls, allow_abbrev=False)
    unset = argparse.Namespace(**dict.fromkeys((field.name for field in fields(cls)), ...))
    parsed, unknown = parser.parse_known_args(flags, unset)
    if unknown:  # Only the flags are repeated, since a value may be a token.
        names = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        parser.error(f"Unknown flag {', '.join(names)}" if names else "There are more arguments than MODEL and OUTPUT")
    return {name: value for name, value in vars(parsed).items() if value is not ...}
