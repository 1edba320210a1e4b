"""The SDPA back end: tiles on torch's scaled dot-product attention, at a cost linear in the length."""

from torch import Tensor
from torch.nn import functional

from .backend import AttentionInputs, Backend, HeadGroup, head_groups, join_groups
from .kernel import attend_tiles, fused_attention, scatter
from .layout import Layout
from .linear import linear_attention
from .plan import global_tiles, local_tiles


class SdpaBackend(Backend):
    def attend(self, inputs: AttentionInputs) -> Tensor:
        inputs = self.prepare(inputs)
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
            is_sharpened = projections.sharpness != 1 and layout.has_long
            if not projections.global_layers and not is_sharpened:
                return output  # Global tokens have attended as all others did.
            output = functional.pad(output, (0, 0, 0, 0, 0, 1))
        else:
            groups = head_groups(inputs)
            outputs = []
            for group in groups:
                outputs.append(self.attend_group(inputs, group))
            output = join_groups(groups, outputs)

        if inputs.needs_global_queries:
            tiles = global_tiles(layout)
            scatter(output, tiles, projections.attend_globally(layout, tiles, kernel))
        return output[:-1]

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        """The local queries of some heads, with a spare token at the end. Another back end may override just this."""
        tile_sets = local_tiles(inputs.layout, group.pattern, inputs.tile_size)
        return attend_tiles(group.query, group.key, group.value, tile_sets, group.kernel)

    def prepare(self, inputs: AttentionInputs) -> AttentionInputs:
        """Here longconvert's subclass plans later layers, and takes shortcuts that change no result."""
        return inputs


def is_dense(layout: Layout) -> bool:
    """Whether every token of every sequence sees all of that sequence."""
    settings = layout.settings
    if layout.exporting or settings.causal:
        return False
    return settings.attention == "full" or layout.width <= settings.dense_up_to


def _dense_attention(inputs: AttentionInputs) -> Tensor:
    """The shortcut for a batch in which every sequence gets full attention."""
    layout = inputs.layout
    query, key, value = map(layout.by_sequence, inputs.projections.local)
    if not layout.padded:
        return fused_attention(query, key, value, None, inputs.kernel).transpose(1, 2).flatten(0, 1)
    allowed = layout.real | (layout.count == 0)[:, None]
    output = fused_attention(query, key, value, allowed[:, None, None], inputs.kernel).transpose(1, 2)
    return (output * layout.real[..., None, None]).flatten(0, 1)
