"""Continuing a language model's pretraining."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow
from transformers import EvalPrediction, TrainingArguments

from ...data.arrow import to_dataset
from ...data.files import ReadOptions
from ..core.caching import cached_features
from ..core.reader import source_keywords
from ..core.recipe import Prepared, Recipe, load_to_train
from .corpus import Corpus, numbered_blocks, pack_blocks, report_read
from .predicting import loss_metrics, objective_of
from .reading import PackedText, read_packed
from .trainer import LanguageTrainer, NewMasksEachEpoch


class LanguageRecipe(Recipe):
    trainer_class = LanguageTrainer
    head_trains_under_lora = False

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        objective_of(self.task)
        return super().defaults(given)

    def read(self, source: Corpus, splits: Sequence[str], like: PackedText | None = None) -> PackedText:
        if like is not None:
            return read_packed(self.task, source, splits, self.task.options.max_examples)
        # The text is read in any case, since the cache knows it by its content.
        options = ReadOptions(splits=splits, **source_keywords(self.task.options))
        texts = to_dataset(
            numbered_blocks(source, options), {"document": pyarrow.int64(), "text": pyarrow.large_string()}
        )
        make = partial(pack_blocks, texts, self.task.tokenizer, self.task.max_length)
        packed = cached_features(self.task, make, texts)
        report_read(source, packed, options.notes)
        return PackedText(packed)

    def prepare(self, training: PackedText, held_out: PackedText | None, arguments: TrainingArguments) -> Prepared:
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
