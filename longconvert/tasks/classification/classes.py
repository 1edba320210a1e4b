"""What a classifier's outputs mean: one label, several labels or a number."""

from dataclasses import dataclass
from typing import Any

import torch

from ..core.predicting import Record
from ..core.task import Task
from ..labels.heads import WindowLogits, labels_of

PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}


@dataclass(frozen=True)
class Classes:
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
