"""A linear layer that multiplies in 8-bit integers, on oneDNN's kernel for x86 CPUs."""

import platform
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

TRAILER = 8  # torch's quantizer ends each token with its scale and its minimum, as two float32.
LIMIT_WITHOUT_VNNI = 63
TOKENS_PER_THREAD = 256  # So many at a time stay in a core's caches from one step to the next.


def runs_int8(device: torch.device) -> bool:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and on_x86 and torch.backends.mkldnn.is_available()


def check_int8(device: torch.device) -> None:
    if not runs_int8(device):
        raise ValueError(f"int8 needs an x86 CPU, which this {device.type} device is not. Choose another precision.")


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, [TOKENS_PER_THREAD, weight.shape[1]])


def _product(tokens: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """uint8 tokens times int8 weights, summed exactly, then scaled for each output channel."""
    return torch.ops.onednn.qlinear_pointwise(
        tokens, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def weight_limit() -> int:
    """The largest weight that this CPU sums exactly. Without VNNI, pairs of products must fit in 16 bits."""
    tokens, weight = torch.full((64, 64), 255, dtype=torch.uint8), torch.full((64, 64), 127, dtype=torch.int8)
    sums = _product(tokens, _pack(weight), torch.ones(64), torch.zeros(64, dtype=torch.long))
    return 127 if (sums == 64 * 255 * 127).all() else LIMIT_WITHOUT_VNNI


class Int8Linear(nn.Module):
    """Weights are scaled by output channel and inputs by token, so a token's result depends on that token alone.

    A few input channels of a Transformer are far larger than the rest, and would use up the 256 levels. So each channel
    is first centred and narrowed, and the weights and the bias make up for it (Xiao et al. 2023, SmoothQuant).

    Args:
        weight: (outputs, inputs).
        bias: (outputs,), or None.
        sample: Typical inputs, (tokens, inputs).
        limit: The largest integer weight. By default the largest that this CPU takes.
    """

    weight: Tensor
    scales: Tensor
    zeros: Tensor
    sums: Tensor
    bias: Tensor
    narrowing: Tensor
    shift: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None, sample: Tensor, limit: int | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        # The wide middle of a feed-forward block has no such channels, and there the extra step would cost most.
        self.smooths = self.in_features <= self.out_features
        sample = sample if self.smooths else torch.zeros_like(sample)
        mean, spread = sample.mean(0), sample.std(0, correction=0)
        widths = (spread / spread.median().clamp(min=1e-12)).clamp(1, 1e4).sqrt()
        widened = weight * widths
        scales = widened.abs().amax(1).clamp(min=1e-12) / (limit or weight_limit())
        levels = (widened / scales[:, None]).round()
        buffers = {
            "weight": functional.pad(levels, (0, TRAILER)).to(torch.int8),
            "scales": scales,
            "zeros": torch.zeros_like(scales, dtype=torch.long),
            "sums": levels.sum(1) * scales,
            "bias": functional.linear(mean, weight, bias),
            "narrowing": 1 / widths,
            "shift": -mean / widths,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.packed = _pack(self.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.detach().reshape(-1, self.in_features)
        output = tokens.new_empty(len(tokens), self.out_features)
        size = TOKENS_PER_THREAD * torch.get_num_threads()
        for part, result in zip(tokens.split(size), output.split(size), strict=True):
            smooth = torch.addcmul(self.shift, part, self.narrowing) if self.smooths else part
            levels = torch.ops.quantized.embedding_bag_byte_prepack(smooth.contiguous())
            scale, minimum = levels[:, -TRAILER:].flatten().clone().view(torch.float32).view(-1, 2).split(1, dim=1)
            sums = _product(levels, self.packed, self.scales, self.zeros)
            torch.addcmul(self.bias, sums, scale, out=result).addcmul_(minimum, self.sums)
        return output.view(*hidden.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def __getstate__(self) -> dict[str, Any]:
        """The packed weights are in a layout of this CPU's own, which cannot be copied."""
        return super().__getstate__() | {"packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.packed = _pack(self.weight)
