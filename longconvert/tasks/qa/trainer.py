"""Training a head to give every span that answers a question."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Trainer

from ...modeling.answering.finder import saved_facts
from .features import FLAG_COLUMNS, POSITION_COLUMNS


class QATrainer(Trainer):
    """Computes the loss of required spans, which is the same for a converted and an unconverted head."""

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if saved_facts(self.model.config).get("answers") != "all":
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        labels = (*POSITION_COLUMNS, *FLAG_COLUMNS)
        output = model(**{name: tensor for name, tensor in inputs.items() if name not in labels})
        real = inputs["attention_mask"].bool()
        start_loss = required_span_loss(output.start_logits, inputs["start_positions"], real)
        loss = (start_loss + required_span_loss(output.end_logits, inputs["end_positions"], real)) / 2
        return (loss, output) if return_outputs else loss


def required_span_loss(logits: Tensor, positions: Tensor, real: Tensor) -> Tensor:
    """Each gold position has to beat the first token, which is "no answer", and both have to beat the wrong ones.

    The gold positions do not compete with each other.
    """
    gold = torch.zeros_like(real).scatter(1, positions.clamp(min=0), True)
    gold[:, 0] = False
    logits = logits.float()
    rivals = logits.masked_fill(gold | ~real, torch.finfo(torch.float32).min).logsumexp(1, keepdim=True)
    return ((functional.softplus(rivals - logits) * gold).sum(1) + rivals[:, 0] - logits[:, 0]).mean()
