"""A linear layer that multiplies in 8-bit integers, on oneDNN's kernel for x86 CPUs."""

import platform
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..backends.cpu.between import add_and_normalize, between, takes_widths
from ..backends.cpu.layer_end import LayerEnd

LIMIT_WITHOUT_VNNI = 63
USUAL_TOKENS = 1024  # In a call, for which oneDNN lays out the weights.


def runs_int8(device: torch.device) -> bool:
    return device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64") and _has_int8_operators()


@cache
def _has_int8_operators() -> bool:
    """They are not public, and torch has deprecated some of them."""
    try:
        Int8Linear(torch.ones(4, 4, device="cpu"), None, torch.eye(4, device="cpu"))(torch.eye(4, device="cpu"))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


def check_int8(device: torch.device) -> None:
    if not runs_int8(device):
        raise ValueError(
            f"int8 needs an x86 CPU and torch's quantized operators, which torch {torch.__version__} on this "
            f"{device.type} device does not offer. Choose another precision."
        )


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, [USUAL_TOKENS, weight.shape[1]])


def _product(tokens: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """uint8 tokens times int8 weights, summed exactly, then scaled for each output channel."""
    return torch.ops.onednn.qlinear_pointwise(
        tokens, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def weight_limit() -> int:
    """The largest weight that this CPU sums exactly. Without VNNI, pairs of products must fit in 16 bits."""
    with torch.device("cpu"):
        tokens = torch.full((64, 64), 255, dtype=torch.uint8)
        weight = torch.full((64, 64), 127, dtype=torch.int8)
        sums = _product(tokens, _pack(weight), torch.ones(64), torch.zeros(64, dtype=torch.long))
    return 127 if (sums == 64 * 255 * 127).all() else LIMIT_WITHOUT_VNNI


class Rounded(NamedTuple):
    """Tokens in 256 levels, each of which stands for `level * scale + minimum`."""

    levels: Tensor  # (tokens, inputs), in uint8.
    scaling: Tensor  # (tokens, 2): the scale and the minimum.


class Int8Linear(nn.Module):
    """Weights are scaled by output channel and inputs by token, so a token's result depends on that token alone.

    A few input channels of a Transformer are far larger than the rest, and would use up the 256 levels. So each channel
    is first centred and narrowed, and the weights and the bias make up for it (Xiao et al. 2023, SmoothQuant).

    Args:
        weight: (outputs, inputs), with inputs a multiple of 4.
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
        mean = sample.mean(0)
        spread = sample.std(0, correction=0)
        widths = (spread / spread.median().clamp(min=1e-12)).clamp(1, 1e4).sqrt()
        widened = weight * widths
        scales = widened.abs().amax(1).clamp(min=1e-12) / (limit or weight_limit())
        levels = (widened / scales[:, None]).round()
        buffers = {
            "weight": levels.to(torch.int8).contiguous(),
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
        return project([self], hidden)[0]

    def round(self, tokens: Tensor) -> Rounded:
        """(tokens, inputs), contiguous and in float32, as the product takes them."""
        if takes_widths(self.in_features):
            rounded, arguments = self.empty_input(len(tokens))
            between(tokens, **arguments)
            return rounded
        smooth = torch.addcmul(self.shift, tokens, self.narrowing) if self.smooths else tokens
        rows = torch.ops.quantized.embedding_bag_byte_prepack(smooth)  # Each ends with its scale and its minimum.
        return Rounded(rows[:, : self.in_features].contiguous(), rows.view(torch.float32)[:, -2:].contiguous())

    def multiply(self, rounded: Rounded) -> Tensor:
        """The layer's output, (tokens, outputs)."""
        sums = self.integer_sums(rounded)
        if takes_widths(self.out_features):
            between(sums, **self.unscaling(rounded), output=sums)
            return sums
        scale, minimum = rounded.scaling.split(1, dim=1)
        return torch.addcmul(self.bias, sums, scale, out=sums).addcmul_(minimum, self.sums)

    def integer_sums(self, rounded: Rounded) -> Tensor:
        return _product(rounded.levels, self.packed, self.scales, self.zeros)

    def unscaling(self, rounded: Rounded) -> dict[str, Any]:
        """The arguments with which `between` makes the layer's output of `integer_sums`."""
        return {"scaling": rounded.scaling, "weight_sums": self.sums, "bias": self.bias}

    def empty_input(self, count: int) -> tuple[Rounded, dict[str, Any]]:
        """Room for so many rounded tokens, and the arguments with which `between` fills it."""
        rounded = Rounded(
            self.bias.new_empty(count, self.in_features, dtype=torch.uint8), self.bias.new_empty(count, 2)
        )
        smoothing = {"narrowing": self.narrowing, "shift": self.shift} if self.smooths else {}
        return rounded, {"levels": rounded.levels, "next_scaling": rounded.scaling, **smoothing}

    def rounds_like(self, other: "Int8Linear") -> bool:
        return torch.equal(self.shift, other.shift) and torch.equal(self.narrowing, other.narrowing)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def __getstate__(self) -> dict[str, Any]:
        """The packed weights are in a layout of this CPU's own, which cannot be copied."""
        return super().__getstate__() | {"packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.packed = _pack(self.weight)


def project(layers: Sequence[Int8Linear], hidden: Tensor) -> list[Tensor]:
    """The outputs of layers that round their input alike, which is then rounded once."""
    rounded = layers[0].round(_as_rows(hidden, layers[0]))
    return [layer.multiply(rounded).view(*hidden.shape[:-1], layer.out_features) for layer in layers]


def finish_layer(end: LayerEnd, attended: Tensor, hidden: Tensor) -> Tensor:
    """All that follows a layer's attention, where its three linear layers are in int8."""
    mix, mix_norm, widen, narrow, narrow_norm = end
    residual = _as_rows(hidden, widen)
    rounded = mix.round(_as_rows(attended, mix))

    mixed = mix.integer_sums(rounded)
    rounded_mixed, rounding = widen.empty_input(len(mixed))
    between(mixed, **mix.unscaling(rounded), **add_and_normalize(residual, mix_norm), output=mixed, **rounding)

    rounded_wide, rounding = narrow.empty_input(len(mixed))
    between(widen.integer_sums(rounded_mixed), **widen.unscaling(rounded_mixed), has_gelu=True, **rounding)

    output = narrow.integer_sums(rounded_wide)
    between(output, **narrow.unscaling(rounded_wide), **add_and_normalize(mixed, narrow_norm), output=output)
    return output.view(hidden.shape)


def _as_rows(hidden: Tensor, layer: Int8Linear) -> Tensor:
    """The C code reads memory as it finds it, so a copy that was cast or moved must not reach it."""
    if layer.bias.dtype != torch.float32 or not (layer.bias.is_cpu and hidden.is_cpu):
        raise ValueError("An int8 model runs on the CPU and in float32. Move or cast the original, and optimize that.")
    return hidden.detach().reshape(-1, layer.in_features).float().contiguous()
