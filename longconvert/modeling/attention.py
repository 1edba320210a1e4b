"""The one attention module, which every family uses."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig
from transformers.utils import logging

from .flex import attend_flex
from .folding import are_clones, attend_folded, is_plain_linear
from .kernel import Kernel, RelativeBias, attend_tiles, gather, gather_queries, groups, scatter
from .linear import linear_attention, linear_weights
from .patterns import layer_patterns
from .plan import Plan, Tiles
from .settings import Settings

logger = logging.get_logger("transformers.longconvert")

Projected = tuple[Tensor, Tensor, Tensor]  # query, key and value, each (batch * tokens, heads, head size)


class SparseSelfAttention(nn.Module):
    """Longformer, BigBird, full or linear self-attention, at a cost linear in the length.

    Args:
        config: Gives `hidden_size`, `num_attention_heads`, the attention dropout and, if the model is converted,
            the settings.
        layer_idx: The layer, for settings that differ by layer and for BigBird's random blocks.
        **settings: Override the config's, such as `attention="bigbird"` or `window=128`.
    """

    # What a family changes in a subclass.
    projection_names: tuple[str, ...] = ("query", "key", "value")
    dropout_field = "attention_probs_dropout_prob"
    tile_size = 64

    def __init__(self, config: PreTrainedConfig, layer_idx: int = 0, **settings: Any) -> None:
        super().__init__()
        self.config, self.layer_idx = config, layer_idx
        self.settings = Settings.from_saved((getattr(config, "longconvert", None) or {}) | Settings.given(settings))
        self.num_heads = config.num_attention_heads
        if config.hidden_size % self.num_heads:
            raise ValueError(f"The hidden size {config.hidden_size} is not a multiple of the {self.num_heads} heads.")
        self.head_size = config.hidden_size // self.num_heads
        self.scaling = self.head_size**-0.5
        self.dropout = nn.Dropout(getattr(config, self.dropout_field, 0.0))
        for name in self.projection_names:
            self.add_module(name, nn.Linear(config.hidden_size, config.hidden_size))
            if self.settings.global_projections:
                self.add_module(f"{name}_global", nn.Linear(config.hidden_size, config.hidden_size))

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None, output_attentions: bool = False, **_: Any
    ) -> tuple[Tensor, Tensor | None]:
        """Attend.

        Args:
            hidden_states: (batch, tokens, hidden size).
            attention_mask: (batch, tokens) or (batch, 1, 1, tokens): negative for padding, 0 for local and
                positive for global tokens. By default every token is local.
            output_attentions: Also return the weights before dropout, as dense (batch, heads, tokens, tokens) maps.

        Returns:
            The output, shaped like `hidden_states` and zero on padding, and the weights or None.
        """
        return self.attend(hidden_states, attention_mask, output_attentions)

    @torch.compiler.disable  # The plan depends on the mask's values, and the work is in fused kernels already.
    def attend(
        self,
        hidden: Tensor,
        mask: Tensor | None,
        output_attentions: bool = False,
        relative: RelativeBias | None = None,
        layer: int | None = None,
        cache: Any = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`forward`, with what some families add: a relative bias, the depth of a shared module, or a cache."""
        layer = self.layer_idx if layer is None else layer
        projected = self.project(hidden, cache)
        plan = self.plan(hidden, mask, projected)
        kernel = Kernel(self.scaling, self.dropout.p if self.training else 0.0, self.settings.random_bias, relative)
        if self.settings.attention == "linear":
            query, key, value = (self._by_row(tokens, plan) for tokens in projected)
            output = linear_attention(query, key, value, plan.real).transpose(1, 2)
        else:
            output = self._local_queries(projected, plan, kernel, layer)
            # Unused global projections still join the graph, since DistributedDataParallel waits for every gradient.
            if plan.has_globals or (self.settings.global_projections and self._may_learn()):
                tile = plan.global_tile(self.settings.causal)
                scatter(output, tile, self._global_queries(hidden, projected, plan, tile, kernel))
            output = output[:-1]
        weights = None
        if output_attentions:
            weights = hidden.new_zeros(len(projected[0]) + 1, plan.width, self.num_heads)
            for heads, queries, keys, values in self.connections(hidden, projected, plan, relative, layer):
                index = (queries[:, None, :, None], keys[:, None, None, :] % plan.width, heads[:, None, None])
                weights.index_put_(index, values.to(weights.dtype), accumulate=True)
            weights = weights[:-1].unflatten(0, hidden.shape[:2]).permute(0, 3, 1, 2)
        return output.reshape(hidden.shape), weights

    def project(self, hidden: Tensor, cache: Any = None) -> Projected:
        query, key, value = (self._by_head(getattr(self, name)(hidden)) for name in self.projection_names)
        return query, key, value

    def plan(self, hidden: Tensor, mask: Tensor | None, projected: Projected) -> Plan:
        if torch.jit.is_tracing():
            raise RuntimeError("torch.jit.trace would freeze one input's mask into the graph; use torch.export.")
        batch, width = hidden.shape[0], projected[1].shape[0] // hidden.shape[0]
        if mask is None:
            mask = hidden.new_zeros(batch, width)
        shapes = (batch, width), (batch, 1, 1, width)
        if not torch.compiler.is_exporting() and (mask.shape not in shapes or mask.dtype == torch.bool):
            raise ValueError(
                f"The mask must be signed (negative = masked, 0 = local, positive = global) and shaped "
                f"{shapes[0]} or {shapes[1]}; got {mask.dtype} {tuple(mask.shape)}."
            )
        return Plan.of(mask, past=width - hidden.shape[1] if self.settings.causal else 0)

    def _local_queries(self, projected: Projected, plan: Plan, kernel: Kernel, layer: int) -> Tensor:
        settings = self.settings
        plain = not (plan.exporting or kernel.relative or settings.causal)
        if plain and (settings.attention == "full" or plan.width <= settings.dense_up_to):
            return self._dense(projected, plan, kernel)
        flex = self._can_use_flex(plan, kernel)
        outputs, order = [], []
        for pattern, heads, tile_sets, (query, key, value), part in self._head_groups(projected, plan, kernel, layer):
            order += heads
            if flex:
                outputs.append(attend_flex(query, key, value, plan, pattern, tile_sets, settings, kernel.scale))
            else:
                outputs.append(attend_tiles(query, key, value, tile_sets, part))
        if len(outputs) == 1:
            return outputs[0]
        return torch.cat(outputs, dim=1)[:, [order.index(head) for head in range(self.num_heads)]]

    def _dense(self, projected: Projected, plan: Plan, kernel: Kernel) -> Tensor:
        """The shortcut for a batch in which every row gets full attention."""
        query, key, value = (self._by_row(tokens, plan) for tokens in projected)
        allowed = (plan.real | (plan.count == 0)[:, None])[:, None, None] if plan.padded else None
        output = functional.scaled_dot_product_attention(query, key, value, allowed, kernel.dropout, scale=kernel.scale)
        output = output.transpose(1, 2) * plan.real[..., None, None] if plan.padded else output.transpose(1, 2)
        return functional.pad(output.flatten(0, 1), (0, 0, 0, 0, 0, 1))

    def _head_groups(self, projected: Projected, plan: Plan, kernel: Kernel, layer: int) -> Iterator[tuple[Any, ...]]:
        """For each pattern of the layer: itself, its heads, its tiles, and those heads' projections and kernel."""
        patterns = layer_patterns(self.settings, layer, self.num_heads)
        tiles = plan.tiles(list(patterns), self.settings, self.tile_size)
        for (pattern, heads), tile_sets in zip(patterns.items(), tiles, strict=True):
            if len(patterns) == 1:
                yield pattern, heads, tile_sets, projected, kernel
            else:
                part = kernel.with_tables([table[heads] for table in kernel.tables])
                yield pattern, heads, tile_sets, [tokens[:, heads] for tokens in projected], part

    def _may_learn(self) -> bool:
        """Reentrant checkpointing runs first without gradients, and must draw the same dropout both times."""
        return self.training or torch.is_grad_enabled()

    def _can_use_flex(self, plan: Plan, kernel: Kernel) -> bool:
        if getattr(self.config, "_attn_implementation", None) != "flex_attention" or plan.past or plan.exporting:
            return False
        if kernel.dropout or kernel.relative or (torch.is_grad_enabled() and plan.real.device.type == "cpu"):
            logger.warning_once(
                "The FlexAttention backend has no attention dropout, no relative bias and no gradients on a CPU; "
                "this call uses SDPA."
            )
            return False
        return True

    def _global_queries(self, hidden: Tensor, projected: Projected, plan: Plan, tile: Tiles, kernel: Kernel) -> Tensor:
        """The outputs of the global tokens: (batch, heads, global tokens, head size)."""
        query = self._global_query(hidden, projected, tile)
        shared = self._shares_local_states(hidden, plan)
        if not (shared or plan.exporting or kernel.relative):
            key, value = (getattr(self, f"{name}_global") for name in self.projection_names[1:])
            if query.shape[2] < self.head_size and is_plain_linear(key) and is_plain_linear(value):
                return attend_folded(query, hidden, key, value, tile, kernel)
        keys, values = (self._global_states(hidden, projected, plan, which, shared) for which in (1, 2))
        return kernel(query, keys, values, tile)

    def _shares_local_states(self, hidden: Tensor, plan: Plan) -> bool:
        """Whether the global keys and values are the local ones. Until training they are, as a CPU can cheaply tell."""
        if not self.settings.global_projections:
            return True
        if plan.exporting or self._may_learn() or hidden.device.type != "cpu":
            return False
        if plan.width <= hidden.shape[2]:  # The weights to compare would be larger than the text.
            return False
        return all(
            are_clones(getattr(self, name), getattr(self, f"{name}_global")) for name in self.projection_names[1:]
        )

    def _global_query(self, hidden: Tensor, projected: Projected, tile: Tiles) -> Tensor:
        if not self.settings.global_projections:
            return gather_queries(projected[0], tile)
        states = gather_queries(hidden.flatten(0, 1)[:, None], tile)[:, 0]
        query = getattr(self, f"{self.projection_names[0]}_global")(states)
        return query.unflatten(-1, (self.num_heads, self.head_size)).transpose(1, 2)

    def _global_states(self, hidden: Tensor, projected: Projected, plan: Plan, which: int, shared: bool) -> Tensor:
        """The keys (1) or values (2) that global tokens see."""
        if shared:
            return self._by_row(projected[which], plan)
        return self._by_row(self._by_head(getattr(self, f"{self.projection_names[which]}_global")(hidden)), plan)

    def connections(
        self, hidden: Tensor, projected: Projected, plan: Plan, relative: RelativeBias | None, layer: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """The attention weights in pieces: heads, queries and keys as in `Tiles`, and (tiles, heads, Q, K) weights."""
        kernel = Kernel(self.scaling, 0.0, self.settings.random_bias, relative)
        every_head = torch.arange(self.num_heads, device=hidden.device)
        if self.settings.attention == "linear":
            query, key = (self._by_row(tokens, plan) for tokens in projected[:2])
            index = torch.arange(len(projected[0]), device=hidden.device).view(plan.batch, -1)
            for first in range(0, plan.width, 512):
                part = slice(first, first + 512)
                yield every_head, index[:, part], index, linear_weights(query, key, plan.real, part)
            return
        for _, heads, tile_sets, (query, key, _), group in self._head_groups(projected, plan, kernel, layer):
            for tiles in groups(tile_sets, key):
                weights = group.probabilities(gather_queries(query, tiles), gather(key, tiles.keys), tiles)
                yield every_head[heads], tiles.queries, tiles.keys, weights
        tile = plan.global_tile(self.settings.causal)
        query = self._global_query(hidden, projected, tile)
        key = self._global_states(hidden, projected, plan, 1, self._shares_local_states(hidden, plan))
        yield every_head, tile.queries, tile.keys, kernel.probabilities(query, key, tile)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.reshape(-1, self.num_heads, self.head_size)

    def _by_row(self, tokens: Tensor, plan: Plan) -> Tensor:
        return tokens.view(plan.batch, plan.width, self.num_heads, self.head_size).transpose(1, 2)
