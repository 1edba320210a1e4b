"""The SDPA back end: tiles on torch's scaled dot-product attention, at a cost linear in the length."""

from torch import Tensor
from torch.nn import functional

from .backend import AttentionInputs, HeadGroup, PaddedBackend, attend_by_group
from .band import attend_band, runs_band
from .kernel import attend_tiles, fused_attention, scatter
from .layout import Layout
from .linear import linear_attention
from .patterns import Pattern, SlidingWindow
from .plan import global_tiles, local_tiles, plan_layers


class TiledBackend(PaddedBackend):
    def attend_padded(self, inputs: AttentionInputs) -> Tensor:
        layout = inputs.layout
        projections = inputs.projections
        kernel = inputs.kernel
        if layout.settings.attention == "linear":
            query, key, value = map(layout.by_sequence, projections.local)
            output = linear_attention(query, key, value, layout.real, layout.settings.linear_window // 2, kernel.scale)
            return output.transpose(1, 2).flatten(0, 1)

        # The output has a spare token at the end, for the query slots that are not needed.
        if is_dense(layout) and not kernel.relative and kernel.is_fused(projections.hidden):
            output = _dense_attention(inputs)
            if not projections.global_layers and not _is_sharpened(inputs):
                return output  # Global tokens have attended as all others did.
            output = functional.pad(output, (0, 0, 0, 0, 0, 1))
        else:
            layout.cached("planned", lambda: self._plan(inputs))
            output = attend_by_group(inputs, self.attend_group)

        if inputs.needs_global_queries:
            tiles = global_tiles(layout)
            scatter(output, tiles, projections.attend_globally(layout, tiles, kernel, _shares_local_states(inputs)))
        return output[:-1]

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        """The local queries of some heads, with a spare token at the end. Another back end may override just this."""
        if isinstance(group.pattern, SlidingWindow) and runs_band(inputs.layout, group.pattern, group.kernel):
            return attend_band(group.query, group.key, group.value, inputs.layout, group.pattern.reach, group.kernel)
        tile_sets = local_tiles(inputs.layout, group.pattern, inputs.tile_size)
        return attend_tiles(group.query, group.key, group.value, tile_sets, group.kernel)

    def _plan(self, inputs: AttentionInputs) -> None:
        def needs_tiles(pattern: Pattern) -> bool:
            return not runs_band(inputs.layout, pattern, inputs.kernel)

        plan_layers(inputs.layout, inputs.layers, inputs.heads, inputs.tile_size, needs_tiles)


def is_dense(layout: Layout) -> bool:
    """Whether every token of every sequence sees all of that sequence."""
    settings = layout.settings
    if layout.exporting or settings.causal:
        return False
    return settings.attention == "full" or layout.width <= settings.dense_up_to


def _is_sharpened(inputs: AttentionInputs) -> bool:
    return inputs.projections.sharpness != 1 and inputs.layout.width > inputs.layout.settings.dense_up_to


def _dense_attention(inputs: AttentionInputs) -> Tensor:
    """The shortcut for a batch in which every sequence gets full attention."""
    layout = inputs.layout
    query, key, value = map(layout.by_sequence, inputs.projections.local)
    if not layout.padded:
        return fused_attention(query, key, value, None, inputs.kernel).transpose(1, 2).flatten(0, 1)
    allowed = layout.real | (layout.count == 0)[:, None]
    output = fused_attention(query, key, value, allowed[:, None, None], inputs.kernel).transpose(1, 2)
    return (output * layout.real[..., None, None]).flatten(0, 1)


def _shares_local_states(inputs: AttentionInputs) -> bool:
    """Whether the global keys and values are the local ones. Until training they are, as a CPU can cheaply tell."""
    projections = inputs.projections
    if not projections.global_layers:
        return True
    if inputs.layout.exporting or inputs.may_learn or projections.hidden.device.type != "cpu":
        return False
    # On a short input, the weights to compare would be larger than the text.
    return inputs.layout.width > projections.hidden.shape[2] and projections.global_layers_are_clones()
