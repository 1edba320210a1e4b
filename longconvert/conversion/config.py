"""From a source's config and the settings to the converted config."""

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..families.table import family_for
from ..modeling.settings import Settings
from .settings import source_length_of


def long_config(
    config: PreTrainedConfig, settings: Settings, tokenizer: PreTrainedTokenizerBase | None
) -> PreTrainedConfig:
    family = family_for(config)
    values = family.config_values(config, settings)
    for name in ("model_type", "auto_map", "_name_or_path", "transformers_weights"):
        values.pop(name, None)
    before, separator_id = values.get("longconvert", {}), family.separator_id(config, tokenizer)
    values["longconvert"] = {
        **{name: value for name, value in before.items() if name != "calibration"},
        **settings.to_dict(),
        "source_length": source_length_of(config),
        "separator_id": before.get("separator_id") if separator_id is None else separator_id,
    }
    values["architectures"] = [family.model_class(family.auto_name(config.architectures)).__name__]
    return family.config_class(**values)
