"""Questions with their documents, each document stored once."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import datasets

from ...data.tally import Tally
from ..core.sampling import FEWEST_TO_SPLIT, connected_groups, split_indices


@dataclass(frozen=True)
class QAData:
    """Questions and their documents. An item has `id`, `name`, `question`, `context`, `answers` and `spans`.

    `answers` are the gold texts, none if the question is unanswerable. `spans` are the character ranges at which one
    stands; an answer that is not in its context has none. An item also has its `verdict` if the answer is yes or no,
    the ranges of its marked `evidence`, any `candidates` to choose from, and its official script as `scorer`.

    The data's own `answers` is `all` if a question's several answers are all required, `any` if they are alternatives,
    and None if no question has several. `notes` counts what was mended or left out.
    """

    questions: datasets.Dataset
    documents: datasets.Dataset
    notes: Tally
    answers: str | None = None

    def __len__(self) -> int:
        return len(self.questions)

    def __getitem__(self, index: int) -> dict[str, Any]:
        question = self.questions[index]
        return question | self.documents[question["document"]]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    @property
    def has_unanswerable(self) -> bool:
        return any(not answers for answers in self.questions["answers"])

    @property
    def has_yes_no(self) -> bool:
        return any(self.questions["verdict"])

    @property
    def all_required(self) -> bool:
        return self.answers == "all"

    def select(self, indices: Iterable[int]) -> "QAData":
        return replace(self, questions=self.questions.select(list(indices), keep_in_memory=True))

    def groups(self) -> Sequence[Hashable]:
        """For each question, its article or, if there are too few articles to split, its document."""
        documents = list(self.questions["document"])
        pairs = zip(documents, self.questions["article"], strict=True)
        by_article = connected_groups([document, article or document] for document, article in pairs)
        return by_article if len(set(by_article)) >= FEWEST_TO_SPLIT else documents

    def split(self) -> tuple["QAData", "QAData | None"]:
        """A part to train on and a tenth held out, with no document on both sides; None if there are too few."""
        training, held_out = split_indices(self.groups())
        return (self.select(training), self.select(held_out)) if held_out else (self, None)
