"""The layouts in which QA data comes. Each turns one record into passages with their questions."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...data.files import open_text
from ...data.records import Fields, as_text

QUESTION = ("question", "query", "questiontext")
CONTEXT = ("context", "passage", "document", "paragraph", "text")
ANSWER = ("answers", "answer", "answertext", "answerstext")
OFFSET = ("answerstart", "answersanswerstart", "answerstarts", "startposition", "start")
ID = ("id", "questionid", "qid")
COLUMNS = {*QUESTION, *CONTEXT, *ANSWER, *OFFSET, *ID, "title"}

SEPARATOR = "\n\n"


@dataclass
class Question:
    id: str
    text: str
    answers: list[tuple[str, int | None]]  # Each text with its offset, if it has one. Empty if unanswerable.
    candidates: list[str] = field(default_factory=list)
    blank: bool = False  # It has no answer, and nothing says that it is unanswerable.
    aliases: bool = False  # The answers are names for one thing, and most are not in the text.


@dataclass
class Passage:
    context: str
    questions: list[Question]
    article: str = ""  # Passages that share one can be joined, and stay on one side of a split.


def passages(record: Fields, folder: Path | None) -> Iterator[Passage]:
    """`folder` holds the record's file, if there is one."""
    if record.has("paragraphs"):
        yield from _squad(record)
    elif record.has("qas"):
        yield _squad_paragraph(record, as_text(record.get("title")))
    elif record.has("entitypages", "searchresults"):
        yield _triviaqa(record, folder)
    elif record.has("supports"):
        yield _wikihop(record)
    elif isinstance(record.get("context"), dict | list):
        yield _hotpotqa(record)
    else:
        question = _question(record)
        yield Passage(record.text(*CONTEXT), [question], as_text(record.get("title")))


def _squad(record: Fields) -> Iterator[Passage]:
    for number, paragraph in enumerate(record.items("paragraphs"), 1):
        article = as_text(record.get("title")) or record.where
        yield _squad_paragraph(Fields(f"{record.where}, paragraph {number}", paragraph), article)


def _squad_paragraph(record: Fields, article: str) -> Passage:
    return Passage(record.text("context"), [_question(Fields(record.where, qa)) for qa in record.items("qas")], article)


def _question(record: Fields) -> Question:
    text = record.text(*QUESTION)
    impossible = as_text(record.get("isimpossible")).strip().lower() in ("true", "1", "yes")
    answers = [] if impossible else _answers(record, record.require(*ANSWER), record.get(*OFFSET), whole_cell=True)
    blank = not (answers or impossible or isinstance(record.get(*ANSWER), list | dict))
    candidates = _unpack(record.get("candidates"))
    names = [as_text(name) for name in candidates] if isinstance(candidates, list) else []
    return Question(as_text(record.get(*ID)).strip(), text, answers, names, blank)


def _answers(record: Fields, value: Any, offsets: Any, whole_cell: bool = False) -> list[tuple[str, int | None]]:
    """Answers as a text, a list of texts, an object of lists, a list of objects, or any of those printed in a cell."""
    if whole_cell and (value == "[]" or as_text(value).strip() not in as_text(record.get(*CONTEXT))):
        value = _unpack(value)
    if isinstance(value, dict):
        inner = Fields(record.where, value)
        return _answers(record, inner.require("text", *ANSWER, "value"), inner.get(*OFFSET))
    offsets = _unpack(offsets)
    if isinstance(value, list):
        offsets = offsets if isinstance(offsets, list) else [offsets]
        offsets = offsets + [None] * len(value)
        return [answer for item, at in zip(value, offsets, strict=False) for answer in _answers(record, item, at)]
    if isinstance(offsets, list):
        return [answer for at in offsets or [None] for answer in _answers(record, value, at)]
    return [(as_text(value), _offset(record, offsets))] if as_text(value).strip() else []


def _offset(record: Fields, value: Any) -> int | None:
    text = as_text(value).strip()
    if text.lower() in ("", "nan", "null", "none", "na", "n/a"):
        return None
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?\d{1,2}", text):
        return round(float(text))
    whole = re.sub(r"[,.\s'](?=\d{3}(\D|$))", "", re.sub(r"[.,]0{1,2}$", "", text))  # 1,234 or 12.0
    if not re.fullmatch(r"[-+]?\d+", whole):
        raise ValueError(f"{record.where}: the answer's offset must be a whole number; got {value!r}.")
    return int(whole) if int(whole) >= 0 else None


def _unpack(value: Any) -> Any:
    """A list or an object that was printed into a cell, as JSON or by Python or NumPy; anything else as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    printed = re.sub(r"array\((\[.*?\])(?:,\s*dtype=[^)]*)?\)", r"\1", value.strip(), flags=re.DOTALL)
    if re.fullmatch(r"\[\s*(('[^']*'|\"[^\"]*\"|\d+)(\s+|(?=\])))+\]", printed):  # NumPy prints no commas.
        printed = "[" + ",".join(re.findall(r"'[^']*'|\"[^\"]*\"|\d+", printed)) + "]"
    for parse, text in ((json.loads, value), (ast.literal_eval, printed)):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    return value


def _rows(table: Any) -> list[Any]:
    """A list of objects, which the Hub's datasets hold as an object of lists."""
    if isinstance(table, dict):
        return [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
    return table or []


def _triviaqa(record: Fields, folder: Path | None) -> Passage:
    texts = []
    for column, kind in (("entitypages", "wikipedia"), ("searchresults", "web")):
        for row in _rows(record.get(column)):
            page = Fields(record.where, row)
            texts.append(page.get("wikicontext", "searchcontext") or _evidence(page, folder, kind))
    answer = Fields(record.where, record.require("answer"))
    names = [answer.text("value"), *(answer.get("aliases") or []), *(answer.get("humananswers") or [])]
    answers: list[tuple[str, int | None]] = [(name, None) for name in dict.fromkeys(names) if name.strip()]
    question = Question(as_text(record.get(*ID)), record.text("question"), answers, aliases=True)
    return Passage(SEPARATOR.join(texts), [question])


def _evidence(page: Fields, folder: Path | None, kind: str) -> str:
    name = page.text("filename")
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{page.where}: the evidence file {name} lies outside the evidence folder.")
    for root in (folder.parent, folder) if folder else ():
        if (path := root / "evidence" / kind / name).is_file():
            with open_text(path) as file:
                return file.read()
    raise FileNotFoundError(f"{page.where}: evidence/{kind}/{name} is missing; keep `evidence` beside `qa`.")


def _hotpotqa(record: Fields) -> Passage:
    """`yes` and `no` are put before every document, so that an extractive head can point at them."""
    rows = [list(row.values()) if isinstance(row, dict) else row for row in _rows(record.get("context"))]
    if not all(isinstance(row, list) and len(row) == 2 for row in rows):
        raise ValueError(f"{record.where}: `context` must be text, or HotpotQA's pairs of a title and sentences.")
    opening = "yes no"
    context = SEPARATOR.join([opening, *(f"{title}. {''.join(sentences)}" for title, sentences in rows)])
    answer = record.text("answer").strip()
    offset = opening.index(answer.lower()) if answer.lower() in opening.split() else None
    answers = [(answer if offset is None else answer.lower(), offset)]
    return Passage(context, [Question(as_text(record.get(*ID)), record.text("question"), answers)])


def _wikihop(record: Fields) -> Passage:
    """The candidates are put before the document, so that each occurs at least once."""
    question = _question(record)
    question.text, question.aliases = question.text.replace("_", " "), True
    supports = map(as_text, record.items("supports"))
    return Passage(SEPARATOR.join(["; ".join(question.candidates), *supports]), [question])
