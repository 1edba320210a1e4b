"""The `plot` command."""

import math
from typing import Any

import torch

from ..checkpoints.checkpoint import Checkpoint
from ..common.folders import PathLike, check_picture, staged_file
from ..common.options import with_keywords
from ..common.reports import Report
from ..conversion.defaults import FOR_CAUSAL
from ..conversion.options import SETTING_OPTIONS
from ..conversion.settings import resolve_settings
from ..data.files import read_text
from ..modeling.attention.masks import default_globals
from ..modeling.attention.patterns import Full, Prefix, RandomBlocks, SlidingWindow, head_pattern
from ..modeling.base import LongPreTrainedModel
from ..modeling.settings import Settings
from ..modeling.shared.rotary import with_fixed_window
from .drawing import draw
from .grids import Grid, pattern_grid, weights_grid

LONGEST = 65_536


class PlotReport(Report):
    output: str
    length: int
    patterns: list[dict[str, Any]]


@with_keywords(SETTING_OPTIONS, unset=True)
def plot(
    model: PathLike | None = None,
    output: PathLike = "pattern.png",
    *,
    length: int | None = None,
    compare: bool = False,
    file: PathLike | None = None,
    layer: int = 0,
    head: int = 0,
    revision: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> PlotReport:
    """Draw a pattern, the usual patterns side by side, or real attention weights, and return their counts.

    Args:
        model: A converted checkpoint, whose settings are drawn. Without one, the defaults are.
        output: The picture to write.
        length: The tokens to draw, at most 65,536. By default the model's limit.
        compare: Draw full, local, dilated, global, random, Longformer and BigBird attention side by side.
        file: A text on which to draw the model's real attention weights.
        layer: The layer, from 0.
        head: The head, from 0.
        revision: The revision of `model` on the Hub.
        encoding: The encoding of `file`. By default it is detected.
        overwrite: Replace `output` if it exists.
        **settings: They override the model's.
    """
    path = check_picture(output, [file] if file else [], overwrite=overwrite)
    checkpoint = None if model is None else Checkpoint(model, revision)
    given = Settings.given(settings)
    if checkpoint is not None:
        checkpoint.require_converted()
        chosen = resolve_settings(checkpoint.config, given)
    else:
        chosen = Settings(**(FOR_CAUSAL if given.get("causal") else {}) | given)
    length = min(chosen.max_length, LONGEST) if length is None else length
    if not 1 <= length <= LONGEST:
        raise ValueError(f"The length must be from 1 to {LONGEST}; got {length}.")
    _check_layer_and_head(checkpoint, chosen, layer, head)

    if file is not None:
        if checkpoint is None or compare or given:
            raise ValueError("Real attention weights take a model and a text, and neither settings nor compare.")
        text = read_text(file, encoding).replace("\r\n", "\n")
        limit = min(length, chosen.max_length)
        inputs = checkpoint.require_tokenizer()(text, truncation=True, max_length=limit, return_tensors="pt")
        loaded, _ = checkpoint.load(dtype=torch.float32)
        grids = [weights_grid(loaded, dict(inputs), layer, head)]
    elif compare:
        grids = _side_by_side(chosen, length, layer)
    else:
        fixed_window = checkpoint.config.fixed_window(layer) if checkpoint and chosen.positions == "rotary" else None
        if fixed_window is not None:
            chosen = with_fixed_window(chosen, fixed_window)
        pattern = Full() if length <= chosen.dense_up_to else head_pattern(chosen, layer, head)
        grids = [pattern_grid(chosen.attention, pattern, _global_tokens(chosen, length), chosen.causal)]

    with staged_file(path) as stage:
        draw(grids, stage, are_weights=file is not None)
    patterns = [{"title": grid.title, "connections": grid.connections, "sparsity": grid.sparsity} for grid in grids]
    return PlotReport(output=str(output), length=grids[0].length, patterns=patterns)


def _check_layer_and_head(checkpoint: Checkpoint | None, settings: Settings, layer: int, head: int) -> None:
    if checkpoint is not None:
        layers = checkpoint.config.num_hidden_layers
        heads = checkpoint.config.num_attention_heads
        if not (0 <= layer < layers and 0 <= head < heads):
            raise ValueError(f"This model has layers 0 to {layers - 1} and heads 0 to {heads - 1}.")
    try:
        head_pattern(settings, layer, head)
    except IndexError:
        raise ValueError(f"The settings have no value for layer {layer}, head {head}.") from None


def _global_tokens(settings: Settings, length: int) -> torch.Tensor:
    """The global tokens of a text with no question."""
    rule = LongPreTrainedModel.global_rule(settings)
    real = torch.ones(1, length, dtype=torch.bool)
    return default_globals("ends" if rule == "question" else rule, real, None, None, settings.block_size)[0]


def _side_by_side(settings: Settings, length: int, layer: int) -> list[Grid]:
    """The usual patterns and their parts, with the window and the blocks of these settings."""
    window = settings.window_of(layer)
    reach = window // 2
    bigbird = Settings(
        attention="bigbird",
        window=window,
        block_size=settings.block_size,
        random_blocks=settings.random_blocks or 1,
        pattern_seed=settings.pattern_seed,
    )
    block_reach = math.ceil(reach / bigbird.block_size)
    random_blocks = RandomBlocks(bigbird.block_size, block_reach, bigbird.random_blocks, bigbird.pattern_seed, layer)
    no_tokens = torch.zeros(length, dtype=torch.bool)
    ends = _global_tokens(Settings(), length)
    panels = {
        "full": (Full(), no_tokens),
        "local": (SlidingWindow(reach), no_tokens),
        "dilated": (SlidingWindow(reach, max(2, settings.dilation_of(layer, 0))), no_tokens),
        "global": (Prefix(0), ends),
        "random": (random_blocks, no_tokens),
        "longformer": (SlidingWindow(reach), ends),
        "bigbird": (head_pattern(bigbird, layer, 0), ends),
    }
    return [pattern_grid(title, pattern, is_global, settings.causal) for title, (pattern, is_global) in panels.items()]
