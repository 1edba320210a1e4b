"""The ways to grow a position table. Each takes and returns usable rows only."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..modeling.settings import Settings

HIERARCHICAL_ALPHA = 0.4
FADE_ROWS = 32  # Quicker fades measure no better than none.
SEAM_ROWS = 8
SMOOTH_SEAM = 0.8


def default_cycle(source_length: int, pretrained: bool, table: Tensor | None) -> dict[str, Any]:
    """The `cycle_rows` to repeat, and their `cycle_fade`.

    The first rows have learnt to hold the first token and the question. Fine-tuning rarely reaches the last quarter,
    so only a model that is `pretrained` and no more repeats most of its table, with a smooth seam if it has one.
    """
    low, high = (5 / 64, 61 / 64) if pretrained else (1 / 8, 3 / 4)
    first = int(low * source_length)
    seam = smooth_seam(table[:source_length]) if pretrained and table is not None else None
    rows = seam or [first, max(first, int(high * source_length) - 1)]
    return {"cycle_rows": rows, "cycle_fade": FADE_ROWS if pretrained and rows[0] > FADE_ROWS else 0}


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


def grow(table: Tensor, settings: Settings, source_length: int) -> Tensor:
    """`table` with `max_length` rows. It is the source's, or the longer one of a model converted before."""
    length = settings.max_length
    if length == len(table):
        return table
    if settings.positions == "interpolate":
        return _interpolate(table, length)
    if settings.positions == "hierarchical":
        return torch.cat([table, _hierarchical(table[:source_length], length)[len(table) :]])
    first, last = settings.cycle_rows or (0, source_length - 1)
    new = torch.arange(len(table), length, device=table.device) - source_length
    return torch.cat([table, _stretch(table, first, last + 1, settings.cycle_fade)[new % (last - first + 1)]])


def _stretch(table: Tensor, first: int, stop: int, fade: int) -> Tensor:
    """The rows to repeat, of which the last `fade` turn into the rows that come before the first.

    A score between two positions is bilinear in their rows, and rows far apart add little to it. So under weights whose
    squares sum to one, neighbours still look like neighbours all through the seam.
    """
    rows = table[first:stop]
    if not fade:
        return rows
    mean = rows.double().mean(0)
    leaving, entering = table[stop - fade : stop] - mean, table[first - fade : first] - mean
    angle = (torch.arange(fade, device=table.device)[:, None] + 0.5) / fade * torch.pi / 2
    mixed = angle.cos() * leaving + angle.sin() * entering
    norm = (angle.cos() * leaving).norm(dim=1).hypot((angle.sin() * entering).norm(dim=1))
    return torch.cat([rows[:-fade], (mean + functional.normalize(mixed) * norm[:, None]).to(table.dtype)])


def _interpolate(table: Tensor, length: int) -> Tensor:
    """Stretch the table linearly, keeping its first and last rows at the ends."""
    places = torch.linspace(0, len(table) - 1, length, dtype=torch.float64)
    below, above, share = places.floor().long(), places.ceil().long(), places.frac().float().to(table.device)
    return torch.lerp(table[below].float(), table[above].float(), share[:, None]).to(table.dtype)


def _hierarchical(table: Tensor, length: int) -> Tensor:
    """Su Jianlin's decomposition: row i * n + j mixes rows i and j, and the first n rows stay as they are."""
    if len(table) == 1:
        return table.expand(length, -1)
    while len(table) < length:
        rows = torch.arange(min(length, len(table) ** 2), device=table.device)
        shift = (table.float() - table[0].float()) * (HIERARCHICAL_ALPHA / (1 - HIERARCHICAL_ALPHA))
        table = (table[rows % len(table)].float() + shift[rows // len(table)]).to(table.dtype)
    return table
