"""The callbacks that end a run before Trainer would: on SIGTERM, and when the evaluations stop improving."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import reduce
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from .history import evaluations

logger = logging.getLogger("longconvert")


class NothingLeft(Exception):
    """A resumed run finds that its checkpoint was the last."""


class StopInTime(TrainerCallback):
    """Ends a run after `patience` evaluations without a new best.

    It counts them in the log, so a resumed run stops where an unbroken one does; `EarlyStoppingCallback` counts anew.
    It also keeps a run that is resumed from its last checkpoint from the further step that Trainer would take.
    """

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_training_stop |= self._is_out_of_patience(args, state)

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step >= state.max_steps or self._is_out_of_patience(args, state):
            raise NothingLeft

    def _is_out_of_patience(self, args: TrainingArguments, state: TrainerState) -> bool:
        if self.patience is None:
            return False
        metric = args.metric_for_best_model.removeprefix("eval_")
        scores = [metrics[metric] for step, metrics in evaluations(state.log_history).items() if step > 0]
        if not scores:
            return False
        best = max(scores) if args.greater_is_better else min(scores)
        return len(scores) - 1 - scores.index(best) >= self.patience


class SaveOnSigterm(TrainerCallback):
    """Finishes the step in which SIGTERM arrives, saves a checkpoint, and exits. Schedulers warn a job with it.

    Trainer's `enable_jit_checkpoint` stops each process at its own moment, and then ends as if the run were complete.
    """

    def __init__(self) -> None:
        self.received = False
        self.is_stopping = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # No other may handle signals.
            yield
            return
        previous = signal.signal(signal.SIGTERM, self._receive)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)

    def _receive(self, *_: Any) -> None:
        self.received = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # The signal reaches each process at another moment, and all must stop at one step.
        count = reduce(torch.tensor(float(self.received), device=args.device), "sum")
        self.is_stopping = bool(count)
        control.should_save |= self.is_stopping

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save |= self.is_stopping  # Again, with the epoch's evaluation.

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.is_stopping:
            logger.warning("Stopped by SIGTERM, with step %d saved. Pass --resume to go on.", state.global_step)
            raise SystemExit(128 + signal.SIGTERM)
