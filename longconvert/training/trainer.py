"""What every task's Trainer gains."""

import logging
import math
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer

from .stopping import NothingLeft

logger = logging.getLogger("longconvert")


class CheckedTrainer(Trainer):
    """Stops a run that diverges, and evaluates every example in order. `with_checks` joins it to a task's class."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        if self.args.n_gpu > 1 and (self.args.bf16 or self.args.fp16):
            logger.warning(
                "One process with several GPUs uses DataParallel, to which Trainer gives no mixed precision. For that, "
                "start the run with: torchrun --nproc-per-node %d -m longconvert train ...",
                self.args.n_gpu,
            )

    def train_to_the_end(self, checkpoint: str | None) -> None:
        """Train, from a checkpoint if one is given, and end with the weights to keep."""
        try:
            self.train(resume_from_checkpoint=checkpoint)
        except NothingLeft:
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self._load_best_model()
        if self.state.global_step == 0:
            raise ValueError("The data does not fill one batch, so nothing was trained; lower the batch size.")
        self._check_last_step()

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self._require_finite(float(loss))
        return loss

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        # A data loader draws a seed. A run that is resumed does not evaluate again, and must draw the same dropout.
        with torch.random.fork_rng(devices=[]):
            metrics = super().evaluate(*args, **kwargs)
        self._require_finite(metrics.get("eval_loss", 0.0))
        return metrics

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        """However training batches are drawn, metrics match predictions to examples by their order."""
        sampling_strategy = self.args.train_sampling_strategy
        drop_last = self.args.dataloader_drop_last
        self.args.train_sampling_strategy = "random"
        self.args.dataloader_drop_last = False
        try:
            return super().get_eval_dataloader(*args, **kwargs)
        finally:
            self.args.train_sampling_strategy = sampling_strategy
            self.args.dataloader_drop_last = drop_last

    def _load_scaler(self, checkpoint: str | None) -> None:
        """A run that began in float16 can go on in a precision that needs no gradient scaler."""
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def _check_last_step(self) -> None:
        """No later training step shows whether the last one left a model that still works."""
        model = self.model_wrapped.eval()
        batch = next(iter(self.get_train_dataloader()))
        with torch.no_grad(), self.accelerator.autocast():
            self._require_finite(float(self.compute_loss(model, batch).sum()))

    def _require_finite(self, loss: float) -> None:
        if math.isfinite(loss):
            return
        remedy = f"a lower --learning-rate (it is {self.args.learning_rate:g})"
        if self.args.fp16:
            remedy += ", or with --bf16 in the place of --fp16"
        raise ValueError(
            f"The loss is {loss} after step {self.state.global_step}: training diverged, and no model was saved. "
            f"Start again, in an empty folder, with {remedy}."
        )


def with_checks(trainer_class: type[Trainer]) -> type[CheckedTrainer]:
    return type(trainer_class.__name__, (CheckedTrainer, trainer_class), {})
