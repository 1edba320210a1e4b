"""The layouts in which QA data comes. Each turns one record into passages with their questions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...data.cells import as_objects, as_offset, as_text
from ...data.fields import Fields
from ...data.files import open_text
from ...data.tally import Tally
from .questions import ANSWER, ID, OFFSET, QUESTION, SEPARATOR, Answer, Passage, Question, read_question

CONTEXT = ("context", "passage", "document", "paragraph", "text", "body", "content", "article")
NESTED = ("paragraphs", "qas", "entitypages", "searchresults", "supports", "fulltext", "annotations")
COLUMNS = {*QUESTION, *CONTEXT, *ANSWER, *OFFSET, *ID, *NESTED, "title"}
WITHHELD = "<unk>"  # The answer throughout the Hub's test split of TriviaQA.


@dataclass(frozen=True)
class Reading:
    """How the records are being read."""

    folder: Path | None = None  # It holds their file, if there is one.
    encoding: str | None = None
    text_column: str | None = None
    notes: Tally = field(default_factory=Tally)


def passages(record: Fields, reading: Reading) -> Iterator[Passage]:
    if record.has("paragraphs"):
        yield from _squad(record)
    elif record.has("qas") and record.has("fulltext"):
        yield _qasper(record, reading.notes)
    elif record.has("qas"):
        yield _squad_paragraph(record, as_text(record.get("title")))
    elif record.has("entitypages", "searchresults"):
        yield from _triviaqa(record, reading)
    elif record.has("supports"):
        yield _wikihop(record)
    elif record.has("annotations") and isinstance(record.get("document"), dict):
        yield from _natural_questions(record, reading.notes)
    elif reading.text_column is None and isinstance(record.get("context"), dict | list):
        yield _hotpotqa(record)
    else:
        yield from _flat(record, reading)


def _flat(record: Fields, reading: Reading) -> Iterator[Passage]:
    record.require(*QUESTION)
    # `context` is this task's own word, so a `document` or a `text` beside it is something else.
    usual = CONTEXT if record.get("context") is None else ("context",)
    column = record.column(usual, reading.text_column, "--text-column")
    context = record.text_in(column)
    question = read_question(record, context)
    if record.record[column] is None:
        reading.notes.add("questions_without_a_context_left_out", record.where)
    else:
        yield Passage(context, [question], as_text(record.get("title")))


def _squad(record: Fields) -> Iterator[Passage]:
    for number, paragraph in enumerate(record.items("paragraphs"), 1):
        article = as_text(record.get("title")) or record.where
        yield _squad_paragraph(Fields(f"{record.where}, paragraph {number}", paragraph), article)


def _squad_paragraph(record: Fields, article: str) -> Passage:
    context = record.text("context")
    return Passage(context, [read_question(Fields(record.where, qa), context) for qa in record.items("qas")], article)


def _objects(record: Fields, name: str) -> list[Fields]:
    return [Fields(record.where, item) for item in as_objects(record.get(name), record.where)]


def _triviaqa(record: Fields, reading: Reading) -> Iterator[Passage]:
    texts = []
    for column, kind in (("entitypages", "wikipedia"), ("searchresults", "web")):
        for page in _objects(record, column):
            inline = page.has("wikicontext", "searchcontext")
            text = page.text("wikicontext", "searchcontext") if inline else ""
            text = text or _evidence(page, reading, kind, required=not inline)
            if text.strip():
                texts.append(text)
            else:
                reading.notes.add("empty_pages_left_out", record.where)
    if not texts:
        reading.notes.add("questions_without_a_context_left_out", record.where)
        return
    answer = Fields(record.where, record.require("answer"))
    names = [answer.text("value"), *(answer.get("aliases") or []), *(answer.get("humananswers") or [])]
    answers: list[Answer] = [
        (name, None) for name in dict.fromkeys(map(as_text, names)) if name.strip() not in ("", WITHHELD)
    ]
    name = as_text(record.get(*ID))
    question = Question(name, record.text("question"), answers, blank=not answers, aliases=True, scorer="triviaqa")
    yield Passage(SEPARATOR.join(texts), [question])


def _evidence(page: Fields, reading: Reading, kind: str, required: bool) -> str:
    name = page.text("filename") if required else as_text(page.get("filename"))
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{page.where}: the evidence file {name} lies outside the evidence folder.")
    for root in (reading.folder.parent, reading.folder) if reading.folder else ():
        if (path := root / "evidence" / kind / name).is_file():
            with open_text(path, encoding=reading.encoding) as file:
                return file.read()
    if required:
        raise FileNotFoundError(f"{page.where}: evidence/{kind}/{name} is missing; keep `evidence` beside `qa`.")
    return ""


def _hotpotqa(record: Fields) -> Passage:
    """`yes` and `no` are put before every document, so that an extractive head can point at them."""
    parts = as_objects(record.get("context"), record.where)
    pairs = [list(part.values()) if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(pair, list) and len(pair) == 2 and isinstance(pair[1], list | str) for pair in pairs):
        raise ValueError(f"{record.where}: `context` must be text, or HotpotQA's pairs of a title and sentences.")
    opening = "yes no"
    context = SEPARATOR.join([opening, *(f"{title}. {''.join(map(as_text, sentences))}" for title, sentences in pairs)])
    answer = record.text("answer").strip()
    offset = opening.index(answer.lower()) if answer.lower() in opening.split() else None
    answers = [(answer if offset is None else answer.lower(), offset)] if answer else []
    question = Question(as_text(record.get(*ID)), record.text("question"), answers, blank=not answer, scorer="hotpotqa")
    return Passage(context, [question])


def _wikihop(record: Fields) -> Passage:
    """The candidates are put before the document, so that each occurs at least once."""
    question = read_question(record, "")
    question.text, question.aliases = question.text.replace("_", " "), True
    supports = map(as_text, record.items("supports"))
    return Passage(SEPARATOR.join(["; ".join(question.candidates), *supports]), [question])


def _natural_questions(record: Fields, notes: Tally) -> Iterator[Passage]:
    """The page without its markup, and the short answers. A question with neither kind of answer is unanswerable."""
    document = Fields(record.where, record.get("document"))
    words, starts = [], [0]  # Where each token starts in the text, and then where another would.
    for token in _objects(document, "tokens"):
        shown = [] if token.get("ishtml") else [token.text("token")]
        words += shown
        starts.append(starts[-1] + sum(len(word) + 1 for word in shown))
    context = " ".join(words)

    answers: list[Answer] = []
    answerable = False
    for annotation in _objects(record, "annotations"):
        long = Fields(record.where, annotation.get("longanswer") or {})
        answerable |= as_offset(long.get("starttoken"), record.where, "start_token") is not None
        for short in _objects(annotation, "shortanswers"):
            first, end = (as_offset(short.require(key), record.where, key) for key in ("starttoken", "endtoken"))
            if first is None or end is None or not first < end < len(starts):
                raise ValueError(f"{record.where}: a short answer's tokens, {first} to {end}, are not in the document.")
            answers.append((context[starts[first] : starts[end]].rstrip(), starts[first]))
    if answerable and not answers:
        notes.add("questions_without_an_extractive_answer_left_out", record.where)
        return
    text = Fields(record.where, record.require("question")).text("text")
    yield Passage(context, [Question(as_text(record.get(*ID)), text, answers)], as_text(document.get("title")))


def _qasper(record: Fields, notes: Tally) -> Passage:
    """The whole paper, and the questions that have an extractive answer or that every annotator found unanswerable."""
    parts = [record.get("title"), record.get("abstract")]
    for section in _objects(record, "fulltext"):
        parts += [section.get("sectionname"), *section.items("paragraphs")]
    questions = []
    for qa in _objects(record, "qas"):
        given = [Fields(record.where, annotation.require("answer")) for annotation in _objects(qa, "answers")]
        spans = [as_text(span) for answer in given for span in answer.items("extractivespans")]
        answers: list[Answer] = [(span, None) for span in spans if span.strip()]
        if answers or all(answer.get("unanswerable") for answer in given):
            questions.append(Question(as_text(qa.get(*ID)), qa.text("question"), answers, blank=not given))
        else:
            notes.add("questions_without_an_extractive_answer_left_out", f"id {as_text(qa.get(*ID))}")
    return Passage(SEPARATOR.join(filter(str.strip, map(as_text, parts))), questions, as_text(record.get("title")))
