"""What travels with the weights: the tokenizer, generation settings, licences and sentence-transformers modules."""

import shutil
from pathlib import Path

from transformers import GenerationConfig, PreTrainedTokenizerBase

from ..checkpoints.checkpoint import LICENCE_FILES, TRAINED_ON_FILE, Checkpoint, read_json, write_json
from ..common.model_files import DATA_DIGESTS, code_files
from ..families.table import is_converted

MODEL_CONFIG = "config_sentence_transformers.json"
LENGTH_LIMITS = ("max_seq_length", "model_max_length", "max_length", "document_length", "query_length")


def set_tokenizer_length(tokenizer: PreTrainedTokenizerBase, length: int) -> None:
    """Set the limit, and clear the other places where a tokenizer remembers a fixed length."""
    tokenizer.model_max_length = length
    for name in ("max_len", "max_length", "stride", "truncation_strategy", "pad_to_multiple_of"):
        tokenizer.init_kwargs.pop(name, None)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is not None:
        backend.no_truncation()
        backend.no_padding()


def check_side_files(source: Checkpoint) -> None:
    """Refuse a ColBERT model that scores tokens which its mask hides: a converted model gives those no state."""
    for path in source.folder.glob("*sentence_*.json"):
        config = read_json(path)
        expansion = config.get("query_expansion")
        if expansion is None and "attend_to_expansion_tokens" in config and config.get("do_query_expansion", True):
            expansion = {"attend": config["attend_to_expansion_tokens"]}  # As PyLate saves it.
        if expansion is not None and not expansion.get("attend"):
            raise ValueError(
                f"{source.name} expands its queries with tokens that are masked out, and a converted model would give "
                f"them vectors of zeros. Turn query expansion off in {path.name}, or have those tokens attended to."
            )


def write_side_files(source: Checkpoint, folder: Path, length: int) -> None:
    if source.tokenizer is not None:
        set_tokenizer_length(source.tokenizer, length)
        source.tokenizer.save_pretrained(folder)
    carry_over(source, folder, length=length)


def copy_custom_code(source: Checkpoint, folder: Path) -> None:
    """Copy the code of a converted source that has a user's own class. Saving the config then renews our part."""
    if is_converted(source.config.model_type) and source.config.custom_auto_map():
        for path in filter(Path.is_file, code_files(source.folder)):
            _copy(path, folder / path.name)


def carry_over(source: Checkpoint, folder: Path, with_modules: bool = True, length: int | None = None) -> None:
    """Copy what a folder lacks of the source's side files. What training wrote there stays."""
    patterns = ["generation_config.json", TRAINED_ON_FILE, DATA_DIGESTS, *LICENCE_FILES]
    if with_modules:
        patterns.append("modules.json")
    for pattern in patterns:
        for path in filter(Path.is_file, source.folder.glob(pattern)):
            _copy(path, folder / path.name)
    if source.config.is_encoder_decoder and not (folder / "generation_config.json").exists():
        # Older checkpoints keep their generation settings in the model's config, which no longer saves them.
        saved = read_json(source.folder / "config.json")
        GenerationConfig.from_model_config(saved).to_json_file(folder / "generation_config.json")
    if not with_modules:
        return
    for path in (*source.folder.glob("sentence_*_config.json"), *source.folder.glob(MODEL_CONFIG)):
        # PyLate keeps its limits in the model's config. It pads each query to its `query_length`, so that stays.
        limits = ("document_length",) if path.name == MODEL_CONFIG else LENGTH_LIMITS
        if not (folder / path.name).exists():
            config = read_json(path)
            write_json(folder / path.name, config if length is None else _with_length(config, limits, length))
    if (folder / "modules.json").exists():
        for module in read_json(folder / "modules.json"):
            _copy_module(source.folder, folder, module.get("path", ""))


def _with_length(config: dict[str, object], limits: tuple[str, ...], length: int) -> dict[str, object]:
    """A sentence-transformers config, whose limits win over the tokenizer's, with each of them at `length`."""
    result = dict(config)
    for name, value in config.items():
        if isinstance(value, dict):
            result[name] = _with_length(value, limits, length)
        elif name in limits:
            result[name] = length
    return result


def _copy(path: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def _copy_module(source: Path, folder: Path, path: str) -> None:
    if not (folder / path).resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"modules.json names {path!r}, which lies outside the checkpoint.")
    if Path(path).parts and (source / path).is_dir():
        for file in filter(Path.is_file, (source / path).rglob("*")):
            _copy(file, folder / file.relative_to(source))
