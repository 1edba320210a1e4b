"""Converting a model that is already loaded."""

import copy
import inspect
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..checkpoints.checkpoint import quiet
from ..common.options import with_keywords
from ..families.family import Family
from ..families.table import family_for, family_of
from .abstaining import can_abstain, should_try_abstaining
from .caveats import caveats
from .config import long_config
from .custom import copy_with_encoders, encoders_of, is_custom, standard_class_of
from .options import SETTING_OPTIONS, with_preset
from .probing import count_trained_positions
from .settings import check_options, resolve_settings, should_probe
from .side_files import set_tokenizer_length
from .weights import convert_tensors, renamed


@with_keywords(SETTING_OPTIONS, unset=True)
def convert_model(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None = None,
    *,
    preset: str | None = None,
    **settings: Any,
) -> PreTrainedModel:
    """A long version of a loaded model, on the same device and in the same mode. `model` is untouched.

    Args:
        model: A dense model, a converted one, or a stock Longformer or BigBird, with or without a head. A class or
            a head of your own is kept, and frozen weights stay frozen.
        tokenizer: Gives the separator by which a QA head finds the question. Its length limit is raised in place.
        preset: As for `convert`.
        **settings: As for `convert`.
    """
    _check_model(model)
    settings = with_preset(preset, settings)
    source_config = copy.deepcopy(model.config)
    standard_class = standard_class_of(model)
    source_config.architectures = [standard_class.__name__] if standard_class else None
    check_options(source_config, settings)
    # Of a user's own model, only the standard parts are run and converted.
    custom = is_custom(model)
    parts = encoders_of(model) if custom else {"": model}
    first_part = next(iter(parts.values()))

    trained_positions = None
    if should_probe(source_config, tokenizer, settings):
        trained_positions = count_trained_positions(first_part, tokenizer, source_config)
    resolved = resolve_settings(source_config, settings, first_part.state_dict(), trained_positions)
    config = long_config(source_config, resolved, tokenizer)
    if not custom and should_try_abstaining(source_config, tokenizer) and can_abstain(model, tokenizer):
        config.longconvert["knows_no_answer"] = True

    if custom:
        long_parts = {name: _convert_encoder(part, source_config, config) for name, part in parts.items()}
        converted = copy_with_encoders(model, long_parts, config)
        notes: list[str] = []
    else:
        converted, notes = _convert_standard(model, source_config, config)
    for note in caveats(source_config, resolved, converted.state_dict()) + notes:
        warnings.warn(note, stacklevel=2)
    if tokenizer is not None:
        set_tokenizer_length(tokenizer, resolved.max_length)
    return converted.train(model.training)


def _check_model(model: object) -> None:
    if isinstance(model, torch.nn.Module) and any(".base_layer." in name for name in model.state_dict()):
        raise ValueError(
            "This model has a PEFT adapter; merge the adapter first, with model.merge_and_unload(). Or convert the "
            "model without it, and add the adapter to the result."
        )
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"convert_model takes a PreTrainedModel, not {type(model).__name__}; `convert` takes a name.")


def _convert_encoder(
    encoder: PreTrainedModel, source_config: PreTrainedConfig, config: PreTrainedConfig
) -> PreTrainedModel:
    """The long version of one standard part of a user's model. All parts share `config`."""
    family = family_of(config.model_type)
    standard_class = standard_class_of(encoder)
    assert standard_class is not None
    part_config = copy.deepcopy(config)
    part_config.architectures = [family.model_class(family.auto_name([standard_class.__name__])).__name__]
    converted, _ = _convert_standard(encoder, source_config, part_config)
    converted_config = converted.config
    config._attn_implementation = converted_config._attn_implementation
    for module in converted.modules():
        if getattr(module, "config", None) is converted_config:
            module.config = config
    return converted


def _convert_standard(
    model: PreTrainedModel, source_config: PreTrainedConfig, config: PreTrainedConfig
) -> tuple[PreTrainedModel, list[str]]:
    """The converted model, with copies of the weights, and notes for the user."""
    tensors, notes = convert_tensors(model.state_dict(), source_config, config)
    converted = _assemble(config, {name: tensor.clone() for name, tensor in tensors.items()}, model.dtype)
    if converted.can_generate():
        converted.generation_config = copy.deepcopy(model.generation_config)
    _freeze_like(model, converted, family_for(source_config))
    return converted.to(model.device), notes


def _freeze_like(source: PreTrainedModel, converted: PreTrainedModel, family: Family) -> None:
    """Freeze the weights that are frozen in the source. A new global projection follows its local one."""
    source_weights = renamed(dict(source.named_parameters(remove_duplicate=False)), family)
    for name, weight in converted.named_parameters():
        original = source_weights.get(name, source_weights.get(name.replace("_global.", ".")))
        if family.sinusoidal and "embed_positions" in name:
            # Transformers freezes these itself. Once converted they can be trained, along with the token embeddings.
            original = source.get_input_embeddings().weight
        if original is not None:
            weight.requires_grad_(original.requires_grad)


def _assemble(config: PreTrainedConfig, tensors: dict[str, Tensor], dtype: torch.dtype) -> PreTrainedModel:
    """A model that holds these very tensors."""
    family = family_of(config.model_type)
    auto_name = family.auto_name(config.architectures)
    model_class = family.model_class(auto_name)
    options = {}
    may_pool = any("add_pooling_layer" in inspect.signature(cls.__init__).parameters for cls in model_class.__mro__)
    has_pooler = any("pooler." in name for name in tensors)
    if auto_name == "AutoModel" and may_pool and not has_pooler:
        options["add_pooling_layer"] = False
    with quiet():
        return model_class.from_pretrained(None, config=config, state_dict=tensors, dtype=dtype, **options)
