"""The Trainer for distillation."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from ...modeling.attention import SparseSelfAttention
from .teacher import Inputs, Lesson, Teacher, disagreement, read, recording

MATCHING_SHARE = 0.4  # Of the steps, during which linear attention learns layer by layer.
SHORT_SHARE = (
    0.25  # Of the sequences, of which the student reads just one chunk, so that short inputs keep their quality.
)


def collate(features: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Sequences are run one by one, since each has chunks of its own. They are padded only to travel together."""
    names = [name for name in ("input_ids", "token_type_ids") if name in features[0]]
    padded = {name: nn.utils.rnn.pad_sequence([torch.tensor(own[name]) for own in features], True) for name in names}
    return padded | {name: torch.tensor([own[name] for own in features]) for name in ("column", "size", "length")}


def sequences(batch: dict[str, Tensor]) -> Iterator[tuple[Inputs, int, int]]:
    """Each sequence's inputs, and the column and the size of its text."""
    for at, (column, size, length) in enumerate(
        zip(*(batch[name].tolist() for name in ("column", "size", "length")), strict=True)
    ):
        yield {name: value[at, :length] for name, value in batch.items() if value.dim() == 2}, column, size


class DistillationTrainer(Trainer):
    def __init__(self, teacher: Teacher, **parts: Any) -> None:
        super().__init__(**parts)
        self.teacher, self.model_accepts_loss_kwargs, self.can_return_loss = teacher, False, True
        self.student = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        teacher.model.to(self.args.device)
        is_linear = self.student.config.longconvert["attention"] == "linear"
        modules = self.student.named_modules()
        self.linear_modules = [name for name, own in modules if is_linear and isinstance(own, SparseSelfAttention)]

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **_: Any) -> Any:
        loss = torch.stack([self._loss(model, *sequence) for sequence in sequences(inputs)]).mean()
        return (loss, {}) if return_outputs else loss

    def _loss(self, model: nn.Module, inputs: Inputs, column: int, size: int) -> Tensor:
        is_early = model.training and self.state.global_step < MATCHING_SHARE * self.state.max_steps
        matched = self.linear_modules if is_early else []
        lesson, chunks = self.teacher.teach(inputs, column, size, matched)
        if model.training and torch.rand(()) < SHORT_SHARE:
            lesson = chunks[int(torch.randint(len(chunks), ()))]
        if not matched:
            return disagreement(read(model, lesson.inputs, self.student), lesson)
        with (
            _fed_by_teacher(self.student, matched, lesson),
            recording(self.student, matched, found := dict[str, Tensor]()),
        ):
            rest = sum(own.sum() for own in read(model, lesson.inputs, self.student).values())
        outputs = {name: own for name, own in found.items() if name.endswith(":output")}
        return disagreement(outputs, lesson) / len(outputs) + 0 * rest


@contextmanager
def _fed_by_teacher(student: nn.Module, names: Sequence[str], lesson: Lesson) -> Iterator[None]:
    """Give each attention module the teacher's input, so that it does not learn from earlier layers' errors."""

    def feed(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        given = lesson.outputs[f"{name}:input"][None]
        return ((given, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": given})

    with ExitStack() as stack:
        for name in names:
            hook = student.get_submodule(name).register_forward_pre_hook
            stack.enter_context(hook(lambda _, *call, name=name: feed(name, *call), with_kwargs=True))
        yield
