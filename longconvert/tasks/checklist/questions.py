"""The questions that a checklist model answers, and the outputs that it has for them."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedConfig

from ...common.folders import PathLike
from ...modeling.answering.finder import saved_facts
from ..labels.heads import labels_of

# Each token has three logits for each question: that it lies inside an answer and, if it does, that it is the answer's
# first token, and its last. The head has all the questions' INSIDE outputs first, then those for START, then for END.
INSIDE, START, END = range(3)
LABEL_SUFFIXES = ("", " (start)", " (end)")


@dataclass(frozen=True)
class Question:
    text: str
    name: str  # Its short name, or "" if it has none.
    answer_tokens: int  # The median length of its answers in the training data.
    whole_sentences: bool  # Whether those are mostly sentences, as clauses are, and not phrases, as dates are.

    @property
    def title(self) -> str:
        return self.name or self.text


def labels_for(questions: Sequence[Question]) -> list[str]:
    """The names of the head's outputs."""
    return [question.title + suffix for suffix in LABEL_SUFFIXES for question in questions]


def saved_questions(config: PreTrainedConfig) -> list[Question]:
    """A checkpoint's questions, in the order of its outputs. It has none once its head is another task's."""
    questions = [Question(**saved) for saved in saved_facts(config).get("questions", [])]
    return questions if labels_for(questions) == labels_of(config) else []


def plain(text: str) -> str:
    """What a question is known by: letter case and the layout of white space do not count."""
    return " ".join(text.split()).casefold()


def numbers_of(wanted: Sequence[str], questions: Sequence[Question], model_name: PathLike) -> list[int]:
    """Where some questions, given by text or by name, stand among a model's. One that it lacks is refused."""
    numbers = {plain(question.title): number for number, question in enumerate(questions)}
    numbers |= {plain(question.text): number for number, question in enumerate(questions)}
    for text in wanted:
        if plain(text) not in numbers:
            learnt = ", ".join(repr(question.title) for question in questions)
            raise ValueError(
                f"{model_name} did not learn the question {text!r}. Its questions are {learnt}. To ask any question, "
                "use a model from `train qa`."
            )
    return [numbers[plain(text)] for text in wanted]
