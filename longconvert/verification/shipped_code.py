"""Recognising the model code in a checkpoint: this version's, or an earlier release's by its hash."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_imports

from .. import modeling
from ..checkpoints import Checkpoint, read_json


def digest(code: bytes) -> str:
    """Line ends do not count, since git may change them."""
    return hashlib.sha256(b"\n".join(code.splitlines())).hexdigest()


@cache
def _known() -> set[tuple[str, ...]]:
    released = files(__package__).joinpath("released_code.txt").read_text(encoding="utf-8").splitlines()
    current = {(digest(path.read_bytes()), path.name) for path in Path(modeling.__file__).parent.glob("*.py")}
    return current | {tuple(line.split()) for line in released if not line.startswith("#")}


def shipped_files(checkpoint: Checkpoint) -> list[Path]:
    """The files that loading with `trust_remote_code` would run, whether or not they are all there."""
    paths = [checkpoint.folder / f"{checkpoint.config.auto_map['AutoConfig'].partition('.')[0]}.py"]
    for path in paths:
        imported = get_relative_imports(path) if path.is_file() else []
        paths += sorted({checkpoint.folder / f"{name}.py" for name in imported} - set(paths))
    return paths


def foreign_code(checkpoint: Checkpoint) -> str | None:
    """The first thing that loading with `trust_remote_code` would run and that no release of longconvert wrote."""
    saved = read_json(checkpoint.folder / "config.json").get("auto_map", {})
    if saved.items() - checkpoint.config.auto_map.items() or (checkpoint.folder / "adapter_config.json").exists():
        return "The auto_map"
    present = filter(Path.is_file, shipped_files(checkpoint))
    return next((path.name for path in present if (digest(path.read_bytes()), path.name) not in _known()), None)
