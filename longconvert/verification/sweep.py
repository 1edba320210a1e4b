"""Looking for blind stretches: places in a long input at which a converted model reads a text differently."""

import itertools
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..common.reports import Report
from ..conversion.defaults import head_of
from ..conversion.probing import BLIND_DRIFT, PASSAGE, QUESTION, STEP, can_be_probed, drift
from ..modeling.attention.layout import Layout
from .probes import for_head, largest_difference, outputs_of

MOST_PLACES = 200
FILLER = "Rain fell on the fields all week. The market was quiet, and few boats came in. Later the wind turned west. "


class Sweep(Report):
    """`drift` is how much a sentence's states change when it ends at each of `tokens`; above 0.9 it is `blind` there.

    `jump` is how much the model's output for a late sentence, or for the whole input, changes with one more token at
    the length where attention turns sparse, as a share of the largest output.
    """

    tokens: list[int]
    drift: list[float]
    blind: list[list[int]]
    jump: float | None


def sweep(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None) -> Sweep | None:
    """None for a model without position embeddings or a tokenizer, or too short for the sentence."""
    if not can_be_probed(model.config, tokenizer):
        return None
    settings = model.current_settings()
    length = settings.max_length
    positions = model.base_model.default_position_ids(Layout(torch.zeros(1, length), settings), None)[0]
    step = max(STEP, length // MOST_PLACES)
    drifts = drift(model, tokenizer, positions, head_of(model.config).takes_question, step)
    if not drifts:
        return None
    blind = _blind_stretches(drifts)
    return Sweep(tokens=list(drifts), drift=list(drifts.values()), blind=blind, jump=_jump(model, tokenizer))


def _blind_stretches(drifts: dict[int, float]) -> list[list[int]]:
    """The first and the last token of each run of places whose drift is too high."""
    stretches = []
    for is_blind, run in itertools.groupby(drifts, lambda token: drifts[token] > BLIND_DRIFT):
        if is_blind:
            tokens = list(run)
            stretches.append([tokens[0], tokens[-1]])
    return stretches


def _jump(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> float | None:
    """How much the output changes from the longest input with full attention to the shortest without."""
    settings = model.current_settings()
    if not 2 * len(PASSAGE) <= settings.dense_up_to < settings.max_length:
        return None
    # The filler has about 26 tokens, so the sentence begins two thirds of the way in.
    text = f"{FILLER * (settings.dense_up_to // 38)}{PASSAGE} {FILLER * (settings.dense_up_to // 8)}"
    dense = _outputs_for_sentence(model, tokenizer, text, settings.dense_up_to)
    sparse = _outputs_for_sentence(model, tokenizer, text, settings.dense_up_to + 1)
    return largest_difference(sparse, dense) if dense and sparse else None


def _outputs_for_sentence(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, text: str, length: int
) -> dict[str, Tensor]:
    """The outputs for the sentence's tokens, or for the whole input. Empty if cutting the text cuts the sentence."""
    head = head_of(model.config)
    texts = (QUESTION, text) if head.takes_question else (text,)
    inputs = tokenizer(*texts, truncation=True, max_length=length, return_tensors="pt")
    start = text.index(PASSAGE)
    first = inputs.char_to_token(start, sequence_index=len(texts) - 1)
    last = inputs.char_to_token(start + len(PASSAGE) - 1, sequence_index=len(texts) - 1)
    if last is None:
        return {}
    outputs = {}
    for name, output in outputs_of(model, for_head(dict(inputs), model.config, head.auto_name)).items():
        is_per_token = output.shape[1] == length
        outputs[name] = output[0, first : last + 1] if is_per_token else output[0]
    return outputs


def draw(result: Sweep, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel="the token at which the sentence ends", ylabel="change in its states")
    axes.plot(result.tokens, result.drift, marker=".")
    axes.axhline(BLIND_DRIFT, color="C3", linestyle="--", label="blind above this")
    if result.jump is not None:
        axes.set_title(f"Where attention turns sparse, the output changes by {result.jump:.0%}", size=10)
    axes.set_ylim(bottom=0)
    axes.legend()
    figure.savefig(path)
