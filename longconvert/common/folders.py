"""The one rule for every output, so that nothing is lost.

An input is never written over. What exists is replaced only with `overwrite`, and a folder only if it holds an earlier
output and nothing else. Output is written beside its target, and renamed when it is complete.

Call a `check_` function before the work, and write inside `staged` or `staged_file`.
"""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .extras import require
from .model_files import other_files

PathLike = str | os.PathLike

PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")
# What may lie beside a model and be replaced with it: the records that `convert` writes, and what file browsers leave.
DISPOSABLE = {"conversion.json", "_trained_on.checksums", "__pycache__", ".DS_Store", "Thumbs.db"}


def check_output_file(output: PathLike, inputs: Iterable[PathLike] = (), *, overwrite: bool) -> Path:
    """Return the path of a result file, if writing it destroys nothing unasked.

    Args:
        output: The file to write. Its folder is made.
        inputs: The files that the command reads. A folder, such as the model's, stands for every file in it.
        overwrite: Whether the user allowed an existing file to be replaced.
    """
    path = Path(output).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name a file to write.")
    if path.is_file():
        if any(_is_or_holds(Path(name).expanduser(), path) for name in inputs):
            raise ValueError(f"{output} is also an input, which is never replaced; name another file to write.")
        if not overwrite:
            raise FileExistsError(f"{output} exists; name another file, or pass --overwrite to replace it.")
    if path.is_file() or not path.exists():  # A pipe or a device is written in place.
        _check_writable(path.resolve().parent, output)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_picture(output: PathLike, inputs: Iterable[PathLike] = (), *, overwrite: bool) -> Path:
    """`check_output_file`, for a picture that matplotlib will draw."""
    require("plot")
    if Path(output).suffix.lower() not in PICTURE_FORMATS:
        raise ValueError(f"{output} must end in one of {', '.join(PICTURE_FORMATS)}.")
    return check_output_file(output, inputs, overwrite=overwrite)


def check_output(output: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> Path:
    """Return the real path of a folder for a new model, if putting one there destroys nothing unasked."""
    target = resolve_output(output, inputs)
    if not target.exists() or not any(target.iterdir()):
        return target
    if not _holds_our_model(target):
        raise FileExistsError(f"{output} holds files that longconvert did not write; choose a new or empty folder.")
    others = [name for name in other_files(target) if Path(name).name not in DISPOSABLE]
    if others:
        raise FileExistsError(f"{output} holds {others[0]} beside a model; move that away, or choose another folder.")
    if not overwrite:
        raise FileExistsError(f"{output} holds a model; choose another folder, or pass --overwrite to replace it.")
    if Path.cwd().is_relative_to(target):
        raise ValueError(f"{output} holds the working directory, which is never replaced; choose another folder.")
    return target


def resolve_output(output: PathLike, inputs: Iterable[PathLike]) -> Path:
    """Return the real path of an output folder, if it can be a folder and holds none of the inputs."""
    target = Path(output).expanduser().resolve()
    for name in inputs:
        path = Path(name).expanduser()
        if path.exists() and path.resolve().is_relative_to(target):
            raise ValueError(f"{output} holds the input {name}, which is never replaced; choose another folder.")
    _check_writable(target, output)
    return target


def _check_writable(folder: Path, output: PathLike) -> None:
    """Try to make a file in a folder or, if that does not exist yet, in the nearest one above it."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{output} cannot be written: {nearest} is a file, and must be a folder.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise PermissionError(f"{output} cannot be written in {nearest} ({error.strerror}); choose another.") from None


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a new path, with the same suffix. The file there takes `path`'s name if the block ends well."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be swapped.
        yield path
        return
    target = path.resolve()
    stage = target.with_name(f".{target.stem[:100]}.partial-{os.getpid()}{path.suffix}")
    try:
        with explaining_failed_writes(path, "Free some disk space."):
            yield stage
        if target.exists():
            shutil.copymode(target, stage)
        stage.replace(target)
    finally:
        stage.unlink(missing_ok=True)


@contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a new folder, which takes `target`'s name if the block ends well and is removed if not."""
    beside = next(parent for parent in target.parents if parent.exists())
    stage = beside / f".{target.name[:100]}.partial-{zlib.crc32(os.fsencode(target)):08x}"
    previous = stage.with_name(f"{stage.name}-previous")

    def clean_up() -> None:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)

    with (
        explaining_failed_writes(target, "Free some disk space."),
        locked(stage.with_name(f"{stage.name}.lock"), target),
    ):
        clean_up()  # After a run that was killed.
        try:
            stage.mkdir()
            yield stage
            check_output(target, overwrite)
            _swap(stage, target, previous)
        finally:
            clean_up()


def move_into(stage: Path, target: Path) -> None:
    """Move a complete model into a folder that stays. The config goes last, so that half a model never loads."""
    _share_weights(stage)
    for path in sorted(stage.iterdir(), key=lambda path: path.name == "config.json"):
        if path.is_dir():
            shutil.rmtree(target / path.name, ignore_errors=True)
        shutil.move(path, target / path.name)


@contextmanager
def locked(path: Path, output: PathLike) -> Iterator[None]:
    """Hold a lock file while writing `output`. The system releases it however the process ends."""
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
def explaining_failed_writes(output: PathLike, remedy: str) -> Iterator[None]:
    """Turn a full disk into a clear error. torch, safetensors and tokenizers each report it in their own way."""
    try:
        yield
    except Exception as error:
        text = f"{error} {error.__context__}"
        cause = re.search("No space left on device|File too large|Disk quota exceeded", text)
        if cause:
            raise OSError(f"Could not write {output}: {cause[0].lower()}. {remedy}") from error
        if re.search("PytorchStreamWriter failed|unexpected pos|iostream error", text):
            raise OSError(f"Could not write {output}: the disk is full, or a file is too large. {remedy}") from error
        raise


def _is_or_holds(source: Path, file: Path) -> bool:
    if source.is_dir():
        return file.resolve().is_relative_to(source.resolve()) or file.parent.resolve().is_relative_to(source.resolve())
    return source.exists() and file.samefile(source)


def _holds_our_model(folder: Path) -> bool:
    """Whether the folder has a model's config, and the settings or the card that longconvert writes."""
    config = folder / "config.json"
    card = folder / "README.md"
    if not config.is_file():
        return False
    return b'"longconvert"' in config.read_bytes() or (card.is_file() and b"<!-- longconvert:" in card.read_bytes())


def _swap(stage: Path, target: Path, previous: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    cannot_be_renamed = target == Path.cwd() or target.is_mount()
    if cannot_be_renamed and not any(target.iterdir()):
        move_into(stage, target)
        return
    _share_weights(stage)
    if target.exists():
        target.rename(previous)
    stage.rename(target)


def _share_weights(folder: Path) -> None:
    """Give the weights the permissions of other new files. safetensors writes them readable by their owner only."""
    for path in folder.rglob("*.safetensors"):
        path.chmod(folder.stat().st_mode & 0o666)
