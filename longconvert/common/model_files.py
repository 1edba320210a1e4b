"""Which files of a folder belong to the model in it. Only these are uploaded, and only these are ever replaced."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

DATA_DIGESTS = "trained_on.digests.json"  # By which `evaluate` knows the data that the model was trained on.
CONFIGS = ("config.json", "generation_config.json", DATA_DIGESTS)
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "model-?????-of-?????.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "pytorch_model-?????-of-?????.bin",
)
ONNX_GRAPHS = ("model*.onnx", "model*.onnx.data", "model*.onnx_data")
TOKENIZER = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "bpe.codes",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
)
SENTENCE_TRANSFORMERS = (
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "router_config.json",
)
PAPERWORK = ("README.md", "LICENSE*", "NOTICE*")
NEEDED_TO_RUN = (*CONFIGS, *WEIGHTS, *ONNX_GRAPHS, *TOKENIZER, *SENTENCE_TRANSFORMERS)

RELATIVE_IMPORT = re.compile(r"^[ \t]*from\s+\.(\w+)\s+import", re.MULTILINE)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def model_files(folder: Path) -> list[str]:
    """The model's configs, weights, tokenizer, code, card and licence, as sorted paths relative to `folder`."""
    paths = set(code_files(folder))
    for directory in (folder, folder / "onnx", *_module_folders(folder)):
        paths.update(path for path in directory.glob("*") if matches(path.name, NEEDED_TO_RUN))
    # In the Hub's cache every file is a link. Anywhere else, a link that the model can run without is not followed.
    in_cache = (folder / "config.json").is_symlink()
    for path in folder.glob("*"):
        if matches(path.name, PAPERWORK) and (in_cache or not path.is_symlink()):
            paths.add(path)
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def other_files(folder: Path) -> list[str]:
    """All else in `folder`. A subfolder that holds none of the model's files is listed once, by its name."""
    ours = {PurePosixPath(name) for name in model_files(folder)}
    our_folders = {parent for path in ours for parent in path.parents}
    others = []
    for directory in our_folders:
        for path in (folder / directory).iterdir():
            name = directory / path.name
            is_empty_folder = path.is_dir() and not any(path.iterdir())
            if name not in ours and name not in our_folders and not is_empty_folder:
                others.append(str(name))
    return sorted(others)


def code_files(folder: Path) -> list[Path]:
    """The Python files that the model's configs name, and those that they import. They need not exist."""
    waiting = [folder / f"{module}.py" for module in _named_modules(folder)]
    found = set()
    while waiting:
        path = waiting.pop()
        if path in found:
            continue
        found.add(path)
        if path.is_file():
            imported = RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8", errors="replace"))
            waiting += [folder / f"{module}.py" for module in imported]
    return sorted(found)


def code_references(folder: Path) -> list[str]:
    """Each class that the model's configs name, as `module.Class`, except sentence-transformers' own."""
    config = _read(folder / "config.json", {})
    references = list(config.get("auto_map", {}).values())
    references += [pipeline["impl"] for pipeline in config.get("custom_pipelines", {}).values()]
    tokenizer_map = _read(folder / "tokenizer_config.json", {}).get("auto_map", {})
    references += tokenizer_map.get("AutoTokenizer", []) if isinstance(tokenizer_map, dict) else tokenizer_map
    return [str(reference) for reference in references if reference] + _custom_modules(folder)


def _custom_modules(folder: Path) -> list[str]:
    """The classes of a sentence-transformers model that are not that library's."""
    types = [entry.get("type", "") for entry in _read(folder / "modules.json", [])]
    for directory in _module_folders(folder):
        types += _read(directory / "router_config.json", {}).get("types", {}).values()
    return [name for name in types if not name.startswith("sentence_transformers.")]


def _named_modules(folder: Path) -> Iterator[str]:
    installable = _custom_modules(folder)
    for reference in code_references(folder):
        module = reference.partition(".")[0]
        is_installed = reference in installable and not (folder / f"{module}.py").is_file()
        if module.isidentifier() and not is_installed:  # Otherwise the code is in another repository or a package.
            yield module


def _module_folders(folder: Path) -> Iterator[Path]:
    """The subfolders of a sentence-transformers model, such as `1_Pooling`, and the branches of its routers."""
    names = [entry.get("path", "") for entry in _read(folder / "modules.json", [])]
    for name in list(names):
        branches = _read(folder / name / "router_config.json", {}).get("types", {})
        names += [f"{name or '.'}/{branch}" for branch in branches]
    for name in names:
        if ".." not in Path(name).parts and not Path(name).is_absolute():
            yield folder / name


def _read(path: Path, empty: Any) -> Any:
    """A JSON file's value, or `empty` if the file is absent or holds anything else."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return empty
    return value if isinstance(value, type(empty)) else empty
