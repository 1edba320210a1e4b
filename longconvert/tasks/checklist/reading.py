"""Reading QA data as a checklist: a few questions, each asked of many documents."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...data.records import Source, name_of
from ..answers.data import QAData
from ..answers.reader import QAReader
from ..core.reader import checksum
from ..core.sampling import sample_indices
from .questions import plain

logger = logging.getLogger("longconvert")


@dataclass(frozen=True)
class AskedDocument:
    text: str
    examples: dict[int, dict[str, Any]]  # Its questions with their answers, by their indices in the data.


class ChecklistReader(QAReader):
    def read(self, source: Source | QAData, splits: Sequence[str], answers: str | None = None) -> QAData:
        data = super().read(source, splits, "all")
        for question, verdict in zip(data.questions["question"], data.questions["verdict"], strict=True):
            if verdict:
                raise ValueError(
                    f"{name_of(source)} answers {question[:80]!r} with {verdict}, and a checklist finds only spans. "
                    "Mark the words that decide it, or use `train qa`, which learns yes and no."
                )
        return data

    def checksums(self, data: QAData) -> Iterator[list[str]]:
        """Only whole documents count, since contracts share their standard clauses."""
        numbers = list(data.questions["document"])
        checksums = {number: checksum(data.documents[number]["context"]) for number in set(numbers)}
        return ([checksums[number]] for number in numbers)

    def sample(self, data: QAData) -> QAData:
        """All questions about a document cost as much as one, so `max_examples` counts documents."""
        most = self.task.options.max_examples
        if most is None:
            return data
        groups = list(_indices_by_document(data).values())
        return data.select(sorted(index for chosen in sample_indices(len(groups), most) for index in groups[chosen]))


def asked_documents(data: QAData) -> Iterator[AskedDocument]:
    """Each document once, with all its questions."""
    for number, indices in _indices_by_document(data).items():
        examples = data.questions.select(indices, keep_in_memory=True).to_list()
        yield AskedDocument(data.documents[number]["context"], dict(zip(indices, examples, strict=True)))


def _indices_by_document(data: QAData) -> dict[int, list[int]]:
    indices = defaultdict(list)
    for index, number in enumerate(data.questions["document"]):
        indices[number].append(index)
    return indices


def with_repeated_questions(data: QAData, data_name: str) -> QAData:
    """The data without the questions that only one document is asked. It is refused if those are the most."""
    questions = list(data.questions["question"])
    documents = defaultdict(set)
    for question, number in zip(questions, data.questions["document"], strict=True):
        documents[plain(question)].add(number)
    repeated = [index for index, question in enumerate(questions) if len(documents[plain(question)]) > 1]
    single = [question for question in questions if len(documents[plain(question)]) == 1]
    if len(single) > len(repeated):
        raise ValueError(
            f"A checklist asks the same questions of many documents, but {len(single)} of the {len(questions)} in "
            f"{data_name} are asked of only one, such as {single[0][:80]!r}. For such data, use `train qa`."
        )
    for question in single:
        data.notes.add("questions_about_only_one_document_left_out", repr(question))
    if single:
        logger.warning("%d questions are left out, since each is asked of one document: %r", len(single), single[0])
    return data.select(repeated) if single else data


def with_questions_of(training: QAData, data: QAData, data_name: str) -> QAData:
    """The part of some evaluation data that asks the training data's questions."""
    trained = set(map(plain, training.questions["question"]))
    kept = [index for index, question in enumerate(data.questions["question"]) if plain(question) in trained]
    if not kept:
        raise ValueError(f"{data_name} asks none of the questions that the checklist is trained on.")
    if len(kept) < len(data):
        logger.warning("%d questions of %s are left out, since they are not trained.", len(data) - len(kept), data_name)
    return data.select(kept)


def question_names(parts: Sequence[QAData]) -> dict[str, str]:
    """Each distinct question as it is first spelt, with its short name or else an empty one."""
    spellings: dict[str, str] = {}
    names: dict[str, str] = {}
    for data in parts:
        for text, name in zip(data.questions["question"], data.questions["name"], strict=True):
            spelling = spellings.setdefault(plain(text), text)
            names[spelling] = names.get(spelling) or name
    return names
