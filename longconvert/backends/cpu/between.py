"""Calls the pass that lies between two products of a layer."""

import ctypes
from typing import Any

from torch import Tensor, nn

from . import library
from .library import WIDEST_VECTOR, addresses, fields, run

TOKENS_IN_A_TASK = 16  # As in between.c.
ROWS = ("input", "residual", "output", "levels")
SCALINGS = ("scaling", "next_scaling")


class Between(ctypes.Structure):
    """As in between.c."""

    _fields_ = [
        *fields(ctypes.c_void_p, "input scaling weight_sums bias"),
        *fields(ctypes.c_int64, "has_gelu"),
        *fields(ctypes.c_void_p, "residual norm_weight norm_bias"),
        *fields(ctypes.c_double, "epsilon"),
        *fields(ctypes.c_void_p, "output levels next_scaling narrowing shift"),
        *fields(ctypes.c_int64, "tokens width tasks_taken"),
    ]


def takes_widths(*widths: int) -> bool:
    return library.library() is not None and all(width % WIDEST_VECTOR == 0 for width in widths)


def between(states: Tensor, has_gelu: bool = False, epsilon: float = 0.0, **tensors: Tensor) -> None:
    """Take (tokens, width) through the steps whose tensors are given. between.c names them, with their shapes."""
    tokens, width = states.shape
    for name, tensor in {"input": states, **tensors}.items():
        shape = (tokens, width) if name in ROWS else (tokens, 2) if name in SCALINGS else (width,)
        if tensor.shape != shape or not tensor.is_contiguous():  # The C code would read past it.
            raise ValueError(f"The {name} must be contiguous and shaped {shape}; got {tuple(tensor.shape)}.")
    job = Between(**addresses(input=states, **tensors), has_gelu=has_gelu, epsilon=epsilon, tokens=tokens, width=width)
    run("between", job, tasks=tokens // TOKENS_IN_A_TASK)


def add_and_normalize(residual: Tensor, norm: nn.LayerNorm) -> dict[str, Any]:
    """The arguments of `between` for that step."""
    return {"residual": residual, "norm_weight": norm.weight, "norm_bias": norm.bias, "epsilon": norm.eps}
