"""What classifiers and taggers share when they predict and are scored: a head with named labels."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ...modeling.windowing.batching import run_windows
from ...modeling.windowing.windows import Window
from ..core.outcomes import Outcome, percent
from ..core.predicting import Predictor, Record, how_to_train
from ..core.task import Task

Item = TypeVar("Item")
WindowLogits = list[tuple[Window, Tensor]]  # A document's windows, each with its logits.


class HeadPredictor(Predictor):
    """A predictor for a head with labels."""

    def load(self, device: str | None) -> PreTrainedModel:
        require_head(self.task)
        model = super().load(device)
        ensure_padding_token(model, self.task.tokenizer)
        return model


def labels_of(config: PreTrainedConfig) -> list[str]:
    """A head's labels, in the order of its outputs."""
    return [str(config.id2label[output]) for output in range(len(config.id2label))]


def require_head(task: Task) -> None:
    """Refuse another task's head, whose tensors may have the same names."""
    if not task.spec.has_head(task.checkpoint):
        raise ValueError(
            f"{task.checkpoint.name} has no trained {task.spec.head} head, so its output would be random. "
            f"{how_to_train(task)}"
        )


def ensure_padding_token(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """GPT-2 has none, and its classifier finds the last token by the padding."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.pad_token_id


def window_logits(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, items: Iterable[tuple[Item, Iterable[Window]]]
) -> Iterator[tuple[Item, WindowLogits]]:
    def forward(batch: dict[str, Tensor]) -> Tensor:
        return model(**batch).logits.float().cpu()

    for item, results in run_windows(forward, tokenizer, model.device, items):
        yield item, list(results)


def label_scores(outcomes: Iterable[Outcome], label_of: Callable[[Any], Any] = lambda item: item) -> dict[str, Any]:
    """Precision, recall and F1, overall and `by_class`, from each outcome's sets of `predicted` and `true` items."""
    right, predicted, true = Counter[Any](), Counter[Any](), Counter[Any]()
    for outcome in outcomes:
        predicted.update(map(label_of, outcome.details["predicted"]))
        true.update(map(label_of, outcome.details["true"]))
        right.update(map(label_of, outcome.details["predicted"] & outcome.details["true"]))
    by_class = [
        {"label": label, "support": true[label], **precision_recall_f1(right[label], predicted[label], true[label])}
        for label in sorted(predicted | true)
    ]
    return precision_recall_f1(right.total(), predicted.total(), true.total()) | {"by_class": by_class}


def precision_recall_f1(right: float, predicted: float, true: float) -> dict[str, float]:
    shares = {"precision": (right, predicted), "recall": (right, true), "f1": (2 * right, predicted + true)}
    return {name: percent(part, whole) for name, (part, whole) in shares.items()}


def likeliest(labels: Sequence[str], probabilities: Tensor) -> Record:
    """The record of a choice among labels."""
    scores = dict(zip(labels, probabilities.tolist(), strict=True))
    label = max(scores, key=scores.__getitem__)
    return {"label": label, "score": scores[label], "scores": scores}
