"""Puts a model's linear layers into int8, and checks the result against fp32 on a probe."""

import logging
from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.layer_end import layer_end
from ..backends.products import linear
from ..backends.registry import attention_modules
from ..backends.sdpa import merge_cloned_layers
from ..modeling.attention.projections import KEY
from ..modeling.attention.self_attention import BACKENDS, SparseSelfAttention
from ..modeling.layers import LongBertStyleLayer
from ..modeling.models.modeling_long_distilbert import LongDistilBertLayer
from ..verification.probes import encoder_of
from .int8 import Int8Linear, finish_layer, project

logger = logging.getLogger("longconvert")

PROBE_TOKENS = 128
BLOCK_TOKENS = 128
# Relative errors on the probe. The fine-tuned encoders that we tried have about 0.01 in most layers, 0.09 in the
# worst, and 0.08 at the end.
LAYER_LIMIT = 0.12
MODEL_LIMIT = 0.15


def repeated_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The linear layers of a model's stacks, where its time goes.

    Embeddings, heads and adapters are not among them. Nor are global projections, which are folded into a few queries.
    """
    stacks = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, nn.ModuleList))
    layers = {}
    for name, module in model.named_modules():
        if type(module) not in (nn.Linear, Conv1D) or not name.startswith(stacks):
            continue
        if "_global" not in name and "lora_" not in name and weight_of(module).shape[1] % 4 == 0:
            layers[name] = module
    return layers


def weight_of(layer: nn.Module) -> Tensor:
    """(outputs, inputs). GPT-2's `Conv1D` keeps its weight the other way round."""
    return layer.get_parameter("weight").T if isinstance(layer, Conv1D) else layer.get_parameter("weight")


def read_probe(model: PreTrainedModel, seed: int) -> Tensor:
    """The last hidden states for seeded tokens, from the part of a vocabulary that usually holds common words."""
    config = model.config
    length = PROBE_TOKENS
    for limit in (getattr(config, "longconvert", {}).get("max_length"), getattr(config, "max_position_embeddings", 0)):
        if limit:
            length = min(length, limit * 3 // 4)
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(
        config.vocab_size // 30, config.vocab_size // 6 + 1, (1, length), generator=generator, device="cpu"
    )
    inputs = {"input_ids": ids.to(model.device)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    return model.base_model(**inputs)[0][0].float()


def relative_error(got: Tensor, expected: Tensor) -> float:
    """For (tokens, features), beside how much the tokens differ from each other. It is infinite for a NaN."""
    error = (got - expected).norm() / (expected - expected.mean(0)).norm().clamp(min=1e-12)
    return float(error.nan_to_num(torch.inf))


def _inputs_of(model: PreTrainedModel, layers: dict[str, nn.Module]) -> dict[str, Tensor]:
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, inputs: seen[layer].append(inputs[0].flatten(0, -2)))
        for layer in layers.values()
    ]
    read_probe(model, seed=0)
    for hook in hooks:
        hook.remove()
    return {name: torch.cat(seen[layer]) for name, layer in layers.items() if layer in seen}


def replace_modules(model: nn.Module, replacements: dict[nn.Module, nn.Module]) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            model.set_submodule(name, replacements[module].train(module.training))


def quantize(model: PreTrainedModel, weight_limit: int | None = None) -> None:
    """In place. Layers that int8 harms stay in fp32, and the worst of the rest join them while the probe is off."""
    for attention in attention_modules(model):
        merge_cloned_layers(attention)
        attention.sequences_apart = True
    layers = repeated_layers(model)
    expected = read_probe(model, seed=1)
    in_int8 = {}
    errors = {}
    for name, sample in _inputs_of(model, layers).items():
        layer = layers[name]
        in_int8[layer] = Int8Linear(weight_of(layer), getattr(layer, "bias", None), sample, weight_limit)
        errors[layer] = relative_error(in_int8[layer](sample), layer(sample))
    chosen = [layer for layer in in_int8 if errors[layer] <= LAYER_LIMIT]
    chosen.sort(key=errors.__getitem__)
    replace_modules(model, {layer: in_int8[layer] for layer in chosen})

    step = max(1, len(in_int8) // 8)
    while len(chosen) > len(in_int8) / 2 and relative_error(read_probe(model, seed=1), expected) > MODEL_LIMIT:
        replace_modules(model, {in_int8[layer]: layer for layer in chosen[-step:]})
        del chosen[-step:]
    if len(chosen) < len(in_int8):
        logger.info("%d of %d layers stay in fp32, since int8 harms them", len(in_int8) - len(chosen), len(in_int8))


def attend_in_integers(model: PreTrainedModel) -> None:
    """Where the `cpu` back end is chosen. The global projections stay in fp32 too, for few global tokens."""
    modules = {}
    for name, module in model.named_modules():
        if isinstance(module, SparseSelfAttention):
            backend = module.backend or BACKENDS.get(module.config._attn_implementation)
            if isinstance(backend, CpuBackend):
                modules[name] = module
    first_layers = {name: module.layers("")[0] for name, module in modules.items() if module.projection_names}
    samples = _inputs_of(model, first_layers)
    for name, module in modules.items():
        layers = module.global_layers(module.settings)[KEY:] if name in samples else ()
        int8_layers = [_in_int8_if_unharmed(layer, samples[name]) for layer in layers]
        module.backend = CpuBackend(rounds=True, int8_layers=int8_layers)


def _in_int8_if_unharmed(layer: nn.Module, sample: Tensor) -> nn.Module:
    if type(layer) is not nn.Linear or layer.in_features % 4:
        return layer
    in_int8 = Int8Linear(layer.weight, layer.bias, sample)
    return in_int8 if relative_error(in_int8(sample), layer(sample)) <= LAYER_LIMIT else layer


def fuse_steps(model: nn.Module) -> None:
    """Round the input of the query, key and value once, and make one pass between each two later products."""
    for attention in attention_modules(model):
        layers = [getattr(attention, name) for name in attention.projection_names]
        if layers and all(isinstance(layer, Int8Linear) and layer.rounds_like(layers[0]) for layer in layers):
            attention.joint_projection = partial(project, layers)
    for layer in model.modules():
        end = layer_end(layer) if isinstance(layer, LongBertStyleLayer | LongDistilBertLayer) else None
        if end and all(isinstance(part, Int8Linear) for part in end.linear_layers):
            layer.finish = partial(finish_layer, end)  # type: ignore[assignment]


class BlockLinear(nn.Module):
    """An fp32 layer that takes equally many tokens at a time, since their number changes how a product rounds."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.reshape(-1, hidden.shape[-1])
        blocks = functional.pad(tokens, (0, 0, 0, -len(tokens) % BLOCK_TOKENS)).split(BLOCK_TOKENS)
        output = torch.cat([linear(block, self.weight, self.bias) for block in blocks])
        return output[: len(tokens)].unflatten(0, hidden.shape[:-1])


def make_rounding_independent(model: PreTrainedModel) -> None:
    """Keep the last bits of the fp32 layers that feed int8 ones from depending on the batch, as int8 magnifies them."""
    if model.can_generate() and not model.config.is_encoder_decoder:  # It reads one token at a time.
        return
    encoder = encoder_of(model)
    layers = (layer for name, layer in encoder.named_modules() if "_global" not in name and "pooler" not in name)
    replace_modules(encoder, {layer: BlockLinear(layer) for layer in layers if type(layer) is nn.Linear})
