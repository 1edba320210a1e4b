"""Rows that hold several documents, as `DataCollatorWithFlattening` makes them. Each document is read by itself.

Such a row has no attention mask, and a document starts wherever its position ids do not go up by one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from .training import is_sharded

TOKEN_INPUTS = ("input_ids", "inputs_embeds", "token_type_ids", "position_ids", "global_attention_mask")
# What the collator adds for FlashAttention. It describes the packed row.
FLASH_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")


def is_packed(attention_mask: Tensor | None, position_ids: Tensor | None) -> bool:
    if attention_mask is not None or position_ids is None or torch.compiler.is_exporting():
        return False
    return position_ids.dim() == 2 and bool((position_ids.diff() != 1).any())


def model_positions(config: PreTrainedConfig, attention_mask: Tensor | None, position_ids: Tensor) -> Tensor | None:
    """The collator counts from 0, and RoBERTa from 2. None for rows of one whole document, which need no ids."""
    if attention_mask is not None or config.takes_cache or torch.compiler.is_exporting():
        return position_ids
    offset = config.position_offset(config)
    if position_ids.min() == 0:
        position_ids = position_ids + offset
    is_whole = (position_ids[..., 0] == offset).all() and (position_ids.diff() == 1).all()
    return None if is_whole else position_ids


def read_packed_rows(forward: Callable[..., ModelOutput], model: PreTrainedModel, inputs: dict[str, Any]) -> Any:
    """Call a base model's `forward` on right-padded batches of the documents, and lay their states out as the rows."""
    tokens = inputs["input_ids"] if inputs.get("input_ids") is not None else inputs["inputs_embeds"]
    shape = tokens.shape[:2]
    flat = {}
    for name in TOKEN_INPUTS:
        if inputs.get(name) is not None:
            flat[name] = inputs[name].expand(*shape, *inputs[name].shape[2:]).flatten(0, 1)
    options = {name: value for name, value in inputs.items() if name not in (*TOKEN_INPUTS, *FLASH_ARGUMENTS)}
    options["return_dict"] = True
    if model.config.takes_cache:
        options["use_cache"] = False

    position_ids = flat["position_ids"].view(shape)
    starts = (position_ids.diff(prepend=position_ids[:, :1]) != 1).flatten().nonzero()[:, 0]
    lengths = starts.diff(append=starts.new_tensor([shape.numel()]))
    is_whole = flat["position_ids"][starts] == model.config.position_offset(model.config)
    # Documents of about one length share a batch, so padding at most doubles the memory. But where weights are
    # sharded, every process must make the same calls.
    groups = torch.zeros_like(lengths) if is_sharded(model) else 2 * lengths.float().log2().long() + is_whole

    outputs = []
    indices = []
    for group in groups.unique():
        members = groups == group
        columns = torch.arange(int(lengths[members].max()), device=starts.device)
        real = columns < lengths[members, None]
        index = starts[members, None] + columns * real
        batch = {name: values[index] for name, values in flat.items()}
        if is_whole[members].all():
            del batch["position_ids"]  # Each gets those that it would get alone.
        outputs.append(forward(model, **options | batch | {"attention_mask": real.long()}))
        indices.append(index.masked_fill(~real, shape.numel()))

    output = _joined_outputs(outputs, indices, shape)
    return_dict = model.config.return_dict if inputs.get("return_dict") is None else inputs["return_dict"]
    return output if return_dict else output.to_tuple()


def _joined_outputs(outputs: list[ModelOutput], indices: list[Tensor], shape: torch.Size) -> ModelOutput:
    """`indices` say where in the flattened rows each batch's tokens lie, and put its padding past their end."""
    order = torch.cat([index.flatten() for index in indices]).argsort()[: shape.numel()].view(shape)

    def as_rows(batches: tuple[Tensor, ...] | list[Tensor]) -> Tensor:
        states = torch.cat([batch.flatten(0, 1) for batch in batches])
        return states[order.to(states.device)]

    joined = {"last_hidden_state": as_rows([output.last_hidden_state for output in outputs])}
    if outputs[0].hidden_states is not None:
        by_layer = zip(*(output.hidden_states for output in outputs), strict=True)
        joined["hidden_states"] = tuple(map(as_rows, by_layer))  # type: ignore[assignment]
    if outputs[0].get("pooler_output") is not None:  # As in the source, that of each row's first document.
        starts = torch.cat([index[:, 0] for index in indices])
        pooled = torch.cat([output.pooler_output for output in outputs])
        opens_row = starts.sort().values % shape[1] == 0
        joined["pooler_output"] = pooled[starts.argsort()[opens_row].to(pooled.device)]
    return type(outputs[0])(**joined)
