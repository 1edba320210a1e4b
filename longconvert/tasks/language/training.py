"""Continuing a language model's pretraining."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
from transformers import TrainingArguments

from ...common.folders import PathLike
from ..core.caching import cached_features
from ..core.recipe import Prepared, Recipe, load_to_train, require_head_class
from .predicting import loss_metrics, objective_of
from .scoring import PackedText, read_packed
from .trainer import LanguageTrainer, NewMasksEachEpoch


class LanguageRecipe(Recipe):
    trainer_class = LanguageTrainer
    head_trains_under_lora = False

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        objective_of(self.task)
        require_head_class(self.task)
        return {"label_names": ["labels"]}

    def read(self, source: Any, splits: Sequence[str], like: PackedText | None = None) -> PackedText:
        most = None if like is None else self.task.options.max_examples
        files = _file_stamps(source)
        if files is None:
            return read_packed(self.task, source, splits, most)

        def pack() -> datasets.Dataset:
            return read_packed(self.task, source, splits, most).examples

        return PackedText(cached_features(self.task, pack, files, list(splits), most))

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


def _file_stamps(source: Any) -> list[tuple[str, int, int]] | None:
    """The path, size and time of change of each file of a corpus; None unless it is all local files and folders."""
    stamps = []
    for name in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(name, PathLike) or not os.path.exists(name):  # noqa: PTH110 - `Path` raises for a long text.
            return None
        path = Path(name).resolve()
        files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
        stamps += [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return stamps or None


def _compute_metrics(prediction: Any) -> dict[str, float]:
    """`LanguageTrainer` gives each batch's summed loss as its prediction, and its count of tokens as its label."""
    return loss_metrics(float(prediction.predictions.sum() / prediction.label_ids.sum()))
