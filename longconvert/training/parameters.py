"""Which parameters train: all of them, LoRA adapters, or only the new position embeddings."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..backends.registry import attention_modules
from ..families.table import family_of

logger = logging.getLogger("longconvert")


def embed_added_tokens(model: PreTrainedModel, tokens: int) -> list[int]:
    """Give embeddings to the tokens that were added to the model's tokenizer, and return their ids."""
    added = list(range(model.get_input_embeddings().num_embeddings, tokens))
    if added:
        logger.info("The tokenizer has %d tokens that the model lacks; they get new embeddings.", len(added))
        model.resize_token_embeddings(tokens)
    return added


def with_lora(model: PreTrainedModel, rank: int, new_tensors: set[str], new_tokens: list[int], with_head: bool) -> Any:
    """Add adapters to the local and the global projections.

    The position embeddings, the new tensors, the new tokens' embeddings and, `with_head`, the head train in full.
    """
    from peft import LoraConfig, get_peft_model

    local_names = family_of(model.config.model_type).lora_targets
    names = (*local_names, *(f"{name}_global" for name in local_names))
    modules = dict(model.named_modules())
    targets = {name: module for name in names for path, module in modules.items() if path.endswith(f".{name}")}

    in_full = {name.rpartition(".")[0] for name in new_tensors}
    layers = {name for name, module in modules.items() if list(module.parameters()) and not list(module.children())}
    if with_head and model.base_model is not model:
        in_full |= {name for name in layers if not name.startswith(f"{model.base_model_prefix}.") or ".pooler" in name}
    in_full &= layers
    table_name, table = _position_table(model)
    if table is not None:
        in_full.add(table_name)

    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(targets),
        modules_to_save=sorted(in_full),
        trainable_token_indices=new_tokens or None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )
    return get_peft_model(model, config)


def train_only_new_positions(model: PreTrainedModel) -> None:
    """Freeze all but the position embeddings that conversion added, so that short inputs keep the source's outputs."""
    _, embeddings = _position_table(model)
    settings = getattr(model.config, "longconvert", None)
    if embeddings is None or settings is None or settings["max_length"] <= settings.get("source_length", 0):
        raise ValueError("This model has no added position embeddings to train.")
    first_new = model.config.position_offset(model.config) + settings.get("source_length", 0)
    if settings["positions"] == "interpolate":
        first_new = 0

    def detach_old_positions(_: nn.Module, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        return torch.where(inputs[0][..., None] >= first_new, embedded, embedded.detach())

    model.requires_grad_(False)
    embeddings.weight.requires_grad_(True)
    embeddings.register_forward_hook(detach_old_positions)  # Sharding replaces a parameter, and would lose its hook.


class GlobalCopies:
    """Keeps global projections that training does not reach as they began: copies of the local ones.

    No gradient reaches any if no token is global, nor the last layer's if the loss ignores the global tokens. Left
    behind, they would be a poor start for a later task that needs them.
    """

    SAMPLED_ROWS = 4  # A gradient that reaches a parameter moves its first rows too.

    def __init__(self, model: nn.Module) -> None:
        self.samples = {}
        for module in attention_modules(model):
            pairs = _global_and_local(module)
            if pairs and all(torch.equal(*pair) for pair in pairs):
                self.samples[module] = [self._sample(parameter) for parameter, _ in pairs]

    @torch.no_grad()
    def renew(self) -> None:
        """Copy again those that no gradient has moved."""
        for module, before in self.samples.items():
            pairs = _global_and_local(module)
            after = [self._sample(parameter) for parameter, _ in pairs]
            if all(map(_only_decayed, before, after)):
                for global_parameter, local_parameter in pairs:
                    global_parameter.copy_(local_parameter)

    def _sample(self, parameter: Tensor) -> Tensor:
        whole = parameter.full_tensor() if isinstance(parameter, DTensor) else parameter
        return whole.detach()[: self.SAMPLED_ROWS].to("cpu", copy=True).double()


def _position_table(model: PreTrainedModel) -> tuple[str, Any]:
    """The name of the position embeddings within the base model, and the module if there is one."""
    name = family_of(model.config.model_type).position_table.removesuffix(".weight")
    return name, dict(model.base_model.named_modules()).get(name)


def _global_and_local(module: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Each parameter of an attention module's global projections, with that of the local one."""
    parameters = dict(module.named_parameters())
    global_names = [name for name in parameters if "_global." in name]
    return [(parameters[name], parameters[name.replace("_global.", ".")]) for name in global_names]


def _only_decayed(before: Tensor, after: Tensor) -> bool:
    """Weight decay scales a tensor, with or without a gradient."""
    return torch.allclose(after * before.norm(), before * after.norm(), rtol=1e-5, atol=0)
