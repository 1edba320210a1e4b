"""Launches the Triton kernels, as one differentiable function."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ...modeling.attention.kernel import Kernel
from . import kernels
from .blocks import BlockTable, Pairs

SMALLEST_PRODUCT = 16  # Triton multiplies no smaller matrices.

Seeds = tuple[Tensor | None, Tensor | None]  # For dropout: the queries' and the keys'.


class LaunchOptions(NamedTuple):
    block: int  # The queries, and the keys, in a block.
    num_warps: int
    num_stages: int
    precision: str  # Of products in float32.


def launch_options(capability: tuple[int, int], dtype: torch.dtype, head_size: int) -> LaunchOptions:
    """The largest blocks that fit a GPU's shared memory, and its registers without spilling.

    `scripts/kernel_resources.py` compiles each choice and shows what it uses.
    """
    is_wide = head_size > 64
    if capability < (8, 0):  # Triton uses no tensor cores there.
        return LaunchOptions(block=16 if is_wide else 32, num_warps=8, num_stages=1, precision="ieee")
    if dtype == torch.float32:  # Three products in TF32 have float32's precision, on tensor cores.
        if 32 < head_size <= 64:
            return LaunchOptions(block=32, num_warps=8, num_stages=1, precision="tf32x3")
        return LaunchOptions(block=16, num_warps=4, num_stages=1, precision="tf32x3")
    is_small = is_wide or capability < (9, 0)  # Before Hopper, blocks of 64 leave no register to spare.
    return LaunchOptions(block=32 if is_small else 64, num_warps=4, num_stages=2, precision="ieee")


def options_for(query: Tensor) -> LaunchOptions:
    """Triton's interpreter, on a CPU, takes an H100's options for half precision, since large blocks run fastest."""
    if not query.is_cuda:
        return launch_options((9, 0), torch.float16, query.shape[2])
    return launch_options(torch.cuda.get_device_capability(query.device), query.dtype, query.shape[2])


def attend_blocks(
    query: Tensor, key: Tensor, value: Tensor, table: BlockTable, kernel: Kernel, seeds: Seeds | None = None
) -> Tensor:
    """Attention over (tokens, heads, head size). Queries in no block get zeros. By default `seeds` are drawn."""
    seeds = (seeds or (dropout_seeds(query), dropout_seeds(key))) if kernel.dropout else (None, None)
    query, key, value = map(_with_contiguous_heads, (query, key, value))
    return _BlockAttention.apply(query, key, value, table, kernel, seeds)


def _with_contiguous_heads(states: Tensor) -> Tensor:
    return states if states.stride()[1:] == (states.shape[2], 1) else states.contiguous()


def dropout_seeds(states: Tensor) -> Tensor:
    """A random word for each head and token. torch draws them, so its seed and gradient checkpointing hold."""
    tokens, heads, _ = states.shape
    return torch.randint(-(2**31), 2**31, (heads, tokens), dtype=torch.int32, device=states.device)


def is_kept(query_seeds: Tensor, key_seeds: Tensor, dropout: float) -> Tensor:
    """The kernels' `_is_kept`, in torch."""
    word = 2**32
    state = (query_seeds ^ key_seeds).long() * 0x85EBCA6B % word
    return (state ^ (state >> 16)) * (0xC2B2AE35 - word) % word >= int(dropout * word)


class _BlockAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, table: BlockTable, kernel: Kernel, seeds: Seeds
    ) -> Tensor:
        inputs = (query, key, value, *seeds)
        output = query.new_zeros(query.shape)
        logsumexp = query.new_empty(query.shape[1], len(query), dtype=torch.float32)
        _launch(kernels.forward, table.by_query, kernel, *inputs, output, logsumexp)
        ctx.save_for_backward(*inputs, output, logsumexp)
        ctx.table = table
        ctx.kernel = kernel
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output, logsumexp = ctx.saved_tensors
        grad_query, grad_key, grad_value = (states.new_zeros(states.shape) for states in inputs[:3])
        delta = torch.empty_like(logsumexp)
        shared = (logsumexp, grad_output.contiguous(), delta)
        _launch(kernels.backward_queries, ctx.table.by_query, ctx.kernel, *inputs, output, *shared, grad_query)
        _launch(kernels.backward_keys, ctx.table.by_key, ctx.kernel, *inputs, *shared, grad_key, grad_value)
        return grad_query, grad_key, grad_value, None, None, None


def _launch(function: Any, pairs: Pairs, kernel: Kernel, *tensors: Any) -> None:
    """Run one of the kernels over all blocks and heads. `tensors` are the query, key, value and seeds, then its own."""
    query, key, value, query_seeds, key_seeds, *others = tensors
    if not len(pairs.partners):
        return
    _, heads, head_size = query.shape
    options = options_for(query)
    with torch.cuda.device_of(query):
        function[len(pairs.blocks), heads](
            *(query, key, value, query.stride(0), key.stride(0), value.stride(0), len(query), len(key)),
            *(pairs.blocks, pairs.starts, pairs.partners, pairs.allowed, pairs.is_random),
            *(float(kernel.scale), float(kernel.random_bias), float(kernel.dropout), query_seeds, key_seeds),
            *others,
            HEAD_SIZE=head_size,
            PADDED_SIZE=max(SMALLEST_PRODUCT, triton.next_power_of_2(head_size)),
            BLOCK=options.block,
            PRECISION=options.precision,
            num_warps=options.num_warps,
            num_stages=options.num_stages,
            enable_fp_fusion=True,
        )
