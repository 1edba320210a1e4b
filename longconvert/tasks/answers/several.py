"""What it means where a question has several answers: any of them is right, or all are required."""

from collections.abc import Sequence
from typing import Any

from .locating import Span
from .required_spans import are_alike

RARE = 0.02  # Of all questions. Every large data set has a few whose annotators disagree.


class SeveralAnswers:
    """Watches the questions of some data as they are read, and then tells what their several answers mean."""

    def __init__(self) -> None:
        self.by_layout: set[str] = set()
        # For the layouts that do not say. A question that is repeated for one document collects all its answers.
        self.located: dict[tuple[int, str], list[tuple[str, Span]]] = {}

    def add(self, by_layout: str | None, document: int, question: str, located: Sequence[tuple[str, Span]]) -> None:
        if by_layout:
            self.by_layout.add(by_layout)
        elif located:
            self.located.setdefault((document, question), []).extend(located)

    def meaning(self, data_name: str) -> str | None:
        """`any` or `all`; None if nothing depends on it. Data that could mean either is refused."""
        advice = "Pass --answers all if each has to be found, or --answers any if one of them is enough."
        if len(self.by_layout) > 1:
            raise ValueError(f"{data_name} mixes layouts in which several answers mean different things. {advice}")
        if self.by_layout:
            return min(self.by_layout)

        several = {key: answers for key, answers in self.located.items() if len(answers) > 1}
        apart = [key for key, answers in several.items() if _mostly_apart(answers)]
        if len(apart) > max(len(several) / 2, RARE * len(self.located)):
            _, question = apart[0]
            texts = ", ".join(repr(text[:40]) for text, _ in several[apart[0]][:3])
            raise ValueError(
                f"{data_name} has questions with several answers that stand apart, such as {question[:80]!r} with "
                f"{texts}. {advice}"
            )
        return "any" if several else None


def _mostly_apart(answers: Sequence[tuple[str, Span]]) -> bool:
    """Whether most answers neither overlap another one nor have its words."""
    alone = 0
    for number, (text, (start, end)) in enumerate(answers):
        others = (*answers[:number], *answers[number + 1 :])
        alone += not any((start < span[1] and span[0] < end) or are_alike(text, other) for other, span in others)
    return alone > len(answers) / 2


def merged(repeats: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One question with the answers of all its repeats."""
    question = dict(repeats[0])
    for repeat in repeats[1:]:
        for column in ("answers", "spans", "evidence"):
            question[column] = question[column] + repeat[column]
        question["verdict"] = question["verdict"] or repeat["verdict"]
    return question
