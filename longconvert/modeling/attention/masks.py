"""From the masks that a model takes to its signed mask and its positions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers.utils import logging

from .layout import real_span

logger = logging.get_logger("transformers.longconvert")

QUESTION_LIMIT = 128
SIGNED_MASK_ZEROS = 0.8  # From this share of zeros on, a 2-D mask may be a signed one.


def default_globals(
    rule: str, real: Tensor, input_ids: Tensor | None, separator_id: int | None, block_size: int = 1
) -> Tensor:
    """Which of the (batch, tokens) are global when the caller marks none. Saved checkpoints depend on these rules."""
    if rule == "none":
        return torch.zeros_like(real)
    rank = real.long().cumsum(1)
    if rule == "blocks":
        block = (rank - 1) // block_size
        return real & ((block == 0) | (block == block[:, -1:]))
    first = real & (rank == 1)
    last = real & (rank == rank[:, -1:])
    if rule == "first":
        return first
    if rule == "ends":
        return first | last
    if input_ids is None or separator_id is None:
        if rule != "pair":  # Most of a classifier's inputs are single texts, for which nothing is amiss.
            logger.warning_once(
                "Finding the question takes `input_ids` and the separator's id, which conversion reads from the "
                "tokenizer. Only the first and last tokens are global; pass `global_attention_mask` to mark it."
            )
        return first | last
    separators = real & (input_ids == separator_id)
    before = real & (separators.long().cumsum(1) == 0)
    has_second_segment = (separators & ~last).sum(1, keepdim=True) > 0
    if rule == "before-separator":
        return before & has_second_segment
    if rule == "after-separators":
        return real & (rank > before.sum(1, keepdim=True) + 2)
    segment = before
    if rule == "pair":
        after = real & ~before & ~separators
        segment = torch.where(after.sum(1, keepdim=True) < before.sum(1, keepdim=True) - 1, after, before)
    return first | last | (segment & has_second_segment & (segment.long().cumsum(1) <= QUESTION_LIMIT))


def signed_mask(
    shape: tuple[int, ...],
    device: torch.device,
    attention_mask: Tensor | None,
    global_attention_mask: Tensor | None,
    rule: str = "none",
    input_ids: Tensor | None = None,
    separator_id: int | None = None,
    block_size: int = 1,
) -> Tensor:
    """A new (batch, 1, 1, tokens) mask of -1 for padding, 0 for local and 1 for global tokens."""
    if not torch.compiler.is_exporting():
        _check_masks(tuple(shape), attention_mask, global_attention_mask)
        _refuse_unpadded_signed_mask(attention_mask, input_ids)
    is_signed = attention_mask is not None and attention_mask.dim() == 4
    if attention_mask is None:
        levels = torch.zeros(shape, dtype=torch.long, device=device)
    else:
        levels = attention_mask[:, 0, 0] if is_signed else attention_mask.long() - 1
    real = levels >= 0
    marked = levels > 0
    if global_attention_mask is not None:
        marked = marked | (global_attention_mask != 0)
    elif not is_signed:
        unmarked = marked.sum(1, keepdim=True) == 0
        marked = marked | (unmarked & default_globals(rule, real, input_ids, separator_id, block_size))
    return torch.where(real, marked.long(), -1)[:, None, None]


def _check_masks(shape: tuple[int, ...], mask: Tensor | None, global_mask: Tensor | None) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"The input must be (batch, tokens), with at least one token; got {shape}.")
    if global_mask is not None and global_mask.shape != shape:
        raise ValueError(f"global_attention_mask is {tuple(global_mask.shape)}, but the input is {shape}.")
    if mask is None or (mask.shape == (shape[0], 1, 1, shape[1]) and mask.dtype != torch.bool):
        return
    if mask.shape != shape:
        raise ValueError(
            f"attention_mask must be {shape}, or a signed mask shaped {(shape[0], 1, 1, shape[1])}; "
            f"got {mask.dtype} {tuple(mask.shape)}."
        )
    if (mask < 0).any():
        raise ValueError(
            "A 2-D attention_mask holds 0 for padding, 1 for local and 2 for global tokens, never negative values. "
            "Pass a signed mask as mask[:, None, None, :]."
        )
    if ((mask != 0) & (mask != 1) & (mask != 2)).any():
        raise ValueError("A 2-D attention_mask holds only 0 (padding), 1 (local) and 2 (global).")


def _refuse_unpadded_signed_mask(mask: Tensor | None, input_ids: Tensor | None) -> None:
    """A 2-D mask of 0 for local and 1 for global tokens would be read as nearly all padding.

    It is told from a padding mask by what it hides: most of every sequence, and tokens that differ.
    """
    if mask is None or input_ids is None or mask.shape != input_ids.shape:  # With a cache, the mask is the longer.
        return
    hidden = mask == 0
    if (hidden.sum(1) < SIGNED_MASK_ZEROS * mask.shape[1]).any():
        return
    if len(input_ids[hidden].unique()) > 2:
        raise ValueError(
            "attention_mask hides most of every input, and what it hides is not padding. A 2-D attention_mask holds 0 "
            "for padding, 1 for local and 2 for global tokens. If yours has 0 for local and 1 for global tokens, pass "
            "it as global_attention_mask."
        )


def check_length(real: Tensor, limit: int) -> None:
    """Refuse a sequence longer than the model. Padding on either side does not count."""
    if not torch.compiler.is_exporting() and real.shape[1] > limit:
        longest = int(real_span(real)[1].max())
        if longest > limit:
            raise ValueError(
                f"The input has {longest} tokens and this model takes {limit}. Truncate it, or convert the model "
                "again with a greater max_length."
            )


def positions(real: Tensor) -> Tensor:
    """Each token's distance from its sequence's first real token; 0 on the padding at either side."""
    start, length = real_span(real)
    distance = torch.arange(real.shape[1], device=real.device) - start[:, None]
    return torch.where((distance >= 0) & (distance < length[:, None]), distance, 0)


def skipping_late_positions(places: Tensor, saved: Mapping[str, Any]) -> Tensor:
    """Go from the end of `cycle_rows` straight to the new positions, and past the last of those to the cycle itself."""
    first, last = saved["cycle_rows"]
    steps = places - last - 1
    new = saved["source_length"] + steps
    again = first + steps % (last + 1 - first)
    return torch.where(steps < 0, places, torch.where(new < saved["max_length"], new, again))
