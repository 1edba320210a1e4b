"""A run's features, kept in its folder until it is finished, so that it resumes without tokenizing again."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import datasets
import transformers
from datasets.arrow_writer import ArrowWriter

from ...common.folders import staged_file
from .task import Task

logger = logging.getLogger("longconvert")


class FeatureCache:
    """Features hold the training texts as tokens, so only their owner can read them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.unsaved: dict[Path, datasets.Dataset] = {}

    def get(self, key: str, make: Callable[[], datasets.Dataset]) -> datasets.Dataset:
        path = self.folder / f"{key}.arrow"
        with suppress(OSError, ValueError):  # A file that is absent or damaged is made again.
            features = datasets.Dataset.from_file(str(path))
            logger.info("Using the features that an earlier run left in %s.", path)
            return features
        self.unsaved[path] = make()
        return self.unsaved[path]

    def save(self) -> None:
        """Write the new features. This waits until the run has passed its checks and claimed its folder."""
        for path, features in self.unsaved.items():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with staged_file(path) as stage:
                stage.touch(mode=0o600)
                with ArrowWriter(features=features.features, path=str(stage)) as writer:
                    for table in features.with_format("arrow").iter(1000):
                        writer.write_table(table)
                    writer.finalize()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def cached_features(task: Task, make: Callable[[], datasets.Dataset], *inputs: object) -> datasets.Dataset:
    """What `make` returns, taken from the run's cache if it has been made from the same content before.

    Args:
        task: Its tokenizer, length and options are part of the key, as is this package's code.
        make: Makes the features.
        inputs: All else that they depend on: datasets, and values that `repr` shows in full.
    """
    if task.feature_cache is None or not datasets.is_caching_enabled():
        return make()
    tokenizer = task.tokenizer
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    parts = [_code_digest(), transformers.__version__, task.spec.name, task.max_length, task.options]
    parts += [rules, tokenizer.special_tokens_map, tokenizer.model_input_names]
    parts += [dataset_digest(value) if isinstance(value, datasets.Dataset) else value for value in inputs]
    return task.feature_cache.get(hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest(), make)


def dataset_digest(dataset: datasets.Dataset) -> str:
    """A checksum of a dataset's rows, wherever and however they are stored."""
    digest = hashlib.blake2b(digest_size=16)
    for batch in dataset.iter(64):
        digest.update(repr(batch).encode())
    return digest.hexdigest()


@cache
def _code_digest() -> str:
    paths = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.blake2b(b"".join(path.read_bytes() for path in paths)).hexdigest()
