"""Continuing a language model's pretraining."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import EvalPrediction, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ...modeling.windowing.batching import IGNORED
from ..core.reader import Examples
from ..core.recipe import Prepared, Recipe, load_to_train
from ..core.trainer import LabelMeanTrainer
from .corpus import Corpus
from .objectives import Objective, summed_loss
from .predicting import loss_metrics, objective_of
from .reading import read_packed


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


class LanguageRecipe(Recipe):
    trainer_class = LanguageTrainer
    head_trains_under_lora = False

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        objective_of(self.task)
        return super().defaults(given)

    def read(self, source: Corpus, splits: Sequence[str], like: Examples | None = None) -> Examples:
        return read_packed(self.task, source, splits, None if like is None else self.task.options.max_examples)

    def prepare(self, training: Examples, held_out: Examples | None, arguments: TrainingArguments) -> Prepared:
        objective = objective_of(self.task, arguments.seed)
        objective.training_share = getattr(self.task.options, "mlm_probability", None) or objective.training_share
        keywords = {"train_dataset": training.examples, "data_collator": objective}
        keywords["callbacks"] = [NewMasksEachEpoch(objective)]
        if held_out is not None:
            keywords["eval_dataset"] = held_out.examples.add_column("held_out", [True] * len(held_out.examples))
            keywords["compute_metrics"] = _compute_metrics
        model, new_tensors = load_to_train(self.task)
        return Prepared(model, new_tensors, keywords)


def _compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
    """`LanguageTrainer` gives each batch's summed loss as its prediction, and its count of tokens as its label."""
    return loss_metrics(float(prediction.predictions.sum() / prediction.label_ids.sum()))
