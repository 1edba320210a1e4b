"""What every training command shares: the output folder, resuming, LoRA, and the finished checkpoint."""

import logging
from dataclasses import dataclass
from typing import Any

from accelerate.utils import patch_environment, wait_for_everyone
from transformers import PreTrainedModel, Trainer, TrainingArguments, set_seed

from ..checkpoints import Checkpoint, read_json, write_json
from ..conversion.side_files import write_side_files
from ..extras import require
from ..folders import PathLike, check_output
from ..hub.cards import write_training_card
from ..hub.push import create_repository, push
from .parameters import (
    clone_global_projections,
    going_stale,
    train_only_new_positions,
    with_lora,
)

logger = logging.getLogger("longconvert")

RUN_FILE = "_training_run.json"  # Trainer's own push leaves out names that begin with an underscore.
LORA_LEARNING_RATE = 3e-4
POSITIONS_LEARNING_RATE = 3e-4


@dataclass
class Run:
    """One training run. Making it checks all that can be checked before data is read or a model loaded."""

    source: Checkpoint
    output: PathLike
    given: dict[str, Any]  # The caller's TrainingArguments.
    resume: bool = False
    lora: bool = False
    lora_rank: int = 16
    only_positions: bool = False

    def __post_init__(self) -> None:
        self.source.require_converted()
        self.resume_from = self.given.pop("resume_from_checkpoint", None)
        self.token = self.given.pop("hub_token", None)  # Trainer would save it with its arguments.
        self.folder = check_output(self.output, overwrite=True, sources=[self.source.name])
        held = {path.name for path in self.folder.glob("*")}
        if held - {RUN_FILE} and not (RUN_FILE in held and (self.resume or self.resume_from)):
            cure = "pass --resume to continue its run" if RUN_FILE in held else "it holds no run to resume"
            raise FileExistsError(f"{self.output} is not empty: {cure}, or choose another folder.")
        if self.given.get("push_to_hub"):
            name = self.given.get("hub_model_id") or self.folder.name
            self.given["hub_model_id"] = create_repository(name, bool(self.given.get("hub_private_repo")), self.token)
            if self.lora and self.given.get("hub_strategy", "end") != "end":
                raise ValueError("With lora, only the merged model stands alone; use hub_strategy=end.")
        if self.lora:
            require("lora")
        if self.only_positions and (self.lora or self.given.get("weight_decay")):
            raise ValueError("only_positions goes neither with lora nor with weight decay, which moves the old rows.")

    @property
    def defaults(self) -> dict[str, Any]:
        if self.only_positions:
            return {"learning_rate": POSITIONS_LEARNING_RATE, "weight_decay": 0.0}
        return {"learning_rate": LORA_LEARNING_RATE} if self.lora else {}

    @property
    def updated(self) -> str:
        if self.only_positions:
            return "the new position rows"
        return "LoRA adapters" if self.lora else "all weights"

    def load(self, auto_name: str, arguments: TrainingArguments, **options: Any) -> PreTrainedModel:
        set_seed(arguments.seed)
        model, info = self.source.load(auto_name, dtype="float32", **options)
        self.new_tensors = set(info["missing_keys"])
        if self.new_tensors and self.only_positions:
            raise ValueError(f"{self.source.name} has no trained head for this task, so positions cannot train alone.")
        if self.new_tensors:
            logger.warning("The checkpoint has no head for this task; a new one is trained.")
        return model

    def train(self, trainer_class: type[Trainer], model: PreTrainedModel, facts: dict[str, Any], **parts: Any) -> Any:
        """Train, evaluate and save. `facts` describe the data, for the card; `parts` are the Trainer's arguments."""
        arguments = parts["args"]
        stale = going_stale(model, masked_lm=facts["task"] == "fill-mask")
        if self.only_positions:
            train_only_new_positions(model)
        trained = with_lora(model, self.lora_rank, self.new_tensors) if self.lora else model
        checkpoint = self._begin(
            arguments,
            {"task": facts["task"], "data": facts["data"], "lora": self.lora, "rows": len(parts["train_dataset"])},
        )
        with patch_environment(**{"hf_token": self.token} if self.token else {}):
            trainer = trainer_class(model=trained, processing_class=self.source.tokenizer, **parts)
            result = trainer.train(resume_from_checkpoint=checkpoint)
            metrics = _final_metrics(trainer) if parts["eval_dataset"] is not None else {}
            if self.lora:
                trainer.model = trained.merge_and_unload()
            clone_global_projections(stale)
            run = facts | {
                "steps": result.global_step,
                "batch_size": arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size,
                "learning_rate": arguments.learning_rate,
                "updated": self.updated,
                "train_loss": result.training_loss,
                "seconds": result.metrics["train_runtime"],
                "metrics": metrics,
            }
            self._finish(trainer, run)
        return {"output": str(self.output), **run}

    def _begin(self, arguments: TrainingArguments, identity: dict[str, Any]) -> str | None:
        """Mark the folder as this run's, and find the checkpoint to go on from."""
        checkpoint = self.resume_from or (self._last_complete_checkpoint() if self.resume else None)
        marker = self.folder / RUN_FILE
        if not checkpoint and (self.folder / "README.md").exists():
            raise FileExistsError(f"{self.output} holds a finished model and no checkpoint; choose another folder.")
        if checkpoint and marker.exists() and (before := read_json(marker)) != identity:
            raise ValueError(f"{self.output} holds another run ({before}, not {identity}); resume it as it was begun.")
        wait_for_everyone()  # No process writes before all have looked.
        if arguments.should_save:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_json(marker, identity)
        return checkpoint

    def _last_complete_checkpoint(self) -> str | None:
        """Trainer writes its state last, so a checkpoint that was being saved at a kill has none that reads."""
        steps = {}
        for folder in self.folder.glob("checkpoint-*"):
            try:
                steps[str(folder)] = read_json(folder / "trainer_state.json")["global_step"]
            except (OSError, ValueError):
                logger.warning("%s is incomplete, and is passed over.", folder)
        return max(steps, key=steps.__getitem__, default=None)

    def _finish(self, trainer: Trainer, run: dict[str, Any]) -> None:
        arguments = trainer.args
        pushes, arguments.push_to_hub = arguments.push_to_hub, False
        trainer.save_model()
        if arguments.should_save:
            write_side_files(self.source, self.folder, trainer.model.config.longconvert["max_length"])
            write_training_card(self.folder, self.source, run)
            if pushes:
                push(self.folder, trainer.hub_model_id, revision=arguments.hub_revision)
        wait_for_everyone()


def _final_metrics(trainer: Trainer) -> dict[str, float]:
    """The last step's evaluation, run now unless training ended on one."""
    state = trainer.state
    logged = (entry for entry in state.log_history if entry["step"] == state.global_step and "eval_loss" in entry)
    metrics = None if trainer.args.load_best_model_at_end else next(logged, None)
    return {
        name.removeprefix("eval_"): value
        for name, value in (metrics or trainer.evaluate()).items()
        if name.startswith("eval_") and not name.endswith(("runtime", "per_second", "_time"))
    }
