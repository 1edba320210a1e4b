"""`optimize`: a copy of a model for inference, in cheaper arithmetic."""

import copy
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from ..backends.products import linear, use_fastest_products
from ..backends.registry import attention_modules
from .int8 import Int8Linear, check_int8, runs_int8
from .quantizing import (
    MODEL_LIMIT,
    attend_in_integers,
    fuse_steps,
    make_rounding_independent,
    quantize,
    read_probe,
    relative_error,
    repeated_layers,
    weight_of,
)

logger = logging.getLogger("longconvert")

PRECISIONS = ("auto", "fp32", "bf16", "int8")
TIMING_ROUNDS = 4
LEAST_GAIN = 1.25  # How much faster its linear layers must be for `auto` to leave fp32.


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}; got {precision!r}.")


@torch.no_grad()
def optimize(model: PreTrainedModel, precision: str = "auto") -> PreTrainedModel:
    """A copy of a model for inference. It is called like the model, and its `precision` names the one in use.

    Args:
        model: A converted or a stock model, on the device where it will run. It is left as it is.
        precision: `fp32`; `bf16`; `int8`, on an x86 CPU; or `auto`, which times the model's linear layers in each
            and takes the fastest whose output is right.

    Floating-point outputs are float32 in every precision. The copy cannot be trained, and in bf16 or int8 it cannot be
    saved. A precision that you name raises `ValueError` if the model's output in it is far from that in fp32.
    """
    check_precision(precision)
    present = getattr(model, "precision", "fp32")
    if present != "fp32":
        if precision in ("auto", present):
            return model
        raise ValueError(f"This model is already optimized to {present}; optimize the original to get {precision}.")
    if precision == "int8":
        check_int8(model.device)

    candidates = _faster_precisions(model) if precision == "auto" else [precision]
    for candidate in candidates:
        result, error = _copy_in(model, candidate)
        if error <= MODEL_LIMIT:
            break
        problem = f"In {candidate} this model's output on a probe is {error:.0%} off that in fp32"
        if precision != "auto":
            raise ValueError(f"{problem}. Choose another precision, or auto.")
        logger.info("%s, so it is not used", problem)
    if precision == "auto":
        logger.info("Using %s", candidate)

    _stop_sharing_weights(result, model)
    result.register_forward_pre_hook(_refuse_training)
    if candidate != "fp32":
        _forbid_saving(result)
    result.precision = candidate
    return result


def _copy_in(model: PreTrainedModel, precision: str) -> tuple[PreTrainedModel, float]:
    """A copy that still shares the weights that it does not change, and its relative error on a probe."""
    shared: dict[int, Any] = {}
    for parameter in model.parameters():
        shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False)
    result = copy.deepcopy(model, shared).eval().float()
    if precision == "fp32":
        use_fastest_products(result)
        return result, 0.0
    expected = read_probe(result, seed=1)
    if precision == "int8":
        quantize(result)
        attend_in_integers(result)
        fuse_steps(result)
        make_rounding_independent(result)
        # int8 has no gradient, and an input that asks for one would take other steps, which round otherwise.
        result.register_forward_pre_hook(partial(_change_embeddings, Tensor.detach), with_kwargs=True)
    else:
        _to_bfloat16(result)
    return result, relative_error(read_probe(result, seed=1), expected)


def _stop_sharing_weights(result: PreTrainedModel, model: PreTrainedModel) -> None:
    originals = {parameter.data_ptr() for parameter in model.parameters()}
    for parameter in result.parameters():
        if parameter.data_ptr() in originals:
            parameter.data = parameter.data.clone()


def _to_bfloat16(model: PreTrainedModel) -> None:
    for parameter in model.parameters():  # Buffers, such as rotary frequencies, need their precision.
        parameter.data = parameter.data.bfloat16()
    for attention in attention_modules(model):
        attention.sequences_apart = model.device.type == "cpu"
    model.register_forward_pre_hook(partial(_change_embeddings, Tensor.bfloat16), with_kwargs=True)
    model.register_forward_hook(_with_float32_outputs)


def _change_embeddings(
    change: Callable[[Tensor], Tensor], _: nn.Module, args: tuple, kwargs: dict[str, Any]
) -> tuple[tuple, dict[str, Any]]:
    embeddings = {name: value for name, value in kwargs.items() if name.endswith("embeds")}
    return args, kwargs | tree_map_only(Tensor, change, embeddings)


def _with_float32_outputs(_: nn.Module, args: tuple, output: object) -> object:
    return tree_map_only(Tensor, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, output)


def _refuse_training(model: nn.Module, _: tuple) -> None:
    if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("An optimized model cannot be trained. Train the original, and then call optimize again.")


def _forbid_saving(model: PreTrainedModel) -> None:
    """Of any part of it: an int8 layer has no weights that could be loaded again."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.save_pretrained = _refuse_saving
            module.push_to_hub = _refuse_saving
        if isinstance(module, Int8Linear):
            module.register_state_dict_pre_hook(_refuse_saving)


def _refuse_saving(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "An optimized model cannot be saved. Save the original and call optimize after loading it, or use "
        "`longconvert export --to onnx --precision int8`."
    )


def _faster_precisions(model: PreTrainedModel) -> list[str]:
    """Those that are worth their rounding, the fastest first, and then fp32."""
    seconds = time_linear_layers(model)
    fp32_seconds = seconds.pop("fp32")
    gains = {name: fp32_seconds / seconds[name] for name in sorted(seconds, key=seconds.__getitem__)}
    speeds = ", ".join(f"{name} {gain:.1f}x" for name, gain in gains.items())
    logger.info("Speed of the linear layers here, beside fp32: %s", speeds)
    return [name for name, gain in gains.items() if gain > LEAST_GAIN] + ["fp32"]


@torch.no_grad()
def time_linear_layers(model: PreTrainedModel) -> dict[str, float]:
    """For each precision that the device runs, the seconds for one linear layer of each of the model's shapes."""
    device = model.device
    seconds = {"fp32": 1e-9, "bf16": 1e-9}
    if runs_int8(device):
        seconds["int8"] = 1e-9
    weight_by_shape = {weight_of(layer).shape: weight_of(layer) for layer in repeated_layers(model).values()}
    for weight in weight_by_shape.values():
        weight = weight.float()
        tokens = torch.ones(256 if device.type == "cpu" else 4096, weight.shape[1], device=device)
        calls: dict[str, Any] = {
            "fp32": (linear, tokens, weight),
            "bf16": (nn.functional.linear, tokens.bfloat16(), weight.bfloat16()),
        }
        if "int8" in seconds:
            calls["int8"] = (Int8Linear(weight, None, tokens), tokens)
        # The precisions take turns and the best round counts, so that other work on the machine misleads less.
        best = dict.fromkeys(calls, math.inf)
        for _ in range(TIMING_ROUNDS):
            for name, call in calls.items():
                best[name] = min(best[name], _seconds(device, *call))
        for name in seconds:
            seconds[name] += best[name]
    return seconds


def _seconds(device: torch.device, function: Any, *inputs: Tensor) -> float:
    began = time.perf_counter()
    function(*inputs)
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - began
