"""The Trainer under every task."""

from typing import Any

from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import TrainOutput


class _NothingLeft(Exception):
    pass


class _StopAtTheEnd(TrainerCallback):
    """Resumed from a last checkpoint that lies within an epoch, Trainer would take one step too many."""

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps:
            raise _NothingLeft


class LongTrainer(Trainer):
    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.add_callback(_StopAtTheEnd)

    def train(self, resume_from_checkpoint: str | None = None) -> TrainOutput:
        try:
            return super().train(resume_from_checkpoint)
        except _NothingLeft:
            return TrainOutput(self.state.global_step, None, {"train_runtime": 0.0})

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """Every row, in order, however training batches are drawn: metrics match predictions to rows by position."""
        kept = self.args.train_sampling_strategy, self.args.dataloader_drop_last
        self.args.train_sampling_strategy, self.args.dataloader_drop_last = "random", False
        try:
            return super().get_eval_dataloader(*args, **kwargs)
        finally:
            self.args.train_sampling_strategy, self.args.dataloader_drop_last = kept
