"""Continued pretraining of masked and causal language models on long texts."""

import logging
from typing import Any

import datasets
import torch
from torch import Tensor, nn
from transformers import TrainerCallback

from ..checkpoints import Checkpoint, window_length
from ..data.records import EVALUATION_SPLITS, label
from ..folders import PathLike
from ..tasks.language.corpus import Corpus, pack
from ..tasks.language.evaluation import AUTO_NAMES, check_objective, loss_metrics
from ..tasks.language.objectives import IGNORED, Objective, summed_loss
from .arguments import training_arguments
from .run import Run
from .trainer import LongTrainer

logger = logging.getLogger("longconvert")

FEWEST_TO_SPLIT = 10
MOST_HELD_OUT = 64


def train_mlm(model: PathLike, output: PathLike, data: Corpus, **options: Any) -> dict[str, Any]:
    """Continue a converted encoder's masked-LM training on text packed to full length, and return a report.

    Args:
        model: A converted checkpoint.
        output: The folder for the checkpoints and the finished model.
        data: Text files, a folder of them, or a table or dataset with a `text` column.
        **options: `eval_data`, by default the last twentieth of `data`; `max_rows`, how many of its rows to score;
            `only_positions`, to train nothing but the new position rows; `resume`, `lora`, `lora_rank`, `split`,
            `subset` and `max_length`, as for `train_qa`; and any of `TrainingArguments`.
    """
    return _train(False, model, output, data, **options)


def train_lm(model: PathLike, output: PathLike, data: Corpus, **options: Any) -> dict[str, Any]:
    """As `train_mlm`, for a causal model."""
    return _train(True, model, output, data, **options)


def _train(
    causal: bool,
    model: PathLike,
    output: PathLike,
    data: Corpus,
    *,
    eval_data: Corpus | None = None,
    resume: bool = False,
    lora: bool = False,
    lora_rank: int = 16,
    only_positions: bool = False,
    split: str = "train",
    subset: str | None = None,
    max_length: int | None = None,
    max_rows: int | None = None,
    **arguments: Any,
) -> dict[str, Any]:
    source = Checkpoint(model)
    run = Run(source, output, arguments, resume, lora, lora_rank, only_positions)
    check_objective(source, causal)
    if arguments.get("label_smoothing_factor"):
        raise ValueError("label_smoothing_factor is not supported in language-model training.")
    tokenizer, length = source.require_tokenizer(), window_length(source.config, max_length)
    rows, held_out = pack(data, tokenizer, length, [split], subset), None
    if eval_data is not None:
        held_out = pack(eval_data, tokenizer, length, EVALUATION_SPLITS, subset, max_rows)
    elif arguments.get("eval_strategy") != "no":
        rows, held_out = _split(rows, max_rows or MOST_HELD_OUT)
    args = training_arguments(
        run.folder, run.given, length, held_out is not None, label_names=["labels"], **run.defaults
    )
    facts = {
        "task": "text-generation" if causal else "fill-mask",
        "data": label(data),
        "evaluation_data": held_out and (f"held-out part of {label(data)}" if eval_data is None else label(eval_data)),
    }
    objective = Objective(tokenizer, causal, args.seed)
    return run.train(
        LanguageTrainer,
        run.load(AUTO_NAMES[causal], args),
        facts,
        args=args,
        train_dataset=rows,
        eval_dataset=held_out and held_out.add_column("held_out", [True] * len(held_out)),
        data_collator=objective,
        callbacks=[_TellEpoch(objective)],
        compute_metrics=_token_weighted_loss,
    )


def _split(rows: datasets.Dataset, most: int) -> tuple[datasets.Dataset, datasets.Dataset | None]:
    if len(rows) < FEWEST_TO_SPLIT:
        logger.warning("Fewer than %d rows are too few to split; training without evaluation.", FEWEST_TO_SPLIT)
        return rows, None
    first = len(rows) - min(most, max(2, len(rows) // 20))
    return rows.select(range(first)), rows.select(range(first, len(rows)))


class LanguageTrainer(LongTrainer):
    """Weighs every predicted token alike, across accumulated batches and across processes."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.model_accepts_loss_kwargs = True

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor | None]:
        batches, _ = super().get_batch_samples(*args, **kwargs)
        if not batches:
            return batches, None
        count = torch.stack([(batch["labels"] != IGNORED).sum() for batch in batches]).sum()
        # The mean over processes, since their gradients are averaged too.
        return batches, self.accelerator.reduce(count.float().to(self.args.device), "mean").clamp(min=1)

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Any = None) -> Tensor:
        return summed_loss(model, self.model.get_output_embeddings(), inputs) / num_items_in_batch

    def prediction_step(self, model: nn.Module, inputs: dict[str, Tensor], *_: Any, **__: Any) -> tuple[Any, ...]:
        """In the place of logits and labels, each row's summed loss and its count of predicted tokens."""
        rows = [
            {name: tensor[[row]].to(self.args.device) for name, tensor in inputs.items()}
            for row in range(len(inputs["labels"]))
        ]
        with torch.no_grad():
            losses = torch.stack([summed_loss(self.model, self.model.get_output_embeddings(), row) for row in rows])
        counts = (inputs["labels"] != IGNORED).sum(1).to(losses.device)
        return None, losses, counts


def _token_weighted_loss(prediction: Any) -> dict[str, float]:
    return loss_metrics(float(prediction.predictions.sum() / prediction.label_ids.sum()))


class _TellEpoch(TrainerCallback):
    """Gives each epoch masks of its own."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.objective.epoch = int((state.epoch or 0) + 1e-6)
