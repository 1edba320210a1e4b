"""Which data a run trains on, and which it is evaluated on."""

import logging
from dataclasses import dataclass
from typing import Any

from ..data.records import Source, label
from ..data.splits import choose_split
from ..tasks.core.reader import TaskData, evaluation_splits, reader_of
from ..tasks.core.trained_on import TrainedOn, read_record, record_after, without_trained
from .plan import Plan

logger = logging.getLogger("longconvert")


@dataclass(frozen=True)
class TrainingData:
    name: str
    training: TaskData
    notes: dict[str, Any]  # On what the reader left out or mended.
    trained_on: TrainedOn  # All that the model will have been trained on, in any run.
    held_out: TaskData | None
    held_out_name: str | None


def read_training_data(plan: Plan, source: Source) -> TrainingData:
    """Evaluation is on `eval_data`, or else on the source's validation split, or else on a part that is held out."""
    reader = reader_of(plan.task)
    everything = plan.recipe.read(source, [plan.options.split])
    training = everything
    held_out = None
    name = None
    is_own_part = False
    if plan.options.eval_data is not None:
        splits, split = evaluation_splits(plan.options.eval_data, None, plan.task.options.subset)
        held_out = plan.recipe.read(plan.options.eval_data, splits, like=everything)
        name = label(plan.options.eval_data) + (f", {split} split" if split else "")
    elif plan.given.get("eval_strategy") != "no":
        split = _validation_split(source, plan.options.split, plan.task.options.subset)
        if split:
            held_out = plan.recipe.read(source, [split], like=everything)
            name = f"{label(source)}, {split} split"
        else:
            training, held_out = reader.split(everything)
            name = f"held-out part of {label(source)}"
            is_own_part = True

    trained_on = record_after(plan.task, everything, training)
    if held_out is None:
        if is_own_part:
            logger.warning("There is too little data to hold any out; training without evaluation.")
        return TrainingData(label(source), training, everything.notes, trained_on, None, None)

    seen = read_record(plan.task.checkpoint.folder) if is_own_part else trained_on
    unseen, seen_count = without_trained(plan.task, held_out, seen)
    if not reader.count(unseen):
        name = f"{name}, which the model was trained on"
    elif seen_count:
        logger.info("%d examples are left out of the evaluation, since the model is trained on them.", seen_count)
        held_out = unseen
    return TrainingData(label(source), training, everything.notes, trained_on, reader.sample(held_out), name)


def _validation_split(source: Source, training_split: str, subset: str | None) -> str | None:
    """The name of the source's validation split, if it has one besides the split that is trained on."""
    chosen = choose_split(source, ["validation", training_split], subset)
    return None if chosen == choose_split(source, [training_split], subset) else chosen
