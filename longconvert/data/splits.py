"""Which split of a source is read, and which files of a folder belong to it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..common.folders import PathLike
from . import hf_datasets
from .files import WORKBOOK_SUFFIXES, ReadOptions, is_table, suffix_of
from .listing import files_in
from .workbooks.sheets import open_sheets

EVALUATION_SPLITS = ("validation", "dev", "test", "train")
WHOLE = "all"  # Asked for as a split, this reads a folder or a workbook whole.
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development", "testa"), "validation"),
    **dict.fromkeys(("test", "testing", "testb", "eval", "evaluation", "holdout"), "test"),
}
ABOUT_THE_DATA = re.compile(
    r"(?i)(readme|licen[sc]e|notice|copying)([-_.](apache|mit|[a-z]{2}))?(\.(txt|md|rst))?"
    r"|(dataset_infos?|config|(dataset-)?metadata)\.json"
)


def choose_split(source: object, splits: Sequence[str], subset: str | None = None) -> str | None:
    """The first of `splits` that a source has; None if it is not divided, as a CSV file is. Nothing is downloaded."""
    if not isinstance(source, PathLike):
        return _first("The data", list(map(str, source)) if isinstance(source, dict) else [], splits)
    if hf_datasets.is_dataset(source):
        return _first(source, hf_datasets.split_names(source, subset), splits)
    path = Path(source).expanduser()
    if path.is_dir():
        return split_files(path / "qrels" if (path / "qrels").is_dir() else path, ReadOptions(splits))[0]
    if WHOLE in splits:
        return None
    if subset is None and suffix_of(path) in WORKBOOK_SUFFIXES:
        with open_sheets(path) as sheets:
            found = {named_split(Path(sheet.name), splits) for sheet in sheets if sheet.is_visible} - {None}
        if len(found) > 1:
            return _first(source, sorted(map(str, found)), splits)
    return None if _usual(splits[0]) in _named_splits(Path(path.name), splits) else _first(source, [], splits)


def split_files(folder: Path, options: ReadOptions) -> tuple[str | None, list[Path]]:
    """The chosen split of a folder, and its files. Those that are in no split are counted as left out."""
    paths = []
    for file in files_in(folder, options.notes):
        if ABOUT_THE_DATA.fullmatch(file.name):
            options.notes.add("files_about_the_data_left_out", str(file))
        else:
            paths.append(file.relative_to(folder))
    if not paths:
        raise ValueError(f"{folder} is empty: it holds no data files.")
    if WHOLE in options.splits:
        return None, [folder / path for path in paths]

    found = _split_of_each(paths, options.splits)
    loose = [path for path in list(filter(is_table, paths)) or paths if found[path] is None]
    unclear = _unclear_file(found, loose, options.splits)
    if unclear:
        raise ValueError(
            f"The names in {folder} do not say which split {unclear} belongs to. Call the splits' files or folders "
            f"train, validation and test, or pass --split {WHOLE} to read every file."
        )
    if any(found.values()) and "train" not in found.values():  # data.csv beside test.csv
        found |= dict.fromkeys(loose, "train")
    split = _first(folder, list(dict.fromkeys(filter(None, found.values()))), options.splits)
    for path in paths:
        if split and not found[path]:
            options.notes.add("files_in_no_split_left_out", str(folder / path))
    return split, [folder / path for path in paths if found[path] == split]


def split_sheets(path: Path, names: list[str], options: ReadOptions) -> list[str]:
    """Of a workbook's sheets with the same columns, those of the chosen split; all, if none is named for a split."""
    found = {name: _named_splits(Path(name), options.splits) for name in names}
    if len(names) == 1 or WHOLE in options.splits or not any(found.values()):
        return names
    for name, splits in found.items():
        if len(splits) != 1:
            raise ValueError(
                f"The names in {path} do not say which split the sheet {name} belongs to. Call the sheets train, "
                f"validation and test, choose one with --subset, or pass --split {WHOLE} to read them all."
            )
    split = _first(path, sorted(set.union(*found.values())), options.splits)
    return [name for name in names if split in found[name]]


def named_split(path: Path, wanted: Sequence[str]) -> str | None:
    """The one split that a path names, or None."""
    splits = _named_splits(path, wanted)
    return min(splits) if len(splits) == 1 else None


def _split_of_each(paths: list[Path], wanted: Sequence[str]) -> dict[Path, str | None]:
    """The split that each file's name or folder gives it, or None."""
    # A document can be called anything, so a word within its name counts only if all the names have one.
    all_are_named = all(_named_splits(Path(path.name), wanted) for path in paths)
    found = {}
    for path in paths:
        if is_table(path) or (len(path.parts) == 1 and _plain_split(path, wanted)):
            found[path] = named_split(path, wanted)
        else:
            found[path] = named_split(path.parent, wanted) or (named_split(path, wanted) if all_are_named else None)
    return found


def _unclear_file(found: dict[Path, str | None], loose: list[Path], wanted: Sequence[str]) -> Path | None:
    """A file that may be of another split than the one `found` for it. `loose` are the data files that have none."""
    splits = set(found.values()) - {None}
    is_divided = {"train"} < splits or all(_plain_split(path, wanted) for path in found if found[path])
    for path in loose:
        names_several = len(_named_splits(path if is_table(path) else path.parent, wanted)) > 1
        may_be_a_class = bool(splits) and len(path.parts) > 1 and not is_table(path)  # car/ beside train/
        if names_several or may_be_a_class or not is_divided:
            return path

    # Two names that differ only in a split's word, as mytrainfile and mytestfile do, must not be read together.
    words = _words(wanted)
    split_of_name: dict[tuple[str | None, str], str] = {}
    for path, split in found.items():
        name = re.sub(r"\d+", "", str(path.with_suffix("") if is_table(path) else path).lower())
        for word in re.finditer(_any_of(words), name):
            rest = f"{name[: word.start()]}*{name[word.end() :]}"
            if split_of_name.setdefault((split, rest), words[word[0]]) != words[word[0]]:
                return path
    return None


def _named_splits(path: Path, wanted: Sequence[str]) -> set[str]:
    """The splits that whole words of a path name, as in `final_test.csv`, `trainset.csv` or `reviewsTrain.csv`."""
    plain = _plain_split(path, wanted)
    if plain:
        return {plain}
    words = _words(wanted)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.as_posix()).lower()
    return {words[word] for word in re.findall(rf"(?<![a-z])({_any_of(words)})(?:set|data)?(?![a-z])", name)}


def _plain_split(path: Path, wanted: Sequence[str]) -> str | None:
    """The split of the outermost folder or file whose whole name is a split's, as `test/` and `test.csv.gz` are."""
    words = _words(wanted)
    names = (re.sub(r"\.\w+(\.(gz|bz2|xz))?$", "", part.lower()) for part in path.parts)
    return next((words[name] for name in names if name in words), None)


def _first(source: PathLike, present: list[str], wanted: Sequence[str]) -> str | None:
    """Data that is not divided serves as a whole, unless one split was asked for that is not the training split."""
    for split in wanted:
        alike = [name for name in present if _usual(name) == _usual(split)]
        if alike:
            return split if split in alike else alike[0]
    if present:
        raise ValueError(f"{source} has no split {wanted[0]!r}; its splits are {', '.join(present)}. Pass --split.")
    if len(wanted) == 1 and _usual(wanted[0]) not in ("train", WHOLE):
        raise ValueError(f"{source} has no split {wanted[0]!r}, nor any other; leave out --split to read all of it.")
    return None


def _usual(split: str) -> str:
    return SPLIT_OF_WORD.get(split.lower(), split.lower())


def _words(wanted: Sequence[str]) -> dict[str, str]:
    return {split.lower(): split.lower() for split in wanted} | SPLIT_OF_WORD


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
