"""The classification task: one label, several labels or a number, for a document or a pair of texts."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from ...data.documents import Document
from ..batching import Collator
from ..labelling import LabellingTask, Scored
from ..outcomes import Outcome
from ..task import Reading, Record
from ..windows import Tokens, Window, Windower
from .labels import is_unnamed, match_labels
from .metrics import ClassificationReport, summarize
from .reading import LabelledData, read_labelled
from .spec import ClassifyOptions

logger = logging.getLogger("longconvert")

PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}


class Classification(LabellingTask):
    options: ClassifyOptions
    report_class = ClassificationReport
    columns = ("label", "score", "scores")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        named = {kind: name for name, kind in PROBLEM_TYPES.items()}.get(self.checkpoint.config.problem_type)
        self.problem = named or ("regression" if len(self.labels) == 1 else "single")
        self.is_training = self.warned_of_cut = self.has_pairs = False
        self.outputs: dict[str, int] = {}

    def read(self, source: Any, splits: Sequence[str], training: bool = False) -> LabelledData:
        if not (training or self.is_training):
            self.require_head()
        options = self.options
        problem: Any = options.problem or (None if training else self.problem)
        data = read_labelled(
            source,
            pair_column=options.pair_column,
            label_column=options.label_column,
            problem=problem,
            **self.reader_options(splits),
        )
        if training:
            self._choose_head(data)
        self._outputs(data)
        return data

    def _choose_head(self, data: LabelledData) -> None:
        """Keep the checkpoint's head if it is for these labels, and name its outputs."""
        names = ["score"] if data.problem == "regression" else data.label_names
        if data.problem == "single" and len(names) < 2:
            raise ValueError(f"Every example has the label {names[0]!r}, so there is nothing to learn; check the data.")
        if self.options.class_weights and data.problem == "regression":
            raise ValueError("class_weights applies to labels, not to regression.")
        outputs = {"score": 0} if data.problem == "regression" else match_labels(names, self.labels)
        self.head_fits = self.has_head and outputs is not None and len(names) == len(self.labels)
        if outputs is None or not self.head_fits:
            self.labels = list(names)
        elif is_unnamed(self.labels) or not all(map(str.isdigit, names)):
            self.labels = sorted(names, key=outputs.__getitem__)
        self.problem, self.is_training = data.problem, True
        self.has_pairs = all(pair is not None for pair in data.examples["pair"])

    def _outputs(self, data: LabelledData) -> dict[str, int]:
        """The head's output for each label of the data."""
        outputs = {} if data.problem == "regression" else match_labels(data.label_names, self.labels)
        if outputs is None or (data.problem == "regression") != (self.problem == "regression"):
            whose, cure = (
                ("the training data", "") if self.is_training else (self.checkpoint.name, ", or train a head for them")
            )
            raise ValueError(
                f"The data's labels ({', '.join(data.label_names[:10]) or 'numbers'}) are not those of {whose} "
                f"({', '.join(self.labels[:10])}). Rename them{cure}."
            )
        guessed = [f"{name} as {self.labels[at]}" for name, at in outputs.items() if name != self.labels[at]]
        if guessed and not outputs.keys() <= self.outputs.keys():
            logger.warning("The data's labels are not the model's. Reading %s.", ", ".join(guessed[:10]))
        self.outputs |= outputs
        return outputs

    def head_options(self) -> dict[str, Any]:
        return super().head_options() | {"problem_type": PROBLEM_TYPES[self.problem]}

    def before_training(self, model: Any, arguments: Any) -> None:
        others = getattr(model.config, "task_specific_params", None) or {}
        model.config.task_specific_params = others | {self.spec.pipeline_tag: {"pairs": self.has_pairs}}

    def objection(self, document: Document) -> str | None:
        saved = (getattr(self.checkpoint.config, "task_specific_params", None) or {}).get(self.spec.pipeline_tag, {})
        if saved.get("pairs") and document.pair is None:
            return f"{document.file}: this model takes pairs of texts; give --pair-column or --question."
        return super().objection(document)

    def check_prediction(self) -> None:
        if len(self.labels) == 1 and self.checkpoint.config.problem_type is None:
            logger.warning(
                "This may be a reranker, which needs --question. Without it, each text or pair gets a number."
            )

    def windows(self, windower: Windower, example: dict[str, Any]) -> tuple[Tokens, Iterable[Window]]:
        """Of a pair, the longer text is read in windows, and the shorter stands in each."""
        if example["pair"] is None:
            return super().windows(windower, example)
        text, other, place = example["text"], example["pair"], "second"
        if len(other) > len(text):
            text, other, place = other, text, "first"
        tokens, companion = windower.tokenize(text), windower.companion(other, place)
        if companion.was_cut and not self.warned_of_cut:
            self.warned_of_cut = True
            logger.warning("The shorter text of some pairs is cut to half a window, %d tokens.", len(companion.ids))
        return tokens, windower.windows(tokens, companion)

    @property
    def label_type(self) -> pyarrow.DataType:  # type: ignore[override]
        return pyarrow.int64() if self.problem == "single" else pyarrow.list_(pyarrow.float32())

    def window_labels(self, example: dict[str, Any], tokens: Tokens, windows: list[Window]) -> list[Any]:
        """Each window of a document that is longer than the model has the document's labels."""
        true = self._true(example)
        if self.problem == "single":
            return [min(true)] * len(windows)
        values = (
            [float(at in true) for at in range(len(self.labels))] if self.problem == "multi" else [example["value"]]
        )
        return [values] * len(windows)

    def _true(self, example: dict[str, Any]) -> set[int]:
        return set() if self.problem == "regression" else {self.outputs[name] for name in example["labels"]}

    def collator(self) -> Collator:
        return Collator(self.tokenizer, target_names=("labels",))

    def summed_loss(self, training: LabelledData, smoothing: float) -> Callable[[Tensor, Tensor], Tensor]:
        weights = self._class_weights(training) if self.options.class_weights else torch.ones(len(self.labels))

        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            own = weights.to(logits.device)
            if self.problem == "single":
                return functional.cross_entropy(logits, labels, own, reduction="sum", label_smoothing=smoothing)
            if self.problem == "multi":
                return functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum", pos_weight=own)
            return functional.mse_loss(logits, labels, reduction="sum")

        return loss

    def _class_weights(self, training: LabelledData) -> Tensor:
        """Each class gets an equal share of the loss; with several labels, each label's presence and absence do."""
        counts = Counter(self.outputs[name] for names in training.examples["labels"] for name in names)
        seen, total = torch.tensor([max(counts[at], 1) for at in range(len(self.labels))]), self.count(training)
        return total / (len(seen) * seen) if self.problem == "single" else (total - seen).clamp(min=1) / seen

    def _merged(self, scored: Scored) -> Tensor:
        """One of several labels holds if it does in any window. Otherwise windows count by their length."""
        logits = torch.stack([own for _, own in scored]).float()
        sizes = torch.tensor([max(window["size"], 1) for window, _ in scored]).float()
        return logits.amax(0) if self.problem == "multi" else sizes @ logits / sizes.sum()

    def _predicted(self, logits: Tensor) -> set[int]:
        return set((logits > 0).nonzero()[:, 0].tolist()) if self.problem == "multi" else {int(logits.argmax())}

    def outcome(self, example: dict[str, Any], tokens: Tokens, scored: Scored) -> Outcome:
        logits = self._merged(scored)
        if self.problem == "regression":
            value, true_value = float(logits[0]), example["value"]
            return Outcome((value - true_value) ** 2, 1, len(tokens), {"predicted": value, "true": true_value})
        predicted, true = self._predicted(logits), self._true(example)
        return Outcome(100.0 * (predicted == true), 1, len(tokens), {"predicted": predicted, "true": true})

    def chunk_sizes(self) -> list[int]:
        return [self.max_length, self.max_length // 2]

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size, overlap=0)]

    def score(self, model: PreTrainedModel, data: LabelledData, reading: Reading) -> Iterator[Outcome]:
        self._outputs(data)
        return super().score(model, data, reading)

    @property
    def main_metric(self) -> str:
        return "mse" if self.problem == "regression" else "accuracy"

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return summarize(outcomes, None if self.problem == "regression" else self.labels)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        examples = ({"text": document.text, "pair": document.pair} for document in documents)
        for _, _, scored in self.run(model, examples, self.reading):
            logits = self._merged(scored)
            values = {"single": logits.softmax(0), "multi": logits.sigmoid(), "regression": logits}[self.problem]
            chosen = [self.labels[at] for at in sorted(self._predicted(logits))]
            label = {"single": "".join(chosen), "multi": chosen, "regression": float(logits[0])}[self.problem]
            scores = dict(zip(self.labels, values.tolist(), strict=True))
            yield [{"label": label, "score": float(values.max()), "scores": scores}]
