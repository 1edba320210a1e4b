"""The back end on torch's variable-length FlashAttention: a sliding window over packed sequences, on CUDA."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import varlen
from transformers.utils import logging

from .backend import AttentionInputs
from .band import add_keys_
from .kernel import attend_tiles, gather
from .layout import Layout
from .patterns import Window
from .plan import short_tiles
from .tiled import HeadGroup, TiledBackend

logger = logging.get_logger("transformers.longconvert")


def runs_flash_attention(query: Tensor) -> bool:
    return query.is_cuda and query.dtype in (torch.float16, torch.bfloat16) and query.shape[2] % 8 == 0


class VarlenBackend(TiledBackend):
    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        layout, kernel, pattern = inputs.layout, group.kernel, group.pattern
        plain = not (layout.exporting or layout.settings.causal or kernel.relative or inputs.may_learn)
        whole = plain and all(extent.length == extent.tokens and not extent.start for extent in layout.extents)
        if not (
            whole and isinstance(pattern, Window) and pattern.stride == 1 and runs_flash_attention(group.projected[0])
        ):
            logger.warning_once(
                "The varlen back end serves inference on CUDA in float16 or bfloat16, with a plain sliding window and "
                "no relative bias; this call uses SDPA."
            )
            return super().attend_group(inputs, group)
        output = functional.pad(_attend(layout, group, pattern.reach), (0, 0, 0, 0, 0, 1))
        if tile_sets := short_tiles(layout):  # Short sequences have no window.
            query, key, value = group.projected
            short = functional.pad(
                (layout.count <= layout.settings.dense_up_to).repeat_interleave(layout.width), (0, 1)
            )
            output = torch.where(short[:, None, None], attend_tiles(query, key, value, tile_sets, kernel), output)
        return output


def _attend(layout: Layout, group: HeadGroup, reach: int) -> Tensor:
    """The local queries of right-padded sequences: (batch * tokens, heads, head size)."""
    query, key, value = group.projected
    counts = [extent.tokens for extent in layout.extents]
    index = layout.keep("real tokens", lambda: torch.nonzero_static(layout.real.flatten(), size=sum(counts))[:, 0])
    bounds = layout.keep("bounds", lambda: functional.pad(layout.count.cumsum(0), (1, 0)).int())
    near, near_sums = varlen.varlen_attn(
        query[index],
        key[index],
        value[index],
        bounds,
        bounds,
        max(counts),
        max(counts),
        return_aux=varlen.AuxRequest(lse=True),
        scale=group.kernel.scale,
        window_size=(reach, reach),
    )
    output = query.new_zeros(query.shape).index_copy_(0, index, near)
    if layout.has_globals:
        sums = near_sums.new_zeros(query.shape[:2]).index_copy_(0, index, near_sums.T)  # It is (heads, tokens).
        columns = layout.global_columns
        places = torch.arange(layout.batch, device=query.device)[:, None] * layout.width + columns.clamp(min=0)
        beyond = (torch.arange(layout.width, device=query.device) - columns[..., None]).abs() > reach
        allowed = beyond & (columns >= 0)[..., None] & layout.real[:, None]
        scores = (gather(key, places) * group.kernel.scale) @ layout.by_sequence(query).mT
        add_keys_(layout.by_sequence(output), layout.by_sequence(sums), scores, allowed[:, None], gather(value, places))
    return output
