"""Giving a document, or a pair of texts, one label, several labels or a number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.tokens import Tokens, TooLongError
from ...modeling.windowing.windows import RepeatedText, Window, Windower
from ..core.predicting import Predictor, Record
from ..core.spec import is_reranker
from ..core.task import Task
from ..labels.heads import WindowLogits, ensure_padding_token, labels_of, require_head, window_logits

PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}


@dataclass(frozen=True)
class Classes:
    """What a classifier's outputs mean."""

    labels: list[str]  # In the order of the outputs.
    problem: str  # A key of PROBLEM_TYPES.

    def record(self, windows: WindowLogits) -> Record:
        """One of several labels holds if it does in any window. Otherwise windows count by their length."""
        logits = torch.stack([logits for _, logits in windows]).float()
        sizes = torch.tensor([max(window["size"], 1) for window, _ in windows]).float()
        label: Any
        if self.problem == "multi":
            scores = logits.amax(0).sigmoid()
            label = [name for name, score in zip(self.labels, scores, strict=True) if score > 0.5]
        elif self.problem == "single":
            scores = (sizes @ logits / sizes.sum()).softmax(0)
            label = self.labels[int(scores.argmax())]
        else:
            scores = sizes @ logits / sizes.sum()
            label = float(scores[0])
        by_label = dict(zip(self.labels, scores.tolist(), strict=True))
        return {"label": label, "score": float(scores.max()), "scores": by_label}


def classes_of(task: Task) -> Classes:
    """Those of the checkpoint's head. The option `problem` overrules its config, which often does not say."""
    config = task.checkpoint.config
    labels = labels_of(config)
    saved = "regression" if len(labels) == 1 else "single"
    for name, problem_type in PROBLEM_TYPES.items():
        if config.problem_type == problem_type:
            saved = name
    problem = task.options.problem or saved
    fits = {"single": len(labels) > 1, "multi": True, "regression": len(labels) == 1}
    if problem != saved and not fits[problem]:
        raise ValueError(f"{task.checkpoint.name} has {len(labels)} outputs, which does not suit problem={problem}.")
    return Classes(labels, problem)


def takes_pairs(config: PreTrainedConfig) -> bool:
    """Whether `train classify` saw nothing but pairs of texts."""
    saved = getattr(config, "task_specific_params", None) or {}
    return saved.get("text-classification", {}).get("pairs", False)


def windows_of(windower: Windower, text: str, pair: str | None, cut: bool = False) -> tuple[Tokens, Iterable[Window]]:
    """Of a pair, the longer text is read in windows, and the shorter stands in each.

    The shorter is refused if it leaves too little room or, with `cut`, is cut at half a window as a tokenizer would.
    """
    if pair is None:
        tokens = windower.tokenize(text)
        return tokens, windower.windows(tokens)
    first = windower.tokenize(text)
    second = windower.tokenize(pair)
    longer, shorter, place = (second, first, "first") if len(second) > len(first) else (first, second, "second")
    if cut:
        repeated = RepeatedText(shorter.ids[: windower.room(RepeatedText(place=place)) // 2].tolist(), place)
    else:
        repeated = windower.repeated(shorter.text, place)
    return longer, windower.windows(longer, repeated)


class ClassifyPredictor(Predictor):
    columns = ("label", "score", "scores")

    def load(self, device: str | None) -> PreTrainedModel:
        require_head(self.task)
        model = super().load(device)
        ensure_padding_token(model, self.task.tokenizer)
        return model

    def error_in(self, document: Document) -> str | None:
        if document.pair is not None:
            try:
                windows_of(self.task.windower(self.windowing), document.text, document.pair)
            except TooLongError as error:
                return f"{document.file}: {error}"
        elif takes_pairs(self.task.checkpoint.config):
            return f"{document.file}: this model takes pairs of texts; give --pair-column or --question."
        elif is_reranker(self.task.checkpoint) and not self.task.options.problem:
            return (
                f"{document.file}: this model has one output, as a reranker does; give --question or --pair-column, "
                "or --problem regression to score each text by itself."
            )
        return super().error_in(document)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        for _, record in self.classify(model, ((document.text, document.pair) for document in documents)):
            yield [record]

    def classify(
        self, model: PreTrainedModel, texts: Iterable[tuple[str, str | None]]
    ) -> Iterator[tuple[Tokens, Record]]:
        """For each text and its pair, if it has one: the tokens of the longer, and the record."""
        classes = classes_of(self.task)
        windower = self.task.windower(self.windowing)
        items = (windows_of(windower, text, pair, cut=self.windowing.is_baseline) for text, pair in texts)
        for tokens, windows in window_logits(model, self.task.tokenizer, items):
            yield tokens, classes.record(windows)
