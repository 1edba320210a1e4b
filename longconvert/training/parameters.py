"""Which parameters train: all of them, LoRA adapters, or only the new position embeddings."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..families.table import family_of
from ..modeling.attention import attention_modules


def position_table(model: PreTrainedModel) -> tuple[str, nn.Embedding] | None:
    name = family_of(model.config.model_type).position_table.removesuffix(".weight")
    return next(((name, module) for path, module in model.base_model.named_modules() if path == name), None)


def with_lora(model: PreTrainedModel, rank: int, new_tensors: set[str], with_head: bool) -> Any:
    """Adapters on the local and global projections. The positions, any new layer and perhaps the head train in full."""
    from peft import LoraConfig, get_peft_model

    local = family_of(model.config.model_type).lora_targets
    targets = [*local, *(f"{name}_global" for name in local if model.current_settings().global_projections)]
    leaves = {name for name, own in model.named_modules() if not any(own.children()) and list(own.parameters())}
    whole = {name.rpartition(".")[0] for name in new_tensors} & leaves
    if with_head and model.base_model is not model:
        whole |= {name for name in leaves if not name.startswith(f"{model.base_model_prefix}.") or ".pooler" in name}
    whole |= {table[0]} if (table := position_table(model)) else set()
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=targets,
        modules_to_save=sorted(whole),
        fan_in_fan_out=any(isinstance(own, Conv1D) for own in attention_modules(model)[0].children()),
    )
    return get_peft_model(model, config)


def train_only_new_positions(model: PreTrainedModel) -> None:
    """Freeze all but the position embeddings that conversion added, so that short inputs keep the source's outputs."""
    config, table = model.config, position_table(model)
    saved = config.longconvert
    if table is None or saved["max_length"] <= saved.get("source_length", 0):
        raise ValueError("This model has no added position embeddings to train.")
    kept = 0 if saved["positions"] == "interpolate" else config.position_offset(config) + saved.get("source_length", 0)

    def without_kept_positions(_: nn.Module, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        return torch.where(inputs[0][..., None] >= kept, embedded, embedded.detach())

    model.requires_grad_(False)
    table[1].weight.requires_grad_(True)
    table[1].register_forward_hook(without_kept_positions)  # Sharding replaces a parameter, and would lose its hook.


class GlobalClones:
    """Keeps global projections that training does not reach as they began: clones of the local ones.

    No gradient reaches any if no token is global, nor the last layer's if the loss ignores the global tokens. Left
    behind, they would be a poor start for a later task that needs them.
    """

    SAMPLE = 4  # Of a parameter's outputs. A gradient that reaches it moves these too.

    def __init__(self, model: nn.Module) -> None:
        self.before = {
            module: [own.detach()[: self.SAMPLE].clone() for own, _ in _pairs(module)]
            for module in attention_modules(model)
            if _pairs(module) and all(torch.equal(*pair) for pair in _pairs(module))
        }

    @torch.no_grad()
    def renew(self) -> bool:
        """Clone again those that no gradient moved, and say whether that changed anything."""
        changed = False
        for module, samples in self.before.items():
            pairs = _pairs(module)
            after = [_whole(own)[: self.SAMPLE].cpu() for own, _ in pairs]
            if all(map(_only_decayed, samples, after)):
                for own, local in pairs:
                    changed |= not torch.equal(_whole(own), _whole(local))
                    own.copy_(local)
        return changed


def _pairs(module: nn.Module) -> list[tuple[Tensor, Tensor]]:
    named = dict(module.named_parameters())
    return [(value, named[name.replace("_global.", ".")]) for name, value in named.items() if "_global." in name]


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _only_decayed(before: Tensor, after: Tensor) -> bool:
    """Weight decay scales a tensor, with or without a gradient."""
    before, after = before.cpu().double(), after.double()
    return torch.allclose(after * before.norm(), before * after.norm(), rtol=1e-5, atol=0)
