"""Features that are kept between runs, in the cache of the `datasets` library."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import datasets
import transformers
from datasets.arrow_writer import ArrowWriter

from ...common.folders import staged_file
from .task import Task

logger = logging.getLogger("longconvert")


def cached_features(task: Task, make: Callable[[], datasets.Dataset], *inputs: Any) -> datasets.Dataset:
    """What `make` returns, taken from the cache if it has been made before.

    Args:
        task: Its tokenizer, length and options are part of the key, as is this package's code.
        make: Makes the features.
        inputs: All else that they depend on: datasets, and values that `repr` shows in full.
    """
    if not datasets.is_caching_enabled():
        return make()
    parts = [_code_digest(), task.spec.name, task.max_length, task.options, _describe_tokenizer(task.tokenizer)]
    parts += [dataset_digest(value) if isinstance(value, datasets.Dataset) else value for value in inputs]
    key = hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
    path = Path(datasets.config.HF_DATASETS_CACHE, "longconvert", f"{key}.arrow")
    with suppress(OSError, ValueError):  # A file that is absent or damaged is made again.
        features = datasets.Dataset.from_file(str(path))
        logger.info("Using the features that an earlier run left in %s.", path)
        return features

    features = make()
    with suppress(OSError):  # A run needs no cache that it can write.
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged_file(path) as stage, ArrowWriter(features=features.features, path=str(stage)) as writer:
            for table in features.with_format("arrow").iter(1000):
                writer.write_table(table)
            writer.finalize()
    return features


def dataset_digest(dataset: datasets.Dataset) -> str:
    """A checksum of a dataset's rows, wherever and however they are stored."""
    digest = hashlib.blake2b(digest_size=16)
    for batch in dataset.iter(64):
        digest.update(repr(batch).encode())
    return digest.hexdigest()


def _describe_tokenizer(tokenizer: Any) -> list[Any]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
    return [transformers.__version__, rules, tokenizer.special_tokens_map, tokenizer.model_input_names]


@cache
def _code_digest() -> str:
    digest = hashlib.blake2b(digest_size=16)
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
