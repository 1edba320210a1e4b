"""The linear layers' products in float32 on a CPU, on the faster of the two libraries inside torch.

torch takes MKL, which is the faster on Intel's processors. On AMD's, oneDNN is nearly twice as fast. The choice follows
the processor's maker and not a timing, so that every run on a machine rounds alike.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FEWEST_TOKENS = 16  # oneDNN rearranges the weights at each call, which fewer tokens do not repay.
LONGEST_STRIDE = 1024  # It reads a transposed matrix in place, but slowly if the rows are longer than this.


@cache
def prefers_onednn() -> bool:
    processor = torch.cpu.get_capabilities()
    is_amd = "AMD" in processor.get("cpu_name", "") or processor.get("sse4a", False)
    return is_amd and torch.backends.mkl.is_available() and has_onednn()


def has_onednn() -> bool:
    """Whether torch has the operator, which is not public."""
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def use_fastest_products(model: nn.Module) -> None:
    """Send the products of a model's linear layers through `linear`, where that changes anything.

    A hook marks each layer's input. The layers keep their type, by which quantizers such as bitsandbytes find them.
    """
    if prefers_onednn():
        for module in model.modules():
            if type(module) is nn.Linear and _mark_input not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(_mark_input)


def _mark_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
    if torch.compiler.is_compiling() or len(inputs) != 1 or not _suits_onednn(inputs[0]):
        return None
    return (inputs[0].as_subclass(_LinearInput),)


class _LinearInput(Tensor):
    """In `functional.linear` it takes our `linear`. In all else it is a plain tensor, and so are the results."""

    @classmethod
    def __torch_function__(cls, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.linear and type(args[0]) is cls:
            return linear(args[0].as_subclass(Tensor), *args[1:], **kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


def linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`."""
    weights = (weight,) if bias is None else (weight, bias)
    if not (_suits_onednn(hidden) and all(is_plain(tensor, torch.float32) for tensor in weights)):
        return functional.linear(hidden, weight, bias)
    if not torch.is_grad_enabled():
        return onednn_linear(hidden, weight, bias)
    # The graph is made first: gradient checkpointing stops once the inputs are saved, and so can skip the product.
    output = _LinearGraph.apply(hidden, weight, bias)
    with torch.no_grad():
        output.data = onednn_linear(hidden, weight, bias)
    return output


def _suits_onednn(hidden: Tensor) -> bool:
    if not (prefers_onednn() and torch.backends.mkldnn.enabled and is_plain(hidden, torch.float32)):
        return False
    return hidden.numel() >= FEWEST_TOKENS * hidden.shape[-1] > 0 and not torch.is_autocast_enabled("cpu")


def is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Whether a tensor is just numbers in the CPU's memory. Sharding, tracing and torch.func need torch's operators."""
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
        return False
    is_ordinary = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_ordinary and tensor.is_cpu and tensor.dtype == dtype


def onednn_linear(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (weight.T.is_contiguous() and len(weight) <= LONGEST_STRIDE):
        weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(hidden.contiguous(), weight, bias, "none", [], "")


class _LinearGraph(torch.autograd.Function):
    """The gradients of a linear layer. Its output is left for the caller to fill."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        for_hidden, for_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(hidden if for_weight else None, weight if for_hidden else None)
        return hidden.new_empty(*hidden.shape[:-1], len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors
        for_hidden, for_weight, for_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, gradient.shape[-1])  # (tokens, outputs)
        return (
            linear(gradient, weight.T) if for_hidden else None,
            linear(rows.T, hidden.reshape(len(rows), -1).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
