"""Which parameters train: all of them, LoRA adapters, or only the new position rows."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..families.table import family_of
from ..modeling.attention import attention_modules


def position_table(model: PreTrainedModel) -> tuple[str, nn.Embedding] | None:
    name = family_of(model.config.model_type).position_table.removesuffix(".weight")
    return next(((name, module) for path, module in model.base_model.named_modules() if path == name), None)


def with_lora(model: PreTrainedModel, rank: int, new_tensors: set[str]) -> Any:
    """Adapters on the local and global projections. The positions, a QA head and any new layer train in full."""
    from peft import LoraConfig, get_peft_model

    attention = attention_modules(model)[0]
    local = list(attention.projection_names) or ["c_attn"]
    targets = local + [f"{name}_global" for name in local if attention.settings.global_projections]
    whole = {name.rpartition(".")[0] for name in new_tensors}
    leaves = {name for name, module in model.named_modules() if not any(module.children())}
    whole = (whole | {"qa_outputs", "qa_classifier.qa_outputs"}) & leaves
    whole |= {table[0]} if (table := position_table(model)) else set()
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=targets,
        modules_to_save=sorted(whole),
        fan_in_fan_out=not attention.projection_names,
    )
    return get_peft_model(model, config)


def train_only_new_positions(model: PreTrainedModel) -> None:
    """Freeze all but the rows that conversion added, so that short inputs keep the source's outputs."""
    config, table = model.config, position_table(model)
    saved = config.longconvert
    if table is None or saved["max_length"] <= saved.get("source_length", 0):
        raise ValueError("This model has no added position rows to train.")
    kept = 0 if saved["positions"] == "interpolate" else config.position_offset(config) + saved.get("source_length", 0)

    def without_kept_rows(gradient: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(gradient[:kept]), gradient[kept:]])

    model.requires_grad_(False)
    table[1].weight.requires_grad_(True).register_hook(without_kept_rows)


def _projection_pairs(module: nn.Module) -> list[tuple[Tensor, Tensor]]:
    named = dict(module.named_parameters())
    return [(value, named[name.replace("_global.", ".")]) for name, value in named.items() if "_global." in name]


def going_stale(model: PreTrainedModel, masked_lm: bool) -> list[nn.Module]:
    """The attention modules whose global projections are still clones, and which this training will not reach.

    That is all of them if no token is global. In masked-LM training it is the last, since the global tokens are never
    predicted and nothing reads their final states.
    """
    modules = attention_modules(model)
    if model.global_rule(model.current_settings()) != "none":
        modules = modules[-1:] if masked_lm and len(modules) == model.config.num_hidden_layers else []
    return [module for module in modules if all(torch.equal(*pair) for pair in _projection_pairs(module))]


@torch.no_grad()
def clone_global_projections(modules: list[nn.Module]) -> None:
    for module in modules:
        for global_value, local_value in _projection_pairs(module):
            global_value.copy_(local_value)
