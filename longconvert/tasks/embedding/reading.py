"""Reading queries with the documents that they should find."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import datasets
import pyarrow

from ...data import meetings
from ...data.arrow import TextWriter, to_dataset
from ...data.cells import as_number, as_text
from ...data.fields import TEXT, Fields, known_columns, plain_key
from ...data.files import TABLE_SUFFIXES, suffix_of
from ...data.records import Records, Source, name_of, plain_folder
from ...data.splits import folder_part
from ...data.tally import Tally

QUERY = ("query", "question", "anchor")
DOCUMENT = (*TEXT, "positive", "positives", "pos", "doc")
NEGATIVE = ("negative", "negatives", "neg")
GRADE = ("score", "relevance", "label", "grade")
QUERY_ID, DOCUMENT_ID = ("queryid", "qid"), ("corpusid", "docid", "documentid")
QUERY_COLUMNS = {
    "query": pyarrow.large_string(),
    "relevant": pyarrow.list_(pyarrow.int64()),
    "irrelevant": pyarrow.list_(pyarrow.int64()),
    "grades": pyarrow.list_(pyarrow.float64()),
}

Judgement = tuple[str, int, float]  # A query, the index of a document, and how relevant that is.


@dataclass(frozen=True)
class RetrievalData:
    """`queries` have a `query`, its `relevant` documents as indices into `documents`, and their `grades`, above 0.

    A query's `irrelevant` documents are those that the data names as such: its hard negatives.
    `documents` have a `text`, each stored once; some may be relevant to no query. `notes` counts what was left out.
    """

    queries: datasets.Dataset
    documents: datasets.Dataset
    notes: Tally


def read_retrieval(
    source: Source,
    *,
    splits: Sequence[str] = ("train",),
    subset: str | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    query_column: str | None = None,
) -> RetrievalData:
    """Read data for embedders and rerankers.

    Args:
        source: Pairs of a query and a document (a table, a dataset, a Hub dataset id or a list of records), a BEIR
            folder, or QMSum's meetings.
        splits: The first of these that exists is read.
        subset: The configuration of a Hub dataset, or the sheet of a workbook.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the document, if it has no usual name or several have. Likewise `query_column`.
    """
    notes, folder = Tally(), plain_folder(source)
    graded: dict[str, dict[int, float]] = {}
    irrelevant: dict[str, list[int]] = {}
    with TextWriter("text") as documents:
        if folder and (folder / "qrels").is_dir():
            judgements = _from_beir(folder, splits, encoding, text_column, query_column, documents, notes)
        else:
            names = (*QUERY, *DOCUMENT, *NEGATIVE, *GRADE, "answer", *meetings.MEETING_COLUMNS)
            records = Records(source, known_columns(*names, text_column, query_column), notes, splits, subset, encoding)
            judgements = _from_pairs(records, text_column, query_column, documents)
        for query, document, grade in judgements:
            grades = graded.setdefault(query.strip(), {})
            if grade > grades.get(document, 0):
                grades[document] = grade
            elif grade <= 0:
                irrelevant.setdefault(query.strip(), []).append(document)

    for query, grades in graded.items():
        if not grades:
            notes.add("queries_without_a_relevant_document_left_out", query)
    queries = (
        {"query": query, "relevant": list(grades), "grades": list(grades.values())}
        | {"irrelevant": [at for at in dict.fromkeys(irrelevant.get(query, [])) if at not in grades]}
        for query, grades in graded.items()
        if grades
    )
    table = to_dataset(queries, QUERY_COLUMNS)
    if not len(table):
        raise ValueError(
            f"{name_of(source)} has no query with a relevant document{notes.summary()}. A test split often has no "
            "labels; choose another with --split."
        )
    notes.log()
    return RetrievalData(table, documents.dataset(), notes)


def _from_pairs(
    records: Records, text_column: str | None, query_column: str | None, documents: TextWriter
) -> Iterator[Judgement]:
    for fields in records:
        if fields.has(meetings.MEETING) and text_column is None and query_column is None:
            queries, grade = meetings.answers(fields, meetings.SPECIFIC), 1.0
            texts = [meetings.transcript(fields)]
        else:
            column = fields.column(QUERY, query_column, "--query-column", (text_column,))
            usual = ("answer",) if fields.has("answer") and not fields.has(*DOCUMENT) else DOCUMENT
            texts = _texts(fields, fields.column(usual, text_column, "--text-column", (column,)))
            queries, grade = [fields.text_in(column)], _grade(fields, records.notes)
        if not texts:
            records.notes.add("empty_documents_left_out", fields.where)
        indices = list(map(documents.index, texts))
        for query in queries:
            if query.strip():
                yield from ((query, index, grade) for index in indices)
            else:
                records.notes.add("empty_queries_left_out", fields.where)
        for name in fields.record:
            if plain_key(name).rstrip("0123456789") in NEGATIVE:
                for index in map(documents.index, _texts(fields, name)):
                    yield from ((query, index, 0.0) for query in queries if query.strip())


def _texts(fields: Fields, column: str) -> list[str]:
    """The document in a column, or the list of them."""
    value = fields.record[column]
    texts = [
        Fields(fields.where, {column: item}).text_in(column) for item in (value if isinstance(value, list) else [value])
    ]
    return [text for text in texts if text.strip()]


def _grade(fields: Fields, notes: Tally) -> float:
    if not fields.has(*GRADE):
        return 1.0
    value = fields.get(*GRADE)
    grade = as_number({"true": 1, "false": 0}.get(as_text(value).lower(), value), fields.where, "the relevance")
    if grade is None:
        notes.add("blank_grades_taken_as_irrelevant", fields.where)
    return grade or 0.0


def _from_beir(
    folder: Path,
    splits: Sequence[str],
    encoding: str | None,
    text_column: str | None,
    query_column: str | None,
    documents: TextWriter,
    notes: Tally,
) -> Iterator[Judgement]:
    def records(path: Path) -> Records:
        columns = known_columns("id", "title", "text", *QUERY_ID, *DOCUMENT_ID, *GRADE, text_column, query_column)
        return Records(path, columns, notes, encoding=encoding)

    judged = folder_part(folder / "qrels", splits, notes).files
    queries = {
        fields.text("id", *QUERY_ID).strip(): fields.text_in(
            fields.column(("text", *QUERY), query_column, "--query-column")
        )
        for fields in records(_beir_file(folder, "queries"))
    }
    indices = {}
    for fields in records(_beir_file(folder, "corpus")):
        text = fields.text_in(fields.column(TEXT, text_column, "--text-column"))
        if text := f"{as_text(fields.get('title'))} {text}".strip():  # As BEIR joins them.
            indices[fields.text("id", *DOCUMENT_ID).strip()] = documents.index(text)
        else:
            notes.add("empty_documents_left_out", fields.where)
    for fields in (fields for path in judged for fields in records(path)):
        query, document = (
            queries.get(fields.text(*QUERY_ID).strip(), ""),
            indices.get(fields.text(*DOCUMENT_ID).strip()),
        )
        if query.strip() and document is not None:
            yield query, document, _grade(fields, notes)
        else:
            notes.add("judgements_of_missing_texts_left_out", fields.where)


def _beir_file(folder: Path, stem: str) -> Path:
    for path in sorted(folder.glob(f"{stem}.*")):
        if suffix_of(path) in TABLE_SUFFIXES:
            return path
    raise FileNotFoundError(f"{folder} has qrels but no {stem}.jsonl; a BEIR folder has corpus, queries and qrels.")
