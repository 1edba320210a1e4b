"""A task on a checkpoint, with the user's options. Its spec names the parts that do the work."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...checkpoints.checkpoint import Checkpoint, window_length
from ...modeling.windowing.windows import Windower
from .options import TaskOptions
from .question_files import is_question_table, read_question_table, texts_from
from .spec import TaskSpec

if TYPE_CHECKING:
    from .caching import FeatureCache


@dataclass(frozen=True)
class Windowing:
    """How a model reads a document: in windows of `length` tokens or, with `truncate`, only the first of them."""

    length: int
    overlap: int | None = None
    truncate: bool = False
    merge: str | None = None  # How the windows' results are put together, where a task knows several ways.
    is_baseline: bool = False  # Whether the model is the one that `evaluate` compares with.


class Task:
    """What the four parts of a task share. No part changes it."""

    def __init__(
        self, spec: TaskSpec, checkpoint: Checkpoint, options: TaskOptions, feature_cache: "FeatureCache | None" = None
    ) -> None:
        self.spec = spec
        self.checkpoint = checkpoint
        self.options: Any = options  # Of the spec's own class.
        self.feature_cache = feature_cache  # In training.
        self.tokenizer = checkpoint.require_tokenizer()
        self.max_length = window_length(checkpoint.config, options.max_length or spec.default_length(checkpoint))

    def at_full_length(self, checkpoint: Checkpoint, **options: Any) -> "Task":
        """The same task on `checkpoint`, without the user's `max_length`, and with the `options` changed."""
        return Task(self.spec, checkpoint, replace(self.options, max_length=None, **options))

    @property
    def windowing(self) -> Windowing:
        """The one that the options ask for."""
        return Windowing(self.max_length, getattr(self.options, "overlap", None))

    def windower(self, windowing: Windowing | None = None) -> Windower:
        windowing = windowing or self.windowing
        return Windower(self.tokenizer, windowing.length, windowing.overlap, windowing.truncate)

    @cached_property
    def questions(self) -> list[str]:
        """Those of `--question` and `--questions`, each once."""
        given = getattr(self.options, "questions", None)
        lines = None if self._question_table else getattr(self.options, "questions_file", None)
        texts = texts_from(given, lines, self.options.encoding, "question")
        return list(dict.fromkeys([*texts, *self._question_table]))

    @cached_property
    def question_names(self) -> dict[str, str]:
        """The short name of each question that has one."""
        return {question: name for question, name in self._question_table.items() if name}

    @property
    def named_questions(self) -> list[str]:
        """The questions, each after its short name if it has one."""
        names = self.question_names
        return [f"{names[text]}: {text}" if text in names else text for text in self.questions]

    @cached_property
    def _question_table(self) -> dict[str, str]:
        file = getattr(self.options, "questions_file", None)
        encoding = self.options.encoding
        return read_question_table(file, encoding) if file and is_question_table(file, encoding) else {}


def load_class(path: str) -> Any:
    """Import a part that a spec names, such as `qa.scoring.QAScorer`."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"longconvert.tasks.{module}"), name)
