"""Reading texts with their labels: tables, datasets, or a folder with a subfolder for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import datasets
import pyarrow

from ...data.arrow import to_dataset
from ...data.cells import as_text, unpack
from ...data.documents import read_document
from ...data.fields import PAIR, PAIRS, SHORT_TEXT, TEXT, Fields, known_columns, plain_key
from ...data.files import TABLE_SUFFIXES, suffix_of
from ...data.records import Records, Source, name_of, plain_folder
from ...data.splits import SPLIT_OF_WORD, Part, folder_part
from ...data.tally import Tally
from .label_cells import Problem, Survey, is_ticked, labels_of, lookalikes, ordered

TEXTS = (*TEXT, *SHORT_TEXT)
LABEL = (
    *("label", "labels", "class", "classes", "category", "categories", "target", "sentiment", "topic", "topics"),
    *("tags", "intent", "goldlabel", "score", "rating", "stars"),
)
UNLABELLED_FOLDERS = ("unsup", "unlabelled", "unlabeled")
TEXT_TYPES = {"text": pyarrow.large_string(), "pair": pyarrow.large_string()}
AS_WRITTEN = TEXT_TYPES | {"where": pyarrow.string(), "cell": pyarrow.string(), "list": pyarrow.list_(pyarrow.string())}
EXAMPLE_COLUMNS = TEXT_TYPES | {"labels": pyarrow.list_(pyarrow.string()), "value": pyarrow.float64()}


@dataclass(frozen=True)
class LabelledData:
    """`examples` have `text`, `pair` (or None), `labels` (names; none in regression) and `value` (only in regression).

    `notes` counts what was mended or left out.
    """

    examples: datasets.Dataset
    problem: Problem
    label_names: list[str]
    notes: Tally


def read_labelled(
    source: Source,
    *,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    problem: Problem | None = None,
) -> LabelledData:
    """Read data for classification or regression.

    Args:
        source: A table, a folder with a subfolder for each class, a dataset, a Hub dataset id or a list of records.
        splits: The first of these that exists is read.
        subset: The configuration of a Hub dataset, or the sheet of a workbook.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the text, if it has no usual name or several have. Likewise `pair_column`.
        label_column: Likewise; or, separated by commas, one column of 0 and 1 for each label.
        problem: `single`, `multi` or `regression`, if it is not to be told from the labels.
    """
    if problem not in (None, *get_args(Problem)):
        raise ValueError(f"--problem is one of {', '.join(get_args(Problem))}; got {problem!r}.")
    notes, survey, folder = Tally(), Survey(), plain_folder(source)
    part = folder_part(folder, splits, notes) if folder else None
    if folder and part and 2 * sum(suffix_of(file) in TABLE_SUFFIXES for file in part.files) < len(part.files):
        found = _from_folders(folder, part, encoding, notes)
    else:
        given = (text_column, pair_column, label_column, *(label_column or "").split(","))
        columns = known_columns(*TEXTS, *PAIR, *PAIRS, *PAIRS.values(), *LABEL, *given)
        records = Records(source, columns, notes, splits, subset, encoding, part.files if part else None)
        found = _from_records(records, text_column, pair_column, label_column, survey)

    # What a label means depends on all the others, so they are first stored as they were written.
    written = to_dataset(map(survey.count, found), AS_WRITTEN)
    problem = problem or survey.problem(name_of(source))
    names: set[str] = set()

    def examples() -> Iterator[dict[str, Any]]:
        for example in written:
            if (target := labels_of(example, problem, survey)) is None:
                notes.add("examples_without_a_label_left_out", example["where"])
            else:
                names.update(target["labels"])
                yield example | target

    table = to_dataset(examples(), EXAMPLE_COLUMNS)
    unlabelled = names <= {"-1"} if problem != "regression" else set(table["value"]) <= {-1.0}
    if unlabelled:
        raise ValueError(
            f"{name_of(source)} has no labels{notes.summary()}. A test split often has none; choose another with "
            "--split, or another column with --label-column."
        )
    label_names = [] if problem == "regression" else survey.classes or ordered(names | survey.columns)
    for name in lookalikes(label_names):
        notes.add("labels_that_look_alike_kept_apart", name)
    notes.log()
    return LabelledData(table, problem, label_names, notes)


def _from_records(
    records: Records, text_column: str | None, pair_column: str | None, label_column: str | None, survey: Survey
) -> Iterator[dict[str, Any]]:
    for fields in records:
        chosen: list[str | None] = [label_column]
        if label_column and "," in label_column and not fields.has(plain_key(label_column)):
            chosen = [name.strip() for name in label_column.split(",") if name.strip()]
        columns = [fields.column(LABEL, name, "--label-column", (text_column, pair_column)) for name in chosen]
        first, second = fields.text_columns(TEXTS, text_column, pair_column, columns)
        text, pair = fields.text_in(first), None if second is None else fields.text_in(second)
        if not text.strip():
            records.notes.add("empty_texts_left_out", fields.where)
            continue
        if len(columns) > 1:
            survey.columns = set(columns)
            ticks = [is_ticked(fields.record[name], f"{fields.where}, `{name}`") for name in columns]
            value: Any = None if None in ticks else [name for name, tick in zip(columns, ticks, strict=True) if tick]
        else:
            survey.classes = records.classes.get(columns[0], [])
            value = _decoded(fields, unpack(fields.record[columns[0]]), survey.classes)
        listed = isinstance(value, list)
        yield {
            "text": text,
            "pair": pair,
            "where": fields.where,
            "cell": None if listed or value is None else as_text(value).strip(),
            "list": [name for item in value if (name := as_text(item).strip())] if listed else None,
        }


def _decoded(fields: Fields, value: Any, classes: list[str]) -> Any:
    """A label or a list of them, with a ClassLabel's numbers as names. Its -1 means that there is no label."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict | bytes) for item in items):
        raise ValueError(f"{fields.where}: a label must be a name, a number or a list of them; see --label-column.")
    if classes:
        if not all(isinstance(item, int) and 0 <= item < len(classes) for item in items):
            return None
        items = [classes[item] for item in items]
    return items if isinstance(value, list) else items[0]


def _from_folders(folder: Path, part: Part, encoding: str | None, notes: Tally) -> Iterator[dict[str, Any]]:
    empty = True
    for file in part.files:
        above = list(file.relative_to(folder).parts[:-1])
        splits = [name for name in above if part.split and SPLIT_OF_WORD.get(name.lower(), name) == part.split]
        if splits:
            above.remove(splits[0])
        if not above or above[0].lower() in UNLABELLED_FOLDERS:
            notes.add("files_in_no_class_left_out", str(file))
            continue
        empty = False
        try:
            text = read_document(file, encoding).text
        except (ValueError, OSError) as error:
            notes.add("unreadable_files_left_out", str(error))
        else:
            yield {"text": text, "pair": None, "where": as_text(file), "cell": as_text(above[0]), "list": None}
    if empty:
        raise ValueError(f"{folder} has no labels: it needs a subfolder of documents for each class, or a table.")
