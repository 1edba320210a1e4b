"""The stack of layers, and the layers of the families that are laid out as BERT is."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from .attention.layout import Layout, make_layout
from .attention.packing import packed
from .attention.projections import OUR_HOOKS, is_plain_linear
from .attention.self_attention import SparseSelfAttention

FEED_FORWARD_TOKENS = 1024
# These libraries' hooks gather weights, or record outputs only when those are asked for.
LIBRARIES_WITH_HARMLESS_HOOKS = ("transformers.", "torch.distributed.", "deepspeed.", OUR_HOOKS)


def is_watched(modules: Iterable[nn.Module]) -> bool:
    """Whether someone's hook may look at the states inside these modules, and expect them to have the usual shape."""
    for outer in modules:
        for module in outer.modules():
            for hooks in (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks):
                for hook in hooks.values():
                    if not getattr(hook, "__module__", "").startswith(LIBRARIES_WITH_HARMLESS_HOOKS):
                        return True
    return False


class PacksTokens:
    """For the module that runs an encoder's layers: on the batch without its padding, where nobody can tell."""

    config: PreTrainedConfig
    modules: Callable[..., Iterator[nn.Module]]
    children: Callable[..., Iterator[nn.Module]]
    unpacks_hidden_states = False  # Whether it collects the layers' outputs itself, and unpacks them.

    def choose_layout(self, mask: Tensor, kwargs: dict[str, Any]) -> Layout:
        """What each layer gets in the signed mask's place. It takes the model's layout out of the call's keywords."""
        # Some stock models pass no keywords on.
        layout = kwargs.pop("layout", None) or make_layout(mask[:, 0, 0], self.config.current_settings())
        attention = next(module for module in self.modules() if isinstance(module, SparseSelfAttention))
        if self.needs_usual_shapes(kwargs) or not (layout.padded or attention.sequences_apart):
            return layout
        return layout if is_watched(self.children()) else packed(layout, attention.sequences_apart)

    def needs_usual_shapes(self, kwargs: dict[str, Any]) -> bool:
        """Whether the model is being compiled, or outputs are asked for that Transformers takes from each layer."""
        names = ["output_attentions"] if self.unpacks_hidden_states else ["output_attentions", "output_hidden_states"]
        for name in names:
            flag = kwargs.get(name)
            if flag is None:
                flag = getattr(self.config, name)
            if flag is not None and flag is not False:
                return True
        return torch.compiler.is_compiling()


class PlainStack(PacksTokens, nn.Module):
    """For the families whose stock encoder only runs its layers in turn."""

    def __init__(self, config: PreTrainedConfig, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.config = config
        self.layer = nn.ModuleList(layers)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor, **kwargs: Any
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        layout = self.choose_layout(attention_mask, kwargs)
        hidden = layout.pack(hidden_states)
        for layer in self.layer:
            hidden = layer(hidden, layout, output_attentions=kwargs.get("output_attentions", False))
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=layout.as_output(layout.unpack(hidden)))


class LongBertStyleLayer:
    """For the stock layers that are laid out as BERT's is."""

    attention: Any
    intermediate: Any
    output: Any
    training: bool
    index_argument = "layer_idx"

    def __init__(self, config: PreTrainedConfig, layer_idx: int) -> None:
        super().__init__(config, **{self.index_argument: layer_idx})  # type: ignore[call-arg]
        self.attention.self = SparseSelfAttention(config, layer_idx)
        self.chunk_size_feed_forward = 0

    @classmethod
    def stack(cls: Any, config: PreTrainedConfig) -> PlainStack:
        return PlainStack(config, (cls(config, index) for index in range(config.num_hidden_layers)))

    def forward(self, hidden_states: Tensor, attention_mask: Layout, **kwargs: Any) -> Tensor:
        if not finishes_in_slices(self, hidden_states):
            return super().forward(hidden_states, attention_mask, **kwargs)  # type: ignore[misc]
        attended, _ = self.attention.self(hidden_states, attention_mask, **kwargs)
        return in_slices(self.finish, attended, hidden_states)

    def finish(self, attended: Tensor, hidden: Tensor) -> Tensor:
        """All that follows the attention."""
        return self.feed_forward_chunk(self.attention.output(attended, hidden))

    def feed_forward_chunk(self, attention_output: Tensor) -> Tensor:
        # Only a plain layer can be called again: a sharded one has let its weights go, and an adapter has dropout.
        if self.training and attention_output.shape[1] > FEED_FORWARD_TOKENS and is_plain_linear(self.output.dense):
            return in_slices(self._lean_feed_forward, attention_output)
        return in_slices(super().feed_forward_chunk, attention_output)  # type: ignore[misc]

    def _lean_feed_forward(self, hidden: Tensor) -> Tensor:
        """The stock arithmetic, but the wide activations are computed again in the backward pass and not stored.

        The second product is not repeated: recomputation stops once its input is there.
        """
        wide = self.intermediate.dense(hidden)
        narrow = checkpoint(self._activate_and_narrow, wide, use_reentrant=False)
        return self.output.LayerNorm(self.output.dropout(narrow) + hidden)

    def _activate_and_narrow(self, wide: Tensor) -> Tensor:
        return self.output.dense(self.intermediate.intermediate_act_fn(wide))


def finishes_in_slices(layer: Any, hidden: Tensor) -> bool:
    """Whether all that follows attention should run slice by slice, so that each slice stays in a CPU's caches."""
    if torch.compiler.is_compiling() or layer.training or hidden.requires_grad or hidden.device.type != "cpu":
        return False
    return not is_watched(layer.children())


def in_slices(function: Callable[..., Tensor], hidden: Tensor, *others: Tensor) -> Tensor:
    """Apply a function of single tokens to long inputs slice by slice, so that its wide middle stays small."""
    # Under ZeRO-3 each call of a module gathers its weights, so every process must make the same calls.
    if torch.compiler.is_compiling() or hidden.shape[1] <= FEED_FORWARD_TOKENS or is_deepspeed_zero3_enabled():
        return function(hidden, *others)
    size = FEED_FORWARD_TOKENS if hidden.device.type == "cpu" else 16 * FEED_FORWARD_TOKENS
    count = math.ceil(hidden.shape[1] / size)
    if count == 1:
        return function(hidden, *others)
    slices = [tensor.chunk(count, dim=1) for tensor in (hidden, *others)]
    return torch.cat([function(*arguments) for arguments in zip(*slices, strict=True)], dim=1)
