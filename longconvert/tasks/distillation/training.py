"""Distillation. It takes the head, and what that needs, from the task that the checkpoint is for."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import datasets
import numpy as np
import pyarrow
from transformers import TrainingArguments

from ...checkpoints.checkpoint import Checkpoint, choose_device, usable_length, window_length
from ...conversion.defaults import head_of
from ...data.arrow import to_dataset
from ...data.tally import Tally
from ...families.family import Kind
from ...families.table import family_of
from ...modeling.windowing.tokens import Tokens
from ...modeling.windowing.windows import ALONE
from ..core.reader import Reader, source_keywords
from ..core.recipe import Prepared, Recipe, window_columns
from ..core.task import Windowing
from ..table import task_of
from .reading import read_questions, read_texts
from .teacher import Teacher
from .trainer import DistillationTrainer, collate

logger = logging.getLogger("longconvert")

MASKED_SHARE = 0.15
LINEAR_WINDOW = 32


@dataclass(frozen=True)
class Sequences:
    examples: datasets.Dataset  # Windows. Those that hold the same text have the same `document`.
    notes: Tally


class DistillReader(Reader):
    def read(self, source: Any, splits: Sequence[str]) -> Sequences:
        notes = Tally()
        read = read_questions if head_of(self.task.checkpoint.config).takes_question else read_texts
        texts = read(source, notes, splits=splits, **source_keywords(self.task.options))
        columns = window_columns(self.task.windower()) | {"document": pyarrow.int64()}
        examples = to_dataset(self._windows(texts), columns)
        if not len(examples):
            raise ValueError("The data is empty: it holds no text.")
        notes.log()
        return Sequences(examples, notes)

    def _windows(self, texts: Iterator[tuple[str | None, str]]) -> Iterator[dict[str, Any]]:
        config = self.task.checkpoint.config
        is_masked_lm = family_of(config.model_type).auto_name(config.architectures).endswith("MaskedLM")
        windower = self.task.windower(Windowing(self.task.max_length, overlap=0))
        generator = np.random.default_rng(0)
        for question, text in texts:
            tokens = windower.tokenize(text)
            if is_masked_lm:
                tokens = self._masked(tokens, generator)
            prefix = ALONE if question is None else windower.question(question)
            for window in windower.windows(tokens, prefix):
                if not window["size"]:
                    continue
                # All the questions about a text stay on one side of a split.
                first_ids = window["input_ids"][window["column"] :][:64]
                opening = text[:1000].encode() if question else first_ids.tobytes()
                yield window | {"length": len(window["input_ids"]), "document": zlib.crc32(opening)}

    def _masked(self, tokens: Tokens, generator: np.random.Generator) -> Tokens:
        chosen = generator.random(len(tokens)) < MASKED_SHARE
        ids = np.where(chosen, self.task.tokenizer.mask_token_id, tokens.ids)
        return replace(tokens, ids=ids.astype(np.int32))

    def documents(self, data: Sequences) -> Iterator[list[str]]:
        """None, since only windows are kept. With no labels learnt, the texts also stay fit to evaluate on."""
        for _ in range(self.count(data)):
            yield []

    def groups(self, data: Sequences) -> list[int]:
        return list(data.examples["document"])


class DistillRecipe(Recipe):
    trainer_class = DistillationTrainer
    head_trains_under_lora = False

    @property
    def pipeline_tag(self) -> str:
        return task_of(self.task.checkpoint).pipeline_tag

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        student = self.task.checkpoint
        student.require_converted()
        settings = student.config.longconvert
        if family_of(student.config.model_type).kind is not Kind.ENCODER or settings.get("causal"):
            raise ValueError(f"Distillation is for encoders that are not causal, and {student.name} is not one.")
        self._check_source()
        is_linear = settings["attention"] == "linear"
        # Checkpointing would run the layers again once the hooks that feed them are gone.
        if is_linear and any(value for name, value in given.items() if name.endswith("_checkpointing")):
            raise ValueError("linear attention cannot be distilled with gradient checkpointing; lower max_length.")
        defaults = {
            "label_names": [],
            "prediction_loss_only": True,
            "learning_rate": 3e-4 if is_linear else 2e-5,  # Linear attention has far more to learn.
            "gradient_accumulation_steps": 1,
        }
        if is_linear:
            defaults["activation_checkpointing"] = False
        return defaults

    def prepare(self, training: Sequences, held_out: Sequences | None, arguments: TrainingArguments) -> Prepared:
        keywords = {"train_dataset": training.examples, "data_collator": collate, "teacher": self._teacher()}
        if held_out is not None:
            keywords["eval_dataset"] = held_out.examples
        model = self.task.checkpoint.load_whole()
        settings = model.config.current_settings()
        if settings.attention == "linear" and not (settings.linear_window or self.task.options.kernel_only):
            logger.warning("The result gets linear_window=%d; --kernel-only leaves it without.", LINEAR_WINDOW)
            model.config.longconvert = {"linear_window": LINEAR_WINDOW}
        return Prepared(model, set(), keywords)

    @cached_property
    def source(self) -> Checkpoint:
        """The checkpoint that teaches."""
        if self.task.options.teacher is not None:
            return Checkpoint(self.task.options.teacher)
        recorded = self.task.checkpoint.recorded_source()
        if recorded is None:
            raise ValueError(f"No source of {self.task.checkpoint.name} is on record; name it with --teacher.")
        return recorded

    def _check_source(self) -> None:
        source = self.source
        student = self.task.checkpoint
        same_vocabulary = source.require_tokenizer().get_vocab() == self.task.tokenizer.get_vocab()
        if not same_vocabulary or source.config.hidden_size != student.config.hidden_size:
            raise ValueError(f"{source.name} has another vocabulary or size than {student.name}, and cannot teach it.")
        same_head = task_of(source).auto_name == task_of(student).auto_name
        if not same_head or source.config.num_labels != student.config.num_labels:
            raise ValueError(f"{source.name} has another head than {student.name}, and cannot teach it.")

    def _teacher(self) -> Teacher:
        config = self.source.config
        size = self.task.options.chunk_tokens or int(usable_length(config) * task_of(self.source).chunk_share)
        model = self.source.load_whole().to(choose_device(None)).eval()
        takes_best_chunk = head_of(self.task.checkpoint.config).takes_question
        return Teacher(model, window_length(config, size), takes_best_chunk)
