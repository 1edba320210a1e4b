"""Telling a record's layout from its fields, and the layouts that take only a few lines."""

from collections.abc import Iterator
from dataclasses import replace

from ....data.cells import as_objects, as_offset, as_text
from ....data.fields import Fields
from ....data.files import ReadOptions
from ....data.records import Records
from ...core.question_files import QUESTION
from . import hotpotqa, mrqa, multispanqa, qasper, triviaqa
from .questions import ANSWER, ID, OFFSET, SEPARATOR, Answer, Passage, Question, read_question

CONTEXT = ("context", "passage", "document", "paragraph", "text", "body", "content", "article")
NESTED = ("paragraphs", "qas", "entitypages", "searchresults", "supports", "fulltext", "annotations")
COLUMNS = {*QUESTION, *CONTEXT, *ANSWER, *OFFSET, *ID, *NESTED, "title"}
NQ_VERDICTS = {"YES": "yes", "1": "yes", "NO": "no", "0": "no"}  # The Hub numbers them.


def passages(records: Records) -> Iterator[Passage]:
    """Each record is read in the layout that its fields show."""
    options = records.options
    folder = records.files[0].absolute().parent if records.files else None
    triviaqa_domains = set()
    for record in records:
        if list(record.record) == ["header"]:  # The first line of an MRQA file.
            continue
        if record.has("paragraphs"):
            yield from _squad(record)
        elif record.has("qas") and record.has("fulltext"):
            yield qasper.passage(record)
        elif _is_mrqa(record):
            yield mrqa.passage(record)
        elif record.has("qas"):
            yield _squad_paragraph(record, as_text(record.get("title")))
        elif record.has(*triviaqa.PAGES):
            triviaqa_domains.add(triviaqa.is_web(record, options.subset))
            if len(triviaqa_domains) > 1:
                raise ValueError(f"{record.where}: TriviaQA's Web and Wikipedia are mixed; choose one with --subset.")
            yield from triviaqa.passages(record, folder, options)
        elif record.has("supports"):
            yield _wikihop(record)
        elif isinstance(record.record.get("document"), dict):
            yield _natural_questions(record)
        elif isinstance(record.record.get("question"), list) and isinstance(record.get("context"), list):
            yield multispanqa.passage(record)
        elif options.text_column is None and isinstance(record.get("context"), dict | list):
            yield hotpotqa.passage(record)
        else:
            yield from _flat(record, options)


def _is_mrqa(record: Fields) -> bool:
    """Its test files have no answers, but the other two fields."""
    question = next(iter(record.objects("qas")), record)
    return question.has("detectedanswers") or (question.has("qid") and question.has("questiontokens"))


def _flat(record: Fields, options: ReadOptions) -> Iterator[Passage]:
    record.require(*QUESTION)
    # `context` is this task's own word, so a `document` or a `text` beside it is something else.
    usual = CONTEXT if record.get("context") is None else ("context",)
    column = record.column(usual, options.text_column, "--text-column")
    context = record.text_in(column)
    question = read_question(record, context)
    if record.record[column] is None:
        options.notes.add("questions_without_a_context_left_out", record.where)
    else:
        yield Passage(context, [question], as_text(record.get("title")))


def _squad(record: Fields) -> Iterator[Passage]:
    article = as_text(record.get("title")) or record.where
    for number, paragraph in enumerate(record.objects("paragraphs"), 1):
        yield _squad_paragraph(Fields(f"{record.where}, paragraph {number}", paragraph.record), article)


def _squad_paragraph(record: Fields, article: str) -> Passage:
    context = record.text("context")
    return Passage(context, [read_question(qa, context) for qa in record.objects("qas")], article)


def _wikihop(record: Fields) -> Passage:
    """The candidates are put before the document, so that each occurs at least once."""
    question = read_question(record, "")
    question = replace(question, text=question.text.replace("_", " "), aliases=True, several="any", scorer="wikihop")
    supports = map(as_text, as_objects(record.get("supports"), record.where))
    return Passage(SEPARATOR.join(["; ".join(question.candidates), *supports]), [question])


def _natural_questions(record: Fields) -> Passage:
    """The page without its markup, and the short answers or yes or no. Without any answer, it is unanswerable."""
    document = Fields(record.where, record.get("document"))
    words = []
    starts = [0]  # Where each token starts in the text, and then where another would.
    for token in document.objects("tokens"):
        shown = [] if token.get("ishtml") else [token.text("token")]
        words += shown
        starts.append(starts[-1] + sum(len(word) + 1 for word in shown))
    context = " ".join(words)

    answers: list[Answer] = []
    answerable = False
    verdict = ""
    for annotation in record.objects("annotations"):
        long = Fields(record.where, annotation.get("longanswer") or {})
        answerable |= as_offset(long.get("starttoken"), record.where, "start_token") is not None
        verdict = verdict or NQ_VERDICTS.get(as_text(annotation.get("yesnoanswer")), "")
        for short in annotation.objects("shortanswers"):
            first, end = (as_offset(short.require(key), record.where, key) for key in ("starttoken", "endtoken"))
            if first is None or end is None or not first < end < len(starts):
                raise ValueError(f"{record.where}: a short answer's tokens, {first} to {end}, are not in the document.")
            answers.append((context[starts[first] : starts[end]].rstrip(), starts[first]))
    text = Fields(record.where, record.require("question")).text("text")
    question = Question(as_text(record.get(*ID)), text, answers, verdict="" if answers else verdict, several="any")
    question.extractive = bool(answers or verdict) or not answerable
    return Passage(context, [question], as_text(document.get("title")))
