"""Choosing which position rows to repeat, and what suits them. docs/quality.md has the measurements."""

from typing import Any

from torch import Tensor
from torch.nn import functional

FADE_ROWS = 32  # Quicker fades measure no better than none.
CONTRAST = 1.3
SEAM_ROWS = 8
SMOOTH_SEAM = 0.8
WIDE_WINDOW = 768


def default_cycle(source_length: int, pretrained: bool, table: Tensor | None, may_widen: bool) -> dict[str, Any]:
    """`cycle_rows`, and the settings that go with them.

    The first rows have learnt to hold the first token and the question. Fine-tuning rarely reaches the last quarter,
    so only a model that is `pretrained` and no more repeats most of its table. Its stretch leaves room for the fade,
    which must not take in the first token's row. A table regular enough for a smooth seam bears a wider window; an
    irregular one, such as BERT's, gains from more contrast instead.
    """
    low, high = (5 / 64, 61 / 64) if pretrained else (1 / 8, 3 / 4)
    first = int(low * source_length)
    seam = smooth_seam(table[:source_length]) if pretrained and table is not None else None
    rows = seam or [first, max(first, int(high * source_length) - 1)]
    settings: dict[str, Any] = {"cycle_rows": rows}
    if pretrained and rows[0] > FADE_ROWS:
        settings |= {"cycle_fade": FADE_ROWS, "cycle_contrast": 1.0 if seam else CONTRAST}
    if seam and may_widen and allows_window(rows, WIDE_WINDOW):
        settings["window"] = WIDE_WINDOW
    return settings


def allows_window(rows: list[int], window: int) -> bool:
    """Whether a window stops well short of the tokens a whole cycle away, which would pass for a token's neighbours."""
    return window / 2 <= 0.9 * (rows[1] + 1 - rows[0])


def smooth_seam(table: Tensor) -> list[int] | None:
    """A long stretch whose end leads into its start as it does into the next row, if the table is that regular.

    The steps from row to row around the two ends are compared. Where they agree, neighbours across the seam still
    look like neighbours to the model.
    """
    length, half = len(table), SEAM_ROWS // 2
    if length < 32 * half:
        return None
    steps = functional.normalize(table.float().diff(dim=0), dim=1)
    around = steps.unfold(0, SEAM_ROWS, 1).flatten(1)  # Row i holds the steps around table row i + half.
    firsts, stops = range(length * 5 // 64, length // 4), range(length * 7 // 8, length * 31 // 32)
    likeness = around[firsts[0] - half :][: len(firsts)] @ around[stops[0] - half :][: len(stops)].T / SEAM_ROWS
    first, stop = divmod(int(likeness.argmax()), len(stops))
    return [firsts[first], stops[stop] - 1] if likeness.max() >= SMOOTH_SEAM else None
