"""Reading texts with their entities: CoNLL files, words with tags, or character spans."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow

from ...data.arrow import to_dataset
from ...data.cells import as_objects, as_text, is_blank, unpack
from ...data.fields import TEXT, Fields, count_known
from ...data.files import OLD_OFFICE, PARQUET, ZIP, ReadOptions, is_table, open_text, signature, suffix_of
from ...data.records import JSON_OBJECT, Records, Source, local_files, name_of
from ..core.reader import Examples, Reader, source_keywords
from .conll import read_conll
from .sentences import from_sentences
from .spans import from_spans

WORDS = ("tokens", "words", "token", "word")
TAGS = ("nertags", "tags", "labels", "ner", "label", "biotags", "nerlabels", "tag", "nertag")
SENTENCE = ("sentenceid", "sentid", "sentence", "sentenceidx", "sentencenumber", "docid", "documentid")
SPANS = ("entities", "spans", "labels", "label", "annotations", "ents")
ENTITY = pyarrow.struct({"start": pyarrow.int64(), "end": pyarrow.int64(), "label": pyarrow.string()})
EXAMPLE_COLUMNS = {"text": pyarrow.large_string(), "entities": pyarrow.list_(ENTITY)}


@dataclass(frozen=True)
class TaggedData(Examples):
    """Each example has a `text`, and `entities` with `start`, `end` and `label`, in order and without overlaps."""

    label_names: list[str] = field(kw_only=True)  # The entities' types.


def read_tagged(source: Source, *, label_column: str | None = None, **keywords: Any) -> TaggedData:
    """Read CoNLL files or tables. The `keywords` are those of `ReadOptions`.

    Args:
        label_column: The column of the tags or spans. In a CoNLL file, its number; the first is 1.
    """
    options = ReadOptions(**keywords)
    notes = options.notes
    names: set[str] = set()
    columns = (*WORDS, *TAGS, *SPANS, *TEXT, *SENTENCE, label_column and str(label_column))
    files = local_files(source, options)

    def of_file(path: Path) -> Iterator[dict[str, Any]]:
        records = Records(path, columns, options, [path])
        try:
            is_conll = _is_conll(path, records)
        except ValueError as error:
            notes.add("unreadable_files_left_out", str(error))
        else:
            yield from read_conll(path, label_column, options) if is_conll else _from_records(records, label_column)

    def examples() -> Iterator[dict[str, Any]]:
        parts = map(of_file, files) if files else [_from_records(Records(source, columns, options), label_column)]
        for example in itertools.chain.from_iterable(parts):
            names.update(entity["label"] for entity in example["entities"])
            yield example

    table = to_dataset(examples(), EXAMPLE_COLUMNS)
    if not names:
        raise ValueError(
            f"{name_of(source)} has no labels: it marks no entity{notes.summary()}. A test split often has none; "
            "choose another with --split, or another column with --label-column."
        )
    notes.log()
    return TaggedData(table, notes, label_names=sorted(names))


def _is_conll(path: Path, records: Records) -> bool:
    """A `.tsv` file may be either. A table has a header, and then a sentence's id or many words in each row."""
    if signature(path) in (PARQUET, ZIP, OLD_OFFICE) or (is_table(path) and suffix_of(path) != ".tsv"):
        return False
    with open_text(path, records.options) as file:
        start = file.read(10_000)
    for line, below in itertools.pairwise(start.splitlines()[:20]):
        names = re.split("[\t,;|]", line)
        is_row = count_known(names, SENTENCE) or "[" in below or " " in below.strip()
        if count_known(names, records.columns) > 1 and is_row:
            return False
    return not JSON_OBJECT.match(start)


def _from_records(records: Records, label_column: str | None) -> Iterator[dict[str, Any]]:
    notes = records.options.notes
    word_rows: list[tuple[str, str, str]] = []  # The sentence's id, the word and the tag, where each word has a row.
    for fields in records:
        if fields.has("question") and records.options.text_column is None:
            raise ValueError(
                f"{fields.where} has a `question`, which a tagger would ignore. Use `train qa` or `evaluate qa`, or "
                "name the column to tag with --text-column."
            )
        as_words = (fields.has(*WORDS) and (fields.has(*TAGS) or label_column is not None)) or not fields.has(*TEXT)
        usual = TAGS if as_words and fields.has(*TAGS) else (*SPANS, *TAGS)
        labels = fields.column(usual, label_column, "--label-column")
        value = unpack(fields.record[labels])
        items = as_objects(value, fields.where) if isinstance(value, list | dict) else as_text(value).split()
        has_spans = any(isinstance(item, list | dict) for item in items) if items else not as_words
        has_words = fields.has(*WORDS) and not has_spans
        column = fields.column(WORDS if has_words else TEXT, records.options.text_column, "--text-column", (labels,))
        if is_blank(fields.record[column]) or fields.record[column] == []:
            notes.add("empty_texts_left_out", fields.where)
        elif has_spans and isinstance(fields.record[column], str) and value is not None:
            yield from_spans(fields.text_in(column), items, fields.where, notes)
        elif not items or all(as_text(item) == "-1" for item in items):
            notes.add("examples_without_labels_left_out", fields.where)
        else:
            tags = _tag_names(items, records.classes.get(labels), fields.where)
            if len(tags) == 1 and not isinstance(value, list) and (fields.has(*SENTENCE) or has_words):
                above = word_rows[-1][0] if word_rows else ""  # Some tables give the id only with the first word.
                word_rows.append((as_text(fields.get(*SENTENCE)) or above, fields.text_in(column).strip(), tags[0]))
            else:
                yield from_sentences([(_words(fields, column, len(tags)), [tags])], fields.where, notes)
    for _, sentence in itertools.groupby(word_rows, lambda row: row[0]):
        _, words, word_tags = zip(*sentence, strict=True)
        yield from_sentences([(words, [word_tags])], name_of(records.source), notes)


def _words(fields: Fields, column: str, count: int) -> list[str]:
    value = unpack(fields.record[column])
    words = value if isinstance(value, list) else fields.text_in(column).split()
    if len(words) != count:
        raise ValueError(f"{fields.where}: there are {len(words)} words and {count} tags; each word needs one tag.")
    return list(map(as_text, words))


def _tag_names(items: list[Any], classes: list[str] | None, where: str) -> list[str]:
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError(f"{where}: character spans need the text as one string, not as a list of words.")
    if classes and all(isinstance(item, int) and 0 <= item < len(classes) for item in items):
        return [classes[item] for item in items]
    tags = [as_text(item).strip() for item in items]
    if all(re.fullmatch(r"-?\d+", tag) for tag in tags):
        raise ValueError(f"{where}: the tags are numbers, and nothing names them; write them as O, B-PER and so on.")
    return tags


class TagReader(Reader):
    def read(self, source: Source, splits: Sequence[str]) -> TaggedData:
        options = self.task.options
        return read_tagged(source, splits=splits, label_column=options.label_column, **source_keywords(options))
