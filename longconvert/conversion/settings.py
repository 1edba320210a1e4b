"""From a source's config and the caller's options to the settings: defaults, inheritance and refusals."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig

from ..checkpoints import usable_length
from ..families.family import Family, Kind
from ..families.table import family_for, family_of, is_converted
from ..modeling.settings import Settings
from .cycles import default_cycle

CAUSAL_DEFAULTS: dict[str, Any] = {
    "positions": "interpolate",
    "dense_up_to": 0,
    "global_tokens": "none",
    "sink_tokens": 4,
}
# Positions repeat, so a random block can hold what looks like a token's neighbour. Untrained heads fall for that.
RANDOM_BIAS = -4.0
QUESTION_SHARPNESS, RERANKER_SHARPNESS = 1.3, 3.0  # docs/quality.md has the measurements.
CYCLE_SHAPE = ("cycle_fade", "cycle_contrast")  # They are chosen to suit the range.
TABLE_SETTINGS = ("positions", "cycle_rows", *CYCLE_SHAPE)  # How the position table grows.
NO_CYCLE = {name: getattr(Settings, name) for name in ("cycle_rows", *CYCLE_SHAPE, "skip_late_rows")}


def previous_settings(config: PreTrainedConfig) -> dict[str, Any]:
    """The settings that describe a source which is already long; none for a dense one."""
    if is_converted(config.model_type):
        return Settings.from_saved(config.longconvert).to_dict()
    stock = family_of(config.model_type).stock_settings(config)
    return stock and Settings.later_defaults() | stock


def source_length_of(config: PreTrainedConfig) -> int:
    """How many positions were learnt before any conversion."""
    return getattr(config, "longconvert", {}).get("source_length", usable_length(config))


def is_reranker(config: PreTrainedConfig) -> bool:
    """A classifier with one output is taken for one."""
    head = family_of(config.model_type).auto_name(config.architectures)
    return head.endswith("SequenceClassification") and config.num_labels == 1


def takes_question(config: PreTrainedConfig) -> bool:
    """Whether the head reads a question or a query beside the text."""
    head = family_of(config.model_type).auto_name(config.architectures)
    return is_reranker(config) or head.endswith(("QuestionAnswering", "MultipleChoice"))


def resolve_settings(
    config: PreTrainedConfig, options: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None
) -> Settings:
    """The caller's settings, then those of a source that is already long, then the family's defaults.

    The default `cycle_rows` is final only with the source's `tensors`. Options can be checked before those are read.
    """
    family, given, inherited = family_for(config), Settings.given(options), previous_settings(config)
    family.check_source(config)
    if any(name in given and given[name] != inherited.get(name) for name in ("attention", "causal")):
        inherited = _without_attention_settings(inherited, given)
    if "cycle_rows" in given and Settings(cycle_rows=given["cycle_rows"]).cycle_rows != inherited.get("cycle_rows"):
        inherited = {name: value for name, value in inherited.items() if name not in CYCLE_SHAPE}
    chosen = inherited | given
    limit, source_length = usable_length(config), source_length_of(config)
    chosen = _defaults(config, family, chosen) | chosen
    pretrained = family.auto_name(config.architectures) == "AutoModelForMaskedLM"
    if chosen["positions"] != "cycle":
        if misplaced := [name for name, unset in NO_CYCLE.items() if given.get(name, unset) != unset]:
            raise ValueError(f"{misplaced[0]} applies to positions=cycle, not to {chosen['positions']}.")
        chosen |= NO_CYCLE
    elif chosen.get("cycle_rows") is None:
        table, fade = _position_table(config, tensors or {}), given.get("cycle_fade", 0)
        chosen |= default_cycle(source_length, pretrained, table, _may_widen(chosen), fade) | given
    # Fine-tuning a head leaves the last positions behind, and a long input that read them would be blind there.
    has_tuned_head = not pretrained and family.auto_name(config.architectures).startswith("AutoModelFor")
    chosen.setdefault("skip_late_rows", has_tuned_head and not (chosen.get("causal") or chosen.get("cycle_fade")))
    if chosen["skip_late_rows"] and chosen["dense_up_to"] and takes_question(config) and family.kind is Kind.ENCODER:
        chosen.setdefault("global_sharpness", _question_sharpness(config))
    settings = Settings(**chosen)

    if settings.max_length < limit:
        raise ValueError(f"max_length is {settings.max_length}, below the source's {limit}; give at least {limit}.")
    if settings.cycle_rows and settings.cycle_rows[1] >= source_length:
        raise ValueError(
            f"cycle_rows ends at {settings.cycle_rows[1]}; the source's last position is {source_length - 1}."
        )
    family.check_settings(config, settings)
    if settings.attention == "linear" and settings.global_projections:
        raise ValueError("linear attention cannot hold global projections.")
    settings.check_shape(config.num_hidden_layers, config.num_attention_heads)
    return settings


def _without_attention_settings(inherited: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What a source can no longer pass on under another kind of attention."""
    attentions = {inherited.get("attention", "longformer"), given.get("attention", inherited.get("attention"))}
    dropped = {"random_bias"} if "attention" in given and given["attention"] != inherited.get("attention") else set()
    if attentions - {"longformer", None}:
        dropped |= {"dilation", "window_shape"}
    if "linear" in attentions:
        dropped |= {"dense_up_to", "global_tokens", "global_projections", "global_sharpness", "sink_tokens"}
    if given.get("attention", "linear") != "linear":
        dropped |= {"linear_window"}
    if given.get("causal", inherited.get("causal", False)) != inherited.get("causal", False):
        dropped |= {"dense_up_to", "global_tokens", "sink_tokens"}
    return {name: value for name, value in inherited.items() if name not in dropped}


def _defaults(config: PreTrainedConfig, family: Family, chosen: Mapping[str, Any]) -> dict[str, Any]:
    length = source_length_of(config)
    defaults = {"max_length": max(4096, usable_length(config)), "positions": "cycle", "dense_up_to": length}
    defaults |= family.defaults(length)
    if chosen.get("causal", defaults.get("causal")):
        defaults |= CAUSAL_DEFAULTS
    if chosen.get("attention") == "bigbird":
        defaults["random_bias"] = RANDOM_BIAS
    if chosen.get("attention") == "linear":
        defaults |= {"dense_up_to": 0, "global_tokens": "none", "global_projections": False}
    return defaults


def _question_sharpness(config: PreTrainedConfig) -> float | list[float]:
    """A reranker gathers the evidence in its last layers. Sharper earlier ones latch on to chance matches."""
    if not is_reranker(config) or config.problem_type == "regression":
        return QUESTION_SHARPNESS
    early = config.num_hidden_layers // 2
    late = config.num_hidden_layers - early
    return [1.0] * early + [round(1 + (RERANKER_SHARPNESS - 1) * (step + 1) / late, 2) for step in range(late)]


def _may_widen(chosen: Mapping[str, Any]) -> bool:
    """Whether the window is still open to choice, and a plain sliding one, which alone is safe to widen."""
    shaped = chosen.keys() & {"window", "dilation", "window_shape"}
    return not shaped and chosen.get("attention", "longformer") == "longformer"


def _position_table(config: PreTrainedConfig, tensors: Mapping[str, Tensor]) -> Tensor | None:
    family = family_of(config.model_type)
    table = next((tensor for name, tensor in tensors.items() if name.endswith(family.position_table)), None)
    return None if table is None else table[family.table_offset(config) :]
