"""Made-up inputs for comparing two models, and the comparison."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

COMPARED = ("last_hidden_state", "logits", "start_logits", "end_logits")
# Under its other heads, an encoder-decoder gives its decoder the whole input again.
OWN_DECODER_INPUT = ("AutoModel", "AutoModelForSeq2SeqLM")


def probe(config: PreTrainedConfig, lengths: list[int]) -> dict[str, Tensor]:
    """A right-padded batch of seeded random tokens, laid out as a question and a text where there is room."""
    saved = getattr(config, "longconvert", {})
    pad, separator = config.pad_token_id or 0, saved.get("separator_id")
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(config.vocab_size, (len(lengths), max(lengths)), generator=generator)
    ordinary = next(token for token in reversed(range(config.vocab_size)) if token not in (pad, separator))
    ids[(ids == pad) | (ids == (pad if separator is None else separator))] = ordinary
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    for sequence, length in enumerate(lengths):
        if separator is not None and length >= 8:
            ids[sequence, [length // 8, length // 8 + 1, length - 1]] = separator
    return {"input_ids": ids.masked_fill(~mask, pad), "attention_mask": mask.long()}


def for_head(inputs: dict[str, Tensor], config: PreTrainedConfig, auto_name: str) -> dict[str, Tensor]:
    """A probe as a head takes it."""
    if auto_name == "AutoModelForMultipleChoice":
        return {name: tensor[None] for name, tensor in inputs.items()}
    if config.is_encoder_decoder and auto_name in OWN_DECODER_INPUT:
        return inputs | {"decoder_input_ids": inputs["input_ids"][:, :3]}
    return inputs


def encoder_of(model: PreTrainedModel) -> PreTrainedModel:
    """The part of a model that has sparse attention, without any head."""
    return model.get_encoder() if model.config.is_encoder_decoder else model.base_model


@torch.no_grad()
def outputs_of(model: PreTrainedModel, inputs: dict[str, Tensor]) -> dict[str, Any]:
    output = model(**inputs, return_dict=True)
    return {name: output[name] for name in COMPARED if name in output}


def difference(outputs: dict[str, Tensor], expected: dict[str, Tensor], attention_mask: Tensor) -> float:
    """The largest difference on real tokens, as a share of the largest expected value where that is above 1."""
    worst = []
    for name, reference in expected.items():
        got = outputs[name]
        if reference.shape[:2] == attention_mask.shape:
            got, reference = got[attention_mask > 0], reference[attention_mask > 0]
        worst.append((got - reference).abs().max() / reference.abs().max().clamp(min=1))
    return float(torch.stack(worst).max())
