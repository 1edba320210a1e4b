"""The task heads of the encoder families: the stock heads over a long base model.

Each `forward` names `global_attention_mask`, since Trainer drops the columns that a signature does not name.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig
from transformers.modeling_outputs import MultipleChoiceModelOutput
from transformers.utils import ModelOutput, can_return_tuple

from .arguments import long_forward
from .base import LongPreTrainedModel
from .packed_rows import is_packed

PADDING_LOGIT = -1e4  # Below any real token's, and still finite when two are added in float16.
PACKED_ROWS_REFUSED = (
    "position_ids start again within a row, so the row holds several documents. That works under a masked-LM or a "
    "tagging head with its default global tokens; otherwise pad them into a batch, or pass an attention_mask."
)


class LongHead(LongPreTrainedModel):
    """Builds the stock head, and puts a `base_class` in the place of its base model."""

    base_class: ClassVar[type[LongPreTrainedModel]]

    def __init__(self, config: PreTrainedConfig) -> None:
        # The stock base model is built only to be replaced, and may not know the backend that was asked for.
        backend = config._attn_implementation
        config._attn_implementation = "eager"
        super().__init__(config)
        config._attn_implementation = backend
        options = {"add_pooling_layer": False} if getattr(self.base_model, "pooler", True) is None else {}
        setattr(self, self.base_model_prefix, self.base_class(config, **options))
        self.post_init()


class LongLabelledHead(LongHead):
    """The masked-LM, token-classification and sequence-classification heads."""

    @long_forward
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        inputs = _given(token_type_ids=token_type_ids, position_ids=position_ids, inputs_embeds=inputs_embeds)
        if is_packed(attention_mask, position_ids):  # The base model takes such rows apart.
            if global_attention_mask is not None or self.reads_pooler:
                raise ValueError(PACKED_ROWS_REFUSED)
        else:
            layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask)
            kwargs |= {"attention_mask": layout.signed_mask, "layout": layout}
        return super().forward(input_ids=input_ids, labels=labels, **inputs, **kwargs)


class LongSequenceHead(LongLabelledHead):
    global_rules = {"auto": "pair", "stock": "first"}
    reads_pooler = True


class LongQuestionHead(LongHead):
    global_rules = {"auto": "question", "stock": "before-separator"}

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        is_impossible: Tensor | None = None,
        is_yes_no: Tensor | None = None,
        all_required: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """The positions are (batch,), or (batch, occurrences) filled up with -100. See `span_loss`.

        The flags are (batch,), and tell which kinds of answer the head is learning. See `TrainingRecord`.
        """
        if is_packed(attention_mask, position_ids):
            raise ValueError(PACKED_ROWS_REFUSED)
        layout = self.layout_for(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        kwargs |= _given(token_type_ids=token_type_ids, position_ids=position_ids, inputs_embeds=inputs_embeds)
        output = super().forward(input_ids, layout.signed_mask, layout=layout, return_dict=True, **kwargs)
        real = layout.real.to(output.start_logits.device)
        for name in ("start_logits", "end_logits"):
            output[name] = torch.where(real, output[name], PADDING_LOGIT)
        if start_positions is None or end_positions is None:
            return output
        start_loss = span_loss(output.start_logits, start_positions, real, all_required)
        return replace(output, loss=(start_loss + span_loss(output.end_logits, end_positions, real, all_required)) / 2)


class LongChoiceHead(LongHead):
    global_rules = {"auto": "question", "stock": "after-separators"}
    reads_pooler = True

    def score(self, output: ModelOutput, real: Tensor) -> Tensor:
        """One logit for each sequence of the base model's output. `real` is false on padding."""
        return self.classifier(self.dropout(output.pooler_output))

    @long_forward
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> MultipleChoiceModelOutput:
        """Inputs are (batch, choices, tokens). A signed mask is (batch * choices, 1, 1, tokens)."""
        embeds = None if inputs_embeds is None else inputs_embeds.flatten(0, 1)
        ids = _flat_choices(input_ids)
        layout = self.layout_for(ids, embeds, _flat_choices(attention_mask), _flat_choices(global_attention_mask))
        output = self.base_model(
            input_ids=ids,
            attention_mask=layout.signed_mask,
            layout=layout,
            token_type_ids=_flat_choices(token_type_ids),
            position_ids=_flat_choices(position_ids),
            inputs_embeds=embeds,
            return_dict=True,
            **kwargs,
        )
        tokens = input_ids if input_ids is not None else inputs_embeds
        assert tokens is not None
        logits = self.score(output, layout.real).view(-1, tokens.shape[1])
        loss = None if labels is None else functional.cross_entropy(logits, labels.to(logits.device))
        return MultipleChoiceModelOutput(
            loss=loss, logits=logits, hidden_states=output.hidden_states, attentions=output.attentions
        )


def span_loss(logits: Tensor, positions: Tensor, real: Tensor, all_required: Tensor | None = None) -> Tensor:
    """Minus the log of the summed probability of an answer's occurrences, over real tokens only.

    Where `all_required`, each position has to beat the first token ("no answer"), and both have to beat the wrong ones.
    Positions that are negative, past the end or on padding are ignored, and so is a sequence that has no others.
    """
    width = logits.shape[1]
    positions = positions.to(logits.device).view(len(logits), -1)
    real = real.to(logits.device)
    slots = torch.where((positions >= 0) & (positions < width), positions, width)
    gold = real.new_zeros(len(logits), width + 1).scatter(1, slots, True)[:, :width] & real
    logits = logits.float()
    lowest = torch.finfo(torch.float32).min
    losses = logits.masked_fill(~real, lowest).logsumexp(1) - logits.masked_fill(~gold, lowest).logsumexp(1)
    labelled = gold.any(1)
    if all_required is not None:
        gold = gold & (torch.arange(width, device=gold.device) > 0)
        rivals = logits.masked_fill(gold | ~real, lowest).logsumexp(1)
        required_losses = (functional.softplus(rivals[:, None] - logits) * gold).sum(1) + rivals - logits[:, 0]
        losses = torch.where(all_required.to(logits.device), required_losses, losses)
    return torch.where(labelled, losses, 0).sum() / labelled.sum().clamp(min=1)


def _flat_choices(tensor: Tensor | None) -> Tensor | None:
    """(batch, choices, tokens) as (batch * choices, tokens)."""
    return tensor.flatten(0, 1) if tensor is not None and tensor.dim() == 3 else tensor


def _given(**inputs: Tensor | None) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in inputs.items() if tensor is not None}
