"""A run's output folder: one run at a time, and a finished model that is never half written."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accelerate.utils import wait_for_everyone

from ..common.folders import PathLike, explaining_failed_writes, locked, move_into, resolve_output
from ..tasks.core.caching import FeatureCache
from .resuming import RUN_FILE

LOCK_FILE = "_training_run.lock"
STAGE = "_model.partial"
FEATURES = "_features"


class RunFolder:
    def __init__(self, output: PathLike, inputs: Iterable[PathLike], resume: bool) -> None:
        self.name = output
        self.path = resolve_output(output, inputs)
        self.resume = resume
        self.feature_cache = FeatureCache(self.path / FEATURES)
        self._check_contents()

    @property
    def has_model(self) -> bool:
        return (self.path / "config.json").is_file()

    @contextmanager
    def claimed(self, writes: bool) -> Iterator[None]:
        """Keep other runs out of the folder. Of a run's several processes, one `writes`."""
        remedy = "Free some disk space, and run the same command with --resume."
        with explaining_failed_writes(self.name, remedy), ExitStack() as stack:
            if writes:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self.path / LOCK_FILE, self.name))
            self._check_contents()
            yield

    @contextmanager
    def staged_model(self, writes: bool) -> Iterator[Path]:
        """Yield a folder to save the model in. Its files are moved into the run's folder once all are written."""
        stage = self.path / STAGE
        try:
            if writes:
                shutil.rmtree(stage, ignore_errors=True)
                stage.mkdir()
            wait_for_everyone()
            yield stage
            if writes:
                move_into(stage, self.path)
            wait_for_everyone()
        finally:
            if writes:
                shutil.rmtree(stage, ignore_errors=True)

    def _check_contents(self) -> None:
        names = {path.name for path in self.path.glob("*")} - {LOCK_FILE, FEATURES}
        if names <= {RUN_FILE} or (RUN_FILE in names and self.resume):
            return
        remedy = "pass --resume to continue its run" if RUN_FILE in names else "it holds no run to resume"
        raise FileExistsError(f"{self.name} is not empty: {remedy}, or choose another folder.")
