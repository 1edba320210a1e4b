"""What every `forward` does with its arguments first, so that code written for another class is never misread."""

import difflib
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from .attention.maps import with_banded_attentions
from .packed_rows import is_packed, model_positions, read_packed_rows

# What ported Longformer code sets on a config or passes to a model, and what takes its place here.
PORTED_NAMES = {
    "attention_window": 'config.longconvert["window"], which counts both sides',
    "attention_dilation": 'config.longconvert["dilation"]',
    "attention_mode": 'config.longconvert["window_shape"], or attn_implementation',
    "autoregressive": "the `causal` setting of `convert`",
    "is_index_masked": "attention_mask",
    "is_index_global_attn": "global_attention_mask",
}
# Other libraries pass keywords of their own, so only those that are nearly one of these count as misspelt.
KNOWN_NAMES = (
    "attention_mask",
    "global_attention_mask",
    "decoder_attention_mask",
    "encoder_attention_mask",
    "output_attentions",
    "banded_attentions",
)
CACHE_NAMES = ("past_key_values", "cache")


def long_forward(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a model's `forward`, which then gets all its arguments by name, and checked."""

    @wraps(forward)
    def checked_forward(self: PreTrainedModel, *args: Any, banded_attentions: bool = False, **kwargs: Any) -> Any:
        inputs = _by_name(self, args, kwargs)
        for name, value in inputs.items():
            if value is not None:
                _check_name(self, name)
        if inputs.get("position_ids") is not None:
            inputs["position_ids"] = model_positions(self.config, inputs.get("attention_mask"), inputs["position_ids"])

        if self.reads_packed_rows and is_packed(inputs.get("attention_mask"), inputs.get("position_ids")):
            if banded_attentions or inputs.get("output_attentions"):
                raise ValueError("Packed rows have no attention maps. Pad the documents into a batch instead.")
            output = read_packed_rows(forward, self, inputs)
        elif banded_attentions:
            output = with_banded_attentions(forward, self, inputs)
        else:
            output = forward(self, **inputs)
        if output[0].requires_grad and not torch.compiler.is_exporting():
            self.training_record.watch(self, inputs, output[0])
        return output

    return checked_forward


def stock_argument_names(model_class: type) -> list[str]:
    """The positional arguments of the Transformers class from which a converted class derives."""
    for base in model_class.__mro__:
        if base.__module__.startswith("transformers.models.") and "forward" in vars(base):
            parameters = list(inspect.signature(vars(base)["forward"]).parameters.values())[1:]
            return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    return []


def _by_name(model: PreTrainedModel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = model.positional_names
    if len(args) > len(names):
        raise TypeError(f"{type(model).__name__} takes at most {len(names)} positional arguments: {', '.join(names)}.")
    named = {}
    for name, value in zip(names, args, strict=False):
        if name in kwargs:
            raise TypeError(f"{type(model).__name__} got two values for {name}.")
        named[name] = value
    if len(args) > 2 and not torch.compiler.is_compiling() and _is_global_mask(names[2], args[2], model.config):
        raise ValueError(
            f"The third positional argument is {names[2]}, as in the source model, and this one looks like a global "
            "attention mask. Pass that by name: global_attention_mask=..."
        )
    return named | kwargs


def _is_global_mask(name: str, value: object, config: PreTrainedConfig) -> bool:
    """Whether the third argument, where stock Longformer takes its global mask, cannot be what `name` says."""
    if not isinstance(value, Tensor) or value.is_floating_point() or value.shape[-1] <= 2 or value.max() != 1:
        return False
    if name == "token_type_ids":
        # No tokenizer gives the first token the second text's type.
        return getattr(config, "type_vocab_size", 0) == 1 or bool(value[..., 0].any() and not value.all())
    return name in ("position_ids", "inputs_embeds")


def _check_name(model: PreTrainedModel, name: str) -> None:
    """Refuse a keyword that the stock classes would ignore, though its caller surely expects an effect."""
    if name in PORTED_NAMES:
        raise TypeError(f"A converted model takes no {name}; use {PORTED_NAMES[name]}.")
    if name.endswith("head_mask"):
        raise TypeError(f"{name} is not supported, as in Transformers 5. Zero the heads' value weights instead.")
    if name in CACHE_NAMES and not model.config.takes_cache:
        raise ValueError(
            "A converted encoder takes no past keys and values, so prefix tuning does not work on it. Use prompt "
            "tuning (PromptTuningConfig), with the prompt's length as `sink_tokens` so that all see it, or LoRA."
        )
    if name in KNOWN_NAMES:
        return
    if "global" in name:
        raise TypeError(f"A converted model takes no {name}; did you mean global_attention_mask?")
    if "mask" in name or "attention" in name:
        similar = difflib.get_close_matches(name, KNOWN_NAMES, n=1, cutoff=0.9)
        if similar:
            raise TypeError(f"A converted model takes no {name}; did you mean {similar[0]}?")
