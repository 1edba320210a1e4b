"""Registers the converted model types with the Auto classes, without importing any until it is used."""

from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import wrapt

from ..families.family import Family
from ..families.table import CONVERTED
from ..modeling.peft_targets import register_with_peft


def install() -> None:
    wrapt.register_post_import_hook(_register_placeholders, "transformers.models.auto.configuration_auto")
    wrapt.register_post_import_hook(_extend_models, "longconvert.modeling.base")
    wrapt.register_post_import_hook(partial(_fuse, "LongBertStyleLayer"), "longconvert.modeling.layers")
    wrapt.register_post_import_hook(partial(_fuse, "LongDistilBertLayer"), CONVERTED["long-distilbert"].module_name)
    for family in CONVERTED.values():
        wrapt.register_post_import_hook(partial(_register, family), family.module_name)
    wrapt.register_post_import_hook(_register_lora_targets, "peft.utils.constants")


def class_named(name: str) -> type | None:
    """A family's config, base model, head or `...PreTrainedModel` by its name. Only that family is imported."""
    for family in CONVERTED.values():
        if not name.startswith(family.long_stem):
            continue
        public_names = [*family.config_class.class_names().values(), f"{family.long_stem}PreTrainedModel"]
        if name in public_names:
            return getattr(import_module(family.module_name), name, None)
    return None


def _register_lora_targets(_: ModuleType) -> None:
    for model_type in CONVERTED:
        register_with_peft(model_type)


def _extend_models(_: ModuleType) -> None:
    from .methods import extend_models

    extend_models()


def _fuse(layer_name: str, module: ModuleType) -> None:
    from ..backends.cpu.layer_end import fused

    layer_class = getattr(module, layer_name)
    layer_class.finish = fused(layer_class.finish)


def _register_placeholders(auto: ModuleType) -> None:
    for family in CONVERTED.values():
        auto.AutoConfig.register(family.long_type, _placeholder(family, auto.PreTrainedConfig), exist_ok=True)


def _placeholder(family: Family, base: type) -> type:
    class Placeholder(base):  # type: ignore[misc]
        """Making one imports the family, whose own config then takes this class's place."""

        model_type = family.long_type

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return family.config_class(*args, **kwargs)

    return Placeholder


def _register(family: Family, _: ModuleType) -> None:
    import transformers

    config_class = family.config_class
    transformers.AutoConfig.register(family.long_type, config_class, exist_ok=True)
    for auto_name in config_class.class_names().keys() - {"AutoConfig"}:
        getattr(transformers, auto_name).register(config_class, family.model_class(auto_name), exist_ok=True)
