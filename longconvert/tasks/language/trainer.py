"""The Trainer for language modelling."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ...modeling.windowing.batching import IGNORED
from ..core.trainer import LabelMeanTrainer
from .objectives import Objective, summed_loss


class LanguageTrainer(LabelMeanTrainer):
    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, None]:
        return summed_loss(model, self.model.get_output_embeddings(), inputs), None

    @torch.no_grad()
    def prediction_step(self, model: nn.Module, inputs: dict[str, Tensor], *_: Any, **__: Any) -> tuple[Any, ...]:
        """In the place of logits and labels, each sequence's summed loss and its count of predicted tokens."""
        losses = []
        for row in range(len(inputs["labels"])):
            sequence = {name: tensor[[row]].to(self.args.device) for name, tensor in inputs.items()}
            loss, _outputs = self.summed_loss(self.model, sequence)
            losses.append(loss)
        counts = (inputs["labels"] != IGNORED).sum(1).to(self.args.device)
        return None, torch.stack(losses), counts


class NewMasksEachEpoch(TrainerCallback):
    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.objective.epoch = int((state.epoch or 0) + 1e-6)
