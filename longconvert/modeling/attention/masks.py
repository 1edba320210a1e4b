"""From the masks that a model takes to its signed mask and its positions."""

from collections.abc import Callable, Mapping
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
    choose_globals: Callable[[Tensor], Tensor],
) -> Tensor:
    """A new (batch, tokens) mask of -1 for padding, 0 for local and 1 for global tokens.

    `choose_globals` is given the real tokens, and serves the sequences in which the caller has marked no global one.
    """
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
        marked = marked | (unmarked & choose_globals(real))
    return torch.where(real, marked.long(), -1)


def check_masks(shape: tuple[int, ...], mask: Tensor | None, global_mask: Tensor | None, ids: Tensor | None) -> None:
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
    # A mask of 0 for local and 1 for global tokens would be read as nearly all padding. It is told from a padding mask
    # by what it hides: most of every sequence, and tokens that differ. With a cache, the mask is longer than the ids.
    hidden = mask == 0
    if ids is None or mask.shape != ids.shape or (hidden.sum(1) < SIGNED_MASK_ZEROS * mask.shape[1]).any():
        return
    if len(ids[hidden].unique()) > 2:
        raise ValueError(
            "attention_mask hides most of every input, and what it hides is not padding. A 2-D attention_mask holds 0 "
            "for padding, 1 for local and 2 for global tokens. If yours has 0 for local and 1 for global tokens, pass "
            "it as global_attention_mask."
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
