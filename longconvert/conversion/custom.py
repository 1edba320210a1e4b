"""Keeping a user's own class, and their own layers, when a loaded model is converted.

A *standard* class is one of Transformers or of ours. Only standard encoders are converted; all else is copied.
"""

import copy
from collections.abc import Mapping

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ..families.table import family_of
from ..modeling.training import TrainingRecord


def standard_class_of(model: PreTrainedModel) -> type | None:
    """The nearest standard class that a model derives from; None if that is only a `...PreTrainedModel`."""
    for cls in type(model).__mro__:
        # Our classes may come from the code in a checkpoint.
        is_standard = cls.__module__.startswith("transformers.models.") or _is_ours(cls, model.config)
        if is_standard and issubclass(cls, PreTrainedModel) and not cls.__name__.endswith("PreTrainedModel"):
            return cls
    return None


def _is_ours(cls: type, config: PreTrainedConfig) -> bool:
    is_named = hasattr(config, "class_names") and cls.__name__ in config.class_names().values()
    return is_named and cls.__module__.rpartition(".")[2].startswith("modeling_long_")


def is_custom(model: PreTrainedModel) -> bool:
    """Whether a model has a class of the user's, or layers that its class does not build."""
    model_class = type(model)
    is_standard = standard_class_of(model) is model_class
    if not is_standard:
        return True
    if model.base_model is model:
        return False
    with torch.device("meta"):
        built = model_class(copy.deepcopy(model.config))
    return _head_layout(built) != _head_layout(model)


def _head_layout(model: PreTrainedModel) -> list[tuple[str, type, list[torch.Size]]]:
    """The name, the class and the weights' shapes of each module outside the base model."""
    layout = []
    for name, module in model.named_modules():
        if name.partition(".")[0] != model.base_model_prefix:
            shapes = [weight.shape for weight in module.parameters(recurse=False)]
            layout.append((name, type(module), shapes))
    return layout


def encoders_of(model: PreTrainedModel) -> dict[str, PreTrainedModel]:
    """A model's outermost base models, by their names within it. The empty name is the model itself."""
    encoders: dict[str, PreTrainedModel] = {}
    for name, module in model.named_modules():
        is_inside_one = any(not outer or name.startswith(f"{outer}.") for outer in encoders)
        if is_inside_one or not isinstance(module, PreTrainedModel):
            continue
        if module.base_model is module and standard_class_of(module):
            encoders[name] = module
    if not encoders:
        raise ValueError(f"{type(model).__name__} holds no {model.config.model_type} base model to convert.")
    return encoders


def copy_with_encoders(
    model: PreTrainedModel, encoders: Mapping[str, PreTrainedModel], config: PreTrainedConfig
) -> PreTrainedModel:
    """A copy of a user's model with the converted `encoders` in the place of its own, and with their config."""
    replacements = {id(model.config): config}
    for name, encoder in encoders.items():
        if name:
            replacements[id(model.get_submodule(name))] = encoder
            continue
        for child_name, child in encoder.named_children():
            replacements[id(model.get_submodule(child_name))] = child
    converted = copy.deepcopy(model, memo=replacements)

    standard_class = standard_class_of(model)
    if standard_class is not None:
        converted.__class__ = _long_class(type(model), standard_class, config)
    converted.built_settings = config.current_settings()
    converted.training_record = TrainingRecord()
    converted.tie_weights()
    config.architectures = [type(converted).__name__]
    return converted


def _long_class(user_class: type, standard_class: type, config: PreTrainedConfig) -> type:
    """The user's class, with the long counterpart of its standard class in that one's place."""
    family = family_of(config.model_type)
    long_class = family.model_class(family.auto_name([standard_class.__name__]))
    if user_class is standard_class:
        return long_class
    if _is_ours(standard_class, config):
        return user_class
    if not issubclass(long_class, standard_class):
        raise ValueError(
            f"{standard_class.__name__} has no long subclass. Derive {user_class.__name__} from {long_class.__name__}, "
            "and load the converted checkpoint with it; see docs/own-head.md."
        )
    attributes = {"config_class": type(config), "__module__": user_class.__module__}
    return type(user_class.__name__, (user_class, long_class), attributes)
