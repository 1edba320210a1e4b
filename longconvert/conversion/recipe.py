"""From a source's config and the caller's options to the converted config: defaults, inheritance and refusals."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..checkpoints import usable_length
from ..modeling.settings import FORMAT_VERSION, Settings
from ..registry import Family, family_of, is_converted
from .cycles import allows_window, default_cycle

CAUSAL_DEFAULTS: dict[str, Any] = {
    "positions": "interpolate",
    "dense_up_to": 0,
    "global_tokens": "none",
    "sink_tokens": 4,
}
# Positions repeat, so a random block can hold what looks like a token's neighbour. Untrained heads fall for that.
RANDOM_BIAS = -4.0
CYCLE_SHAPE = ("cycle_fade", "cycle_contrast")  # They are chosen to suit the rows.
TABLE_SETTINGS = ("positions", "cycle_rows", *CYCLE_SHAPE)  # How the position table grows.
NO_CYCLE = {name: getattr(Settings, name) for name in ("cycle_rows", *CYCLE_SHAPE, "skip_late_rows")}
LONGFORMER_FIELDS = ("attention_window", "attention_mode", "ignore_attention_mask", "onnx_export")


def check_supported(config: PreTrainedConfig) -> Family:
    family = family_of(config.model_type)
    names = config.architectures or []
    decoder = getattr(config, "is_decoder", False) or any(name.endswith(("CausalLM", "LMHeadModel")) for name in names)
    if decoder and family.model_type != "gpt2":
        raise ValueError(
            f"This {config.model_type} model is set up as a decoder. Supported: gpt2, the encoder-decoders bart and "
            "mbart, and encoders of type bert, roberta, xlm-roberta, camembert, electra, distilbert, albert, mpnet, "
            "deberta-v2, longformer and big_bird."
        )
    if getattr(config, "attention_window", None) and config.model_type != "longformer":
        raise ValueError(
            f"This {config.model_type} model has an attention_window, so another tool has converted it. If it is a "
            'RoBERTa, set "model_type" to "longformer" in its config.json; otherwise convert the original.'
        )
    task_head = next((name for name in names if name.endswith(("Classification", "QuestionAnswering"))), None)
    if task_head and family.auto_name(names) == "AutoModel" and task_head.startswith(family.stem):
        raise ValueError(
            f"{task_head} is not supported; of {family.model_type}, only the base and generating models are."
        )
    head_size = config.hidden_size // config.num_attention_heads
    variants = {
        "position_embedding_type": getattr(config, "position_embedding_type", "absolute") != "absolute",
        "add_cross_attention": getattr(config, "add_cross_attention", False),
        "quantization_config": getattr(config, "quantization_config", None),
        "pruned_heads": getattr(config, "pruned_heads", None),
        "attention_head_size": getattr(config, "attention_head_size", head_size) != head_size,
        "use_bias": family.model_type == "big_bird" and not config.use_bias,
    }
    for name, unsupported in variants.items():
        if unsupported:
            raise ValueError(f"{config.model_type} models with {name}={getattr(config, name)!r} are not supported.")
    return family


def previous_settings(config: PreTrainedConfig) -> dict[str, Any]:
    """The settings that describe a source which is already long; none for a dense one."""
    if is_converted(config.model_type):
        return Settings.from_saved(config.longconvert).to_dict()
    stock = {"max_length": usable_length(config), "dense_up_to": 0, "positions": "copy"}
    if config.model_type == "longformer":
        return stock | {"window": config.attention_window, "global_tokens": "stock", "global_projections": True}
    if config.model_type == "big_bird" and config.attention_type == "block_sparse":
        block, drawn = config.block_size, config.num_random_blocks
        return stock | {
            "attention": "bigbird",
            "window": 2 * block,
            "block_size": block,
            "random_blocks": drawn,
            "random_bias": 0.0,
            "global_projections": False,
            # The stock class gives full attention to inputs of up to this many tokens.
            "dense_up_to": min((5 + 2 * drawn) * block, usable_length(config)),
        }
    return {}


def source_length_of(config: PreTrainedConfig) -> int:
    """How many position rows were learnt before any conversion."""
    return getattr(config, "longconvert", {}).get("source_length", usable_length(config))


def resolve_settings(
    config: PreTrainedConfig, options: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None
) -> Settings:
    """The caller's settings, then those of a source that is already long, then the family's defaults.

    The default `cycle_rows` is final only with the source's `tensors`. Options can be checked before those are read.
    """
    family, given, inherited = check_supported(config), Settings.given(options), previous_settings(config)
    if any(name in given and given[name] != inherited.get(name) for name in ("attention", "causal")):
        inherited = _without_attention_settings(inherited, given)
    if "cycle_rows" in given and Settings(cycle_rows=given["cycle_rows"]).cycle_rows != inherited.get("cycle_rows"):
        inherited = {name: value for name, value in inherited.items() if name not in CYCLE_SHAPE}
    chosen = inherited | given
    limit, source_length = usable_length(config), source_length_of(config)
    chosen = _defaults(config, family, chosen) | chosen
    if chosen["positions"] != "cycle":
        if misplaced := [name for name, unset in NO_CYCLE.items() if given.get(name, unset) != unset]:
            raise ValueError(f"{misplaced[0]} applies to positions=cycle, not to {chosen['positions']}.")
        chosen |= NO_CYCLE
    elif chosen.get("cycle_rows") is None:
        pretrained = family.auto_name(config.architectures) == "AutoModelForMaskedLM"
        cycle = default_cycle(source_length, pretrained, _position_table(config, tensors or {}), _may_widen(chosen))
        chosen |= cycle | given
    settings = Settings(**chosen)

    if settings.max_length < limit:
        raise ValueError(f"max_length is {settings.max_length}, below the source's {limit}; give at least {limit}.")
    if settings.cycle_rows and settings.cycle_rows[1] >= source_length:
        raise ValueError(f"cycle_rows ends at {settings.cycle_rows[1]}; the source's last row is {source_length - 1}.")
    if family.model_type == "gpt2" and (settings.global_projections or not settings.causal):
        raise ValueError("gpt2 is always causal, and has no global projections.")
    if settings.skip_late_rows and config.is_encoder_decoder:
        raise ValueError("skip_late_rows applies to encoders, not to an encoder-decoder.")
    if settings.causal and getattr(config, "conv_kernel_size", 0) > 1:
        raise ValueError("This model cannot be causal: its convolution (conv_kernel_size) sees later tokens.")
    if settings.attention == "linear" and (family.relative_bias or settings.global_projections):
        obstacle = (
            f"the relative position bias of {family.model_type}" if family.relative_bias else "global projections"
        )
        raise ValueError(f"linear attention cannot hold {obstacle}.")
    settings.check_shape(config.num_hidden_layers, config.num_attention_heads)
    return settings


def _without_attention_settings(inherited: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What a source can no longer pass on under another kind of attention."""
    attentions = {inherited.get("attention", "longformer"), given.get("attention", inherited.get("attention"))}
    dropped = {"random_bias"} if "attention" in given and given["attention"] != inherited.get("attention") else set()
    if attentions - {"longformer", None}:
        dropped |= {"dilation", "window_shape"}
    if "linear" in attentions:
        dropped |= {"dense_up_to", "global_tokens", "global_projections", "sink_tokens"}
    if given.get("causal", inherited.get("causal", False)) != inherited.get("causal", False):
        dropped |= {"dense_up_to", "global_tokens", "sink_tokens"}
    return {name: value for name, value in inherited.items() if name not in dropped}


def _defaults(config: PreTrainedConfig, family: Family, chosen: Mapping[str, Any]) -> dict[str, Any]:
    length = source_length_of(config)
    defaults = {"max_length": max(4096, usable_length(config)), "positions": "cycle", "dense_up_to": length}
    if family.model_type == "gpt2":
        defaults |= {"causal": True, "window": 2 * length, "global_projections": False}
    if chosen.get("causal", defaults.get("causal")):
        defaults |= CAUSAL_DEFAULTS
    if chosen.get("attention") == "bigbird":
        defaults["random_bias"] = RANDOM_BIAS
    if chosen.get("attention") == "linear":
        defaults |= {"dense_up_to": 0, "global_tokens": "none", "global_projections": False}
    return defaults


def _may_widen(chosen: Mapping[str, Any]) -> bool:
    """Whether the window is still open to choice, and a plain sliding one, which alone is safe to widen."""
    shaped = chosen.keys() & {"window", "dilation", "window_shape"}
    return not shaped and chosen.get("attention", "longformer") == "longformer"


def _position_table(config: PreTrainedConfig, tensors: Mapping[str, Tensor]) -> Tensor | None:
    family = family_of(config.model_type)
    table = next((tensor for name, tensor in tensors.items() if name.endswith(family.position_table)), None)
    return None if table is None else table[family.config_class.reserved_rows(config) :]


def long_config(
    config: PreTrainedConfig, settings: Settings, tokenizer: PreTrainedTokenizerBase | None
) -> PreTrainedConfig:
    family, saved = family_of(config.model_type), config.to_dict()
    for name in ("model_type", "auto_map", "_name_or_path", "transformers_weights", *LONGFORMER_FIELDS):
        saved.pop(name, None)
    before = saved.get("longconvert", {})
    separator_id = getattr(config if config.model_type == "longformer" else tokenizer, "sep_token_id", None)
    saved["longconvert"] = {
        **{name: value for name, value in before.items() if name != "calibration"},
        "format_version": FORMAT_VERSION,
        **settings.to_dict(),
        "source_length": source_length_of(config),
        "separator_id": before.get("separator_id") if separator_id is None else separator_id,
    }
    saved["architectures"] = [family.model_class(family.auto_name(config.architectures)).__name__]
    if family.model_type == "deberta-v2" and config.max_relative_positions < 1:
        saved["max_relative_positions"] = config.max_position_embeddings  # Or it would follow the new length.
    if not config.is_encoder_decoder:
        name = config.attribute_map.get("max_position_embeddings", "max_position_embeddings")
        saved[name] = settings.max_length + family.config_class.reserved_rows(config)
    return family.config_class(**saved)


def caveats(source: PreTrainedConfig, settings: Settings) -> list[str]:
    """What the user has to know about a conversion with these settings."""
    notes = []
    if settings.attention == "linear":
        notes.append("linear attention is no drop-in for softmax: the model needs training before it is of use.")
    elif settings.causal:
        notes.append("A causal model does not keep its source's outputs, and needs training to match its loss.")
    elif _moves_positions(source, settings):
        notes.append(
            "interpolate moves every position: short inputs no longer match the source, and it needs training."
        )
    elif not previous_settings(source) and not keeps_short_inputs(source, settings):
        notes.append(f"With dense_up_to={settings.dense_up_to}, longer inputs no longer match the source.")
    if settings.positions == "hierarchical":
        notes.append("hierarchical positions need training before long inputs are read well.")
    if _window_spans_a_cycle(settings):
        notes.append(
            "The window reaches tokens that are nearly a whole cycle of positions away, which an untrained model takes "
            "for neighbours. Train it before use, or give a narrower window."
        )
    if source.model_type == "big_bird" and previous_settings(source):
        notes.append(
            "The pattern differs from stock BigBird's on long inputs. There the whole first and last blocks are "
            "global, and every random block is block 0 in evaluation; here global_tokens decides what is global, "
            "and random blocks are drawn from the whole text, the same in training and evaluation."
        )
    return notes


def _window_spans_a_cycle(settings: Settings) -> bool:
    """Of windows wider than the usual. BigBird's reaches up to a block further on each side."""
    window = settings.widest_window
    if not settings.cycle_rows or window <= Settings().widest_window or settings.attention in ("full", "linear"):
        return False
    return not allows_window(settings.cycle_rows, window + 2 * settings.block_size * (settings.attention == "bigbird"))


def _moves_positions(source: PreTrainedConfig, settings: Settings) -> bool:
    again = previous_settings(source).get("positions") == "interpolate"
    unmoved = usable_length(source) if again else source_length_of(source)
    return settings.positions == "interpolate" and settings.max_length > unmoved


def exact_length(source: PreTrainedConfig, settings: Settings) -> int:
    """Up to how many tokens the converted model must give its source's outputs."""
    limit, before = usable_length(source), previous_settings(source)
    if _moves_positions(source, settings):
        return 0
    if not before:
        if settings.attention == "linear" or (settings.causal and source.model_type != "gpt2"):
            return 0
        as_source = settings.attention == "full" and not settings.skip_late_rows
        return limit if as_source else min(limit, settings.dense_up_to)
    old = Settings(**before).to_dict()
    changed = {name for name, value in settings.to_dict().items() if value != old[name]}
    # With skip_late_rows, the table's settings and length also decide which row a token reads.
    table_only = set() if settings.skip_late_rows else {"max_length", *TABLE_SETTINGS}
    if source.model_type != "big_bird" and changed <= table_only:
        return min(limit, source_length_of(source)) if changed - {"max_length"} else limit
    if "global_tokens" in changed and settings.global_projections:
        return 0
    return min(old["dense_up_to"], settings.dense_up_to, source_length_of(source))


def keeps_short_inputs(source: PreTrainedConfig, settings: Settings) -> bool:
    return exact_length(source, settings) >= usable_length(source)
