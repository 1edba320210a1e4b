"""Training a tagger."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import datasets
import numpy as np
import pyarrow
from torch import Tensor
from torch.nn import functional
from transformers import EvalPrediction, TrainingArguments

from ...modeling.windowing.batching import IGNORED
from ...modeling.windowing.windows import Window, columns_of, tokens_in
from ..core.caching import cached_features
from ..core.recipe import Prepared, Recipe
from ..core.scoring import scorer_of
from ..labels.collator import Collator
from ..labels.heads import labels_of
from ..labels.training import LabellingTrainer, load_with_labels, logits_by_example, numbers_in, window_features
from ..labels.words import words_of
from .predicting import decode_entities
from .reading import TaggedData
from .schemes import with_prefix
from .scoring import entity_types, outcome_of
from .words import word_labels


class TagRecipe(Recipe):
    trainer_class = LabellingTrainer
    smooths_labels = True

    def prepare(self, training: TaggedData, held_out: TaggedData | None, arguments: TrainingArguments) -> Prepared:
        labels, keep_head = self._choose_labels(training)

        def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
            smoothing = arguments.label_smoothing_factor
            return functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), reduction="sum", label_smoothing=smoothing
            )

        keywords = {
            "train_dataset": self._features(training, labels),
            "data_collator": Collator(self.task.tokenizer, label_names=("labels",)),
            "loss_function": summed_loss,
        }
        if held_out is not None:
            features = self._features(held_out, labels)
            keywords["eval_dataset"] = features
            keywords["compute_metrics"] = self._compute_metrics(held_out, features, labels)
        model, new_tensors = load_with_labels(self.task, labels, keep_head)
        return Prepared(model, new_tensors, keywords)

    def _choose_labels(self, data: TaggedData) -> tuple[list[str], bool]:
        """The trained head's labels, and whether they are the checkpoint's, whose head is then kept."""
        labels = labels_of(self.task.checkpoint.config)
        has_head = self.task.spec.has_head(self.task.checkpoint)
        if has_head and "O" in labels and entity_types(labels) >= set(data.label_names):
            return labels, True
        labels = ["O"]
        for name in data.label_names:
            labels += [f"B-{name}", f"I-{name}"]
        return labels, False

    def _features(self, data: TaggedData, labels: list[str]) -> datasets.Dataset:
        """A word is labelled at its first token. Words are split as `predict` splits them."""
        windower = self.task.windower()
        outputs = {with_prefix(label): output for output, label in enumerate(labels)}
        types = entity_types(labels)

        def labelled_windows(example: dict[str, Any]) -> Iterator[tuple[Window, np.ndarray]]:
            tokens = windower.tokenize(example["text"])
            words = words_of(tokens)
            entities = [entity for entity in example["entities"] if entity["label"] in types]
            targets = np.full(len(tokens), IGNORED)
            targets[words[:, 2]] = word_labels(words, entities, outputs)
            for window in windower.windows(tokens):
                part = tokens_in(window)
                window_targets = np.full(len(window["input_ids"]), IGNORED)
                window_targets[columns_of(window, part)] = targets[part]
                yield window, window_targets

        examples = map(labelled_windows, data.examples)
        make = partial(window_features, windower, examples, pyarrow.list_(pyarrow.int32()))
        return cached_features(self.task, make, data.examples, labels)

    def _compute_metrics(self, data: TaggedData, features: datasets.Dataset, labels: list[str]) -> Callable:
        windower = self.task.windower()

        def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
            outcomes = []
            for example, windows in zip(data.examples, logits_by_example(features, prediction), strict=True):
                found = decode_entities(labels, windower.tokenize(example["text"]), windows)
                outcomes.append(outcome_of(found, example["entities"]))
            return numbers_in(scorer_of(self.task).metrics(outcomes))

        return compute_metrics
