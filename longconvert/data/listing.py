"""The files that folders and globs stand for."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..common.folders import PathLike
from .tally import Tally

STANDARD_INPUT = "-"
HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini", re.DOTALL)


def files_in(folder: Path, notes: Tally, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth, in sorted order. Links are followed, except those that lead in a circle."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if HIDDEN.fullmatch(path.name):
            notes.add("hidden_files_left_out", str(path))
        elif path.is_dir():
            yield from files_in(path, notes, (*above, folder.resolve()))
        else:
            yield path


def find_inputs(inputs: Sequence[PathLike], outputs: Sequence[PathLike] = ()) -> list[str]:
    """The files that some files, folders and globs stand for, once each and in order; `-` stays as it is.

    The `outputs` of an earlier run are not among the files of a folder or a glob.
    """
    notes = Tally()
    written = {Path(output).expanduser().resolve() for output in outputs}
    found: dict[Path, str] = {}
    for given in map(str, inputs):
        files = [Path(given)] if given == STANDARD_INPUT else list(_expand(given, notes))
        if files != [Path(given).expanduser()]:
            files = [file for file in files if file.resolve() not in written]
        if not files:
            raise FileNotFoundError(f"{given} does not exist or holds no files; check the path.")
        for file in files:
            found.setdefault(file.resolve(), str(file))
    if not found:
        raise ValueError("There is nothing to read; name a file, a folder, a glob, or - for standard input.")
    notes.log()
    return list(found.values())


def _expand(given: str, notes: Tally) -> Iterator[Path]:
    path = Path(given).expanduser()
    pattern = glob.escape(str(path)) if path.exists() else str(path)
    for match in sorted(map(Path, glob.glob(pattern if given else "", recursive=True))):  # noqa: PTH207
        if match.is_dir():
            yield from files_in(match, notes)
        elif match == path or not HIDDEN.fullmatch(match.name):
            yield match
