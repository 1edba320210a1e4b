"""Measuring, without data, how far a model's positions can be trusted.

One sentence is moved along the positions. Where fine-tuning has left them behind, the model's states for it change
almost as much as they differ from word to word. docs/quality.md has the measurements.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..families.family import Kind
from ..families.table import family_of
from .cycles import allows_window
from .settings import TABLE_SETTINGS, previous_settings, resolve_settings, takes_question

QUESTION = "Who built the bridge?"
PASSAGE = (
    "The old bridge over the Tagus was built in 1887 by Maria Costa, a young engineer from Porto, and the town was "
    "glad of it."
)
STEP = 24
BLIND_DRIFT = 0.9
FEWEST_TRUSTED = 128  # A model that drifts sooner, as an untrained one does, tells nothing by it.
ROUNDING = 32
QUESTION_WINDOW = 256  # Such heads learnt on single paragraphs, and the question reaches every token anyway.


def can_be_probed(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None) -> bool:
    family = family_of(config.model_type)
    has_table = family.kind is Kind.ENCODER and getattr(config, "position_biased_input", True) and family.position_table
    return bool(has_table) and tokenizer is not None and tokenizer.is_fast


@torch.no_grad()
def drift(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, positions: Tensor, with_question: bool, step: int = STEP
) -> dict[int, float]:
    """For each token at which the sentence ends, how far its states are from those that it has near the start.

    `positions` has the index of each token's position embedding. 1 is as far as its words are from their mean.
    """
    texts = (QUESTION, PASSAGE) if with_question else (PASSAGE,)
    inputs = tokenizer(*texts, return_tensors="pt", verbose=False)
    own = torch.tensor([number == len(texts) - 1 for number in inputs.sequence_ids()])
    moves, shifts = own.cumsum(0) > 0, torch.tensor([STEP, *range(0, len(positions) - len(own) + 1, step)])
    if len(positions) < len(own) + STEP:
        return {}
    states = []
    for part in shifts.split(32):
        batch = {name: tensor.expand(len(part), -1) for name, tensor in inputs.items()}
        batch["position_ids"] = positions[torch.arange(len(own)) + part[:, None] * moves]
        output = model.base_model(**{name: tensor.to(model.device) for name, tensor in batch.items()}, return_dict=True)
        states.append(output.last_hidden_state[:, own].float().cpu())
    reference, *others = torch.cat(states)
    spread = (reference - reference.mean(0)).norm()
    return {
        int(shift) + len(own): float((other - reference).norm() / spread)
        for shift, other in zip(shifts[1:], others, strict=True)
    }


def should_measure(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None, given: Mapping[str, Any]
) -> bool:
    """Whether the repeated range is still open to choice, and the source one that fine-tuning may have worn."""
    settings = resolve_settings(config, given)
    is_open = not previous_settings(config) and all(given.get(name) in (None, "cycle") for name in TABLE_SETTINGS)
    is_plain_cycle = bool(settings.cycle_rows) and not settings.cycle_fade and not settings.causal
    return (
        is_open and is_plain_cycle and can_be_probed(config, tokenizer) and settings.dense_up_to >= 2 * FEWEST_TRUSTED
    )


def trusted_length(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> int | None:
    """How many of a dense model's positions are sound; None if it does not tell."""
    family, training = family_of(config.model_type), model.training
    positions = torch.arange(family.length_of(config)) + family.table_offset(config)
    try:
        drifts = drift(model.eval(), tokenizer, positions, takes_question(config))
    finally:
        model.train(training)
    blind = next((end for end, value in drifts.items() if not value < BLIND_DRIFT), None)
    length = len(positions) if blind is None else (blind - STEP) // ROUNDING * ROUNDING
    return length if length >= FEWEST_TRUSTED else None


def within_trust(config: PreTrainedConfig, given: Mapping[str, Any], trusted: int | None) -> dict[str, Any]:
    """The caller's settings, with a range and a window that suit what was measured where the usual ones would not."""
    usual, chosen = resolve_settings(config, given), {name: own for name, own in given.items() if own is not None}
    if trusted is None or not usual.cycle_rows:
        return chosen
    measured: dict[str, Any] = {}
    if trusted + ROUNDING <= usual.cycle_rows[1]:
        cycle, widest = [trusted // 6, trusted - 1], usual.widest_window // 64 * 64 or 64
        window = next(size for size in range(widest, 0, -64) if allows_window(cycle, size))
        measured = {"cycle_rows": cycle, "window": window, "skip_late_rows": True}
    if takes_question(config) and usual.attention == "longformer":
        measured["window"] = min(measured.get("window", usual.widest_window), QUESTION_WINDOW)
    return measured | chosen
