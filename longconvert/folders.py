"""Writing output so that nothing is lost: beside its target first, and renamed when complete."""

import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .extras import require

PathLike = str | os.PathLike

PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def check_output(output: PathLike, overwrite: bool, sources: Iterable[PathLike] = ()) -> Path:
    """The real path of an output folder, once it is known that writing there destroys nothing unasked."""
    target = Path(output).expanduser().resolve()
    for source in sources:
        path = Path(source).expanduser()
        if path.exists() and path.resolve().is_relative_to(target):
            raise ValueError(f"{output} holds the source {source}, which is never replaced; choose another folder.")
    blocker = next(path for path in (target, *target.parents) if path.exists())
    if not blocker.is_dir():
        raise NotADirectoryError(f"{blocker} is a file; the output must be a folder.")
    if blocker == target and any(target.iterdir()):
        if not overwrite:
            raise FileExistsError(f"{output} is not empty; choose another folder, or pass --overwrite to replace it.")
        if Path.cwd().is_relative_to(target):
            raise ValueError(f"{output} holds the working directory, which is never replaced; choose another folder.")
    return target


@contextmanager
def locked(path: Path, output: PathLike) -> Iterator[None]:
    """Hold a lock file while writing `output`. The system lets go of it however the process ends."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(path, timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
    except Timeout as error:
        if error.lock_file != str(path):
            raise
        raise FileExistsError(f"Another run is writing {output}; wait for it, or choose another output.") from None


@contextmanager
def explaining_failed_writes(output: PathLike, cure: str) -> Iterator[None]:
    """torch, safetensors and tokenizers report a full disk with exceptions of their own, which may name no cause."""
    try:
        yield
    except Exception as error:
        text = f"{error} {error.__context__}"
        if cause := re.search("No space left on device|File too large|Disk quota exceeded", text):
            raise OSError(f"Could not write {output}: {cause[0].lower()}. {cure}") from error
        if re.search("PytorchStreamWriter failed|unexpected pos|iostream error", text):
            raise OSError(f"Could not write {output}: the disk is full, or a file is too large. {cure}") from error
        raise


@contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """A new folder that takes `target`'s name if the block ends well, and is removed if not."""
    beside = next(parent for parent in target.parents if parent.exists())
    stage = beside / f".{target.name[:100]}.partial-{zlib.crc32(os.fsencode(target)):08x}"
    previous = stage.with_name(f"{stage.name}-previous")

    def clear() -> None:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)

    with (
        explaining_failed_writes(target, "Free some disk space."),
        locked(stage.with_name(f"{stage.name}.lock"), target),
    ):
        clear()  # What a killed run left.
        try:
            stage.mkdir()
            yield stage
            check_output(target, overwrite)
            _move_into_place(stage, target, previous)
        finally:
            clear()


def _move_into_place(stage: Path, target: Path, previous: Path) -> None:
    for path in stage.glob("*.safetensors"):  # They are written private to their owner, unlike the rest.
        path.chmod(stage.stat().st_mode & 0o666)
    target.parent.mkdir(parents=True, exist_ok=True)
    cannot_be_swapped = target == Path.cwd() or target.is_mount()
    if cannot_be_swapped and not any(target.iterdir()):
        for path in sorted(stage.iterdir(), key=lambda path: path.name == "config.json"):
            shutil.move(path, target)
        return
    if target.exists():
        target.rename(previous)
    stage.rename(target)


def check_output_file(output: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """The path of a result file, checked before the work that leads to it."""
    path = Path(output).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name a file to write.")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise ValueError(f"{output} is also an input; name another file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_picture(output: PathLike, inputs: list[PathLike]) -> Path:
    require("plot")
    if Path(output).suffix.lower() not in PICTURE_FORMATS:
        raise ValueError(f"{output} must end in one of {', '.join(PICTURE_FORMATS)}.")
    return check_output_file(output, inputs)
