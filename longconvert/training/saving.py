"""What a run saves: its checkpoints and its finished model, each with all that it needs to be used and pushed."""

import copy
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..checkpoints.adapters import MERGED_CONFIG
from ..conversion.side_files import carry_over
from ..tasks.core.predicting import Model, transformer_in
from ..tasks.core.trained_on import write_record
from ..tasks.table import task_of
from .data import TrainingData
from .plan import Plan


class CompleteCheckpoints(TrainerCallback):
    """Makes each `checkpoint-N` a model that the other commands take."""

    def __init__(self, plan: Plan, data: TrainingData) -> None:
        self.plan = plan
        self.data = data

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: Model, **_: Any
    ) -> None:
        if not args.should_save:
            return
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if self.plan.options.lora:
            _save_merged_config(transformer_in(model).get_base_model(), folder)
        _add_side_files(self.plan, self.data, folder)
        if self.plan.upload and self.plan.upload.every_save and state.is_world_process_zero:
            self.plan.upload.send_checkpoint(folder)


def save_model(plan: Plan, data: TrainingData, trainer: Trainer) -> None:
    # A training step clears this too, but a run that is resumed from its last checkpoint takes none.
    getattr(transformer_in(trainer.model).config, "longconvert", {}).pop("needs_training", None)
    plan.recipe.finish(trainer.model)
    with plan.folder.staged_model(trainer.args.should_save) as stage:
        trainer.save_model(str(stage))
        if trainer.args.should_save:
            _add_side_files(plan, data, stage)


def _add_side_files(plan: Plan, data: TrainingData, folder: Path) -> None:
    source = plan.task.checkpoint
    write_record(folder, data.trained_on)
    # Continued pretraining leaves an embedding model what it was; another head does not.
    keeps_modules = plan.task.spec.keeps_modules or task_of(source) == plan.task.spec
    carry_over(source, folder, keeps_modules)
    # The cards of sentence-transformers and PEFT hold training texts and local paths.
    (folder / "README.md").unlink(missing_ok=True)


def _save_merged_config(model: PreTrainedModel, folder: Path) -> None:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    config.to_json_file(folder / MERGED_CONFIG)
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")
