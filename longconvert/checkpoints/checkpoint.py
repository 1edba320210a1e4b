"""Finding and opening a checkpoint, from a folder or the Hub, with errors that name the cause."""

import hashlib
import json
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..backends.products import use_fastest_products
from ..common.folders import PathLike
from ..common.reports import command
from ..families.table import family_of, find_family, is_converted
from .adapters import adapted_config, base_model_of, copy_side_files, holds_adapters, merge_adapters
from .downloads import download

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.jinja", "*.py", "?_*/*"]
LICENCE_FILES = ["LICENSE*", "NOTICE*"]
PAPERWORK = ["README.md", *LICENCE_FILES]
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
# What `convert` reports. It may name a local source, so it stays behind when a checkpoint is trained or pushed.
REPORT_FILE = "conversion.json"
# Checksums of the documents that `train` has shown a model. A longer conversion keeps them; `push` does not send them.
TRAINED_ON_FILE = "_trained_on.checksums"


@dataclass
class Checkpoint:
    """A checkpoint by the name that the user gave. From the Hub, weights are fetched only when they are needed."""

    name: PathLike
    revision: str | None = None
    token: str | bool | None = None
    trust_remote_code: bool = False

    @cached_property
    def hub_id(self) -> str | None:
        path = Path(self.name).expanduser()
        if path.is_dir():
            return None
        if path.exists():
            raise NotADirectoryError(f"{self.name} is a file; give the checkpoint's folder, or a Hub id.")
        return str(self.name)

    @cached_property
    def folder(self) -> Path:
        if not self.hub_id:
            folder = Path(self.name).expanduser()
            return self._merged(folder) if holds_adapters(folder) else folder
        try:
            return self._download(SMALL_FILES + PAPERWORK)
        except ConnectionError as error:
            if not hasattr(error.__cause__, "snapshot_path"):  # Otherwise the cache has a part, which may be enough.
                raise
        folder = self._download(SMALL_FILES)
        warnings.warn(f"The Hub could not be reached, and the cache lacks {self.name}'s card or licence.", stacklevel=1)
        return folder

    @cached_property
    def config(self) -> PreTrainedConfig:
        path = self.folder / "config.json"
        if not path.is_file():
            raise FileNotFoundError(f"{self.name} has no config.json, so it is not a Transformers checkpoint.")
        saved = read_json(path)
        model_type = saved.get("model_type") if isinstance(saved, dict) else None
        if not isinstance(model_type, str):
            raise ValueError(f"The config.json of {self.name} has no model_type.")
        if model_type not in transformers.CONFIG_MAPPING:
            family_of(model_type)
        try:
            return transformers.CONFIG_MAPPING[model_type].from_dict(saved)
        except (TypeError, hub_errors.StrictDataclassError) as error:
            family_of(model_type)
            raise ValueError(f"The config.json of {self.name} is not valid: {error}") from error

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        if not any(any(self.folder.glob(pattern)) for pattern in VOCABULARY_FILES):
            return None
        try:
            return AutoTokenizer.from_pretrained(
                self.folder, config=self.config, trust_remote_code=self.trust_remote_code
            )
        except Exception as error:  # The tokenizers library raises plain Exception.
            raise ValueError(f"The tokenizer of {self.name} could not be read: {error}") from error

    def require_tokenizer(self) -> PreTrainedTokenizerBase:
        if self.tokenizer is None:
            raise FileNotFoundError(f"{self.name} has no tokenizer; save one into it with tokenizer.save_pretrained.")
        return self.tokenizer

    def require_converted(self) -> None:
        if not is_converted(self.config.model_type):
            family_of(self.config.model_type)
            raise ValueError(
                f"{self.name} is not converted (its type is {self.config.model_type}). First run: "
                f"{command('convert', self.name, 'OUTPUT', '--max-length', 4096)}"
            )

    def require_trained(self) -> None:
        """Refuse a model whose outputs cannot be used as they are."""
        self.require_standard_class()
        if getattr(self.config, "longconvert", {}).get("needs_training"):
            raise ValueError(
                f"{self.name} was converted with settings that need training, and has had none, so its output would be "
                "poor. Convert its source with the default settings, or train it first, such as with: "
                f"{command('train', 'distill', self.name, 'OUTPUT', '--data', 'TEXTS')}"
            )

    def require_standard_class(self) -> None:
        """Refuse a checkpoint with a user's own model class, whose head the commands would leave out."""
        if not is_converted(self.config.model_type):
            return
        custom = self.config.custom_auto_map()
        custom.pop("AutoConfig", None)
        if custom:
            auto_name, class_path = custom.popitem()
            raise ValueError(
                f"{self.name} has a class of its own, {class_path}, which this command cannot run. Use it from Python, "
                f"with {auto_name}.from_pretrained(..., trust_remote_code=True)."
            )
        for name in self.config.architectures or []:
            if name not in self.config.class_names().values():
                raise ValueError(
                    f"{self.name} has a class of its own, {name}, which this command cannot run. Use it from Python, "
                    f"with {name}.from_pretrained."
                )

    @cached_property
    def weight_files(self) -> list[Path]:
        for name in WEIGHT_FILES:
            if self.hub_id:
                self._download([name])
            path = self.folder / name
            if not path.is_file():
                continue
            if path.suffix != ".json":
                return [path]
            shards = sorted(set(read_json(path).get("weight_map", {}).values()))
            if self.hub_id:
                self._download(shards)
            missing = [shard for shard in shards if not (self.folder / shard).is_file()]
            if missing:
                raise FileNotFoundError(f"{self.name} lacks the weights file {missing[0]}; download or save it again.")
            return [self.folder / shard for shard in shards]
        raise FileNotFoundError(f"{self.name} has no weights file (model.safetensors or pytorch_model.bin).")

    def recorded_source(self) -> "Checkpoint | None":
        """What `convert` made this checkpoint from, unless it has been trained since or that has gone."""
        path = self.folder / REPORT_FILE
        recorded = read_json(path) if path.is_file() else {}
        if "source_id" in recorded:
            return Checkpoint(recorded["source_id"], recorded.get("source_revision"))
        folder = self.folder.resolve() / recorded["source_folder"] if "source_folder" in recorded else None
        return Checkpoint(folder) if folder and (folder / "config.json").is_file() else None

    def digest(self) -> str:
        """Tells one model, with its settings, from another, wherever it is kept."""
        digest = hashlib.blake2b(digest_size=16)
        for path in (self.folder / "config.json", *self.weight_files):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "blake2b").digest())
        return digest.hexdigest()

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor in the weights files, whether or not a class would use it."""
        tensors: dict[str, Tensor] = {}
        for path in self.weight_files:
            try:
                if path.suffix == ".safetensors":
                    tensors |= load_file(path)
                else:
                    tensors |= torch.load(path, map_location="cpu", weights_only=True)
            except Exception as error:  # A broken pickle can raise anything.
                raise self._damaged(path.name) from error
        return tensors

    def load(self, auto_name: str | None = None, **options: Any) -> tuple[PreTrainedModel, dict[str, Any]]:
        """The model, by default with its own head, and Transformers' account of missing and unused tensors."""
        auto_name = auto_name or family_of(self.config.model_type).auto_name(self.config.architectures)
        model_class = getattr(transformers, auto_name)
        if is_converted(self.config.model_type):  # Ours, even where the checkpoint names a user's subclass.
            model_class = family_of(self.config.model_type).model_class(auto_name)
        first_file = self.weight_files[0]
        try:
            with quiet():
                model, info = model_class.from_pretrained(
                    self.folder, output_loading_info=True, trust_remote_code=self.trust_remote_code, **options
                )
            use_fastest_products(model)  # For an unconverted model too.
            return model, info
        except SafetensorError as error:
            raise self._damaged(first_file.name) from error
        except RuntimeError as error:
            if "mismatched" not in str(error):
                raise
            raise ValueError(f"The weights of {self.name} do not have the sizes that its config.json gives.") from error

    def load_trained(self, auto_name: str, head: str, remedy: str, device: str | None) -> PreTrainedModel:
        """The model for inference, refused if its head would be random or it still needs training."""
        self.require_trained()
        model, info = self.load(auto_name)
        if info["missing_keys"]:
            raise ValueError(f"{self.name} has no trained {head} head, so its output would be random. {remedy}")
        self.require_finite(model.state_dict())
        return model.to(choose_device(device), torch.float32)

    def load_whole(self, **options: Any) -> PreTrainedModel:
        """The model in float32, refused if any of it would be random. A pooler that no head reads may be absent."""
        self.require_standard_class()
        model, info = self.load(dtype=torch.float32, **options)
        missing = info["missing_keys"]
        pools = getattr(model, "reads_pooler", False)
        if any(pools or "pooler." not in name for name in missing):
            raise ValueError(f"{self.name} lacks {min(missing)}, so its output would be random. Train it first.")
        self.require_finite(model.state_dict())
        if missing and model.base_model is model:
            model.pooler = None
        return model

    def require_finite(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            # The extremes are NaN if any value is, and take no copy to find.
            if tensor.is_floating_point() and tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
                raise ValueError(
                    f"{self.name} has NaN or infinite weights, in {name}, so its output would mean nothing. Its "
                    "training diverged; train it again with a lower learning rate."
                )

    def _merged(self, adapters: Path) -> Path:
        """A temporary checkpoint: some LoRA adapters, merged into their base model."""
        folder = Path(tempfile.mkdtemp(prefix="longconvert-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        base = Checkpoint(base_model_of(adapters), token=self.token)
        config, auto_name = adapted_config(adapters, base.config)
        tokens = config.vocab_size
        config.vocab_size = base.config.vocab_size
        model, info = base.load(auto_name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True)
        with quiet():
            model.resize_token_embeddings(tokens, mean_resizing=False)
            merge_adapters(adapters, model, info["missing_keys"]).save_pretrained(folder)
        copy_side_files(adapters, base.folder, folder)
        return folder

    def _damaged(self, file_name: str) -> OSError:
        return OSError(f"The weights file {file_name} of {self.name} is truncated or damaged; fetch or save it again.")

    def _download(self, patterns: list[str]) -> Path:
        assert self.hub_id
        return download(self.hub_id, patterns, self.revision, self.token)


def choose_device(device: str | None) -> torch.device:
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} is not available here; try --device cpu.") from error


def usable_length(config: PreTrainedConfig) -> int:
    """The most tokens that a converted or a stock model takes."""
    if is_converted(config.model_type):
        return config.longconvert["max_length"]
    family = find_family(config.model_type)
    if family:
        return family.length_of(config)
    return getattr(config, "max_position_embeddings", 514) - 2  # The largest offset of any Transformers encoder.


def window_length(config: PreTrainedConfig, max_length: int | None) -> int:
    limit = usable_length(config)
    if max_length is not None and not 0 < max_length <= limit:
        raise ValueError(f"max_length is {max_length}, and this model takes from 1 to {limit} tokens.")
    return max_length or limit


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back Transformers' loading report and progress bar, where the caller reports what matters of them."""
    logging = transformers.logging
    level = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
