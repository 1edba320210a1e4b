"""The part of a task that runs a trained model over documents."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from torch import nn
from transformers import PreTrainedModel

from ...common.options import offered
from ...common.reports import command
from ...data.documents import Document, read_documents
from ...modeling.windowing.tokens import Tokens, tokenize
from .reader import source_keywords
from .task import Task, Windowing, load_class

if TYPE_CHECKING:
    from sentence_transformers import CrossEncoder, SentenceTransformer

Model: TypeAlias = "PreTrainedModel | SentenceTransformer | CrossEncoder"
Record = dict[str, Any]


class Predictor:
    columns: tuple[str, ...] = ()  # Of a record.
    ranks: bool = False  # Whether documents get a `rank` by their `score`, for each `question`.

    def __init__(self, task: Task, windowing: Windowing) -> None:
        self.task = task
        self.windowing = windowing

    def load(self, device: str | None) -> Model:
        """The model for inference, refused if its head would be random."""
        spec = self.task.spec
        return self.task.checkpoint.load_trained(spec.auto_name, spec.head, how_to_train(self.task), device)

    def read(self, files: Sequence[str]) -> Iterator[Document]:
        """The documents in the inputs of `predict`. Options that cannot work are refused at the call."""
        options = self.task.options
        require_readable(self.task, self.task.questions, "question")
        pair_column = getattr(options, "pair_column", None)
        documents = read_documents(files, pair_column=pair_column, **source_keywords(options))
        return (
            document if document.error else replace(document, error=self.error_in(document)) for document in documents
        )

    def error_in(self, document: Document) -> str | None:
        """Why the model cannot use a document that was read, if it cannot."""
        problem = _why_unreadable(self.task, document.text)
        if not problem and document.pair and not document.pair.isspace():
            problem = _why_unreadable(self.task, document.pair)
        return problem and f"{document.file}: a text {problem}."

    def predict(self, model: Model, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """The records of each document, in order."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """What the records depend on, besides the model and the documents. A resumed run must have the same."""
        names = [option.name for option in offered("predict", self.task.spec.options)]
        settings = {name: getattr(self.task.options, name) for name in names}
        return settings | {"questions": self.task.questions, "questions_file": None, "predictions": None}

    def write_predictions(self, records: Iterable[Record]) -> None:
        """Write the file that the option `predictions` names, for a task that has it."""
        raise NotImplementedError


def predictor_of(task: Task, windowing: Windowing | None = None) -> Predictor:
    """By default it reads as the options say."""
    return load_class(task.spec.predictor)(task, windowing or task.windowing)


def require_questions(task: Task, purpose: str) -> None:
    """Refuse a run without questions, or with one that is too long to be read whole."""
    if not task.questions:
        raise ValueError(f"{task.checkpoint.name} {purpose}; give --question or --questions.")
    windower = task.windower()
    for question in task.questions:
        windower.question(question)


def require_readable(task: Task, texts: Iterable[str], name: str) -> None:
    """Refuse a question or a statement that the model cannot read."""
    for text in texts:
        problem = _why_unreadable(task, text)
        if problem:
            raise ValueError(f"The {name} {text[:40]!r} {problem}.")


def _why_unreadable(task: Task, text: str) -> str | None:
    tokens = tokenize(task.tokenizer, text)
    if not len(tokens):
        return "holds only characters that the model's tokenizer drops"
    unknown = unknown_characters(task, tokens)
    if 2 * len(unknown) > len("".join(text.split())):
        return f"is mostly unknown to the model's tokenizer, such as {unknown[:20]!r}; use a model for its language"
    return None


def unknown_characters(task: Task, tokens: Tokens) -> str:
    """Those of a text that the model sees only as its unknown token."""
    is_unknown = tokens.ids == task.tokenizer.unk_token_id
    spans = zip(tokens.starts[is_unknown], tokens.ends[is_unknown], strict=True)
    return "".join(tokens.text[start:end] for start, end in spans)


def how_to_train(task: Task) -> str:
    """Advice for a checkpoint that lacks the task's head."""
    task_name = task.spec.name if task.spec.train_help else "classify"
    return f"Train one with: {command('train', task_name, task.checkpoint.name, 'OUTPUT', '--data', 'FILE')}"


def transformer_in(model: Model) -> PreTrainedModel:
    """The Transformers model itself, or the one that a sentence-transformers model begins with."""
    return model[0].model if isinstance(model, nn.Sequential) else model


def with_transformer(model: Model, transformer: nn.Module) -> Model:
    """`model` with another Transformers model in the place of `transformer_in(model)`."""
    if not isinstance(model, nn.Sequential):
        return transformer
    model[0].model = transformer
    return model
