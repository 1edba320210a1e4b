"""The files in a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .tally import Tally

HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini", re.DOTALL)
ABOUT_THE_DATA = re.compile(
    r"(readme|licen[sc]e|notice|copying)([-_.](apache|mit|[a-z]{2}))?(\.(txt|md|rst))?|(dataset_infos?|config)\.json",
    re.IGNORECASE,
)


def files_in(folder: Path, notes: Tally, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth, in sorted order. Links are followed, except those that lead in a circle."""
    real = folder.resolve()
    if real in above:
        return
    for name in sorted(os.listdir(folder)):  # noqa: PTH208  Names take less memory than paths.
        path = folder / name
        if HIDDEN.fullmatch(name):
            notes.add("hidden_files_left_out", str(path))
        elif path.is_dir():
            yield from files_in(path, notes, (*above, real))
        else:
            yield path


def data_files_in(folder: Path, notes: Tally) -> Iterator[Path]:
    """The same, without the README and the licence."""
    for path in files_in(folder, notes):
        if ABOUT_THE_DATA.fullmatch(path.name):
            notes.add("files_about_the_data_left_out", str(path))
        else:
            yield path
