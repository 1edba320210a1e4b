"""TrainingArguments with defaults that suit long inputs, from keywords or from flags."""

import argparse
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn

import torch
from transformers import HfArgumentParser, TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from ..common.folders import PathLike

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
    "eval_strategy": "epoch",
    "eval_accumulation_steps": 16,
    "ddp_find_unused_parameters": True,  # Some heads leave the pooler without a gradient, and layer drop whole layers.
    "hub_strategy": "end",
}
CHECKPOINTING_ABOVE = 4096
# Trainer accepts 0 for these, and then saves an untrained model or fails once the training is over.
POSITIVE = (
    "num_train_epochs",
    "per_device_train_batch_size",
    "per_device_eval_batch_size",
    "gradient_accumulation_steps",
    "eval_accumulation_steps",
    "eval_steps",
)
# Trainer takes any metric but a loss to be better when it is higher.
LOWER_IS_BETTER = ("perplexity", "bits_per_token", "mse", "rmse", "mae")


def check_arguments(cls: type, given: Mapping[str, Any]) -> None:
    """Refuse the names and values with which a run could not end well."""
    known = _names(cls)
    for name in _with_current_names(cls, given):
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"; try {close[0]}" if close else ""
            raise ValueError(f"{name} is not an argument of TrainingArguments{advice}.")
    if "output_dir" in given:
        raise ValueError("The output folder is given by position, not as output_dir.")
    for name in POSITIVE:
        if given.get(name) is not None and not given[name] > 0:
            raise ValueError(f"{name} must be above 0; got {given[name]}.")
    if given.get("max_steps") == 0:
        raise ValueError("max_steps must be above 0; got 0.")
    if not 0 <= given.get("label_smoothing_factor", 0) < 1:
        raise ValueError(f"label_smoothing_factor must be from 0 to below 1; got {given['label_smoothing_factor']}.")

    trackers = given.get("report_to") or []
    for tracker in [trackers] if isinstance(trackers, str) else trackers:
        if tracker not in ("all", "none", *get_available_reporting_integrations()):
            raise ValueError(f"report_to names {tracker}, which is not installed here; install it, or leave it out.")


def training_arguments(
    cls: type, output: PathLike, given: Mapping[str, Any], length: int, evaluates: bool, defaults: dict[str, Any]
) -> TrainingArguments:
    """The caller's values, then a task's `defaults`, then ours."""
    values = DEFAULTS | _device_defaults(given)
    values["activation_checkpointing"] = length > CHECKPOINTING_ABOVE
    values = _with_current_names(cls, values | defaults)
    if "eval_steps" in given:
        values["eval_strategy"] = "steps"
    if given.get("load_best_model_at_end"):  # Then each evaluation needs its checkpoint.
        values["eval_strategy"] = "steps" if "eval_steps" in given else "epoch"
        values["save_strategy"] = given.get("eval_strategy", values["eval_strategy"])
        values["save_steps"] = given.get("eval_steps", values["save_steps"])
    if (given.get("metric_for_best_model") or "").removeprefix("eval_") in LOWER_IS_BETTER:
        values["greater_is_better"] = False

    values |= _with_current_names(cls, given)
    values["remove_unused_columns"] = False  # The collators do that, and need the others.
    values["push_to_hub"] = False  # `push` uploads, and not Trainer.
    if not evaluates:
        values |= {"eval_strategy": "no", "eval_on_start": False}
    return cls(output_dir=str(output), **values)


def _device_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    # Under torchrun on a CPU, only `use_cpu` makes the processes train together.
    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    values = {"use_cpu": on_cpu, "dataloader_pin_memory": not on_cpu}
    if not on_cpu and torch.cuda.is_available() and "bf16" not in given and "fp16" not in given:
        # Before Ampere, as on a T4 or a V100, bfloat16 is only emulated.
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        values[precision] = True
    return values


def _names(cls: type) -> set[str]:
    return {field.name for field in fields(cls) if field.init}


def _with_current_names(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Transformers has renamed `gradient_checkpointing`. Either name is passed on as the installed version has it."""
    names = ("gradient_checkpointing", "activation_checkpointing")
    other, current = names if "activation_checkpointing" in _names(cls) else names[::-1]
    return {name.replace(other, current): value for name, value in values.items()}


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. Besides its own flags, `train` takes those of transformers' TrainingArguments.")


def parse_flags(cls: type, flags: Sequence[str]) -> dict[str, Any]:
    """The TrainingArguments that these flags set, and no others."""
    # The flags of another library's subclass can have types that only Python can give, which the parser refuses.
    cls = next(base for base in cls.__mro__ if base.__module__.startswith("transformers."))
    parser = _Parser(cls, allow_abbrev=False)
    unset = object()
    namespace = argparse.Namespace(**dict.fromkeys(_names(cls), unset))
    parsed, unknown = parser.parse_known_args(flags, namespace)
    if unknown:  # Only the flags are repeated, since a value may be a token.
        names = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        parser.error(f"Unknown flag {', '.join(names)}" if names else "There are more arguments than MODEL and OUTPUT")
    return {name: value for name, value in vars(parsed).items() if value is not unset}
