"""What classifiers and taggers share when they predict and are scored: a head with named labels."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ...modeling.windowing.batching import run_windows
from ...modeling.windowing.windows import Window
from ..core.predicting import Predictor, how_to_train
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


def class_scores(counts: dict[str, Sequence[int]]) -> list[dict[str, Any]]:
    """Scores by label, from how often each was right, predicted and true."""
    return [
        {"label": label, "support": true, **precision_recall_f1(right, predicted, true)}
        for label, (right, predicted, true) in counts.items()
    ]


def precision_recall_f1(right: float, predicted: float, true: float) -> dict[str, float]:
    return {
        "precision": _percentage(right, predicted),
        "recall": _percentage(right, true),
        "f1": _percentage(2 * right, predicted + true),
    }


def _percentage(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0
