"""Datasets that the `datasets` library opens: on the Hub, cloned from it, or saved with `save_to_disk`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import datasets

from ..folders import PathLike
from .files import COMPRESSED_SUFFIXES, TABLE_SUFFIXES

FILE_SUFFIXES = (*TABLE_SUFFIXES, *COMPRESSED_SUFFIXES, ".txt", ".md", ".conll")


def is_dataset(source: PathLike) -> bool:
    """Whether a name is one for the library, rather than a file or a plain folder. A missing path is refused."""
    path = Path(source).expanduser()
    if not path.exists():
        if path.suffix.lower() in FILE_SUFFIXES or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(source)):
            raise FileNotFoundError(f"{source} does not exist; check the path.")
        return True
    card = path / "README.md"
    return _is_saved(path) or (card.is_file() and bool(re.search(rb"(?m)^(configs|dataset_info):", card.read_bytes())))


def split_names(source: PathLike, subset: str | None) -> list[str] | None:
    """Found without a download of the data. None for a saved dataset that is not divided."""
    path = Path(source).expanduser()
    with _explained(source):
        if _is_saved(path):
            saved = datasets.load_from_disk(str(path))
            return list(saved) if isinstance(saved, datasets.DatasetDict) else None
        builder = datasets.load_dataset_builder(_name(source), subset)
        return [str(split) for split in builder.config.data_files or builder.info.splits]


def load_split(source: PathLike, split: str | None, subset: str | None) -> datasets.Dataset:
    path = Path(source).expanduser()
    with _explained(source):
        if _is_saved(path):
            saved = datasets.load_from_disk(str(path))
            return saved if split is None else saved[split]
        builder = datasets.load_dataset_builder(_name(source), subset)
        files = {str(name): list(paths) for name, paths in (builder.config.data_files or {}).items()}
        if len(files) < 2:
            return datasets.load_dataset(_name(source), subset, split=split)
        # With `split` alone the library still downloads every split.
        return datasets.load_dataset(
            _name(source),
            subset,
            split=split,
            data_files={split: files[str(split)]},
            features=builder.info.features,
            verification_mode="no_checks",
        )


def _name(source: PathLike) -> str:
    path = Path(source).expanduser()
    return str(path if path.exists() else source)


def _is_saved(path: Path) -> bool:
    return (path / "state.json").exists() or (path / "dataset_dict.json").exists()


@contextmanager
def _explained(source: PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library has a dozen exceptions with no common base.
        if subsets := re.search(r"(?:available configs|Available): \[(.*?)\]", str(error)):
            choices = subsets[1].replace("'", "")
            raise ValueError(f"{source} has the subsets {choices}; choose one with --subset.") from error
        exists = Path(source).expanduser().exists()
        kind = "a folder that could not be read as a dataset" if exists else "not a file or a Hub dataset"
        cause = str(error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error)
        raise ValueError(f"{source} is {kind}: {' '.join(cause.split())[:300]}") from error
