"""Records in the config what training has taught a model, under any training loop.

A backward pass notes what is being taught, with a sample of the weights. The config follows once those have changed.
"""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

# A QA head that learns from a batch in which one of these (batch,) flags is set gains the fact beside it.
FACT_OF_FLAG = {"is_impossible": "knows_no_answer", "is_yes_no": "knows_yes_no"}
SAMPLE_STEP = 97


def is_sharded(model: nn.Module) -> bool:
    """Whether several processes each hold a part of the weights."""
    return is_deepspeed_zero3_enabled() or any(map(is_fsdp_managed_module, model.modules()))


def refuse_float16(model: nn.Module) -> None:
    is_half = any(weight.dtype == torch.float16 and weight.requires_grad for weight in model.parameters())
    # DeepSpeed and FSDP run on float16 copies of weights that they update in float32.
    if is_half and "deepspeed" not in sys.modules and not is_sharded(model):
        raise ValueError(
            "The weights are float16, in which training ends in NaN. Load the model with dtype=torch.float32, or "
            "call model.float(). For mixed precision, give the Trainer fp16=True or bf16=True."
        )


class TrainingRecord:
    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}  # Changes to `config.longconvert` that wait for an update. None removes a key.
        self.samples: list[tuple[nn.Parameter, torch.Tensor]] = []

    @torch.compiler.disable
    def watch(self, model: PreTrainedModel, inputs: Mapping[str, Any], output: torch.Tensor) -> None:
        """Have a backward pass through `output` note what these inputs teach."""
        output.register_hook(lambda _: self._note(model, inputs))

    def _note(self, model: PreTrainedModel, inputs: Mapping[str, Any]) -> None:
        saved = model.config.longconvert
        self.write(saved)
        facts: dict[str, Any] = {"needs_training": None}
        if inputs.get("start_positions") is not None:
            facts["reread"] = None  # The head learns to answer in one pass.
            required = inputs.get("all_required")
            facts["answers"] = "all" if required is not None and required.any() else None
            for flag, fact in FACT_OF_FLAG.items():
                if not saved.get(fact) and inputs.get(flag) is not None and inputs[flag].any():
                    facts[fact] = True
        self.facts |= {name: value for name, value in facts.items() if saved.get(name) != value}
        if self.facts and not is_sharded(model):
            self.samples = [(weight, _sample(weight).clone()) for weight in model.parameters()]

    def write(self, saved: dict[str, Any]) -> None:
        """Make the noted changes, unless the weights are known to be as they were."""
        if self.samples and all(torch.equal(before.to(weight), _sample(weight)) for weight, before in self.samples):
            return
        for name, value in self.facts.items():
            saved[name] = value
            if value is None:
                del saved[name]
        self.facts = {}
        self.samples = []


def _sample(weight: nn.Parameter) -> torch.Tensor:
    return weight.detach().flatten()[::SAMPLE_STEP]
