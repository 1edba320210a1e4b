"""What Trainer's log says of a whole run. The log is saved in every checkpoint, so it outlasts a resume."""

import csv
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..common.folders import staged_file

CURVE_FILE = "loss_curve.csv"
SPEEDS = ("runtime", "per_second", "_time")  # How the names of Trainer's timings end.

History = list[dict[str, Any]]


class CompleteHistory(TrainerCallback):
    """Logs the loss before every save and at the end, so that no step is left out, and dates each entry."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self.began = time.perf_counter() - seconds_in(state.log_history)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_log |= control.should_save or control.should_training_stop

    on_epoch_end = on_step_end

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        state.log_history[-1]["seconds"] = time.perf_counter() - self.began


def seconds_in(history: History) -> float:
    return max((entry.get("seconds", 0.0) for entry in history), default=0.0)


def mean_loss(history: History) -> float | None:
    """The training loss over all steps. An entry has the mean over the steps since the one before."""
    total = 0.0
    steps = 0
    for entry in history:
        if "loss" in entry:
            total += entry["loss"] * (entry["step"] - steps)
            steps = entry["step"]
    return total / steps if steps else None


def evaluations(history: History) -> dict[int, dict[str, float]]:
    """The metrics of each step at which the model was evaluated."""
    by_step = {}
    for entry in history:
        names = [name for name in entry if name.startswith("eval_") and not name.endswith(SPEEDS)]
        if names:
            by_step[entry["step"]] = {name.removeprefix("eval_"): entry[name] for name in names}
    return by_step


def write_curve(history: History, path: Path) -> None:
    """Write a row for each logged step, with the training loss and any evaluation."""
    rows: dict[int, dict[str, Any]] = {}
    for entry in history:
        row = rows.setdefault(entry["step"], {})
        row |= {name: entry[name] for name in ("step", "epoch", "seconds", "loss", "learning_rate") if name in entry}
    for step, metrics in evaluations(history).items():
        rows[step] |= {f"eval_{name}": value for name, value in metrics.items()}
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    with staged_file(path) as stage, stage.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows.values())
