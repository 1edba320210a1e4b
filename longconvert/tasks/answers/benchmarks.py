"""Files that bring their own questions, each with its context, as a benchmark's test file does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...data.documents import Document
from .data import QAData
from .reading import holds_questions, read_qa


@dataclass(frozen=True)
class QuestionDocument(Document):
    """A context, with its question as the `pair`."""

    choices: Sequence[str] = ()
    question_name: str = ""


def read_question_files(files: Sequence[str], keywords: dict[str, Any]) -> dict[str, QAData]:
    """The questions of each file, with or without their answers. `keywords` say how files are read."""
    for file in files:
        if file == "-" or not holds_questions(file, **keywords):
            raise ValueError(
                f"{file} is not QA data with a context for each question; give --question or --questions, or name "
                "only such files."
            )
    return {file: read_qa(file, labelled=False, **keywords) for file in files}


def require_distinct_ids(data_by_file: dict[str, QAData]) -> None:
    """Refuse files whose answers would replace each other in one submission."""
    counts = Counter(name for data in data_by_file.values() for name in data.questions["id"])
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise ValueError(f"Several files have a question with the id {name}; write --predictions for each by itself.")


def question_documents(data_by_file: dict[str, QAData]) -> Iterator[QuestionDocument]:
    """One for each question. Its `row` counts the questions of its file."""
    for file, data in data_by_file.items():
        for row, example in enumerate(data, 1):
            yield QuestionDocument(
                file,
                example["context"],
                row=row,
                id=example["id"],
                pair=example["question"],
                choices=tuple(example["candidates"]),
                question_name=example["name"],
            )
