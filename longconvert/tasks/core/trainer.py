"""A Trainer for which every label weighs the same, however the labels fall into batches, devices and processes."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from ...modeling.windowing.batching import IGNORED


class LabelMeanTrainer(Trainer):
    """Divides each batch's `summed_loss` by the number of labels in the whole step."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.model_accepts_loss_kwargs = True  # Or else Trainer divides by the number of batches as well.

    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        """The loss summed over the batch's labels, and the model's outputs."""
        raise NotImplementedError

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor | None]:
        batches, _ = super().get_batch_samples(*args, **kwargs)
        if not batches:
            return batches, None
        count = torch.stack([_count_labels(batch) for batch in batches]).sum()
        # The mean over processes, since their gradients are averaged too.
        return batches, self.accelerator.reduce(count.float().to(self.args.device), "mean")

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        total, outputs = self.summed_loss(model, inputs)
        count = num_items_in_batch if model.training else _count_labels(inputs)
        loss = total / torch.where(count > 0, count, 1)
        return (loss, outputs) if return_outputs else loss


def _count_labels(batch: dict[str, Tensor]) -> Tensor:
    return (batch["labels"] != IGNORED).sum()
