"""Opening a folder of LoRA adapters, such as a `checkpoint-N` of `train --lora`, as an ordinary checkpoint."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import safe_open

from ..common.extras import require
from ..common.model_files import TOKENIZER, WEIGHTS, matches, model_files
from ..families.table import family_of

if TYPE_CHECKING:
    from .checkpoint import Checkpoint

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


def merge_adapters(folder: Path, base: "Checkpoint", target: Path) -> None:
    """Write into `target` the checkpoint that `base` becomes with the adapters in `folder`."""
    require("lora")
    from peft import PeftModel

    model = _load_base(folder, base)
    try:
        merged = PeftModel.from_pretrained(model, folder, torch_device="cpu").merge_and_unload()
    except RuntimeError as error:
        raise ValueError(f"The adapters in {folder} do not fit {base.name}: {error}") from error
    merged.save_pretrained(target)

    side_files = {name: folder / name for name in model_files(folder) if name != "README.md"}
    if not any(matches(name, TOKENIZER) for name in side_files):
        side_files |= {name: base.folder / name for name in model_files(base.folder) if matches(name, TOKENIZER)}
    side_files |= {path.name: path for path in folder.glob("_*")}  # The record of what they were trained on.
    for name, path in side_files.items():
        if path.is_file() and not matches(name, WEIGHTS):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)


def _load_base(folder: Path, base: "Checkpoint") -> Any:
    """The base model, with the head and the vocabulary that the adapters were trained on."""
    family = family_of(base.config.model_type)
    if (folder / MERGED_CONFIG).is_file():
        config = type(base.config).from_json_file(folder / MERGED_CONFIG)
        auto_name = family.auto_name(config.architectures)
    else:
        adapter = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        trained_class = (adapter.get("auto_mapping") or {}).get("base_model_class")
        config = base.config
        auto_name = family.auto_name([trained_class] if trained_class else config.architectures)
        auto_name = AUTO_NAMES.get(adapter.get("task_type"), auto_name)

    tokens = config.vocab_size
    config.vocab_size = base.config.vocab_size
    model, info = base.load(auto_name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
    model.resize_token_embeddings(tokens, mean_resizing=False)

    with safe_open(folder / ADAPTER_WEIGHTS, "pt") as file:
        saved = {name.removeprefix("base_model.model.") for name in file.keys()}  # noqa: SIM118
    lacking = [name for name in info["missing_keys"] if name not in saved and "pooler." not in name]
    if lacking:
        raise ValueError(f"Neither {folder} nor its base model has {min(lacking)}, so the output would be random.")
    return model
