"""What a teacher makes of a long input when it reads that in chunks, and how far a student is from it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from ...modeling.windowing.windows import Window
from ..passages.windows import best_placed

Inputs = dict[str, Tensor]  # Of one sequence, each (tokens,).
Outputs = dict[str, Tensor]  # By the names that `run_sequence` and `recording` give.


@dataclass(frozen=True)
class Target:
    """An input, and what the student should give for it."""

    inputs: Inputs
    outputs: Outputs


def run_sequence(model: nn.Module, inputs: Inputs, unwrapped: PreTrainedModel) -> Outputs:
    """One sequence's last hidden `states`, and its head's logits: for `spans`, for `tokens` or for the `whole`.

    `unwrapped` is the model within `model`, which LoRA or a distributed run may have wrapped.
    """
    batch = {name: tensor[None].to(unwrapped.device) for name, tensor in inputs.items()}
    batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    if type(unwrapped).__name__.endswith("MultipleChoice"):
        batch = {name: tensor[None] for name, tensor in batch.items()}
    decoder = unwrapped.get_output_embeddings()
    with ExitStack() as stack:
        if decoder is not None:  # Logits over a vocabulary are not compared, and would be too large.
            stack.enter_context(decoder.register_forward_pre_hook(lambda _, args: args[0][:, :1]))
        output = model(**batch, output_hidden_states=True, return_dict=True)

    outputs = {"states": output.hidden_states[-1][0].float()}
    if "start_logits" in output:
        outputs["spans"] = torch.stack([output.start_logits[0], output.end_logits[0]], -1).float()
    elif "logits" in output and decoder is None:
        name = "tokens" if output.logits.dim() == 3 else "whole"
        outputs[name] = output.logits[0].float()
    else:
        # What is not compared still joins the graph, since DistributedDataParallel waits for its gradient.
        unused = output.get("logits", output.get("pooler_output"))
        if unused is not None:
            outputs["states"] = outputs["states"] + 0 * unused.sum()
    return outputs


@contextmanager
def recording(model: nn.Module, names: Sequence[str]) -> Iterator[Outputs]:
    """Yield a dict that receives the input and the output of some attention modules, for one sequence."""
    recorded: Outputs = {}

    def record(name: str, _: nn.Module, args: tuple, kwargs: dict[str, Any], output: tuple) -> None:
        hidden_states = args[0] if args else kwargs["hidden_states"]
        recorded[f"{name}:input"] = hidden_states[0]
        recorded[f"{name}:output"] = output[0][0]

    with ExitStack() as stack:
        for name in names:
            module = model.get_submodule(name)
            stack.enter_context(module.register_forward_hook(partial(record, name), with_kwargs=True))
        yield recorded


@dataclass
class Teacher:
    model: PreTrainedModel
    chunk_tokens: int
    takes_best_chunk: bool  # For a whole input's logits, as a reranker does. Otherwise it takes their mean.

    @torch.no_grad()
    def targets(
        self, inputs: Inputs, column: int, size: int, attention_names: Sequence[str] = ()
    ) -> tuple[Target, list[Target]]:
        """The target of a long input whose text is `size` tokens from `column` on, and that of each of its chunks.

        Each chunk has the tokens around the text too. A token of the text is taken from the chunk in which it has the
        most context, and those around it are the mean over chunks.
        """
        length = len(inputs["input_ids"])
        room = max(self.chunk_tokens - (length - size), 2)
        overlap = room // 3
        windows = []
        chunks = []
        for first in range(0, max(size - overlap, 1), room - overlap):
            last = min(first + room, size)
            positions = [*range(column), *range(column + first, column + last), *range(column + size, length)]
            chunk_inputs = {name: tensor[positions] for name, tensor in inputs.items()}
            with recording(self.model, attention_names) as recorded:
                outputs = run_sequence(self.model, chunk_inputs, self.model)
            windows.append({"first": first, "size": last - first})
            chunks.append(Target(chunk_inputs, outputs | recorded))

        parts = best_placed(windows, size)
        joined = {name: self._join(name, chunks, windows, parts, column) for name in chunks[0].outputs}
        return Target(inputs, joined), chunks

    def _join(self, name: str, chunks: list[Target], windows: list[Window], parts: list[slice], column: int) -> Tensor:
        """One output of the whole input, from those of its chunks. `parts` says which tokens each chunk supplies."""
        values = [chunk.outputs[name] for chunk in chunks]
        if name == "whole":
            return torch.stack(values).amax(0) if self.takes_best_chunk else torch.stack(values).mean(0)
        text = []
        after = []
        for value, window, part in zip(values, windows, parts, strict=True):
            shift = column - window["first"]
            text.append(value[part.start + shift : part.stop + shift])
            after.append(value[column + window["size"] :])
        before = torch.stack([value[:column] for value in values])
        # The first token's span logit means "not here", which is only as likely as in the chunk that doubts it most.
        before = before.amin(0) if name == "spans" else before.mean(0)
        return torch.cat([before, *text, torch.stack(after).mean(0)])


def distillation_loss(outputs: Outputs, target: Target) -> Tensor:
    """The squared error of the states as a share of their variance, plus the divergence of the head's predictions."""
    losses = []
    for name, predicted in outputs.items():
        expected = target.outputs[name].to(predicted.device).float()
        if name in ("spans", "tokens", "whole") and expected.numel() > 1:
            dim = 0 if name == "spans" else -1
            divergence = functional.kl_div(
                predicted.log_softmax(dim), expected.log_softmax(dim), reduction="none", log_target=True
            )
            losses.append(divergence.sum(dim).mean())
        elif name == "whole":
            losses.append(functional.smooth_l1_loss(predicted, expected))
        else:
            variance = expected.var(0, correction=0).mean().clamp(min=1e-6)
            losses.append(functional.mse_loss(predicted.float(), expected) / variance)
    return torch.stack(losses).sum()
