"""The distillation task. It takes the head, and what that needs, from the checkpoint's own task."""

import itertools
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import datasets
import numpy as np
import pyarrow
import torch
from transformers import PreTrainedModel, TrainingArguments

from ...checkpoints import Checkpoint, choose_device, usable_length, window_length
from ...data.arrow import to_dataset
from ...data.tally import Tally
from ...families.family import Kind
from ...families.table import family_of, is_converted
from ..spec import TaskSpec
from ..table import task_of
from ..task import CALIBRATION_EXAMPLES, Reading, Task
from ..windows import ALONE
from .reading import read_questions, read_texts
from .spec import DistillOptions
from .teacher import Lesson, Teacher, disagreement, read
from .trainer import DistillationTrainer, collate, sequences

logger = logging.getLogger("longconvert")

MASKED_SHARE = 0.15
LINEAR_WINDOW = 32


@dataclass(frozen=True)
class Sequences:
    examples: datasets.Dataset  # Windows. Those that hold the same text have the same `document`.
    notes: Tally


class Distillation(Task):
    options: DistillOptions
    trainer_class, head_trains_under_lora = DistillationTrainer, False
    loss_name = "disagreement"

    def __init__(self, spec: TaskSpec, checkpoint: Checkpoint, options: Any, max_length: int | None = None) -> None:
        family = family_of(checkpoint.config.model_type)
        if family.kind is not Kind.ENCODER or getattr(checkpoint.config, "longconvert", {}).get("causal"):
            raise ValueError(f"Distillation is for encoders that are not causal, and {checkpoint.name} is not one.")
        self.own = task_of(checkpoint)
        auto_name = family.auto_name(checkpoint.config.architectures)
        super().__init__(
            replace(spec, auto_name=auto_name, pipeline_tag=self.own.pipeline_tag), checkpoint, options, max_length
        )
        self.has_question = bool(self.own.predict_flags)

    @cached_property
    def source(self) -> Checkpoint:
        if self.options.teacher is not None:
            source = Checkpoint(self.options.teacher)
        elif not is_converted(self.checkpoint.config.model_type):  # It is about to be converted, and calibrated.
            source = self.checkpoint
        elif recorded := self.checkpoint.recorded_source():
            source = recorded
        else:
            raise ValueError(f"No source of {self.checkpoint.name} is on record; name it with --teacher.")
        same_words = source.require_tokenizer().get_vocab() == self.tokenizer.get_vocab()
        if not same_words or source.config.hidden_size != self.checkpoint.config.hidden_size:
            raise ValueError(
                f"{source.name} has another vocabulary or size than {self.checkpoint.name}, and cannot teach it."
            )
        return source

    def _teacher(self) -> Teacher:
        source, own = self.source, task_of(self.source)
        if own.auto_name != self.own.auto_name or source.config.num_labels != self.checkpoint.config.num_labels:
            raise ValueError(f"{source.name} has another head than {self.checkpoint.name}, and cannot teach it.")
        size = self.options.chunk_tokens or int(usable_length(source.config) * own.chunk_share)
        model = source.load_whole().to(choose_device(None)).eval()
        return Teacher(model, window_length(source.config, size), takes_best_chunk=self.has_question)

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        _ = self.source
        is_linear = self.checkpoint.config.longconvert["attention"] == "linear"  # It has far more to learn.
        defaults = {"label_names": [], "prediction_loss_only": True, "learning_rate": 3e-4 if is_linear else 2e-5}
        # Checkpointing would run the layers again once the hooks that feed them are gone.
        if is_linear and any(value for name, value in arguments.items() if name.endswith("_checkpointing")):
            raise ValueError("linear attention cannot be distilled with gradient checkpointing; lower max_length.")
        return defaults | {"gradient_accumulation_steps": 1, "may_checkpoint": not is_linear}

    def read(self, source: Any, splits: Sequence[str], training: bool = False, most: int | None = None) -> Sequences:
        notes, windower = Tally(), self.windower(Reading(self.max_length, overlap=0))
        texts = (read_questions if self.has_question else read_texts)(source, notes, **self.reader_options(splits))
        masks, chance = self.spec.auto_name.endswith("MaskedLM"), np.random.default_rng(0)

        def windows() -> Iterator[dict[str, Any]]:
            for question, text in texts:
                tokens = windower.tokenize(text)
                if masks:  # A masked language model is asked about masked tokens.
                    masked = np.where(
                        chance.random(len(tokens)) < MASKED_SHARE, self.tokenizer.mask_token_id, tokens.ids
                    )
                    tokens = replace(tokens, ids=masked.astype(np.int32))
                for window in windower.windows(tokens, ALONE if question is None else windower.question(question)):
                    if window["size"]:
                        own = window["input_ids"][window["column"] :][:64].tobytes()
                        stretch = zlib.crc32(text[:1000].encode() if question else own)
                        yield window | {"length": len(window["input_ids"]), "document": stretch}

        examples = to_dataset(itertools.islice(windows(), most), windower.columns() | {"document": pyarrow.int64()})
        if not len(examples):
            raise ValueError("The data is empty: it holds no text.")
        notes.log()
        return Sequences(examples, notes)

    def groups(self, data: Sequences) -> list[Any]:
        return list(data.examples["document"])

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        parts = {"train_dataset": training.examples, "data_collator": collate, "teacher": self._teacher()}
        return parts if held_out is None else parts | {"eval_dataset": held_out.examples}

    def load_for_training(self, training: Any) -> tuple[PreTrainedModel, set[str]]:
        model = self.checkpoint.load_whole()
        settings = model.config.current_settings()
        if settings.attention == "linear" and not (settings.linear_window or self.options.kernel_only):
            logger.warning("The result gets linear_window=%d; --kernel-only leaves it without.", LINEAR_WINDOW)
            model.config.longconvert = {"linear_window": LINEAR_WINDOW}
        return model, set()

    def loss_trials(self, source: Any, splits: Sequence[str]) -> list[tuple[int, Callable[[PreTrainedModel], float]]]:
        examples, teacher = self.read(source, splits, most=CALIBRATION_EXAMPLES).examples, self._teacher()

        @lru_cache(maxsize=1)  # Every candidate scores one example before any scores the next.
        def lesson(index: int) -> Lesson:
            return teacher.teach(*next(sequences(collate([examples[index]]))))[0]

        @torch.no_grad()
        def loss(index: int, model: PreTrainedModel) -> float:
            return float(disagreement(read(model, lesson(index).inputs, model), lesson(index)))

        return [(length, partial(loss, index)) for index, length in enumerate(examples["length"])]
