"""Writing output so that nothing is lost: beside its target first, and renamed when complete."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike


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
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """A new folder that takes `target`'s name if the block ends well, and is removed if not."""
    beside = next(parent for parent in target.parents if parent.exists())
    stage = beside / f".{target.name[:100]}.partial-{uuid.uuid4().hex[:8]}"
    previous = stage.with_name(f"{stage.name}-previous")
    try:
        stage.mkdir()
        yield stage
        check_output(target, overwrite)
        for path in stage.glob("*.safetensors"):  # They are written private to their owner, unlike the rest.
            path.chmod(stage.stat().st_mode & 0o666)
        target.parent.mkdir(parents=True, exist_ok=True)
        if (target == Path.cwd() or target.is_mount()) and not any(
            target.iterdir()
        ):  # It cannot be swapped for another folder.
            for path in sorted(stage.iterdir(), key=lambda path: path.name == "config.json"):
                shutil.move(path, target)
        else:
            if target.exists():
                target.rename(previous)
            stage.rename(target)
    except Exception as error:
        # safetensors and tokenizers report a full disk with exceptions of their own.
        if cause := re.search("No space left on device|File too large|Disk quota exceeded", str(error)):
            raise OSError(f"Could not write {target}: {cause[0].lower()}. Free some disk space.") from error
        raise
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def check_output_file(output: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """The path of a result file, checked before the work that leads to it."""
    path = Path(output).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name a file to write.")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise ValueError(f"{output} is also an input; name another file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
