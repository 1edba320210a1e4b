"""The record of a run, by which it is resumed only as it began, and the checkpoint to resume from."""

import json
import logging
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from ..checkpoints.checkpoint import read_json, write_json
from ..common.folders import staged_file
from ..common.model_files import matches

logger = logging.getLogger("longconvert")

RUN_FILE = "_training_run.json"
# The settings that may change when a run is resumed, since they do not change what it learns. The batch size is
# compared as a whole, over devices and accumulation.
FREE = (
    *("logging_*", "log_*", "report_to", "run_name", "project", "trackio_*", "disable_tqdm", "skip_memory_metrics"),
    *("output_dir", "save_steps", "save_total_limit", "save_only_model", "resume*", "revision"),
    *("push_to_hub", "hub_*", "public"),
    *("use_cpu", "backend", "local_rank", "ddp_*"),
    *("dataloader_*_workers", "dataloader_pin_memory", "dataloader_prefetch_factor"),
    *("per_device_*", "*_accumulation_steps", "*_checkpointing", "*_checkpointing_kwargs", "torch_empty_cache_steps"),
    "eval_data",
)
WEIGHT_FILES = ("*model*.safetensors", "*model*.bin", "*model*.pt", "*.distcp")  # With adapters, DeepSpeed and FSDP.
LENGTH = ("max_steps", "num_train_epochs")
# What the settings that are no flags are called in a message.
DESCRIPTIONS = {
    "task": "task",
    "model": "model or settings",
    "features": "data, length or windows",
    "evaluation_features": "evaluation data",
    "batch_size": "batch size",
}


@dataclass
class RunRecord:
    keywords: dict[str, Any]  # As the user gave them. A resumed run takes from these what it is not given.
    settings: dict[str, Any]  # All that decides what is learnt, defaults included.
    report: dict[str, Any] | None = None  # Once the run is finished.

    @classmethod
    def of(cls, keywords: dict[str, Any], settings: dict[str, Any]) -> Self:
        """Leaves out the keywords that hold data or objects, and the settings that are free to change."""
        keywords = {name: value for name, value in keywords.items() if _is_plain(name, value)}
        settings = {name: value for name, value in settings.items() if not matches(name, FREE)}
        return cls(_as_json(keywords), _as_json(settings))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / RUN_FILE).is_file():
            return None
        saved = read_json(folder / RUN_FILE)
        if "settings" not in saved:
            raise ValueError(f"An earlier release began the run in {folder}; finish it with that, or start again.")
        return cls(**saved)

    def write(self, folder: Path) -> None:
        with staged_file(folder / RUN_FILE) as stage:
            write_json(stage, vars(self))

    def check_continues(self, earlier: "RunRecord", checkpoint: Path | None) -> bool:
        """Refuse any difference from the `earlier` part of the run but a greater length, and say if there is that."""
        shared = [name for name in self.settings if name in earlier.settings]
        changed = [name for name in shared if self.settings[name] != earlier.settings[name]]
        is_longer = self._is_longer(earlier, checkpoint)
        refused = [name for name in changed if not (is_longer and name in LENGTH)]
        if refused:
            differences = [
                DESCRIPTIONS.get(name) or f"--{name.replace('_', '-')}, which was {json.dumps(earlier.settings[name])}"
                for name in refused
            ]
            raise ValueError(
                f"The run to resume differs in its {'; its '.join(differences)}. Resume it as it was begun, or start "
                "again in another folder."
            )
        return is_longer

    def _is_longer(self, earlier: "RunRecord", checkpoint: Path | None) -> bool:
        if self.settings["max_steps"] > 0:
            planned = read_json(checkpoint / "trainer_state.json")["max_steps"] if checkpoint else 0
            return self.settings["max_steps"] > max(planned, earlier.settings["max_steps"])
        had_epochs = earlier.settings["max_steps"] <= 0
        return had_epochs and self.settings["num_train_epochs"] > earlier.settings["num_train_epochs"]


def latest_checkpoint(folder: Path) -> Path | None:
    """The last checkpoint in a run's folder whose files are all whole."""
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    for checkpoint in sorted(numbered, key=lambda path: int(path.name.removeprefix("checkpoint-")), reverse=True):
        if is_whole(checkpoint):
            return checkpoint
        logger.warning("%s is incomplete or damaged, and is passed over.", checkpoint)
    return None


def is_whole(checkpoint: Path) -> bool:
    """Trainer writes its state last, so a checkpoint that was being saved at a kill has none."""
    files = [path for path in checkpoint.rglob("*") if path.is_file()]
    has_weights = any(matches(path.name, WEIGHT_FILES) for path in files)
    return has_weights and (checkpoint / "trainer_state.json").is_file() and all(map(_opens, files))


def require_optimizer_state(checkpoint: Path) -> None:
    if not any(checkpoint.glob("optimizer*")) and not any(checkpoint.glob("global_step*")):  # As DeepSpeed has it.
        raise ValueError(
            f"{checkpoint} has no optimizer state, as after --save-only-model, so its run cannot be resumed. To train "
            "that model further, give it as MODEL, with another output folder."
        )


def _opens(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            read_json(path)
        elif path.suffix == ".safetensors":
            safe_open(path, "pt")
    except (ValueError, SafetensorError):
        return False
    if path.suffix in (".pt", ".pth"):
        return zipfile.is_zipfile(path)
    return path.stat().st_size > 0


def _is_plain(name: str, value: object) -> bool:
    """Whether a keyword is a setting or a path, and neither data in memory nor an object."""
    if isinstance(value, dict):
        return name != "eval_data" and all(_is_plain(name, item) for item in value.values())
    if isinstance(value, list | tuple):
        return all(_is_plain(name, item) for item in value)
    return value is None or isinstance(value, str | int | float | os.PathLike)


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    """The values as they will be read back. Of an object, only the name of its type is kept."""

    def encode(value: object) -> str:
        return os.fspath(value) if isinstance(value, os.PathLike) else type(value).__name__

    return json.loads(json.dumps(values, default=encode))
