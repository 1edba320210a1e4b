"""What every task's Trainer gains."""

import logging
import math
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback
from transformers.trainer_utils import TrainOutput

logger = logging.getLogger("longconvert")


class _NothingLeft(Exception):
    pass


class _StopAtTheEnd(TrainerCallback):
    """Resumed from a last checkpoint that lies within an epoch, Trainer would take one step too many."""

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps:
            raise _NothingLeft


class Guarded:
    """Listed before a Trainer class. It stops a run that diverges, and evaluates every example in order."""

    args: Any
    state: Any

    def __init__(self: Any, **parts: Any) -> None:
        super().__init__(**parts)
        self.add_callback(_StopAtTheEnd)
        if self.args.n_gpu > 1 and (self.args.bf16 or self.args.fp16):
            logger.warning(
                "One process with several GPUs uses DataParallel, to which Trainer gives no mixed precision. For that, "
                "start the run with: torchrun --nproc-per-node %d -m longconvert train ...",
                self.args.n_gpu,
            )

    def train(self: Any, resume_from_checkpoint: str | None = None) -> TrainOutput:
        try:
            return super().train(resume_from_checkpoint)  # type: ignore[misc]
        except _NothingLeft:
            return TrainOutput(self.state.global_step, None, {"train_runtime": 0.0})

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)  # type: ignore[misc]
        self.require_finite(float(loss))
        return loss

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        # A data loader draws a seed. A run that is resumed does not evaluate again, and must draw the same dropout.
        with torch.random.fork_rng(devices=[]):
            metrics = super().evaluate(*args, **kwargs)  # type: ignore[misc]
        self.require_finite(metrics.get("eval_loss", 0.0))
        return metrics

    def check_last_step(self: Any) -> None:
        """No later training step shows whether the last one left a model that still works."""
        model = self.model_wrapped.eval()
        batch = next(iter(self.get_train_dataloader()))
        with torch.no_grad(), self.accelerator.autocast():
            self.require_finite(float(self.compute_loss(model, batch, num_items_in_batch=torch.ones(())).sum()))

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            cure = "a lower --learning-rate" + (", or with --bf16 in the place of --fp16" if self.args.fp16 else "")
            raise ValueError(
                f"The loss is {loss} after step {self.state.global_step}: training diverged, and no model was saved. "
                f"Start again, in an empty folder, with {cure} (it is {self.args.learning_rate:g})."
            )

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """However training batches are drawn, metrics match predictions to examples by their order."""
        kept = self.args.train_sampling_strategy, self.args.dataloader_drop_last
        self.args.train_sampling_strategy, self.args.dataloader_drop_last = "random", False
        try:
            return super().get_eval_dataloader(*args, **kwargs)  # type: ignore[misc]
        finally:
            self.args.train_sampling_strategy, self.args.dataloader_drop_last = kept


def guarded(trainer_class: type) -> Any:
    return type(trainer_class.__name__, (Guarded, trainer_class), {})
