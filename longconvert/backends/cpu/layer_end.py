"""All that follows the attention in a layer laid out as BERT's or DistilBERT's, with one pass between its products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from ...modeling.attention.projections import is_plain_linear
from ..products import is_plain, linear
from .between import add_and_normalize, between, takes_widths

KNOWN_LIBRARIES = ("torch.nn.", "transformers.", "longconvert.")


class LayerEnd(NamedTuple):
    """mix, add and normalize; widen, GELU, narrow, add and normalize."""

    mix: Any
    mix_norm: nn.LayerNorm
    widen: Any
    narrow: Any
    narrow_norm: nn.LayerNorm

    @property
    def linear_layers(self) -> tuple[Any, ...]:
        return self.mix, self.widen, self.narrow


def layer_end(layer: Any) -> LayerEnd | None:
    """The parts of a layer that has `finish`. None without the C code, or where that would not do what they do."""
    for module in layer.modules():  # Someone may have added an adapter, or left dropout on.
        if module.training or "forward" in vars(module) or not type(module).__module__.startswith(KNOWN_LIBRARIES):
            return None
    if hasattr(layer, "ffn"):
        ffn = layer.ffn
        activation = ffn.activation
        end = LayerEnd(layer.attention.out_lin, layer.sa_layer_norm, ffn.lin1, ffn.lin2, layer.output_layer_norm)
    else:
        first, last = layer.attention.output, layer.output
        activation = layer.intermediate.intermediate_act_fn
        end = LayerEnd(first.dense, first.LayerNorm, layer.intermediate.dense, last.dense, last.LayerNorm)
    is_usual = type(activation) is GELUActivation and type(end.mix_norm) is type(end.narrow_norm) is nn.LayerNorm
    if not is_usual or not takes_widths(*(getattr(part, "out_features", 1) for part in end.linear_layers)):
        return None
    tensors = [*(part.bias for part in end), end.mix_norm.weight, end.narrow_norm.weight]
    return end if all(is_plain(tensor, torch.float32) and tensor.is_contiguous() for tensor in tensors) else None


def fused(finish: Callable[[nn.Module, Tensor, Tensor], Tensor]) -> Callable[[nn.Module, Tensor, Tensor], Tensor]:
    """A layer's `finish`, but on the C code for inference in float32."""

    def fused_finish(layer: nn.Module, attended: Tensor, hidden: Tensor) -> Tensor:
        in_float32 = is_plain(attended, torch.float32) and is_plain(hidden, torch.float32)
        may_fuse = in_float32 and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        end = layer_end(layer) if may_fuse else None
        if end is None or not all(map(is_plain_linear, end.linear_layers)):
            return finish(layer, attended, hidden)
        residual = hidden.flatten(0, -2).contiguous()
        mixed = linear(attended.flatten(0, -2), end.mix.weight)
        between(mixed, bias=end.mix.bias, **add_and_normalize(residual, end.mix_norm), output=mixed)
        wide = linear(mixed, end.widen.weight)
        between(wide, bias=end.widen.bias, has_gelu=True, output=wide)
        output = linear(wide, end.narrow.weight)
        between(output, bias=end.narrow.bias, **add_and_normalize(mixed, end.narrow_norm), output=output)
        return output.view(hidden.shape)

    return fused_finish
