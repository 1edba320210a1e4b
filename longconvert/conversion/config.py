"""From a source's config and the settings to the converted config."""

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..families.family import Kind
from ..families.table import family_for
from ..modeling.settings import Settings
from .settings import previous_settings, source_length_of

REREAD_PASSAGES, REREAD_TOKENS = 3, 256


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
    auto_name = family.auto_name(config.architectures)
    # A head that has seen only short inputs gains from a second look at passages, which it reads as its source does.
    is_short_qa = (
        auto_name.endswith("QuestionAnswering") and family.kind is Kind.ENCODER and not previous_settings(config)
    )
    if is_short_qa and settings.dense_up_to >= REREAD_TOKENS:
        values["longconvert"]["reread"] = REREAD_PASSAGES
    values["architectures"] = [family.model_class(auto_name).__name__]
    return family.config_class(**values)
