"""What classification and tagging share: a head with named labels, and one result from an example's windows."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import datasets
import pyarrow
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, TrainingArguments

from ..data.arrow import to_dataset
from .batching import IGNORED, Collator, run_windows
from .outcomes import Outcome
from .task import Reading, Task
from .windows import Tokens, Window, Windower

logger = logging.getLogger("longconvert")

Scored = list[tuple[Window, Tensor]]  # An example's windows, each with its logits.


class LabellingTask(Task):
    label_type: pyarrow.DataType  # Of a feature's `labels`.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = self.checkpoint.config.id2label
        self.has_head = self.spec.has_head(self.checkpoint)
        self.labels: list[str] = [str(names[index]) for index in range(len(names))]  # By their outputs' order.
        self.head_fits = self.has_head
        if self.tokenizer.pad_token is None:  # As in GPT-2, whose classifier finds the last token by the padding.
            self.tokenizer.pad_token = self.tokenizer.eos_token

    # What a subclass gives.

    def windows(self, windower: Windower, example: dict[str, Any]) -> tuple[Tokens, Iterable[Window]]:
        tokens = windower.tokenize(example["text"])
        return tokens, windower.windows(tokens)

    def window_labels(self, example: dict[str, Any], tokens: Tokens, windows: list[Window]) -> list[Any]:
        raise NotImplementedError

    def collator(self) -> Collator:
        raise NotImplementedError

    def summed_loss(self, training: Any, smoothing: float) -> Callable[[Tensor, Tensor], Tensor]:
        """From logits and labels to the loss, summed over the labels."""
        raise NotImplementedError

    def outcome(self, example: dict[str, Any], tokens: Tokens, scored: Scored) -> Outcome:
        raise NotImplementedError

    def head_options(self) -> dict[str, Any]:
        return {"id2label": dict(enumerate(self.labels)), "label2id": {name: at for at, name in enumerate(self.labels)}}

    # Training

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        super().check_training(arguments)
        return {"label_names": ["labels"]}

    def load_for_training(self, training: Any) -> tuple[nn.Module, set[str]]:
        options = self.head_options() | {"dtype": "float32", "ignore_mismatched_sizes": True}
        model, info = self.checkpoint.load(self.spec.auto_name, **options)
        new = set(info["missing_keys"])
        self._set_padding(model)
        if not self.head_fits:  # Even one of the right size, or another task's under the same name.
            name, layer = [(name, own) for name, own in model.named_modules() if isinstance(own, nn.Linear)][-1]
            layer.reset_parameters()
            if self.has_head:
                had = self.checkpoint.config.num_labels
                logger.warning("The checkpoint's head is for %d other labels, and is replaced by a new one.", had)
            else:
                new |= {f"{name}.weight"}
        return model, new

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        summed_loss = self.summed_loss(training, arguments.label_smoothing_factor if arguments else 0.0)

        def loss(outputs: Any, labels: Tensor, num_items_in_batch: Any = None) -> Tensor:
            """Every label weighs the same, however they fall into batches."""
            total = summed_loss(outputs["logits"].float(), labels.to(outputs["logits"].device))
            count = (labels != IGNORED).sum() if num_items_in_batch is None else torch.as_tensor(num_items_in_batch)
            return total / count.to(total.device).clamp(min=1)

        parts = {"train_dataset": self._features(training), "data_collator": self.collator(), "compute_loss_func": loss}
        if held_out is None:
            return parts
        features = self._features(held_out)
        return parts | {"eval_dataset": features, "compute_metrics": self._compute_metrics(held_out, features)}

    def _features(self, data: Any) -> datasets.Dataset:
        windower = self.windower()

        def features() -> Iterator[dict[str, Any]]:
            for index, example in enumerate(data.examples):
                tokens, stream = self.windows(windower, example)
                windows = list(stream)
                for window, labels in zip(windows, self.window_labels(example, tokens, windows), strict=True):
                    yield window | {"labels": labels, "example": index, "length": len(window["input_ids"])}

        columns = windower.columns() | {"labels": self.label_type, "example": pyarrow.int64()}
        return to_dataset(features(), columns)

    def _compute_metrics(self, data: Any, features: datasets.Dataset) -> Callable[[Any], dict[str, Any]]:
        windower, windows = self.windower(), features.select_columns(["example", "first", "column", "size"])

        def compute_metrics(prediction: Any) -> dict[str, Any]:
            logits = prediction.predictions[0] if isinstance(prediction.predictions, tuple) else prediction.predictions
            scored, outcomes = zip(windows, map(torch.as_tensor, logits), strict=True), []
            for index, group in itertools.groupby(scored, key=lambda item: item[0]["example"]):
                example = data.examples[index]
                outcomes.append(self.outcome(example, self.windows(windower, example)[0], list(group)))
            return {name: value for name, value in self.metrics(outcomes).items() if isinstance(value, int | float)}

        return compute_metrics

    # Evaluation and prediction

    def load(self, device: str | None) -> PreTrainedModel:
        self.require_head()
        return self._set_padding(super().load(device))

    def _set_padding(self, model: PreTrainedModel) -> PreTrainedModel:
        if model.config.pad_token_id is None:
            model.config.pad_token_id = self.tokenizer.pad_token_id
        return model

    def require_head(self) -> None:
        if not self.has_head:
            raise ValueError(
                f"{self.checkpoint.name} has no trained {self.spec.head} head, so its output would be random. "
                f"{self.how_to_train()}"
            )

    def run(
        self, model: PreTrainedModel, examples: Iterable[dict[str, Any]], reading: Reading
    ) -> Iterator[tuple[dict[str, Any], Tokens, Scored]]:
        windower = self.windower(reading)
        prepared = ((example, *self.windows(windower, example)) for example in examples)
        items = (((example, tokens), windows) for example, tokens, windows in prepared)
        results = run_windows(lambda batch: model(**batch).logits.float().cpu(), self.tokenizer, model.device, items)
        return ((example, tokens, list(scored)) for (example, tokens), scored in results)

    def score(self, model: PreTrainedModel, data: Any, reading: Reading) -> Iterator[Outcome]:
        return itertools.starmap(self.outcome, self.run(model, data.examples, reading))


def class_scores(counts: dict[str, Sequence[int]]) -> list[dict[str, Any]]:
    """Scores by label, from how often each was right, predicted and true."""
    return [{"label": name, "support": own[2], **precision_recall_f1(*own)} for name, own in counts.items()]


def precision_recall_f1(right: float, predicted: float, true: float) -> dict[str, float]:
    shares = {"precision": (right, predicted), "recall": (right, true), "f1": (2 * right, predicted + true)}
    return {name: 100 * part / whole if whole else 0.0 for name, (part, whole) in shares.items()}
