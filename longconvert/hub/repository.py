"""What a repository on the Hub holds before a push, and what the push may do to it."""

import hashlib
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelCard
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from ..checkpoints.checkpoint import read_json
from ..common.model_files import ONNX_GRAPHS, PAPERWORK, WEIGHTS, matches, model_files
from .metadata import read_card

# With the code, these are what `model_files` reads, and the card.
SMALL_FILES = ("config.json", "tokenizer_config.json", "modules.json", "README.md", "*.py")
# A model that has been trained further keeps these parts of its config. Families differ in their names for sizes.
IDENTIFYING = (
    *("model_type", "architectures"),
    *("hidden_size", "dim", "d_model", "n_embd"),
    *("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers"),
)
IDENTIFYING_SETTINGS = ("attention", "max_length")
DEFAULT_LABELS = {"0": "LABEL_0", "1": "LABEL_1"}  # A config leaves these out.


@dataclass
class Repository:
    """One branch of a repository. If the branch does not exist yet, the files are those of `main`."""

    repo_id: str
    exists: bool = False
    has_branch: bool = False
    private: bool = True
    model_files: list[str] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # The SHA-256 of each large file.
    config: dict[str, Any] = field(default_factory=dict)
    card: ModelCard | None = None

    def holds_another_model(self, config: dict[str, Any], base_model: object, as_onnx: bool = False) -> bool:
        """Whether its model is anything but an earlier version of the one that is described."""
        if not self.has_branch or not any(matches(Path(name).name, WEIGHTS + ONNX_GRAPHS) for name in self.model_files):
            return False
        earlier_base_model = self.card.data.get("base_model") if self.card else None
        if base_model and earlier_base_model and base_model not in (earlier_base_model, self.repo_id):
            return True
        if as_onnx != is_onnx(self.model_files):
            return True
        return _identity(config) != _identity(self.config) or _has_other_labels(config, self.config)

    def outdated_by(self, folder: Path, names: Collection[str]) -> list[str]:
        """The files of its model that must go when these files of `folder` arrive."""
        outdated = [name for name in self.model_files if name not in names and not matches(name, PAPERWORK)]
        graphs = [name for name in outdated if matches(Path(name).name, ONNX_GRAPHS)]
        if graphs and self._has_same_weights(folder, names):  # An export that was added there still holds.
            return [name for name in outdated if name not in graphs]
        return outdated

    def _has_same_weights(self, folder: Path, names: Collection[str]) -> bool:
        weights = [name for name in names if matches(name, WEIGHTS) and not name.endswith(".json")]
        for name in weights:
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.checksums.get(name):
                    return False
        return bool(weights)


def read_repository(api: HfApi, repo_id: str, revision: str | None) -> Repository:
    if "/" not in repo_id:
        repo_id = f"{api.whoami()['name']}/{repo_id}"
    has_branch = True
    try:
        info = api.model_info(repo_id, revision=revision, files_metadata=True)
    except RevisionNotFoundError:
        info = api.model_info(repo_id, files_metadata=True)
        has_branch = False
    except RepositoryNotFoundError:
        return Repository(repo_id)

    repository = Repository(repo_id, exists=True, has_branch=has_branch, private=bool(info.private))
    with tempfile.TemporaryDirectory() as name:
        outline = Path(name)  # The repository's small files, and an empty file for each of the others.
        for file in info.siblings or []:
            path = outline / file.rfilename
            if "/" not in file.rfilename and matches(file.rfilename, SMALL_FILES):
                api.hf_hub_download(repo_id, file.rfilename, revision=info.sha, local_dir=outline)
            elif path.resolve().is_relative_to(outline.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            if file.lfs:
                repository.checksums[file.rfilename] = file.lfs.sha256
        repository.model_files = model_files(outline)
        repository.card = read_card(outline)
        if "config.json" in repository.model_files:
            repository.config = read_json(outline / "config.json")
    return repository


def is_onnx(names: Collection[str]) -> bool:
    """Whether a model with these files is an ONNX export, with no weights for Transformers."""
    return not any(matches(name, WEIGHTS) for name in names)


def _identity(config: dict[str, Any]) -> list[Any]:
    settings = config.get("longconvert", {})
    return [*map(config.get, IDENTIFYING), *map(settings.get, IDENTIFYING_SETTINGS)]


def _has_other_labels(config: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Only a classifier's labels mean something, and Transformers' `LABEL_0` may be given a name."""
    if not any("Classification" in name for name in config.get("architectures") or []):
        return False
    labels, earlier_labels = (item.get("id2label") or DEFAULT_LABELS for item in (config, earlier))
    return earlier_labels not in (labels, {index: f"LABEL_{index}" for index in labels})
