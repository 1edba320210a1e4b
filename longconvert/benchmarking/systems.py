"""What the benchmark runs: our patterns and their peers. Weights are random, since time does not depend on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, PreTrainedConfig

from ..checkpoints import usable_length
from ..conversion.config import long_config
from ..conversion.settings import resolve_settings
from ..families.table import family_of
from ..inference.precision import optimize
from ..modeling.settings import Settings
from ..tasks.qa.task import CHUNK_LENGTH, CHUNK_OVERLAP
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
PEERS = ("stock-longformer", "stock-bigbird", "dense", "chunks", "floor")
# Our model too: in fp32 whatever the precision; and on four sequences of unequal length, together and apart.
VARIANTS = ("fp32", "padded-batch", "one-by-one")
SYSTEMS = ("model", *PATTERNS, *VARIANTS, *PEERS, "modernbert")

UNEQUAL_LENGTHS = (1, 4, 8, 16)  # The length is divided by these.
CHUNKS_A_BATCH = 8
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
    precision: str = "fp32"

    @property
    def is_ours(self) -> bool:
        return self.system in ("model", *PATTERNS, *VARIANTS)

    @property
    def lengths(self) -> list[int]:
        parts = UNEQUAL_LENGTHS if self.system in ("padded-batch", "one-by-one") else (1,)
        return [max(1, self.length // part) for part in parts]


def prepare(case: Case) -> tuple[Callable[[], float], str | None]:
    """A function that runs one step and returns the factor to scale its time by; and the precision, if optimized."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[case.config["model_type"]].from_dict(case.config)
    if case.system == "floor":
        return _floor(case, config), None
    options = {"attn_implementation": case.backend if case.is_ours else "sdpa"}
    if case.system.startswith("stock") or (not case.is_ours and family_of(config.model_type).relative_bias):
        options = {}
    model = encoder_of(AutoModel.from_config(_config(case, config), **options))
    model = model.to(case.device, getattr(torch, case.dtype)).train(case.mode == "training")
    if case.is_ours and case.precision != "fp32" and case.system != "fp32" and not model.training:
        model = optimize(model, case.precision)
    batches = [{name: own.to(case.device) for name, own in inputs.items()} for inputs in _batches(case, model.config)]

    def step() -> float:
        for inputs in batches:
            with torch.set_grad_enabled(model.training):
                output = model(**inputs).last_hidden_state
            if model.training:
                output.float().square().mean().backward()
        model.zero_grad()
        return 1.0

    return step, getattr(model, "precision", None)


def _batches(case: Case, config: PreTrainedConfig) -> list[dict[str, Tensor]]:
    if case.system == "chunks":
        return _chunks(case, config)
    batches = []
    for lengths in [case.lengths] if case.system == "padded-batch" else [[length] for length in case.lengths]:
        inputs = probe(config, lengths)
        if len(lengths) == 1:
            del inputs["attention_mask"]
        has_globals = case.is_ours or case.system == "stock-longformer"
        if case.length > SHORT and has_globals and not getattr(config, "longconvert", {}).get("causal"):
            count = BIGBIRD_GLOBAL_TOKENS if case.system == "bigbird" else case.global_tokens
            inputs["global_attention_mask"] = (torch.arange(max(lengths)) < count).long().expand(len(lengths), -1)
        batches.append(inputs)
    return batches


def _chunks(case: Case, config: PreTrainedConfig) -> list[dict[str, Tensor]]:
    """As `evaluate qa --baseline` reads: overlapping chunks that each repeat the question, here the global tokens."""
    question = min(case.global_tokens, CHUNK_OVERLAP)
    step = CHUNK_LENGTH - question - CHUNK_OVERLAP
    whole, rest = divmod(max(0, case.length - question - CHUNK_OVERLAP), step) if case.length > SHORT else (0, 0)
    last = question + CHUNK_OVERLAP + rest if whole else case.length
    sizes = [[CHUNK_LENGTH] * min(CHUNKS_A_BATCH, whole - first) for first in range(0, whole, CHUNKS_A_BATCH)]
    sizes += [[last]] if rest or not whole else []
    return [{"input_ids": probe(config, lengths)["input_ids"]} for lengths in sizes]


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
    if case.system == "modernbert":  # The defaults are ModernBERT-base, whose 22 layers stand beside a base model's 12.
        layers = round(config.num_hidden_layers * 22 / 12)
        return transformers.ModernBertConfig(num_hidden_layers=layers, max_position_embeddings=positions)
    if case.system in ("dense", "chunks"):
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
