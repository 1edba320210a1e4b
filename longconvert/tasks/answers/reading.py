"""Reading QA data of any layout into Arrow, with each document stored once."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow
from transformers import PreTrainedTokenizerBase

from ...common.folders import PathLike
from ...data.arrow import TableWriter, TextWriter, to_dataset
from ...data.files import ReadOptions, is_table
from ...data.records import Records, Source, local_files, name_of
from ...data.tally import Tally
from ...modeling.windowing.tokens import tokenize
from .data import QAData
from .layouts import triviaqa
from .layouts.questions import CUAD_ID, SEPARATOR, Answer, Passage, Question
from .layouts.recognising import COLUMNS, passages
from .locating import Span, at_offset, occurrences
from .several import SeveralAnswers, merged

QUESTION_COLUMNS = {
    "id": pyarrow.string(),
    "name": pyarrow.string(),
    "question": pyarrow.string(),
    "answers": pyarrow.list_(pyarrow.string()),
    "spans": pyarrow.list_(pyarrow.list_(pyarrow.int64())),
    "verdict": pyarrow.string(),
    "evidence": pyarrow.list_(pyarrow.list_(pyarrow.int64())),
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
    answers: str | None = None,
    **keywords: Any,
) -> QAData:
    """Read QA data, with its format and layout recognised from the content.

    Args:
        data: A file (JSON, JSON Lines, CSV, Excel or Parquet), a folder of them, a saved dataset, a Hub dataset id, a
            dataset or a list of records. It is flat, or in the layout of SQuAD, CUAD, TriviaQA, HotpotQA, WikiHop,
            Natural Questions, Qasper, MRQA or MultiSpanQA.
        split: The split of a dataset that has several; or some names, of which the first that exists is taken.
        subset: The configuration of a Hub dataset, the sheet of a workbook, or TriviaQA's web or wikipedia.
        join_paragraphs: Join an article's paragraphs into documents of up to this many tokens.
        tokenizer: Counts those tokens.
        encoding: That of text files, if it is not to be recognised.
        text_column: The column of the context, if it has no usual name or several have.
        labelled: With False, every question is kept, whether it has an answer or not, as for a test split.
        answers: `any` if a question's several answers are alternatives, `all` if they are all required. By default
            as the layout says; other data whose several answers stand apart is refused.
        **keywords: Other options of reading, such as `header_row`.
    """
    if answers not in (None, "any", "all"):
        raise ValueError(f"answers must be one of any, all; got {answers!r}.")
    if isinstance(data, QAData):
        return with_meaning(data, answers) if answers else data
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
    several = SeveralAnswers()
    with TableWriter(QUESTION_COLUMNS) as questions, TextWriter("context") as documents:
        for passage in stream:
            document = documents.index(passage.context)
            for question in passage.questions:
                if not question.text.strip():
                    notes.add("empty_questions_left_out", f"id {question.id or ids.total()}")
                elif labelled and not question.extractive:
                    notes.add("questions_without_an_extractive_answer_left_out", f"id {question.id}")
                else:
                    example, located = _example(question, passage.context, ids, notes)
                    several.add(question.several, document, example["question"], located)
                    questions.add(example | {"document": document, "article": passage.article})
                    has_labels |= bool(example["answers"]) or question.impossible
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
    if blank and not are_common:
        read = read.select(index for index in range(len(read)) if index not in blank)
    read = with_meaning(read, answers or (several.meaning(name_of(data)) if labelled else None))
    notes.log()
    return read


def with_meaning(data: QAData, answers: str | None) -> QAData:
    """Data whose several answers mean `any` or `all`.

    In CUAD, and wherever all are required, a question that is repeated for one document becomes one question. Such
    data is scored as CUAD is, unless it has a script of its own.
    """
    as_cuad = ("cuad", "squad") if answers == "all" else ("cuad",)
    if set(data.questions["scorer"]).isdisjoint(as_cuad):
        return replace(data, answers=answers)
    repeats: dict[Any, list[dict[str, Any]]] = {}
    for number, question in enumerate(data.questions):
        if question["scorer"] not in as_cuad:
            repeats[number] = [question]
            continue
        cuad_id = CUAD_ID.fullmatch(question["id"])
        question |= {"id": cuad_id["id"] if cuad_id else question["id"], "scorer": "cuad"}
        # Two of CUAD's contracts may have one text, and its script needs the ids of both.
        key = (question["document"], question["question"], question["id"] if cuad_id else "")
        repeats.setdefault(key, []).append(question)
    questions = to_dataset(map(merged, repeats.values()), QUESTION_COLUMNS)
    return replace(data, questions=questions, answers=answers)


def with_names(data: QAData, names: dict[str, str]) -> QAData:
    """Data in which the questions that have these texts have these names."""
    named = (question | {"name": names.get(question["question"], question["name"])} for question in data.questions)
    return replace(data, questions=to_dataset(named, QUESTION_COLUMNS))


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


def _example(
    question: Question, context: str, ids: Counter[str], notes: Tally
) -> tuple[dict[str, Any], list[tuple[str, Span]]]:
    """A question's row, and each of its answers that is in the context, with its first place."""
    name = question.id or str(ids.total())
    ids[name] += 1
    if ids[name] > 1:
        notes.add("repeated_ids_renamed", f"id {name}")
        name = f"{name}#{ids[name]}"
    places = [(text, _places(question, text, offset, context, name, notes)) for text, offset in question.answers]
    spans = [span for _, found in places for span in found]
    if question.answers and not spans:
        notes.add("answers_not_in_context", f"id {name}: {question.answers[0][0][:60]!r}")

    texts = question.references or ([question.verdict] if question.verdict else [text for text, _ in places])
    texts = [text.strip() for text in texts]
    row = {
        "id": name,
        "name": question.name,
        "question": question.text.strip(),
        "answers": texts if question.scorer == "cuad" else list(dict.fromkeys(texts)),  # Its script counts repeats.
        "spans": list(dict.fromkeys(spans)),
        "verdict": question.verdict,
        "evidence": question.evidence,
        "candidates": question.candidates,
        "scorer": question.scorer,
    }
    return row, [(text, found[0]) for text, found in places if found]


def _places(question: Question, text: str, offset: int | None, context: str, name: str, notes: Tally) -> list[Span]:
    """Where an answer stands. Without an offset that is every occurrence, or those in the evidence if it has any."""
    if offset is None:
        spans = occurrences(text, context, ignore_case=question.aliases)
        supported = [span for span in spans if any(start <= span[0] < end for start, end in question.evidence)]
        return supported or spans
    span, moved = at_offset(text, offset, context)
    if span is None:
        return []
    if moved:
        start = span[0] - (len(text) - len(text.lstrip()))  # The span leaves white space out.
        notes.add("offsets_mended", f"id {name}: {text[:60]!r} moved by {start - offset}")
    return [span]


def _joined(stream: Iterable[Passage], tokenizer: PreTrainedTokenizerBase, limit: int) -> Iterator[Passage]:
    """An article's paragraphs as documents of up to `limit` tokens. Flat records repeat theirs for each question."""
    document = None
    used = 0
    for (paragraph, article), group in itertools.groupby(stream, lambda passage: (passage.context, passage.article)):
        questions = [question for passage in group for question in passage.questions]
        # With the separator between two words, as it will stand, since byte-level tokenizers count it.
        size = len(tokenize(tokenizer, f"a{SEPARATOR}{paragraph}")) - 1
        if document and article and document.article == article and used + size <= limit:
            shift = len(document.context) + len(SEPARATOR)
            for question in questions:
                question.answers = list(_shifted(question, paragraph, shift))
                question.evidence = [(start + shift, end + shift) for start, end in question.evidence]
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
