"""Calls the attention kernel, as one differentiable function."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...modeling.attention.kernel import Kernel
from .library import WIDEST_VECTOR, addresses, fields, run
from .ranges import Ranges

LEAST_TILES_IN_A_PART = 8  # Each part copies the keys of its windows again.


class Attention(ctypes.Structure):
    """As in task.h."""

    _fields_ = [
        *fields(ctypes.c_void_p, "query key value"),
        *fields(ctypes.c_int64, "query_stride key_stride value_stride"),
        *fields(ctypes.c_void_p, "output logsumexp grad_output grad_query grad_key grad_value seeds"),
        *fields(ctypes.c_void_p, "queries keys bounds counts"),
        *fields(ctypes.c_int64, "sequences tiles slots ranges random_ranges tokens heads size is_bf16 parts rounds"),
        *fields(ctypes.c_double, "scale random_bias dropout"),
        *fields(ctypes.c_int64, "tasks_taken out_of_memory"),
    ]


def attend_ranges(
    query: Tensor, key: Tensor, value: Tensor, given: Tensor, ranges: Ranges, kernel: Kernel, rounds: bool = False
) -> Tensor:
    """Attention over (tokens, heads, head size). The global tokens get the `given` outputs, and padding gets zeros.

    Writing those in afterwards would take a second copy of the output, which the backward pass keeps. With `rounds`,
    the forward pass multiplies in 16-bit integers.
    """
    size = query.shape[2]
    if size % WIDEST_VECTOR:
        padded = [functional.pad(part, (0, -size % WIDEST_VECTOR)).contiguous() for part in (query, key, value, given)]
        return _RangeAttention.apply(*padded, ranges, kernel, rounds)[..., :size]
    states = [part if part.stride()[1:] == (size, 1) else part.contiguous() for part in (query, key, value)]
    return _RangeAttention.apply(*states, given, ranges, kernel, rounds)


class _RangeAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, given: Tensor, ranges: Ranges, kernel: Kernel, rounds: bool
    ) -> Tensor:
        tokens, heads, _ = query.shape
        seeds = None
        if kernel.dropout:  # torch draws them, so its seed and gradient checkpointing hold.
            seeds = torch.randint(-(2**31), 2**31, (2, heads, tokens), dtype=torch.int32, device="cpu")
        output = query.new_empty(query.shape).index_fill_(0, ranges.others, 0)
        logsumexp = query.new_empty(heads, tokens, dtype=torch.float32) if any(ctx.needs_input_grad) else None
        threads = torch.get_num_threads()
        parts = min(threads // math.gcd(threads, heads), -(-ranges.queries.shape[1] // LEAST_TILES_IN_A_PART))
        tensors = {"output": output, "logsumexp": logsumexp, "seeds": seeds}
        _launch(query, key, value, ranges, kernel, tensors, parts=parts, rounds=rounds)
        output[ranges.global_tokens] = given.to(output.dtype)
        ctx.save_for_backward(query, key, value, output, logsumexp, seeds)
        ctx.ranges = ranges
        ctx.kernel = kernel
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, logsumexp, seeds = ctx.saved_tensors
        ranges = ctx.ranges
        # Each part sums the keys' gradients in memory of its own, so there are parts only where threads would idle.
        sequences, tiles, _ = ranges.queries.shape
        parts = min(max(1, torch.get_num_threads() // (sequences * query.shape[1])), -(-tiles // LEAST_TILES_IN_A_PART))
        grad_query = query.new_empty(query.shape).index_fill_(0, ranges.others, 0)
        grad_key, grad_value = (query.new_empty(parts, *query.shape).index_fill_(1, ranges.others, 0) for _ in range(2))
        tensors = {"output": output, "logsumexp": logsumexp, "seeds": seeds, "grad_output": grad_output.contiguous()}
        tensors |= {"grad_query": grad_query, "grad_key": grad_key, "grad_value": grad_value}
        _launch(query, key, value, ranges, ctx.kernel, tensors, parts=parts)
        grad_key, grad_value = (sums.sum(0) if parts > 1 else sums[0] for sums in (grad_key, grad_value))
        return grad_query, grad_key, grad_value, grad_output[ranges.global_tokens], None, None, None


def _launch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ranges: Ranges,
    kernel: Kernel,
    tensors: dict[str, Tensor | None],
    parts: int,
    rounds: bool = False,
) -> None:
    tokens, heads, size = query.shape
    sequences, tiles, range_count = ranges.bounds.shape[:3]
    job = Attention(
        **addresses(query=query, key=key, value=value, **tensors),
        **addresses(queries=ranges.queries, keys=ranges.keys, bounds=ranges.bounds, counts=ranges.counts),
        query_stride=query.stride(0),
        key_stride=key.stride(0),
        value_stride=value.stride(0),
        sequences=sequences,
        tiles=tiles,
        slots=ranges.keys.shape[1],
        ranges=range_count,
        random_ranges=ranges.random_ranges,
        tokens=tokens,
        heads=heads,
        size=size,
        is_bf16=query.dtype == torch.bfloat16,
        parts=parts,
        rounds=rounds,
        scale=kernel.scale,
        random_bias=kernel.random_bias,
        dropout=kernel.dropout,
    )
    run("attend", job, tasks=sequences * heads * parts)
    if job.out_of_memory:
        raise MemoryError("There is not enough memory for the attention's keys and values.")
