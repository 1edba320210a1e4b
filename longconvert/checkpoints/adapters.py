"""Opening a folder of LoRA adapters, such as a `checkpoint-N` of `train --lora`, as an ordinary checkpoint."""

import copy
import json
import shutil
from collections.abc import Collection
from pathlib import Path

from safetensors import safe_open
from transformers import PreTrainedConfig, PreTrainedModel

from ..common.extras import require
from ..common.model_files import TOKENIZER, WEIGHTS, matches, model_files
from ..families.table import family_of

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# The trained model's config, with its head and labels. As `config.json` it would hide the adapters from Transformers.
MERGED_CONFIG = "merged_config.json"
AUTO_NAMES = {
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}


def holds_adapters(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file() and not (folder / "config.json").is_file()


def base_model_of(folder: Path) -> str:
    return json.loads((folder / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]


def adapted_config(folder: Path, base: PreTrainedConfig) -> tuple[PreTrainedConfig, str]:
    """The config and the Auto class of the model that the adapters were trained on. Its head may not be the base's."""
    family = family_of(base.model_type)
    if (folder / MERGED_CONFIG).is_file():
        config = type(base).from_json_file(folder / MERGED_CONFIG)
        return config, family.auto_name(config.architectures)
    adapter = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    trained_class = (adapter.get("auto_mapping") or {}).get("base_model_class")
    auto_name = family.auto_name([trained_class] if trained_class else base.architectures)
    return copy.deepcopy(base), AUTO_NAMES.get(adapter.get("task_type"), auto_name)


def merge_adapters(folder: Path, model: PreTrainedModel, missing: Collection[str]) -> PreTrainedModel:
    """The model with the adapters in `folder` merged in. They must hold the tensors that are `missing` from it."""
    require("lora")
    from peft import PeftModel

    with safe_open(folder / ADAPTER_WEIGHTS, "pt") as file:
        saved = {name.removeprefix("base_model.model.") for name in file.keys()}  # noqa: SIM118
    lacking = [name for name in missing if name not in saved and "pooler." not in name]
    if lacking:
        raise ValueError(f"Neither {folder} nor its base model has {min(lacking)}, so the output would be random.")
    try:
        return PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload()
    except RuntimeError as error:
        raise ValueError(f"The adapters in {folder} do not fit {base_model_of(folder)}: {error}") from error


def copy_side_files(folder: Path, base_folder: Path, target: Path) -> None:
    """Copy what lies beside the adapters' weights, and the base model's tokenizer if they have none."""
    side_files = {name: folder / name for name in model_files(folder) if name != "README.md"}
    if not any(matches(name, TOKENIZER) for name in side_files):
        side_files |= {name: base_folder / name for name in model_files(base_folder) if matches(name, TOKENIZER)}
    side_files |= {path.name: path for path in folder.glob("_*")}  # The record of what they were trained on.
    for name, path in side_files.items():
        if path.is_file() and not matches(name, WEIGHTS):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)
