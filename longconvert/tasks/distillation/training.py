"""Distillation, of whichever head the checkpoint has."""

import logging
from functools import cached_property
from typing import Any

from transformers import TrainingArguments

from ...checkpoints.checkpoint import Checkpoint, choose_device, usable_length, window_length
from ...conversion.defaults import NO_HEAD, Head, head_of
from ...families.family import Kind
from ...families.table import family_of
from ..checklist.questions import saved_questions
from ..core.reader import Examples
from ..core.recipe import Prepared, Recipe
from ..labels.collator import Collator
from .teacher import Teacher
from .trainer import DistillationTrainer

logger = logging.getLogger("longconvert")

LINEAR_WINDOW = 32
# The share of its length that a teacher with this head reads best at once, where that is not all of it.
CHUNK_SHARES = {"question answering": 0.75, "tagging": 0.25, "reranking": 0.5, NO_HEAD.name: 0.5}


class DistillRecipe(Recipe):
    trainer_class = DistillationTrainer
    head_trains_under_lora = False

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        student = self.task.checkpoint
        student.require_converted()
        settings = student.config.longconvert
        if family_of(student.config.model_type).kind is not Kind.ENCODER or settings.get("causal"):
            raise ValueError(f"Distillation is for encoders that are not causal, and {student.name} is not one.")
        if saved_questions(student.config):
            raise ValueError(f"{student.name} is a checklist model; `train checklist` teaches it its long positions.")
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

    def prepare(self, training: Examples, held_out: Examples | None, arguments: TrainingArguments) -> Prepared:
        collate = Collator(self.task.tokenizer, target_names=("column", "size", "length"))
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
        same_head = _head(source).auto_name == _head(student).auto_name
        if not same_head or source.config.num_labels != student.config.num_labels:
            raise ValueError(f"{source.name} has another head than {student.name}, and cannot teach it.")

    def _teacher(self) -> Teacher:
        config = self.source.config
        size = self.task.options.chunk_tokens or int(
            usable_length(config) * CHUNK_SHARES.get(_head(self.source).name, 1)
        )
        model = self.source.load_whole().to(choose_device(None)).eval()
        takes_best_chunk = head_of(self.task.checkpoint.config).takes_question
        return Teacher(model, window_length(config, size), takes_best_chunk)


def _head(checkpoint: Checkpoint) -> Head:
    """An embedding model's config may still name the masked-LM head that it was pretrained with."""
    head = head_of(checkpoint.config)
    is_embedder = head.auto_name == "AutoModelForMaskedLM" and (checkpoint.folder / "modules.json").is_file()
    return NO_HEAD if is_embedder else head
