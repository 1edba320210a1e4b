"""From a source's config and the settings to the converted config."""

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..families.family import Kind
from ..families.table import family_for, is_converted
from ..modeling.answering.rereading import REREAD_TOKENS
from ..modeling.arguments import PORTED_NAMES
from ..modeling.settings import Settings
from .caveats import why_training_is_needed
from .defaults import head_of
from .probing import TRAINED_LENGTH
from .settings import previous_settings, source_length_of


def long_config(
    config: PreTrainedConfig, settings: Settings, tokenizer: PreTrainedTokenizerBase | None
) -> PreTrainedConfig:
    """The config of the model that a source with this `config` becomes."""
    family = family_for(config)
    values = family.config_values(config, settings)
    # `output_attentions` would cost every long input its tokens x tokens maps. A call can still ask for them.
    for name in ("model_type", "_name_or_path", "transformers_weights", "output_attentions", *PORTED_NAMES):
        values.pop(name, None)
    values.pop(TRAINED_LENGTH, None)

    decoding = values.pop("longconvert_decoding", {})  # What training recorded in an unconverted model.
    saved = values.get("longconvert", decoding) | settings.to_dict()
    saved.pop("calibration", None)  # An earlier release's record of how it chose the settings that are replaced here.
    saved["source_length"] = source_length_of(config)
    separator_id = family.separator_id(config, tokenizer)
    if separator_id is not None or "separator_id" not in saved:
        saved["separator_id"] = separator_id
    saved.pop("needs_training", None)
    if why_training_is_needed(config, settings):
        saved["needs_training"] = True

    # Rereading helps a head that has seen only short inputs, if it reads a passage as its source does.
    passages = head_of(config).reread
    is_short_encoder = family.kind is Kind.ENCODER and not previous_settings(config)
    if passages and is_short_encoder and not decoding and settings.dense_up_to >= REREAD_TOKENS:
        saved["reread"] = passages

    values["longconvert"] = saved
    standard_name = family.model_class(family.auto_name(config.architectures)).__name__
    values["architectures"] = [standard_name]
    if not is_converted(config.model_type):
        values.pop("auto_map", None)  # A dense source's own code cannot run the converted weights.
    elif config.architectures and config.architectures[0] not in config.class_names().values():
        values["architectures"] = config.architectures  # A user's subclass of ours.
    return family.config_class(**values)
