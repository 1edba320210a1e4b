"""Reading plain text or a text column, and packing it into sequences of tokens."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import datasets
import pyarrow
from transformers import PreTrainedTokenizerBase

from ...data.arrow import to_dataset
from ...data.blocks import BLOCK_CHARACTERS, blocks
from ...data.documents import MARKED_UP_SUFFIXES, TEXT_SUFFIXES, read_document
from ...data.fields import TEXT, Fields, known_columns
from ...data.files import PARQUET, TABLE_SUFFIXES, ZIP, open_text, signature, suffix_of
from ...data.listing import data_files_in
from ...data.records import JSON_OBJECT, Records, Source, name_of, plain_folder
from ...data.splits import SPLIT_OF_WORD, folder_part
from ...data.tally import Tally
from ...folders import PathLike

Corpus: TypeAlias = Source | Sequence[PathLike]


def documents(
    corpus: Corpus,
    splits: Sequence[str],
    subset: str | None,
    encoding: str | None,
    text_column: str | None,
    notes: Tally,
) -> Iterator[Iterable[str]]:
    """Each document as a stream of blocks. A text file is one document, and so is each record of a table."""
    several = isinstance(corpus, list | tuple) and all(isinstance(item, PathLike) for item in corpus)
    sources: Any = corpus if several else [corpus]
    for source in sources:
        folder = plain_folder(source)
        files = folder_part(folder, splits, notes).files if folder else None
        if folder and files and (texts := _text_files(folder, files, notes)):
            yield from _of_folder(texts, encoding, notes)
        elif isinstance(source, PathLike) and _is_document(Path(source).expanduser(), encoding):
            yield _of_file(Path(source).expanduser(), encoding)
        else:
            columns = known_columns(*TEXT, "paragraphs", text_column)
            yield from _of_records(Records(source, columns, notes, splits, subset, encoding, files), text_column)


def _of_records(records: Records, text_column: str | None) -> Iterator[Iterable[str]]:
    previous = None
    for fields in records:
        if text_column is None and fields.has("paragraphs"):  # SQuAD
            text = "\n".join(Fields(fields.where, part).text("context") for part in fields.items("paragraphs"))
        else:
            # `text` is this task's own word, so a `document` or a `content` beside it is something else.
            usual = TEXT if fields.get("text") is None else ("text",)
            text = fields.text_in(fields.column(usual, text_column, "--text-column"))
        if not text.strip():
            records.notes.add("empty_texts_left_out", fields.where)
        elif text == previous:  # QA data repeats a context for each question.
            records.notes.add("repeated_texts_left_out", fields.where)
        else:
            yield (block for _, block in blocks(text.replace("\r\n", "\n")))
        previous = text


def _text_files(folder: Path, files: list[Path], notes: Tally) -> list[Path]:
    """The documents among a folder's files; none if it is a folder of tables."""
    everything = list(data_files_in(folder, Tally()))
    tables = [file for file in everything if suffix_of(file) in TABLE_SUFFIXES and suffix_of(file) != ".json"]
    if tables and (text := next((file for file in everything if suffix_of(file) == ".txt"), None)):
        raise ValueError(f"{folder} holds both {text.name} and {tables[0].name}; name each file with its own --data.")
    suffixes = (*TEXT_SUFFIXES, *MARKED_UP_SUFFIXES, "", *(f".{word}" for word in SPLIT_OF_WORD))  # As in ptb.train
    texts = [file for file in files if suffix_of(file) in suffixes]
    if tables or not texts:
        return []
    for file in files:
        if suffix_of(file) not in suffixes:
            notes.add("files_of_other_formats_left_out", str(file))
    return texts


def _is_document(path: Path, encoding: str | None) -> bool:
    if not path.is_file() or suffix_of(path) in TABLE_SUFFIXES:
        return False
    if suffix_of(path) in MARKED_UP_SUFFIXES:
        return True
    if signature(path) in (PARQUET, ZIP):
        return False
    with open_text(path, encoding=encoding) as file:
        return not JSON_OBJECT.match(file.read(100))


def _of_folder(files: list[Path], encoding: str | None, notes: Tally) -> Iterator[Iterable[str]]:
    for file in files:
        stream = _of_file(file, encoding)
        try:
            first = next(stream)
        except ValueError as error:
            notes.add("unreadable_files_left_out", str(error))
        else:
            yield itertools.chain([first], stream)


def _of_file(path: Path, encoding: str | None) -> Iterator[str]:
    """A file without its blank lines, in blocks that end with a line, or between two words of a very long one."""
    marked_up = suffix_of(path) in MARKED_UP_SUFFIXES
    with io.StringIO(read_document(path, encoding).text) if marked_up else open_text(path, encoding=encoding) as file:
        pieces, size = [], 0
        for piece in _lines(file):
            pieces.append(piece)
            size += len(piece)
            if size >= BLOCK_CHARACTERS:
                yield "".join(pieces)
                pieces, size = [], 0
        yield "".join(pieces)


def _lines(file: IO[str]) -> Iterator[str]:
    """The lines that are not blank, a long one in several pieces."""
    rest, begun = "", False
    for piece in itertools.chain(iter(lambda: file.readline(BLOCK_CHARACTERS), ""), ["\n"]):
        rest += piece
        if not piece.endswith("\n"):
            *whole, rest = (block for _, block in blocks(rest))
            begun |= bool(whole)
            yield from whole
            continue
        if begun or rest.strip():
            yield rest.rstrip() + "\n"
        rest, begun = "", False


def pack(
    corpus: Corpus,
    tokenizer: PreTrainedTokenizerBase,
    length: int,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    max_rows: int | None = None,
    *,
    encoding: str | None = None,
    text_column: str | None = None,
) -> datasets.Dataset:
    """Sequences of `tokens` that make `length` once the special tokens are around them, and a shorter last one."""
    room = length - tokenizer.num_special_tokens_to_add()
    if room < 2 or (max_rows is not None and max_rows < 1):
        raise ValueError("The length must leave room for at least two tokens of text, in at least one sequence.")
    between = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
    notes = Tally()

    def sequences() -> Iterator[dict[str, Any]]:
        waiting: list[int] = []
        for document in documents(corpus, splits, subset, encoding, text_column, notes):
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

    sized = (item | {"length": len(item["tokens"])} for item in itertools.islice(sequences(), max_rows))
    packed = to_dataset(sized, {"tokens": pyarrow.list_(pyarrow.int32()), "length": pyarrow.int64()})
    if not len(packed):
        raise ValueError(f"{name_of(corpus)} is empty: it holds no text{notes.summary()}.")
    notes.log()
    return packed
