"""Measuring, without data, which of a model's positions still work after fine-tuning.

One sentence is moved along the positions. Its *drift* is how much the model's hidden states for it change. At
positions that fine-tuning never reached, they change almost as much as they differ from word to word.
"""

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..families.family import Kind
from ..families.table import family_of
from .defaults import head_of

QUESTION = "Who built the bridge?"
PASSAGE = (
    "The old bridge over the Tagus was built in 1887 by Maria Costa, a young engineer from Porto, and the town was "
    "glad of it."
)
STEP = 24  # How far the sentence moves each time.
BATCH_SIZE = 32
BLIND_DRIFT = 0.9  # From this drift on, the model no longer reads the sentence.
FEWEST_POSITIONS = 128  # A model that drifts sooner, as an untrained one does, cannot be measured.
PRECISION = 32  # The result is rounded down to a multiple of this.
# `train` writes this into the config of an unconverted model that it gave shorter inputs than it can take.
TRAINED_LENGTH = "longconvert_trained_length"


def can_be_probed(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None) -> bool:
    """Whether the model is an encoder that reads position embeddings, and has a fast tokenizer."""
    family = family_of(config.model_type)
    if family.kind is not Kind.ENCODER or not family.has_position_table(config):
        return False
    return tokenizer is not None and tokenizer.is_fast


@torch.no_grad()
def drift(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, positions: Tensor, with_question: bool, step: int = STEP
) -> dict[int, float]:
    """The sentence's drift at each place, keyed by the token at which it ends there.

    A drift of 1 means that its states are as far from those near the start as its words are from their mean.

    Args:
        model: An encoder, with or without a head.
        tokenizer: The model's tokenizer.
        positions: The position id of each token of the longest input.
        with_question: Put a question before the sentence. The question stays at the start.
        step: How far the sentence moves each time.
    """
    texts = (QUESTION, PASSAGE) if with_question else (PASSAGE,)
    inputs = tokenizer(*texts, return_tensors="pt", verbose=False)
    in_sentence = torch.tensor([text == len(texts) - 1 for text in inputs.sequence_ids()])
    length = len(in_sentence)
    if len(positions) < length + STEP:
        return {}

    shifts = list(range(0, len(positions) - length + 1, step))
    moves = in_sentence.cumsum(0) > 0  # The sentence, and the special tokens after it.
    places = torch.arange(length) + torch.tensor([STEP, *shifts])[:, None] * moves  # (1 + shifts, tokens)
    states = _hidden_states(model, dict(inputs), positions[places])[:, in_sentence]

    near_start = states[0]
    spread = (near_start - near_start.mean(0)).norm()
    drifts = {}
    for shift, moved in zip(shifts, states[1:], strict=True):
        drifts[shift + length] = float((moved - near_start).norm() / spread)
    return drifts


def _hidden_states(model: PreTrainedModel, inputs: dict[str, Tensor], position_ids: Tensor) -> Tensor:
    """The last hidden states of one input under each row of `position_ids`: (rows, tokens, hidden size)."""
    states = []
    for rows in position_ids.split(BATCH_SIZE):
        batch = {name: tensor.expand(len(rows), -1).to(model.device) for name, tensor in inputs.items()}
        output = model.base_model(**batch, position_ids=rows.to(model.device), return_dict=True)
        states.append(output.last_hidden_state.float().cpu())
    return torch.cat(states)


def count_trained_positions(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig
) -> int | None:
    """How many of an unconverted model's first positions work; None if that cannot be measured.

    A short run spoils the positions that it did not reach too little to measure, so its length counts where known.
    """
    family = family_of(config.model_type)
    positions = torch.arange(family.length_of(config)) + family.table_offset(config)
    was_training = model.training
    try:
        drifts = drift(model.eval(), tokenizer, positions, head_of(config).takes_question)
    finally:
        model.train(was_training)

    count = len(positions)
    for end, value in drifts.items():
        if not value < BLIND_DRIFT:  # Also true of NaN.
            count = (end - STEP) // PRECISION * PRECISION
            break
    trained_length = getattr(config, TRAINED_LENGTH, None) or 0
    if trained_length >= FEWEST_POSITIONS:
        count = min(count, trained_length)
    return count if count >= FEWEST_POSITIONS else None
