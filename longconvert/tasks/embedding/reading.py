"""Reading queries with the documents that they should find."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import datasets
import pyarrow

from ...common.extras import require
from ...common.folders import PathLike
from ...data import meetings
from ...data.arrow import TextWriter, to_dataset
from ...data.cells import as_number, as_text
from ...data.fields import TEXT, Fields, plain_key
from ...data.files import ReadOptions, is_table
from ...data.records import Records, Source, name_of
from ...data.tally import Tally
from ..core.reader import Reader, source_keywords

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


def read_retrieval(source: Source, *, query_column: str | None = None, **keywords: Any) -> RetrievalData:
    """Read pairs of a query and a document, a BEIR folder, or QMSum. The `keywords` are those of `ReadOptions`."""
    options = ReadOptions(**keywords)
    notes = options.notes
    grades: dict[str, dict[int, float]] = {}
    with TextWriter("text") as documents:
        if isinstance(source, PathLike) and Path(source, "qrels").expanduser().is_dir():
            judgements = _from_beir(Path(source).expanduser(), query_column, options, documents)
        else:
            judgements = _from_pairs(source, query_column, options, documents)
        for query, document, grade in judgements:
            of_query = grades.setdefault(query.strip(), {})
            of_query[document] = max(grade, of_query.get(document, grade))

    def queries() -> Iterator[dict[str, Any]]:
        for query, of_query in grades.items():
            relevant = {document: grade for document, grade in of_query.items() if grade > 0}
            if not relevant:
                notes.add("queries_without_a_relevant_document_left_out", query)
                continue
            yield {
                "query": query,
                "relevant": list(relevant),
                "grades": list(relevant.values()),
                "irrelevant": [document for document in of_query if document not in relevant],
            }

    table = to_dataset(queries(), QUERY_COLUMNS)
    if not len(table):
        raise ValueError(
            f"{name_of(source)} has no query with a relevant document{notes.summary()}. A test split often has no "
            "labels; choose another with --split."
        )
    notes.log()
    return RetrievalData(table, documents.dataset(), notes)


def _from_pairs(
    source: Source, query_column: str | None, options: ReadOptions, documents: TextWriter
) -> Iterator[Judgement]:
    columns = (*QUERY, *DOCUMENT, *NEGATIVE, *GRADE, "answer", *meetings.MEETING_COLUMNS, query_column)
    for fields in Records(source, columns, options):
        if fields.has(meetings.MEETING) and options.text_column is None and query_column is None:
            queries = meetings.answers(fields, meetings.SPECIFIC)
            texts = [meetings.transcript(fields)]
        else:
            column = fields.column(QUERY, query_column, "--query-column", (options.text_column,))
            usual = ("answer",) if fields.has("answer") and not fields.has(*DOCUMENT) else DOCUMENT
            queries = [fields.text_in(column)]
            texts = _texts(fields, fields.column(usual, options.text_column, "--text-column", (column,)))
        if not texts:
            options.notes.add("empty_documents_left_out", fields.where)
        grade = _grade(fields, options.notes)
        graded = [(documents.index(text), grade) for text in texts]
        for name in fields.record:
            if plain_key(name).rstrip("0123456789") in NEGATIVE:
                graded += [(documents.index(text), 0.0) for text in _texts(fields, name)]
        for query in queries:
            if query.strip():
                yield from ((query, document, grade) for document, grade in graded)
            else:
                options.notes.add("empty_queries_left_out", fields.where)


def _texts(fields: Fields, column: str) -> list[str]:
    """The document in a column, or the list of them."""
    value = fields.get(plain_key(column))
    texts = [fields.as_text(column, item) for item in (value if isinstance(value, list) else [value])]
    return [text for text in texts if text.strip()]


def _grade(fields: Fields, notes: Tally) -> float:
    value = fields.get(*GRADE) if fields.has(*GRADE) else 1
    grade = as_number({"true": 1, "false": 0}.get(as_text(value).lower(), value), fields.where, "the relevance")
    if grade is None:
        notes.add("blank_grades_taken_as_irrelevant", fields.where)
    return grade or 0.0


def _from_beir(
    folder: Path, query_column: str | None, options: ReadOptions, documents: TextWriter
) -> Iterator[Judgement]:
    columns = ("id", "title", "text", *QUERY_ID, *DOCUMENT_ID, *GRADE, query_column)
    judged = Records(folder / "qrels", columns, options)
    undivided = replace(options, splits=("train",))
    queries = {}
    for fields in Records(_beir_file(folder, "queries"), columns, undivided):
        column = fields.column(("text", *QUERY), query_column, "--query-column")
        queries[fields.text("id", *QUERY_ID).strip()] = fields.text_in(column)
    indices = {}
    for fields in Records(_beir_file(folder, "corpus"), columns, undivided):
        body = fields.text_in(fields.column(TEXT, options.text_column, "--text-column"))
        text = f"{as_text(fields.get('title'))} {body}".strip()  # As BEIR joins them.
        if text:
            indices[fields.text("id", *DOCUMENT_ID).strip()] = documents.index(text)
        else:
            options.notes.add("empty_documents_left_out", fields.where)
    for fields in judged:
        query = queries.get(fields.text(*QUERY_ID).strip(), "")
        document = indices.get(fields.text(*DOCUMENT_ID).strip())
        if query.strip() and document is not None:
            yield query, document, _grade(fields, options.notes)
        else:
            options.notes.add("judgements_of_missing_texts_left_out", fields.where)


def _beir_file(folder: Path, stem: str) -> Path:
    for path in sorted(folder.glob(f"{stem}.*")):
        if is_table(path):
            return path
    raise FileNotFoundError(f"{folder} has qrels but no {stem}.jsonl; a BEIR folder has corpus, queries and qrels.")


class SearchReader(Reader):
    def read(self, source: Source, splits: Sequence[str]) -> RetrievalData:
        require("embed")
        options = self.task.options
        return read_retrieval(source, splits=splits, query_column=options.query_column, **source_keywords(options))

    def count(self, data: RetrievalData) -> int:
        return len(data.queries)

    def select(self, data: RetrievalData, indices: Iterable[int]) -> RetrievalData:
        return replace(data, queries=data.queries.select(list(indices), keep_in_memory=True))

    def documents(self, data: RetrievalData) -> Iterator[list[str]]:
        for relevant in data.queries["relevant"]:
            yield [data.documents[index]["text"] for index in relevant]

    def split(self, data: RetrievalData) -> tuple[RetrievalData, RetrievalData | None]:
        """A held-out query's document is not trained on as another query's hard negative either."""
        training, held_out = super().split(data)
        if held_out is None:
            return training, None
        wanted = set(itertools.chain.from_iterable(held_out.queries["relevant"]))
        queries = (
            query | {"irrelevant": [index for index in query["irrelevant"] if index not in wanted]}
            for query in training.queries
        )
        return replace(training, queries=to_dataset(queries, QUERY_COLUMNS)), held_out
