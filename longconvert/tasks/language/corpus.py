"""Reading plain text or a text column, and packing it into sequences of tokens."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import datasets
import pyarrow
from transformers import PreTrainedTokenizerBase

from ...common.folders import PathLike
from ...data.arrow import to_dataset
from ...data.documents import HTML_SUFFIXES, TEXT_SUFFIXES, load_document
from ...data.fields import TEXT
from ...data.files import PARQUET, ZIP, ReadOptions, check_text, is_table, open_text, signature, suffix_of
from ...data.records import JSON_OBJECT, Records, Source, local_files, name_of
from ...data.splits import SPLIT_OF_WORD
from ...modeling.windowing.tokens import BLOCK_CHARACTERS, blocks
from ..core.caching import cached_features
from ..core.task import Task

MARKED_UP_SUFFIXES = (*HTML_SUFFIXES, ".pdf", ".docx")
DOCUMENT_SUFFIXES = (*TEXT_SUFFIXES, *MARKED_UP_SUFFIXES, "", *(f".{word}" for word in SPLIT_OF_WORD))  # ptb.train

Corpus: TypeAlias = Source | Sequence[PathLike]


def sources_of(corpus: Any) -> list[Source]:
    several = isinstance(corpus, list | tuple) and all(isinstance(item, PathLike) for item in corpus)
    return list(corpus) if several else [corpus]


def documents(corpus: Corpus, options: ReadOptions) -> Iterator[Iterable[str]]:
    """Each document as a stream of blocks. A text file is one document, and so is each record of a table."""
    for source in sources_of(corpus):
        files = local_files(source, options)
        if files and Path(str(source)).expanduser().is_dir():
            yield from _of_folder(source, files, options)
        elif files and _is_document(files[0], options):
            yield _of_file(files[0], options)
        else:
            yield from _of_records(source, files, options)


def _of_records(source: Source, files: list[Path], options: ReadOptions) -> Iterator[Iterable[str]]:
    previous = None
    for fields in Records(source, (*TEXT, "paragraphs"), options, files):
        if options.text_column is None and fields.has("paragraphs"):  # SQuAD
            text = "\n".join(paragraph.text("context") for paragraph in fields.objects("paragraphs"))
        else:
            # `text` is this task's own word, so a `document` or a `content` beside it is something else.
            usual = TEXT if fields.get("text") is None else ("text",)
            text = fields.text_in(fields.column(usual, options.text_column, "--text-column"))
        if not text.strip():
            options.notes.add("empty_texts_left_out", fields.where)
        elif text == previous:  # QA data repeats a context for each question.
            options.notes.add("repeated_texts_left_out", fields.where)
        else:
            yield (block for _, block in blocks(text.replace("\r\n", "\n")))
        previous = text


def _is_document(path: Path, options: ReadOptions) -> bool:
    if suffix_of(path) in MARKED_UP_SUFFIXES:
        return True
    if is_table(path) or signature(path) in (PARQUET, ZIP):
        return False
    with open_text(path, options) as file:
        return not JSON_OBJECT.match(file.read(100))


def _of_folder(folder: Source, files: list[Path], options: ReadOptions) -> Iterator[Iterable[str]]:
    for file in files:
        if is_table(file):
            yield from _of_records(folder, [file], options)
        elif suffix_of(file) not in DOCUMENT_SUFFIXES:
            options.notes.add("files_of_other_formats_left_out", str(file))
        else:
            stream = _of_file(file, options)
            try:
                first = next(stream)
            except ValueError as error:
                options.notes.add("unreadable_files_left_out", str(error))
            else:
                yield itertools.chain([first], stream)


def _of_file(path: Path, options: ReadOptions) -> Iterator[str]:
    """A file without its blank lines, in blocks that end with a line, or between two words of a very long one."""
    options.notes.add_read("files", path)
    marked_up = suffix_of(path) in MARKED_UP_SUFFIXES
    with io.StringIO(load_document(path, options).text) if marked_up else open_text(path, options) as file:
        block = ""
        for piece in _lines(file):
            block += piece
            if len(block) >= BLOCK_CHARACTERS:
                yield check_text(block, path)
                block = ""
        yield check_text(block, path)


def _lines(file: IO[str]) -> Iterator[str]:
    """The lines that are not blank, a long one in several pieces."""
    rest = ""
    begun = False
    for piece in itertools.chain(iter(lambda: file.readline(BLOCK_CHARACTERS), ""), ["\n"]):
        rest += piece
        if not piece.endswith("\n"):
            *whole, rest = (block for _, block in blocks(rest))
            begun |= bool(whole)
            yield from whole
            continue
        if begun or rest.strip():
            yield rest.rstrip() + "\n"
        rest = ""
        begun = False


def pack(
    corpus: Corpus,
    tokenizer: PreTrainedTokenizerBase,
    length: int,
    *,
    max_rows: int | None = None,
    cached_for: Task | None = None,
    **keywords: Any,
) -> datasets.Dataset:
    """Sequences of `tokens` that make `length` once the special tokens are around them, and a shorter last one."""
    options = ReadOptions(**keywords)
    numbered = enumerate(documents(corpus, options))
    texts = ({"document": number, "text": block} for number, document in numbered for block in document)
    if cached_for is None or max_rows is not None:
        packed = _sequences(texts, tokenizer, length, max_rows)
    else:  # The text is read in any case, since the cache knows it by its content.
        table = to_dataset(texts, {"document": pyarrow.int64(), "text": pyarrow.large_string()})
        packed = cached_features(cached_for, lambda: _sequences(table, tokenizer, length, None), table)
    if not len(packed):
        raise ValueError(f"{name_of(corpus)} is empty: it holds no text{options.notes.summary()}.")
    options.notes.log()
    return packed


def _sequences(
    texts: Iterable[dict[str, Any]], tokenizer: PreTrainedTokenizerBase, length: int, max_rows: int | None
) -> datasets.Dataset:
    room = length - tokenizer.num_special_tokens_to_add()
    if room < 2 or (max_rows is not None and max_rows < 1):
        raise ValueError("The length must leave room for at least two tokens of text, in at least one sequence.")
    between = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id

    def sequences() -> Iterator[list[int]]:
        waiting: list[int] = []
        for _, document in itertools.groupby(texts, key=lambda block: block["document"]):
            if waiting and between is not None:
                waiting.append(between)
            for block in document:
                encoded = tokenizer(block["text"], add_special_tokens=False, split_special_tokens=True, verbose=False)
                waiting += encoded.input_ids
                whole = len(waiting) // room * room
                yield from (waiting[first : first + room] for first in range(0, whole, room))
                del waiting[:whole]
        if len(waiting) > 1:
            yield waiting

    rows = ({"tokens": tokens, "length": len(tokens)} for tokens in itertools.islice(sequences(), max_rows))
    return to_dataset(rows, {"tokens": pyarrow.list_(pyarrow.int32()), "length": pyarrow.int64()})
