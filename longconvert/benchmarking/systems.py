"""What the benchmark runs: our patterns, their peers, and the floor. Weights are random, since time does not care."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn import functional
from transformers import AutoModel, PreTrainedConfig

from ..checkpoints import usable_length
from ..conversion.config import long_config
from ..conversion.settings import resolve_settings
from ..families.table import family_of
from ..modeling.settings import Settings
from ..verification.probes import encoder_of, probe

PATTERNS: dict[str, dict[str, Any]] = {
    "longformer": {},
    "bigbird": {"attention": "bigbird", "window": 128},
    "dilated": {"dilation": 2},
    "sliding+dilated": {"window_shape": "sliding+dilated", "dilation": 4},
    "blocks": {"window_shape": "blocks"},
    "token-random": {"attention": "bigbird", "block_size": 1},
    "causal": {"causal": True},
    "linear": {"attention": "linear"},
}
PEERS = ("stock-longformer", "stock-bigbird", "dense", "floor")
SYSTEMS = ("model", *PATTERNS, *PEERS)

BIGBIRD_GLOBAL_TOKENS = 128  # Stock BigBird's first and last blocks.
SHORT = 512  # Up to this length, models choose their own global tokens.


@dataclass(frozen=True)
class Case:
    system: str
    length: int
    mode: str  # "forward", or "training": a forward and a backward pass, with dropout.
    config: dict[str, Any]
    global_tokens: int
    device: str
    dtype: str
    backend: str


def prepare(case: Case) -> Callable[[], float]:
    """A function that runs one step, and returns the factor by which its time is to be scaled."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[case.config["model_type"]].from_dict(case.config)
    if case.system == "floor":
        return _floor(case, config)
    options = {} if case.system.startswith("stock") else {"attn_implementation": "sdpa"}
    if case.system not in PEERS:
        options["attn_implementation"] = case.backend
    if case.system == "dense" and family_of(config.model_type).relative_bias:
        options = {}
    model = encoder_of(AutoModel.from_config(_config(case, config), **options))
    model = model.to(case.device, getattr(torch, case.dtype)).train(case.mode == "training")
    inputs = {"input_ids": probe(model.config, [case.length])["input_ids"]}
    causal = getattr(model.config, "longconvert", {}).get("causal")
    if case.length > SHORT and case.system not in ("dense", "stock-bigbird") and not causal:
        count = BIGBIRD_GLOBAL_TOKENS if case.system == "bigbird" else case.global_tokens
        inputs["global_attention_mask"] = (torch.arange(case.length) < count).long()[None]
    inputs = {name: tensor.to(case.device) for name, tensor in inputs.items()}

    def step() -> float:
        with torch.set_grad_enabled(model.training):
            output = model(**inputs).last_hidden_state
        if model.training:
            output.float().square().mean().backward()
            model.zero_grad()
        return 1.0

    return step


def _sizes(config: PreTrainedConfig) -> dict[str, int]:
    names = ("intermediate_size", "hidden_dim", "encoder_ffn_dim", "n_inner")
    inner = next((getattr(config, name) for name in names if getattr(config, name, None)), 4 * config.hidden_size)
    names = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
    return {"intermediate_size": inner, **{name: getattr(config, name) for name in names}}


def _window(config: PreTrainedConfig) -> int:
    return Settings.from_saved(getattr(config, "longconvert", {})).widest_window


def _config(case: Case, config: PreTrainedConfig) -> PreTrainedConfig:
    positions = case.length + max(1024, _window(config))  # Room for an offset, and for what the stock classes pad.
    if case.system == "stock-longformer":
        return transformers.LongformerConfig(
            **_sizes(config), attention_window=_window(config), max_position_embeddings=positions
        )
    if case.system == "stock-bigbird":
        return transformers.BigBirdConfig(**_sizes(config), hidden_act="gelu", max_position_embeddings=positions)
    if case.system == "dense":
        saved = {name: value for name, value in case.config.items() if name not in ("longconvert", "auto_map")}
        saved["model_type"] = family_of(config.model_type).model_type
        dense = transformers.AutoConfig.for_model(**saved)
        dense.max_position_embeddings = positions
        return dense
    settings = PATTERNS.get(case.system, {}) | {"max_length": max(case.length, usable_length(config))}
    return long_config(config, resolve_settings(config, settings), None)


def flops(config: PreTrainedConfig, length: int, global_tokens: int) -> float:
    """The least arithmetic in a Longformer's forward pass: its linear layers, its windows and its global tokens."""
    sizes = _sizes(config)
    hidden, heads = sizes["hidden_size"], sizes["num_attention_heads"]
    linear = 2 * hidden * (4 * hidden + 2 * sizes["intermediate_size"])
    local = 4 * hidden * min(length, _window(config) + 1 + global_tokens)
    global_queries = 4 * hidden * min(heads * global_tokens, hidden + global_tokens)  # Folded, or projected.
    return sizes["num_hidden_layers"] * length * (linear + local + global_queries)


def _floor(case: Case, config: PreTrainedConfig) -> Callable[[], float]:
    """Times the model's largest matrix product, and scales that to all its arithmetic."""
    sizes, options = _sizes(config), {"device": case.device, "dtype": getattr(torch, case.dtype)}
    tokens, repeats = (1024, 8) if case.device == "cpu" else (16384, 32)
    states = torch.randn(tokens, sizes["hidden_size"], **options)
    weight = torch.randn(sizes["intermediate_size"], sizes["hidden_size"], **options)
    total = flops(config, case.length, case.global_tokens if case.length > SHORT else 2)
    total *= 3 if case.mode == "training" else 1

    def step() -> float:
        for _ in range(repeats):
            functional.linear(states, weight)
        return total / (repeats * 2 * tokens * weight.numel())

    return step
