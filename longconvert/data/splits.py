"""Which split of a source is read, and which files of a folder belong to it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.folders import PathLike
from . import hf_datasets
from .files import ReadOptions, is_table
from .listing import files_in

EVALUATION_SPLITS = ("validation", "dev", "test", "train")
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development", "testa"), "validation"),
    **dict.fromkeys(("test", "testing", "testb", "eval", "evaluation", "holdout"), "test"),
}
ABOUT_THE_DATA = re.compile(
    r"(?i)(readme|licen[sc]e|notice|copying)([-_.](apache|mit|[a-z]{2}))?(\.(txt|md|rst))?"
    r"|(dataset_infos?|config|(dataset-)?metadata)\.json"
)


def choose_split(source: Any, splits: Sequence[str], subset: str | None = None) -> str | None:
    """The first of `splits` that a source has; None if it is not divided, as a file is. Nothing is downloaded."""
    if not isinstance(source, PathLike):
        return _first("The data", list(map(str, source)) if isinstance(source, dict) else [], splits)
    if hf_datasets.is_dataset(source):
        return _first(source, hf_datasets.split_names(source, subset), splits)
    path = Path(source).expanduser()
    if path.is_dir():
        return split_files(path / "qrels" if (path / "qrels").is_dir() else path, ReadOptions(splits))[0]
    is_named_so = named_split(Path(path.name), splits) == _usual(splits[0])
    return None if is_named_so else _first(source, [], splits)


def split_files(folder: Path, options: ReadOptions) -> tuple[str | None, list[Path]]:
    """The chosen split of a folder, and its files. Those that are in no split are counted as left out."""
    files = []
    for file in files_in(folder, options.notes):
        if ABOUT_THE_DATA.fullmatch(file.name):
            options.notes.add("files_about_the_data_left_out", str(file))
        else:
            files.append(file)
    if not files:
        raise ValueError(f"{folder} is empty: it holds no data files.")
    found = _split_of_each([file.relative_to(folder) for file in files], options.splits)
    if any(found) and "train" not in found:  # data.csv beside test.csv
        found = [name or "train" for name in found]
    split = _first(folder, list(dict.fromkeys(filter(None, found))), options.splits)
    for file, name in zip(files, found, strict=True):
        if split and not name:
            options.notes.add("files_in_no_split_left_out", str(file))
    return split, [file for file, name in zip(files, found, strict=True) if name == split]


def _first(source: PathLike, present: list[str], wanted: Sequence[str]) -> str | None:
    """Data that is not divided serves as a whole, unless one split was asked for that is not the training split."""
    for split in wanted:
        alike = [name for name in present if _usual(name) == _usual(split)]
        if alike:
            return split if split in alike else alike[0]
    if present:
        raise ValueError(f"{source} has no split {wanted[0]!r}; its splits are {', '.join(present)}. Pass --split.")
    if len(wanted) == 1 and _usual(wanted[0]) != "train":
        raise ValueError(f"{source} has no split {wanted[0]!r}, nor any other; leave out --split to read all of it.")
    return None


def _usual(split: str) -> str:
    return SPLIT_OF_WORD.get(split.lower(), split.lower())


def _words(wanted: Sequence[str]) -> dict[str, str]:
    return {split.lower(): split.lower() for split in wanted} | SPLIT_OF_WORD


def named_split(path: Path, wanted: Sequence[str]) -> str | None:
    """The split that a whole word of a path names, as in `final_test.csv`, `trainset.csv` or `reviewsTrain.csv`."""
    words = _words(wanted)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.as_posix()).lower()
    longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    match = re.search(rf"(?<![a-z])({longest_first})(set|data)?(?![a-z])", name)
    return words[match[1]] if match else None


def _split_of_each(paths: list[Path], wanted: Sequence[str]) -> list[str | None]:
    """One `blood-test.txt` among other files makes no split, but `test.txt` does, and so do names that pair up."""
    words = _words(wanted)
    paired = _paired_splits(paths, words)
    named = {path: named_split(path, wanted) for path in paths}
    of_data = {named[path] for path in list(filter(is_table, paths)) or paths}
    all_are_named = None not in of_data and (len(of_data) > 1 or of_data <= set(map(_usual, wanted)))
    found = []
    for path in paths:
        is_just_the_word = len(path.parts) == 1 and path.name.lower().partition(".")[0] in words
        name_counts = all_are_named or is_just_the_word or (paired and is_table(path))
        found.append(paired.get(path) or (named[path] if name_counts else None))
    # A `sales` folder beside `training` and `development` shows that they are classes.
    folders = {path.parts[0].lower(): split for path, split in zip(paths, found, strict=True) if len(path.parts) == 2}
    if None in folders.values() and any(folders.values()) and not any("test" in name for name in folders):
        return found if "train" in folders else [None] * len(paths)
    return found


def _paired_splits(paths: list[Path], words: dict[str, str]) -> dict[Path, str]:
    """The splits of files or folders whose names differ in a split's word alone, digits and formats aside."""
    namesakes: dict[tuple[str, ...], dict[Path, str]] = defaultdict(dict)
    for path in paths:
        parts = (path.with_suffix("") if is_table(path) else path).parts
        for depth, part in enumerate(parts):
            for word, split in words.items():
                if word in part.lower():
                    pattern = re.sub(r"\d+", "", part.lower().replace(word, "*"))
                    namesakes[*parts[:depth], pattern][path] = split
    paired: dict[Path, str] = {}
    for key in sorted(namesakes, key=len, reverse=True):  # A folder's name overrules those of its files.
        files = namesakes[key]
        are_documents = all(len(path.parts) == len(key) and not is_table(path) for path in files)
        by_chance = are_documents and 10 * len(files) < len(paths)  # As dev-guide.txt and test-guide.txt among many.
        if len(set(files.values())) > 1 and not by_chance:
            paired |= files
    return paired
