"""Reading plain text or a text column, and packing it into rows of tokens."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import pyarrow
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...data.files import open_text
from ...data.records import Fields, Source, is_parquet, read_records
from ...folders import PathLike
from ..qa.layouts import passages

Corpus: TypeAlias = Source | Sequence[PathLike]

TEXT_COLUMNS = ("text", "content", "document", "context", "body", "article")
TABLE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv"}
DATA_FOLDER_SUFFIXES = {".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow"}
NOT_DATA = re.compile(r"\.|(licen[sc]e|readme|notice)\b", re.IGNORECASE)
BLOCK_CHARACTERS = 50_000


def documents(corpus: Corpus, splits: Sequence[str], subset: str | None) -> Iterator[Iterator[str]]:
    """Each document as a stream of blocks. A text file is one document, and so is each record of a table."""
    several = isinstance(corpus, list | tuple) and all(isinstance(item, PathLike) for item in corpus)
    sources: Any = corpus if several else [corpus]
    for source in sources:
        if files := _text_files(source, splits):
            yield from map(_blocks, files)
            continue
        previous = None
        for where, record in read_records(source, TEXT_COLUMNS, splits, subset):
            fields = Fields(where, record)
            is_squad = fields.has("paragraphs")
            text = (
                "\n".join(part.context for part in passages(fields, None)) if is_squad else fields.text(*TEXT_COLUMNS)
            )
            if text.strip() and text != previous:  # QA data repeats a context for each question.
                yield iter([text.replace("\r\n", "\n")])
            previous = text


def _text_files(source: Any, splits: Sequence[str]) -> list[Path]:
    if not isinstance(source, PathLike):
        return []
    path = Path(source).expanduser()
    if path.is_dir():
        found = [file for file in sorted(path.rglob("*")) if not NOT_DATA.match(file.name)]
        files = [file for file in found if file.suffix.lower() == ".txt"]
        if files and (table := next((file for file in found if file.suffix.lower() in DATA_FOLDER_SUFFIXES), None)):
            raise ValueError(
                f"{source} holds both {files[0].name} and {table.name}; name each file with its own --data."
            )
        by_split = ([file for file in files if file.stem.lower() == split] for split in splits)
        return next(filter(None, by_split), files)
    if not path.is_file() or is_parquet(path) or TABLE_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
        return []
    with open_text(path) as file:
        return [] if file.read(100).lstrip().startswith(('{"', '[{"')) else [path]


def _blocks(path: Path) -> Iterator[str]:
    """A text file without its blank lines, in blocks of whole lines."""
    with open_text(path) as file:
        lines, size = [], 0
        for line in filter(str.strip, file):
            lines.append(line.rstrip() + "\n")
            size += len(line)
            if size >= BLOCK_CHARACTERS:
                yield "".join(lines)
                lines, size = [], 0
        yield "".join(lines)


def pack(
    corpus: Corpus,
    tokenizer: PreTrainedTokenizerBase,
    length: int,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    max_rows: int | None = None,
) -> datasets.Dataset:
    """Rows of `tokens` that make `length` once the special tokens are around them, and a shorter last row."""
    room = length - tokenizer.num_special_tokens_to_add()
    if room < 2 or (max_rows is not None and max_rows < 1):
        raise ValueError("The length must leave room for at least two tokens of text, in at least one row.")
    between = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id

    def rows() -> Iterator[dict[str, Any]]:
        waiting: list[int] = []
        for document in documents(corpus, splits, subset):
            waiting += [between] if waiting and between is not None else []
            for block in document:
                waiting += tokenizer(
                    block, add_special_tokens=False, split_special_tokens=True, verbose=False
                ).input_ids
                whole = len(waiting) // room * room
                yield from ({"tokens": waiting[first : first + room]} for first in range(0, whole, room))
                del waiting[:whole]
        if len(waiting) > 1:
            yield {"tokens": waiting}

    sized = (row | {"length": len(row["tokens"])} for row in itertools.islice(rows(), max_rows))
    packed = to_dataset(sized, {"tokens": pyarrow.list_(pyarrow.int32()), "length": pyarrow.int64()})
    if not len(packed):
        raise ValueError(f"{corpus if isinstance(corpus, PathLike) else 'The data'} is empty: it holds no text.")
    return packed
