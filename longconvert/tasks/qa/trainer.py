"""Training an unconverted head to give every span that answers a question."""

from typing import Any

from torch import Tensor, nn
from transformers import Trainer

from ...families.table import is_converted
from ...modeling.answering.finder import saved_facts
from ...modeling.heads import span_loss
from .features import POSITION_COLUMNS


class QATrainer(Trainer):
    """Gives an unconverted head the loss that a converted one has for required spans."""

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        config = self.model.config
        if is_converted(config.model_type) or saved_facts(config).get("answers") != "all":
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        output = model(**{name: tensor for name, tensor in inputs.items() if name not in POSITION_COLUMNS})
        real = inputs["attention_mask"].bool()
        all_required = real.new_ones(len(real))
        start_loss = span_loss(output.start_logits, inputs["start_positions"], real, all_required)
        loss = (start_loss + span_loss(output.end_logits, inputs["end_positions"], real, all_required)) / 2
        return (loss, output) if return_outputs else loss
