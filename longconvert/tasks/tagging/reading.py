"""Reading texts with their entities: CoNLL files, words with tags, or character spans."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import pyarrow

from ...data.arrow import to_dataset
from ...data.cells import as_objects, as_offset, as_text, is_blank, unpack
from ...data.fields import TEXT, Fields, known_columns
from ...data.files import OLD_OFFICE, PARQUET, TABLE_SUFFIXES, ZIP, open_text, signature, suffix_of
from ...data.records import JSON_OBJECT, Records, Source, name_of, plain_folder
from ...data.splits import folder_part
from ...data.tables import find_header
from ...data.tally import Tally
from ...folders import PathLike
from .conll import read_conll
from .sentences import from_sentences, outermost

WORDS = ("tokens", "words")
TAGS = ("nertags", "tags", "labels", "ner", "label", "biotags", "nerlabels")
SPANS = ("entities", "spans", "labels", "label", "annotations", "ents")
ENTITY = pyarrow.struct({"start": pyarrow.int64(), "end": pyarrow.int64(), "label": pyarrow.string()})
EXAMPLE_COLUMNS = {
    "text": pyarrow.large_string(),
    "entities": pyarrow.list_(ENTITY),
    "words": pyarrow.list_(pyarrow.list_(pyarrow.int64())),
}


@dataclass(frozen=True)
class TaggedData:
    """`examples` have a `text`, and `entities` with `start`, `end` and `label`, in order and without overlaps.

    `words` has the `[start, end]` of each word, if the data was divided into words. Offsets count characters, the end
    excluded. `label_names` are the entities' types. `notes` counts what was mended or left out.
    """

    examples: datasets.Dataset
    label_names: list[str]
    notes: Tally


def read_tagged(
    source: Source,
    *,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
) -> TaggedData:
    """Read data for entity recognition.

    Args:
        source: A CoNLL file, a table, a folder of either, a dataset, a Hub dataset id or a list of records.
        splits: The first of these that exists is read.
        subset: The configuration of a Hub dataset, or the sheet of a workbook.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the text or of the words, if it has no usual name or several have.
        label_column: Likewise for the tags or spans. In a CoNLL file, the number of a column; the first is 1.
    """
    notes, names = Tally(), set[str]()
    columns = known_columns(*WORDS, *TAGS, *SPANS, *TEXT, text_column, label_column and str(label_column))
    files: list[Any] = []
    if folder := plain_folder(source):
        files = folder_part(folder, splits, notes).files
    elif isinstance(source, PathLike) and Path(source).expanduser().is_file():
        files = [Path(source).expanduser()]

    def examples() -> Iterator[dict[str, Any]]:
        for part in files or [source]:
            try:
                in_columns = bool(files) and _is_conll(part, columns, encoding)
            except ValueError as error:
                if not folder:
                    raise
                notes.add("unreadable_files_left_out", str(error))
                continue
            if in_columns:
                found = read_conll(part, label_column, encoding, notes)
            else:
                found = _from_records(
                    Records(part, columns, notes, splits, subset, encoding), text_column, label_column
                )
            for example in found:
                names.update(entity["label"] for entity in example["entities"])
                yield example

    table = to_dataset(examples(), EXAMPLE_COLUMNS)
    if not names:
        raise ValueError(
            f"{name_of(source)} has no labels: it marks no entity{notes.summary()}. A test split often has none; "
            "choose another with --split, or another column with --label-column."
        )
    notes.log()
    return TaggedData(table, sorted(names), notes)


def _is_conll(path: Path, columns: set[str], encoding: str | None) -> bool:
    """A `.tsv` file may be either. A table has a header, and then many words in a cell."""
    if signature(path) in (PARQUET, ZIP, OLD_OFFICE) or suffix_of(path) in set(TABLE_SUFFIXES) - {".tsv"}:
        return False
    with open_text(path, encoding=encoding) as file:
        header, start = find_header(file, columns), file.read(10_000)
    below = start.split("\n")[header.lines_above + 1 :]
    is_table = header.known > 1 and any("[" in line or " " in line.strip() for line in below[:1])
    return not (is_table or JSON_OBJECT.match(start))


def _from_records(records: Records, text_column: str | None, label_column: str | None) -> Iterator[dict[str, Any]]:
    for fields in records:
        as_words = (fields.has(*WORDS) and (fields.has(*TAGS) or label_column is not None)) or not fields.has(*TEXT)
        labels = fields.column(
            TAGS if as_words and fields.has(*TAGS) else (*SPANS, *TAGS), label_column, "--label-column"
        )
        value = unpack(fields.record[labels])
        items = value.split() if isinstance(value, str) else as_objects(value, fields.where)
        has_spans = any(isinstance(item, list | dict) for item in items) if items else not as_words
        usual = WORDS if fields.has(*WORDS) and not has_spans else TEXT
        column = fields.column(usual, text_column, "--text-column", (labels,))
        if is_blank(fields.record[column]) or fields.record[column] == []:
            records.notes.add("empty_texts_left_out", fields.where)
        elif has_spans and isinstance(fields.record[column], str) and (items or value is not None):
            yield _from_spans(fields.text_in(column), items, fields.where, records.notes)
        elif not items or all(as_text(item) == "-1" for item in items):
            records.notes.add("examples_without_labels_left_out", fields.where)
        else:
            tags = _tag_names(items, records.classes.get(labels), fields.where)
            yield from_sentences([(_words(fields, column, len(tags)), [tags])], fields.where, records.notes)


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


def _from_spans(text: str, items: list[Any], where: str, notes: Tally) -> dict[str, Any]:
    entities = []
    for item in items:
        listed = isinstance(item, list) and len(item) == 3
        span = Fields(where, dict(zip(("start", "end", "label"), item, strict=True)) if listed else item)
        start = as_offset(span.require("start", "startoffset", "startchar", "begin"), where, "an entity's start")
        end = as_offset(span.require("end", "endoffset", "endchar"), where, "an entity's end")
        label = span.require("label", "type", "entitygroup", "entity", "labels", "tag")
        label = as_text(label[0] if isinstance(label, list) and len(label) == 1 else label).strip()
        quoted = as_text(span.get("text"))
        if quoted.strip() and text[start:end].strip() != quoted.strip():
            places = (match.span() for match in re.finditer(re.escape(quoted), text))
            nearest = min(places, key=lambda place: abs(place[0] - (start or 0)), default=None)
            notes.add("offsets_mended" if nearest else "entities_not_in_text_left_out", f"{quoted[:60]!r} in {where}")
            if nearest is None:
                continue
            start, end = nearest
        if start is None or end is None or end > len(text) or not text[start:end].strip() or not label:
            raise ValueError(
                f"{where}: the entity {label!r} from {start} to {end} needs a label, and some of the text's "
                f"{len(text)} characters; offsets count from 0, the end excluded."
            )
        inside = text[start:end]
        start, end = end - len(inside.lstrip()), start + len(inside.rstrip())
        entities.append({"start": start, "end": end, "label": label})
    return {"text": text, "entities": outermost(entities, text, where, notes), "words": []}
