"""The Trainer for distillation."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from ...modeling.attention.self_attention import SparseSelfAttention
from .teacher import Inputs, Target, Teacher, distillation_loss, recording, run_sequence

# The share of the steps during which linear attention learns layer by layer.
LAYERWISE_SHARE = 0.4
# The share of the sequences of which the student reads just one chunk, so that short inputs keep their quality.
SHORT_SHARE = 0.25


def sequences(batch: dict[str, Tensor]) -> Iterator[tuple[Inputs, int, int]]:
    """Each sequence's inputs, and the column and the size of its text. Each has its own chunks, so it runs alone."""
    for row, length in enumerate(batch["length"].tolist()):
        inputs = {name: tensor[row, :length] for name, tensor in batch.items() if tensor.dim() == 2}
        yield inputs, int(batch["column"][row]), int(batch["size"][row])


class DistillationTrainer(Trainer):
    def __init__(self, teacher: Teacher, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.model_accepts_loss_kwargs = False
        self.can_return_loss = True
        self.teacher = teacher
        self.teacher.model.to(self.args.device)
        self.student = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        self.linear_attention_names = []
        if self.student.config.longconvert["attention"] == "linear":
            modules = self.student.named_modules()
            self.linear_attention_names = [name for name, module in modules if isinstance(module, SparseSelfAttention)]

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **_: Any) -> Any:
        loss = torch.stack([self._sequence_loss(model, *sequence) for sequence in sequences(inputs)]).mean()
        return (loss, {}) if return_outputs else loss

    def _sequence_loss(self, model: nn.Module, inputs: Inputs, column: int, size: int) -> Tensor:
        is_early = model.training and self.state.global_step < LAYERWISE_SHARE * self.state.max_steps
        names = self.linear_attention_names if is_early else []
        target, chunks = self.teacher.targets(inputs, column, size, names)
        if model.training and torch.rand(()) < SHORT_SHARE:
            target = chunks[int(torch.randint(len(chunks), ()))]
        if names:
            return self._layerwise_loss(model, names, target)
        return distillation_loss(run_sequence(model, target.inputs, self.student), target)

    def _layerwise_loss(self, model: nn.Module, names: Sequence[str], target: Target) -> Tensor:
        """The mean loss of the attention modules' outputs, each computed from the teacher's input to that module."""
        with _with_teachers_inputs(self.student, names, target), recording(self.student, names) as recorded:
            outputs = run_sequence(model, target.inputs, self.student)
        attention_outputs = {f"{name}:output": recorded[f"{name}:output"] for name in names}
        # The model's outputs join the graph, since DistributedDataParallel waits for their gradients.
        unused = sum(output.sum() for output in outputs.values())
        return distillation_loss(attention_outputs, target) / len(names) + 0 * unused


@contextmanager
def _with_teachers_inputs(student: nn.Module, names: Sequence[str], target: Target) -> Iterator[None]:
    """Give each attention module the teacher's input, so that it does not learn from earlier layers' errors."""

    def replace_input(name: str, _: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        hidden_states = target.outputs[f"{name}:input"][None]
        if args:
            return (hidden_states, *args[1:]), kwargs
        return args, kwargs | {"hidden_states": hidden_states}

    with ExitStack() as stack:
        for name in names:
            module = student.get_submodule(name)
            stack.enter_context(module.register_forward_pre_hook(partial(replace_input, name), with_kwargs=True))
        yield
