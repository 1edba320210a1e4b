"""From a source's config and the caller's options to the settings of the converted model."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..checkpoints.checkpoint import usable_length
from ..families.table import family_for, family_of, is_converted
from ..modeling.settings import Settings
from .cycles import default_cycle
from .defaults import default_settings, head_of
from .probing import FEWEST_POSITIONS, can_be_probed

CYCLE_SHAPE = ("cycle_fade", "cycle_contrast")  # They are chosen to suit the repeated range.
NO_CYCLE = {"cycle_rows": None, "cycle_fade": 0, "cycle_contrast": 1.0, "skip_late_rows": False}
BIGBIRD_SETTINGS = ("block_size", "random_blocks", "random_bias", "pattern_seed")


def previous_settings(config: PreTrainedConfig) -> dict[str, Any]:
    """The settings that describe a source which is already long; none for a dense one."""
    if is_converted(config.model_type):
        return Settings.from_saved(config.longconvert).to_dict()
    stock = family_of(config.model_type).stock_settings(config)
    # The settings that came after the first format, each at the value that leaves the arithmetic as it was.
    later = {setting.name: setting.default for setting in fields(Settings) if setting.metadata["since"] > 1}
    return later | stock if stock else {}


def source_length_of(config: PreTrainedConfig) -> int:
    """How many positions were learnt before any conversion."""
    return getattr(config, "longconvert", {}).get("source_length", usable_length(config))


def resolve_settings(
    config: PreTrainedConfig,
    options: Mapping[str, Any],
    tensors: Mapping[str, Tensor] | None = None,
    trained_positions: int | None = None,
) -> Settings:
    """The caller's settings, then those of a source that is already long, then the defaults.

    Args:
        config: The source's config.
        options: The settings that the caller gave. None counts as not given.
        tensors: The source's weights. Without them the options are checked, but the default `cycle_rows` is not final.
        trained_positions: How many of the source's positions work, if `should_probe` had that measured.
    """
    family = family_for(config)
    family.check_source(config)
    source_length = source_length_of(config)
    given = Settings.given(options)
    chosen = _inherited_settings(config, given) | given

    defaults = default_settings(config, family, source_length, chosen)
    defaults["max_length"] = max(defaults["max_length"], usable_length(config))
    values = defaults | chosen
    if values["positions"] != "cycle":
        values |= NO_CYCLE
    elif values.get("cycle_rows") is None:
        table = _position_table(config, tensors or {})
        cycle = default_cycle(head_of(config), chosen, defaults["window"], source_length, table, trained_positions)
        values |= cycle | chosen

    settings = Settings(**values)
    _check_against_source(config, settings)
    return settings


def check_options(config: PreTrainedConfig, options: Mapping[str, Any]) -> None:
    """Refuse settings that the source cannot follow, or that would have no effect. This needs no weights."""
    settings = resolve_settings(config, options)
    given = Settings.given(options)
    for name, value in given.items():
        if name in NO_CYCLE and settings.positions != "cycle" and value != NO_CYCLE[name]:
            raise ValueError(f"{name} applies to positions=cycle, not to {settings.positions}.")
        # The settings of a report, which lists them all, can be given again.
        is_listed_default = "attention" in given and value == getattr(Settings, name)
        if name == "block_size" and settings.global_tokens == "blocks":
            continue
        if name in BIGBIRD_SETTINGS and settings.attention != "bigbird" and not is_listed_default:
            raise ValueError(f"{name} applies to attention=bigbird, not to {settings.attention}.")


def should_probe(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None, options: Mapping[str, Any]
) -> bool:
    """Whether to probe the source's positions: it was fine-tuned, and the range to repeat is left to the default."""
    if previous_settings(config) or options.get("cycle_rows") is not None:
        return False
    settings = resolve_settings(config, options)
    if settings.positions != "cycle" or settings.causal or head_of(config).auto_name == "AutoModelForMaskedLM":
        return False
    return can_be_probed(config, tokenizer) and source_length_of(config) >= 2 * FEWEST_POSITIONS


def _inherited_settings(config: PreTrainedConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a long source passes on: all but those that make no sense beside the `given` ones."""
    inherited = previous_settings(config)
    source_length = source_length_of(config)
    dropped: set[str] = set()

    old_attention = inherited.get("attention", "longformer")
    new_attention = given.get("attention", old_attention)
    if new_attention != old_attention:
        dropped |= {"random_bias", "dilation", "window_shape", "linear_window"}
        if "linear" in (old_attention, new_attention):
            dropped |= {"dense_up_to", "global_tokens", "global_projections", "global_sharpness", "sink_tokens"}

    if "dense_up_to" in given and inherited.get("positions") == "rotary" and inherited["window"] == source_length:
        dropped.add("window")  # It is the default, which follows dense_up_to.

    was_causal = inherited.get("causal", False)
    if given.get("causal", was_causal) != was_causal:
        dropped |= {"dense_up_to", "global_tokens", "sink_tokens", "skip_late_rows"}

    if "cycle_rows" in given and Settings(cycle_rows=given["cycle_rows"]).cycle_rows != inherited.get("cycle_rows"):
        dropped |= set(CYCLE_SHAPE)
    if given.get("positions") == "cycle" and inherited.get("positions") != "cycle":
        dropped |= {"cycle_rows", *CYCLE_SHAPE}
    return {name: value for name, value in inherited.items() if name not in dropped}


def _check_against_source(config: PreTrainedConfig, settings: Settings) -> None:
    limit = usable_length(config)
    if settings.max_length < limit:
        raise ValueError(f"max_length is {settings.max_length}, below the source's {limit}; give at least {limit}.")
    last_position = source_length_of(config) - 1
    if settings.cycle_rows and settings.cycle_rows[1] > last_position:
        raise ValueError(f"cycle_rows ends at {settings.cycle_rows[1]}; the source's last position is {last_position}.")
    first, last = settings.cycle_rows or (0, 0)
    most = min(first, last + 1 - first)
    if settings.cycle_fade > most:
        raise ValueError(
            f"cycle_fade must be from 0 to {most}, since it needs as many positions both before and within "
            f"cycle_rows, which is {settings.cycle_rows}; got {settings.cycle_fade}."
        )
    family_for(config).check_settings(config, settings)
    if settings.attention == "linear" and settings.global_projections:
        raise ValueError("linear attention cannot hold global projections.")
    settings.check_shape(config.num_hidden_layers, config.num_attention_heads)


def _position_table(config: PreTrainedConfig, tensors: Mapping[str, Tensor]) -> Tensor | None:
    """The source's position embeddings, from that of the first token on."""
    family = family_of(config.model_type)
    for name, tensor in tensors.items():
        if name.endswith(family.position_table):
            return tensor[family.table_offset(config) :]
    return None
