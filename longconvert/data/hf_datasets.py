"""Datasets that the `datasets` library opens: on the Hub, cloned from it, or saved with `save_to_disk`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import datasets

from ..common.folders import PathLike
from .files import TABLE_SUFFIXES, suffix_of

SAVED_FILES = ("state.json", "dataset_dict.json")


def is_dataset(source: PathLike) -> bool:
    """Whether a name is one for the library, rather than a file or a plain folder. A missing path is refused."""
    path = Path(source).expanduser()
    if path.exists():
        card = path / "README.md"
        has_configs = card.is_file() and re.search(rb"(?m)^(configs|dataset_info):", card.read_bytes())
        return bool(has_configs) or _is_saved(path)
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(source))
    if not is_hub_id or suffix_of(path) in (*TABLE_SUFFIXES, ".txt", ".md", ".conll"):
        raise FileNotFoundError(f"{source} does not exist; check the path.")
    return True


def split_names(source: PathLike, subset: str | None) -> list[str]:
    """Found without a download of the data. A saved dataset may have none."""
    with _opening(source) as name:
        if _is_saved(Path(name)):
            saved = datasets.load_from_disk(name)
            return list(saved) if isinstance(saved, datasets.DatasetDict) else []
        builder = datasets.load_dataset_builder(name, subset)
        return [str(split) for split in builder.config.data_files or builder.info.splits]


def load_split(source: PathLike, split: str | None, subset: str | None) -> datasets.Dataset:
    with _opening(source) as name:
        if _is_saved(Path(name)):
            saved = datasets.load_from_disk(name)
            return saved if split is None else saved[split]
        builder = datasets.load_dataset_builder(name, subset)
        if len(builder.config.data_files or {}) < 2:
            return datasets.load_dataset(name, subset, split=split)
        files = {split: list(builder.config.data_files[split])}  # With `split` alone every split is downloaded.
        return datasets.load_dataset(
            name, subset, split=split, data_files=files, features=builder.info.features, verification_mode="no_checks"
        )


def _is_saved(path: Path) -> bool:
    return any((path / name).exists() for name in SAVED_FILES)


@contextmanager
def _opening(source: PathLike) -> Iterator[str]:
    """Gives the library's name for a source, and explains its errors, which have no common base."""
    path = Path(source).expanduser()
    try:
        yield str(path if path.exists() else source)
    except Exception as error:
        subsets = re.search(r"(?:available configs|Available): \[(.*?)\]", str(error).replace("'", ""))
        if subsets:
            raise ValueError(f"{source} has the subsets {subsets[1]}; choose one with --subset.") from error
        kind = "a folder that could not be read as a dataset" if path.exists() else "not a file or a Hub dataset"
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error
        raise ValueError(f"{source} is {kind}: {str(cause)[:300]}") from error
