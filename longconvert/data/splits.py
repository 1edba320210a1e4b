"""Which split of a source is read, and which files of a folder belong to it."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from ..folders import PathLike
from . import hub
from .listing import data_files_in
from .tally import Tally

logger = logging.getLogger("longconvert")

EVALUATION_SPLITS = ("validation", "dev", "test", "train")
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development", "testa"), "validation"),
    **dict.fromkeys(("test", "testing", "testb", "eval", "evaluation"), "test"),
}


@dataclass(frozen=True)
class Part:
    """The files of one split of a folder, or all of a folder that is not divided."""

    split: str | None
    files: list[Path]


def choose_split(source: Any, splits: Sequence[str], subset: str | None = None) -> str | None:
    """The first of `splits` that a source has, which is the one that the readers take. Nothing is downloaded.

    None for data that is not divided: a file, a list, a `Dataset`, or a folder whose names show no splits.
    """
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return _first("The dataset", [str(name) for name in source], splits)
    if not isinstance(source, PathLike):
        return None
    if hub.is_dataset(source):
        names = hub.split_names(source, subset)
        return _first(source, names, splits) if names else None
    path = Path(source).expanduser()
    if not path.is_dir():
        return None
    return _part(path / "qrels" if (path / "qrels").is_dir() else path, splits, Tally()).split


def folder_part(folder: Path, splits: Sequence[str], notes: Tally) -> Part:
    """The files to read. Those that are hidden, or in no split of a divided folder, are counted in `notes`."""
    part = _part(folder, splits, notes)
    if part.split is None and "train" not in splits:
        logger.warning("%s has no split %r, nor any other; all of it is read.", folder, splits[0])
    elif part.split is not None:
        logger.info("Reading the %s split of %s.", part.split, folder)
    return part


def _first(name: PathLike, present: Collection[str], wanted: Sequence[str]) -> str:
    for split in [wanted] if isinstance(wanted, str) else wanted:
        alike = (other for other in present if _usual(other) == _usual(split))
        if found := split if split in present else next(alike, None):
            return found
    raise ValueError(f"{name} has no split {wanted[0]!r}; its splits are {', '.join(present)}. Choose with --split.")


def _usual(split: str) -> str:
    return SPLIT_OF_WORD.get(split.lower(), split.lower())


def _part(folder: Path, wanted: Sequence[str], notes: Tally) -> Part:
    files = list(data_files_in(folder, notes))
    if not files:
        raise ValueError(f"{folder} is empty: it holds no data files.")
    words = {split.lower(): split for split in wanted} | SPLIT_OF_WORD
    found = _divided([file.relative_to(folder) for file in files], words, wanted)
    if not found:
        return Part(None, files)
    if "train" not in found and None in found:  # data.csv beside test.csv
        found = [name or "train" for name in found]
    split = _first(folder, list(dict.fromkeys(filter(None, found))), wanted)
    for file, name in zip(files, found, strict=True):
        if name is None:
            notes.add("files_in_no_split_left_out", str(file))
    return Part(split, [file for file, name in zip(files, found, strict=True) if name == split])


def _divided(paths: list[Path], words: dict[str, str], wanted: Sequence[str]) -> list[str | None]:
    """Each file's split; nothing if the folder is not divided. One `blood-test.txt` among others makes no split."""
    by_folder = [
        next((words[part.lower()] for part in path.parts[:-1] if part.lower() in words), None) for path in paths
    ]
    # A `sales` folder beside `training` and `development` shows that they are classes, or topics.
    others = {path.parts[0] for path, split in zip(paths, by_folder, strict=True) if not split and len(path.parts) == 2}
    plain = {part.lower() for path in paths for part in path.parts[:-1]} & {"train", "test", "dev", "val", "valid"}
    if all(by_folder) or (len(set(filter(None, by_folder))) > 1 and (plain or not others)):
        return by_folder

    word = re.compile(rf"(?<![^\W\d_])({'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})(?![^\W\d_])")
    by_name: list[str | None] = []
    namesakes, by_stem = defaultdict(set), []
    for path in paths:
        name = path.as_posix().lower()
        match = word.search(name)
        by_name.append(match and words[match[1]])
        by_stem.append(words.get(path.name.lower().partition(".")[0]))
        if match:
            namesakes[re.sub(r"\d+", "", word.sub("", name))].add(by_name[-1])
    named = set(filter(None, by_name))
    if others and not plain and any(by_folder):
        return []
    if any(len(splits) > 1 for splits in namesakes.values()):  # wiki.train.txt beside wiki.test.txt
        return by_name
    if all(by_name) and (len(named) > 1 or set(map(_usual, named)) & set(map(_usual, wanted))):
        return by_name
    shallowest = min(len(path.parts) for path in paths)
    if any(split and len(path.parts) == shallowest for split, path in zip(by_stem, paths, strict=True)):
        return by_name if shallowest == 1 or len({path.parent for path in paths}) == 1 else []
    return []
