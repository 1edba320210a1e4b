"""Choosing which positions to repeat, and what suits them. docs/quality.md has the measurements."""

from typing import Any

from torch import Tensor
from torch.nn import functional

FADE = 32  # Quicker fades measure no better than none.
CONTRAST = 1.3
SEAM = 8
SMOOTH_SEAM = 0.8
WIDE_WINDOW = 768


def default_cycle(
    source_length: int, pretrained: bool, table: Tensor | None, may_widen: bool, fade: int = 0
) -> dict[str, Any]:
    """`cycle_rows`, and the settings that go with them.

    The first positions have learnt to hold the first token and the question. Fine-tuning rarely reaches the last
    quarter, so only a model that is `pretrained` and no more repeats most of its table. Its stretch leaves room for the
    `fade`, which must not take in the first token's position. A table regular enough for a smooth seam bears a wider
    window; an irregular one, such as BERT's, gains from more contrast instead.
    """
    low, high = (5 / 64, 61 / 64) if pretrained else (1 / 8, 3 / 4)
    first = int(low * source_length)
    first = fade + 1 if isinstance(fade, int) and first <= fade < source_length // 4 else first
    seam = smooth_seam(table[:source_length], first) if pretrained and table is not None else None
    cycle = seam or [first, max(first, int(high * source_length) - 1)]
    settings: dict[str, Any] = {"cycle_rows": cycle}
    if pretrained and cycle[0] > FADE:
        settings |= {"cycle_fade": FADE, "cycle_contrast": 1.0 if seam else CONTRAST}
    if seam and may_widen and allows_window(cycle, WIDE_WINDOW):
        settings["window"] = WIDE_WINDOW
    return settings


def allows_window(cycle: list[int], window: int) -> bool:
    """Whether a window stops well short of the tokens a whole cycle away, which would pass for a token's neighbours."""
    return window / 2 <= 0.9 * (cycle[1] + 1 - cycle[0])


def smooth_seam(table: Tensor, earliest: int) -> list[int] | None:
    """A long stretch whose end leads into its start as it does into the next position, if the table is that regular.

    The steps from position to position around the two ends are compared. Where they agree, neighbours across the
    seam still look like neighbours to the model.
    """
    length, half = len(table), SEAM // 2
    if length < 32 * half or earliest >= length // 4:
        return None
    steps = functional.normalize(table.float().diff(dim=0), dim=1)
    around = steps.unfold(0, SEAM, 1).flatten(1)  # Entry i holds the steps around position i + half.
    firsts, stops = range(earliest, length // 4), range(length * 7 // 8, length * 31 // 32)
    likeness = around[firsts[0] - half :][: len(firsts)] @ around[stops[0] - half :][: len(stops)].T / SEAM
    first, stop = divmod(int(likeness.argmax()), len(stops))
    return [firsts[first], stops[stop] - 1] if likeness.max() >= SMOOTH_SEAM else None
