"""Reading texts with their labels: tables, datasets, or a folder with a subfolder for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import datasets
import pyarrow

from ...data.arrow import to_dataset
from ...data.cells import as_text, stored, unpack
from ...data.documents import load_document
from ...data.fields import PAIR, PAIRS, SHORT_TEXT, TEXT, Fields, plain_key
from ...data.files import ReadOptions, is_table
from ...data.records import Records, Source, local_files, name_of
from ...data.splits import named_split
from ...data.tally import Tally
from ..core.reader import Reader, source_keywords
from ..labels.heads import require_head
from .classes import classes_of
from .label_cells import SCORE, LabelCells, Problem, Totals, is_ticked, ordered

TEXTS = (*TEXT, *SHORT_TEXT)
LABEL = (
    *("label", "labels", "class", "classes", "category", "categories", "target", "sentiment", "topic", "topics"),
    *("tags", "intent", "goldlabel", *SCORE),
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
    pair_column: str | None = None,
    label_column: str | None = None,
    problem: Problem | None = None,
    **keywords: Any,
) -> LabelledData:
    """Read a table, or a folder with a subfolder for each class. The `keywords` are those of `ReadOptions`.

    Args:
        label_column: The column of the label; or, separated by commas, one column of 0 and 1 for each label.
        problem: `single`, `multi` or `regression`, if it is not to be told from the labels.
    """
    options = ReadOptions(**keywords)
    notes = options.notes
    survey = LabelCells()
    files = local_files(source, options)
    if 2 * sum(map(is_table, files)) < len(files) and Path(str(source)).expanduser().is_dir():
        found = _from_folders(Path(str(source)).expanduser(), files, options)
    else:
        chosen = (pair_column, label_column, *(label_column or "").split(","))
        records = Records(source, (*TEXTS, *PAIR, *PAIRS, *PAIRS.values(), *LABEL, *chosen), options, files)
        found = _from_records(records, pair_column, label_column, survey)

    # What a label means depends on all the others, so they are first stored as they were written.
    written = to_dataset(map(survey.count, found), AS_WRITTEN)
    if problem is None:
        survey.refuse_lookalikes(name_of(source))
        problem = survey.problem(name_of(source))
    names: set[str] = set()

    def examples() -> Iterator[dict[str, Any]]:
        for example in written:
            target = survey.labels_of(example, problem)
            if target is None:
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
    notes.log()
    return LabelledData(table, problem, label_names, notes)


def _from_records(
    records: Records, pair_column: str | None, label_column: str | None, survey: LabelCells
) -> Iterator[dict[str, Any]]:
    text_column = records.options.text_column
    totals = Totals()
    for fields in records:
        chosen: list[str | None] = [label_column]
        if label_column and "," in label_column and not fields.has(plain_key(label_column)):
            chosen = [name.strip() for name in label_column.split(",") if name.strip()]
        columns = [fields.column(LABEL, name, "--label-column", (text_column, pair_column)) for name in chosen]
        first, second = fields.text_columns(TEXTS, text_column, pair_column, columns)
        example: dict[str, Any] = {"text": fields.text_in(first), "where": fields.where, "cell": None, "list": None}
        example["pair"] = second and fields.text_in(second)
        if not example["text"].strip():
            records.options.notes.add("empty_texts_left_out", fields.where)
            continue
        if len(columns) > 1:
            survey.columns = set(columns)
            ticks = {name: is_ticked(stored(fields.record[name]), f"{fields.where}, `{name}`") for name in columns}
            value: Any = None if None in ticks.values() else list(filter(ticks.get, columns))
        else:
            survey.classes = records.classes.get(columns[0], [])
            survey.is_score = plain_key(columns[0]) in SCORE
            value = _decoded(fields, unpack(stored(fields.record[columns[0]])), survey.classes)
        if isinstance(value, list):
            example["list"] = [as_text(item).strip() for item in value if as_text(item).strip()]
        elif value is not None:
            example["cell"] = as_text(value).strip()
            if totals.is_total(example["text"], example["cell"]):
                records.options.notes.add("rows_of_totals_left_out", fields.where)
                continue
        yield example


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


def _from_folders(folder: Path, files: list[Path], options: ReadOptions) -> Iterator[dict[str, Any]]:
    empty = True
    split = next(iter(options.notes.read.get("split", ())), None)
    for file in files:
        above = list(file.relative_to(folder).parts[:-1])
        of_split = [name for name in above if split and named_split(Path(name), options.splits) == split]
        if of_split:
            above.remove(of_split[0])
        if not above or above[0].lower() in UNLABELLED_FOLDERS:
            options.notes.add("files_in_no_class_left_out", str(file))
            continue
        empty = False
        try:
            text = load_document(file, options).text
        except (ValueError, OSError) as error:
            options.notes.add("unreadable_files_left_out", str(error))
        else:
            yield {"text": text, "pair": None, "where": as_text(file), "cell": as_text(above[0]), "list": None}
    if empty:
        raise ValueError(f"{folder} has no labels: it needs a subfolder of documents for each class, or a table.")


class ClassifyReader(Reader):
    def read(self, source: Source, splits: Sequence[str]) -> LabelledData:
        require_head(self.task)
        return self.read_as(classes_of(self.task).problem, source, splits)

    def read_as(self, problem: str | None, source: Source, splits: Sequence[str]) -> LabelledData:
        """The option `problem` comes first. With neither, the data tells it."""
        options = self.task.options
        keywords = source_keywords(options) | {"pair_column": options.pair_column, "label_column": options.label_column}
        return read_labelled(source, splits=splits, problem=cast(Problem, options.problem or problem), **keywords)

    def documents(self, data: LabelledData) -> Iterator[list[str]]:
        """Of a pair, the longer text is the document."""
        for example in data.examples:
            yield [max(example["text"], example["pair"] or "", key=len)]
