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
from transformers.utils import can_return_tuple

from .arguments import long_forward
from .base import LongPreTrainedModel
from .layers import is_watched
from .packed_rows import is_packed

PADDING_LOGIT = -1e4  # Below any real token's, and still finite when two are added in float16.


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

    def base_model_mask(
        self,
        input_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        attention_mask: Tensor | None,
        global_attention_mask: Tensor | None,
        position_ids: Tensor | None,
    ) -> Tensor | None:
        """The signed mask with this head's global tokens. None for packed rows, which the base model takes apart."""
        if not is_packed(attention_mask, position_ids):
            return self.signed_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask)
        if global_attention_mask is not None or self.global_rules["auto"] != "ends":
            raise ValueError(
                "position_ids start again within a row, so the row holds several documents. That works under a "
                "masked-LM or a tagging head with its default global tokens; otherwise pad them into a batch."
            )
        return None

    def shortcuts(self) -> dict[str, bool]:
        """For the base model. In training the last layer runs whole, so that all its weights get a gradient."""
        inference = not (self.training or torch.is_grad_enabled() or torch.compiler.is_compiling())
        return {"first_token_only": True} if self.reads_pooler and inference and not is_watched(self.children()) else {}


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
        mask = self.base_model_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask, position_ids)
        inputs = _given(token_type_ids=token_type_ids, position_ids=position_ids, inputs_embeds=inputs_embeds)
        return super().forward(
            input_ids=input_ids, attention_mask=mask, labels=labels, **inputs, **self.shortcuts(), **kwargs
        )


class LongSequenceHead(LongLabelledHead):
    global_rules = {"auto": "pair", "stock": "first"}
    reads_pooler = True


class LongQuestionHead(LongHead):
    global_rules = {"auto": "question", "stock": "before-separator"}

    def span_logits(self, input_ids: Tensor | None, mask: Tensor, **kwargs: Any) -> Any:
        """The stock head's output, without a loss."""
        return super().forward(input_ids=input_ids, attention_mask=mask, return_dict=True, **kwargs)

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
        **kwargs: Any,
    ) -> Any:
        """The positions are (batch,), or (batch, occurrences) filled up with -100. See `span_loss`.

        `is_impossible` is (batch,), and marks the unanswerable questions. See `record_qa_training`.
        """
        if self.training and start_positions is not None:
            record_qa_training(self.config, is_impossible)
        mask = self.base_model_mask(input_ids, inputs_embeds, attention_mask, global_attention_mask, position_ids)
        assert mask is not None  # This head refuses packed rows.
        inputs = _given(token_type_ids=token_type_ids, position_ids=position_ids, inputs_embeds=inputs_embeds)
        output = self.span_logits(input_ids, mask, **inputs, **kwargs)
        real = mask[:, 0, 0].to(output.start_logits.device) >= 0
        for name in ("start_logits", "end_logits"):
            output[name] = torch.where(real, output[name], PADDING_LOGIT)
        if start_positions is None or end_positions is None:
            return output
        start_loss = span_loss(output.start_logits, start_positions, real)
        return replace(output, loss=(start_loss + span_loss(output.end_logits, end_positions, real)) / 2)


class LongChoiceHead(LongHead):
    global_rules = {"auto": "question", "stock": "after-separators"}
    reads_pooler = True

    def score(self, output: Any, real: Tensor) -> Tensor:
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
        mask = self.signed_mask(ids, embeds, _flat_choices(attention_mask), _flat_choices(global_attention_mask))
        output = self.base_model(
            input_ids=ids,
            attention_mask=mask,
            token_type_ids=_flat_choices(token_type_ids),
            position_ids=_flat_choices(position_ids),
            inputs_embeds=embeds,
            return_dict=True,
            **self.shortcuts(),
            **kwargs,
        )
        tokens = input_ids if input_ids is not None else inputs_embeds
        assert tokens is not None
        logits = self.score(output, mask[:, 0, 0] >= 0).view(-1, tokens.shape[1])
        loss = None if labels is None else functional.cross_entropy(logits, labels.to(logits.device))
        return MultipleChoiceModelOutput(
            loss=loss, logits=logits, hidden_states=output.hidden_states, attentions=output.attentions
        )


def record_qa_training(config: PreTrainedConfig, is_impossible: Tensor | None) -> None:
    """Save how a head that is being trained has to be decoded, so that it holds under any training loop.

    The head learns to answer in one pass, without rereading. Once it has seen an unanswerable question, it may abstain.
    """
    facts = config.longconvert
    facts.pop("reread", None)
    if is_impossible is not None and not facts.get("knows_no_answer") and is_impossible.any():
        facts["knows_no_answer"] = True


def span_loss(logits: Tensor, positions: Tensor, real: Tensor) -> Tensor:
    """Minus the log of the summed probability of an answer's occurrences, over real tokens only.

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
    return torch.where(labelled, losses, 0).sum() / labelled.sum().clamp(min=1)


def _flat_choices(tensor: Tensor | None) -> Tensor | None:
    """(batch, choices, tokens) as (batch * choices, tokens)."""
    return tensor.flatten(0, 1) if tensor is not None and tensor.dim() == 3 else tensor


def _given(**inputs: Tensor | None) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in inputs.items() if tensor is not None}
