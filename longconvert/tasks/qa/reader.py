"""Reading QA data of any layout into Arrow, with each document stored once."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
from transformers import PreTrainedTokenizerBase

from ...common.folders import PathLike
from ...data.arrow import TableWriter, TextWriter
from ...data.files import ReadOptions, is_table
from ...data.records import Records, Source, local_files, name_of
from ...data.tally import Tally
from ...modeling.windowing.tokens import tokenize
from . import triviaqa
from .data import QAData
from .layouts import COLUMNS, passages
from .locating import Span, at_offset, occurrences
from .questions import SEPARATOR, Answer, Passage, Question

QUESTION_COLUMNS = {
    "id": pyarrow.string(),
    "question": pyarrow.string(),
    "answers": pyarrow.list_(pyarrow.string()),
    "spans": pyarrow.list_(pyarrow.list_(pyarrow.int64())),
    "candidates": pyarrow.list_(pyarrow.string()),
    "document": pyarrow.int64(),
    "article": pyarrow.string(),
    "scorer": pyarrow.string(),
}
COMMON_BLANKS = 0.2  # Above this share, blank answers are how the data marks unanswerable questions.


def read_qa(
    data: Source | QAData,
    *,
    split: str | Sequence[str] = "train",
    subset: str | None = None,
    join_paragraphs: int | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    encoding: str | None = None,
    text_column: str | None = None,
    labelled: bool = True,
    **keywords: Any,
) -> QAData:
    """Read QA data, with its format and layout recognised from the content.

    Args:
        data: A file (JSON, JSON Lines, CSV, Excel or Parquet), a folder of them, a saved dataset, a Hub dataset id, a
            dataset or a list of records. It is flat, or in the layout of SQuAD, TriviaQA, HotpotQA, WikiHop, Natural
            Questions or Qasper.
        split: The split of a dataset that has several; or some names, of which the first that exists is taken.
        subset: The configuration of a Hub dataset, the sheet of a workbook, or TriviaQA's web or wikipedia.
        join_paragraphs: Join an article's paragraphs into documents of up to this many tokens.
        tokenizer: Counts those tokens.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the context, if it has no usual name or several have.
        labelled: With False, every question is kept, whether it has an answer or not, as for a test split.
        **keywords: Other options of reading, such as `header_row`.
    """
    if isinstance(data, QAData):
        return data
    splits = [split] if isinstance(split, str) else split
    options = ReadOptions(splits, subset, encoding, text_column=text_column, **keywords)
    stream = passages(_records(data, options))
    if join_paragraphs is not None:
        if tokenizer is None or join_paragraphs < 1:
            raise ValueError("join_paragraphs takes a positive number of tokens, and a tokenizer to count them.")
        stream = _joined(stream, tokenizer, join_paragraphs)

    notes = options.notes
    ids = Counter[str]()
    blank = {}  # The id of each question with a blank answer, by its index.
    has_labels = False
    with TableWriter(QUESTION_COLUMNS) as questions, TextWriter("context") as documents:
        for passage in stream:
            document = documents.index(passage.context)
            for question in passage.questions:
                if not question.text.strip():
                    notes.add("empty_questions_left_out", f"id {question.id or ids.total()}")
                elif labelled and not question.extractive:
                    notes.add("questions_without_an_extractive_answer_left_out", f"id {question.id}")
                else:
                    example = _example(question, passage.context, ids, notes)
                    questions.add(example | {"document": document, "article": passage.article})
                    has_labels |= bool(question.answers) or question.impossible
                    if labelled and question.blank:
                        blank[ids.total() - 1] = example["id"]
    if not ids:
        raise ValueError(f"{name_of(data)} holds no questions{notes.summary()}.")
    if labelled and not has_labels:
        raise ValueError(
            f"{name_of(data)} has no labels: no question has an `answer`. A test split often has none; choose another "
            "with --split, or mark questions that have no answer with `is_impossible`."
        )
    read = QAData(questions.dataset(), documents.dataset(), notes)
    are_common = len(blank) > COMMON_BLANKS * len(read)
    for name in blank.values():
        notes.add("blank_answers_taken_as_unanswerable" if are_common else "blank_answers_left_out", f"id {name}")
    notes.log()
    return read if are_common or not blank else read.select(index for index in range(len(read)) if index not in blank)


def holds_questions(source: PathLike, **keywords: Any) -> bool:
    """Whether a file or a folder is QA data, with a context for each question. `keywords` are `ReadOptions`."""
    try:
        records = _records(source, ReadOptions(**keywords))
        return all(map(is_table, records.files)) and any(passage.questions for passage in passages(records))
    except ValueError:
        return False


def _records(source: Source, options: ReadOptions) -> Records:
    if isinstance(source, PathLike) and all(Path(source, name).expanduser().is_dir() for name in ("qa", "evidence")):
        source = Path(source, "qa")
    return Records(source, COLUMNS, options, triviaqa.of_one_domain(local_files(source, options), options.subset))


def _example(question: Question, context: str, ids: Counter[str], notes: Tally) -> dict[str, Any]:
    name = question.id or str(ids.total())
    ids[name] += 1
    if ids[name] > 1:
        notes.add("repeated_ids_renamed", f"id {name}")
        name = f"{name}#{ids[name]}"
    spans: list[Span] = []
    for text, offset in question.answers:
        if offset is None:
            spans += occurrences(text, context, ignore_case=question.aliases)
            continue
        span, moved = at_offset(text, offset, context)
        if span is not None:
            spans.append(span)
            if moved:
                start = span[0] - (len(text) - len(text.lstrip()))  # The span leaves white space out.
                notes.add("offsets_mended", f"id {name}: {text[:60]!r} moved by {start - offset}")
    if question.answers and not spans:
        notes.add("answers_not_in_context", f"id {name}: {question.answers[0][0][:60]!r}")
    return {
        "id": name,
        "question": question.text.strip(),
        "answers": list(dict.fromkeys(text.strip() for text, _ in question.answers)),
        "spans": list(dict.fromkeys(spans)),
        "candidates": question.candidates,
        "scorer": question.scorer,
    }


def _joined(stream: Iterable[Passage], tokenizer: PreTrainedTokenizerBase, limit: int) -> Iterator[Passage]:
    """An article's paragraphs as documents of up to `limit` tokens. Flat records repeat theirs for each question."""
    document = None
    used = 0
    for (paragraph, article), group in itertools.groupby(stream, lambda passage: (passage.context, passage.article)):
        questions = [question for passage in group for question in passage.questions]
        # With the separator between two words, as it will stand, since byte-level tokenizers count it.
        size = len(tokenize(tokenizer, f"a{SEPARATOR}{paragraph}")) - 1
        if document and article and document.article == article and used + size <= limit:
            for question in questions:
                question.answers = list(_shifted(question, paragraph, len(document.context) + len(SEPARATOR)))
            document.context += SEPARATOR + paragraph
            document.questions += questions
            used += size
            continue
        if document:
            yield document
        document = Passage(paragraph, questions, article)
        used = size
    if document:
        yield document


def _shifted(question: Question, paragraph: str, shift: int) -> Iterator[Answer]:
    """A question's answers in a joined document. One without an offset stays within its own paragraph."""
    for text, offset in question.answers:
        starts = [start for start, _ in occurrences(text, paragraph)] if offset is None else [offset]
        shifted: list[Answer] = [(text, start + shift) for start in starts]
        yield from shifted or [(text, None)]
