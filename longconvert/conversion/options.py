"""The options of `convert`: each setting with its help, and the presets."""

import copy
from collections.abc import Mapping
from dataclasses import Field, fields
from types import MappingProxyType
from typing import Any

from ..modeling.settings import Settings

HELP = {
    "max_length": (
        "The longest input, in tokens. By default 4096, or four times the source's limit if it has rotary positions; "
        "at most 262144."
    ),
    "attention": "The attention pattern: longformer (the default), bigbird, full or linear.",
    "window": (
        "How many neighbours a token attends to, both sides together. An even number, or one for each layer. By "
        "default 512; 256 for question answering and reranking, 128 for a DeBERTa classifier, 768 where a masked "
        "language model's positions allow it, 1024 for BART, 2048 for GPT-2, and the source's limit if it has rotary "
        "positions."
    ),
    "dilation": (
        "Attend to every d-th token, so that the window reaches d times as far. One number, one for each layer, or a "
        "JSON list by layer and head. By default 1."
    ),
    "window_shape": (
        "sliding (the default) centres the window on each token, blocks aligns it to blocks of half its size, and "
        "sliding+dilated joins a plain and a dilated window."
    ),
    "causal": "Let no token attend to a later one. By default only for a decoder such as GPT-2.",
    "sink_tokens": "How many of the first tokens every token attends to. By default 0, or 4 if causal.",
    "block_size": "The tokens in one of BigBird's blocks. By default 64.",
    "random_blocks": "How many random blocks each BigBird block attends to. By default 3.",
    "random_bias": "Added to the attention scores of BigBird's random blocks; below 0 weakens them. By default -4.",
    "pattern_seed": "The seed that picks BigBird's random blocks. By default 0.",
    "linear_window": (
        "With linear attention, how many neighbours a token also attends to exactly, both sides together. An even "
        "number; by default 0."
    ),
    "global_tokens": (
        "Which tokens are global, so that they attend to all tokens and all attend to them: auto (the default, chosen "
        "by head), none, first, ends (first and last), question (the ends and the first segment), stock (as "
        "Transformers' Longformer) or blocks (the first and the last block, as in the BigBird paper)."
    ),
    "global_pairs": (
        "In a classifier or reranker, also make the shorter text of a pair global under auto. On by default."
    ),
    "global_prefix": (
        "In an encoder-decoder under auto, also make this many of the first tokens global, so that the whole document "
        "sees the instruction or task prefix. By default 32 for T5, otherwise 0."
    ),
    "global_sharpness": (
        "On long inputs, multiplies the queries of global tokens, so that their attention does not thin out over "
        "thousands of tokens. One number, or one for each layer. By default 1.3 for an encoder with a QA, "
        "multiple-choice or regression head, rising to 3 over the later half of a reranker's layers, 2 for a DeBERTa "
        "classifier, and otherwise 1."
    ),
    "global_projections": (
        "Give global tokens their own query, key and value weights, as Longformer does. On by default."
    ),
    "positions": (
        "How the new position embeddings are made from the source's: cycle (the default) repeats a middle range, copy "
        "repeats them all, interpolate stretches them, hierarchical mixes pairs of them, and sinusoidal (for Pegasus, "
        "and its default) continues their formula. restart (for GPT-2, and its default) needs none, since it reads a "
        "long input in overlapping spans. Nor does rotary, which a source with rotary positions always has."
    ),
    "cycle_rows": (
        "The first and the last of the source's positions that cycle repeats, as in 64,383. The default depends on "
        "the head."
    ),
    "cycle_fade": "Over how many positions each repeat blends into the next. The default depends on the head.",
    "cycle_contrast": (
        "Multiplies the differences between neighbouring repeated positions; 1 keeps them. The default depends on the "
        "head."
    ),
    "skip_late_rows": (
        "On long inputs, skip the source's positions after the repeated range, which fine-tuning rarely trained. On by "
        "default for an encoder with a fine-tuned head."
    ),
    "far_distance": (
        "In DeBERTa, tokens that are further apart than the source's inputs allowed count as this far apart. 0 leaves "
        "them at the outermost distance. By default half the source's limit."
    ),
    "dense_up_to": (
        "Inputs of up to this many tokens, padding aside, use full attention and so give the source's output. By "
        "default the source's limit."
    ),
}


def _with_help(setting: Field[Any]) -> Field[Any]:
    option = copy.copy(setting)
    option.metadata = MappingProxyType({**setting.metadata, "help": HELP[setting.name]})
    return option


SETTING_OPTIONS = [_with_help(setting) for setting in fields(Settings)]

# The papers' settings suit a model that will be pretrained further. They have none of our aids for one that is not.
_PAPERS = {"positions": "copy", "global_pairs": False, "global_sharpness": 1.0}
PRESETS: dict[str, dict[str, Any]] = {
    # Beltagy et al. 2020, section 5.
    "longformer-paper": {
        **_PAPERS,
        "attention": "longformer",
        "window": 512,
        "global_tokens": "stock",
        "global_projections": True,
        "dense_up_to": 0,
    },
    # BigBird-ITC of Zaheer et al. 2020: two global blocks, a window of three blocks and three random ones.
    "bigbird-paper": {
        **_PAPERS,
        "attention": "bigbird",
        "block_size": 64,
        "random_blocks": 3,
        "random_bias": 0.0,
        "global_tokens": "blocks",
        "global_projections": False,
    },
}


def with_preset(preset: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the caller gave, and the preset's for the others."""
    given = Settings.given(options)
    if preset is None:
        return given
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}; got {preset!r}.")
    settings = PRESETS[preset] | given
    if settings["attention"] != PRESETS[preset]["attention"]:
        raise ValueError(f"The preset {preset} has its own attention; leave out one of the two.")
    if settings["attention"] == "bigbird":
        settings.setdefault("window", 2 * settings["block_size"])  # One block on either side.
    return settings
