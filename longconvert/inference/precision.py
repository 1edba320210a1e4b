"""`optimize`: a copy of a model for inference, in cheaper arithmetic."""

import copy
import logging
import time
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from ..modeling.attention import attention_modules
from .int8 import Int8Linear, check_int8, runs_int8
from .quantizing import fuse, quantize, read_probe, relative_error, repeated_layers, steady, warn_if_off, weight_of

logger = logging.getLogger("longconvert")

PRECISIONS = ("auto", "fp32", "bf16", "int8")
LEAST_GAIN = 1.25  # How much faster its linear layers must be for `auto` to leave fp32.


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}; got {precision!r}.")


@torch.no_grad()
def optimize(model: PreTrainedModel, precision: str = "auto") -> PreTrainedModel:
    """A copy of a model for inference. It is called like the model, and its `precision` names the one in use.

    Args:
        model: A converted or a stock model, on the device where it will run. It is left as it is. The copy shares the
            weights that it does not change, so optimize again after further training.
        precision: `fp32`; `bf16`; `int8`, on an x86 CPU; or `auto`, which times the model's linear layers in each
            and takes the fastest.

    Floating-point outputs are float32 in every precision. A copy in bf16 or int8 cannot be saved.
    """
    check_precision(precision)
    if (present := getattr(model, "precision", "fp32")) != "fp32":
        if precision in ("auto", present):
            return model
        raise ValueError(f"This model is already optimized to {present}; optimize the original to get {precision}.")
    if precision == "int8":
        check_int8(model.device)
    if precision == "auto":
        precision = _fastest(model)

    shared: dict[int, Any] = {id(own): nn.Parameter(own.detach(), requires_grad=False) for own in model.parameters()}
    result = copy.deepcopy(model, shared).eval().float()
    if precision == "int8":
        quantize(result)
        fuse(result)
        steady(result)
    if precision == "bf16":
        _to_bfloat16(result)
    if precision != "fp32":
        result.save_pretrained = result.push_to_hub = _refuse_saving
    result.precision = precision
    return result


def _to_bfloat16(model: PreTrainedModel) -> None:
    expected = read_probe(model, seed=1)
    for parameter in model.parameters():  # Buffers, such as rotary frequencies, need their precision.
        parameter.data = parameter.data.bfloat16()
    for attention in attention_modules(model):
        attention.sequences_apart = model.device.type == "cpu"
    model.register_forward_pre_hook(_with_bfloat16_embeddings, with_kwargs=True)
    model.register_forward_hook(_with_float32_outputs)
    warn_if_off("bf16", relative_error(read_probe(model, seed=1), expected))


def _with_bfloat16_embeddings(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    embeddings = {name: value for name, value in kwargs.items() if name.endswith("embeds")}
    return args, kwargs | tree_map_only(Tensor, Tensor.bfloat16, embeddings)


def _with_float32_outputs(_: nn.Module, args: Any, output: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, output)


def _refuse_saving(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "An optimized model cannot be saved. Save the original and call optimize after loading it, or use "
        "`longconvert export --to onnx --precision int8`."
    )


def _fastest(model: PreTrainedModel) -> str:
    seconds = time_linear_layers(model)
    best = min(seconds, key=seconds.__getitem__)
    choice = best if seconds["fp32"] > LEAST_GAIN * seconds[best] else "fp32"
    speeds = ", ".join(f"{name} {seconds['fp32'] / own:.1f}x" for name, own in seconds.items() if name != "fp32")
    logger.info("Using %s. Speed of the linear layers here, beside fp32: %s", choice, speeds)
    return choice


@torch.no_grad()
def time_linear_layers(model: PreTrainedModel) -> dict[str, float]:
    """For each precision that the device runs, the seconds for one linear layer of each of the model's shapes."""
    device = model.device
    seconds = dict.fromkeys(["fp32", "bf16"] + ["int8"] * runs_int8(device), 1e-9)
    for weight in {weight_of(layer).shape: weight_of(layer) for layer in repeated_layers(model).values()}.values():
        exact, tokens = (
            weight.float(),
            torch.ones(256 if device.type == "cpu" else 4096, weight.shape[1], device=device),
        )
        calls: dict[str, Any] = {
            "fp32": (nn.functional.linear, tokens, exact),
            "bf16": (nn.functional.linear, tokens.bfloat16(), exact.bfloat16()),
        }
        if "int8" in seconds:
            calls["int8"] = (Int8Linear(exact, None, tokens), tokens)
        # The precisions take turns and the best round counts, so that other work on the machine misleads less.
        rounds = [{name: _seconds(device, *call) for name, call in calls.items()} for _ in range(4)]
        seconds = {name: total + min(times[name] for times in rounds) for name, total in seconds.items()}
    return seconds


def _seconds(device: torch.device, function: Any, *inputs: Tensor) -> float:
    began = time.perf_counter()
    function(*inputs)
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - began
