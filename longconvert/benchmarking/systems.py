"""The models that the benchmark runs. Weights are random, since time does not depend on them."""

import timeit
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AutoModel, PreTrainedConfig, PreTrainedModel

from ..backends.products import has_onednn, onednn_linear, use_fastest_products
from ..backends.registry import attention_modules, recording_backends
from ..checkpoints.checkpoint import usable_length
from ..conversion.config import long_config
from ..conversion.settings import resolve_settings
from ..families.table import family_of
from ..inference.precision import optimize
from ..modeling.settings import Settings
from ..verification.probes import encoder_of
from .cases import BACKEND_NAMES, OURS, PATTERNS, SHORT, Batch, Case, batches_of

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class System(ABC):
    precision: str
    backends: set[str]  # Those that have done its attention, if that is ours.

    @abstractmethod
    def inputs(self, step: int) -> list[Batch]:
        """Those of one step. Making them is not timed."""

    @abstractmethod
    def run(self, batches: list[Batch]) -> None:
        """One step."""

    def time_factor(self, step: int) -> float:
        """What to multiply the step's time by."""
        return 1.0


def prepare(case: Case) -> System:
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[case.config["model_type"]].from_dict(case.config)
    return Floor(case, config) if case.system == "floor" else Model(case, config)


class Model(System):
    """Inference runs as `optimize` makes it. Training in half precision keeps float32 weights, as `Trainer` does."""

    def __init__(self, case: Case, config: PreTrainedConfig) -> None:
        self.case = case
        self.backends = set()
        self.model = _build(case, config).train(case.mode != "forward")
        self.precision = "fp32" if case.system == "fp32" else case.precision
        self.autocast_dtype = None
        if self.model.training:
            self.autocast_dtype = HALF_DTYPES.get(self.precision)
            if self.autocast_dtype is None:
                self.precision = "fp32"
        elif self.precision == "fp16":
            self.model.half()
        elif self.precision != "fp32":
            self.model = optimize(self.model, self.precision)
            self.precision = self.model.precision
        if case.system == "dense-flash":  # Only now, since `optimize` probes the model in fp32 and without bounds.
            AttentionInterface.register("varlen_attn", _packed_flash_attention)
            self.model.config._attn_implementation = "varlen_attn"
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-6, fused=True) if case.mode == "update" else None

    def inputs(self, step: int) -> list[Batch]:
        batches = batches_of(self.case, self.model.config, step)
        return [{name: tensor.to(self.case.device) for name, tensor in batch.items()} for batch in batches]

    def run(self, batches: list[Batch]) -> None:
        options = {"max_length_q": self.case.length} if self.case.system == "dense-flash" else {}
        for batch in batches:
            autocast = torch.autocast(self.model.device.type, self.autocast_dtype, self.autocast_dtype is not None)
            with torch.set_grad_enabled(self.model.training), autocast, recording_backends(self.model) as names:
                output = self.model(**batch, **options).last_hidden_state
            self.backends |= names
            if self.model.training:
                output[..., 0].float().mean().backward()
        if self.optimizer:
            self.optimizer.step()
        self.model.zero_grad()


class Floor(System):
    """Times the model's largest matrix product on the fastest library, and scales that to all its arithmetic."""

    def __init__(self, case: Case, config: PreTrainedConfig) -> None:
        self.case = case
        self.config = config
        self.backends = set()
        self.precision = case.precision if case.precision in HALF_DTYPES else "fp32"
        self.tokens = 1024 if case.device == "cpu" else 16384
        self.repeats = 8 if case.device == "cpu" else 32
        sizes = _sizes(config)
        dtype = HALF_DTYPES.get(self.precision)
        self.states = torch.randn(self.tokens, sizes["hidden_size"], device=case.device, dtype=dtype)
        self.weight = torch.randn(sizes["intermediate_size"], sizes["hidden_size"], device=case.device, dtype=dtype)
        self.linear: Callable[[Tensor, Tensor], Tensor] = functional.linear
        if case.device == "cpu" and dtype is None and has_onednn():
            self.linear = min(functional.linear, onednn_linear, key=self._best_seconds)

    def _best_seconds(self, linear: Callable[[Tensor, Tensor], Tensor]) -> float:
        return min(timeit.repeat(lambda: linear(self.states, self.weight), number=1, repeat=self.repeats))

    def inputs(self, step: int) -> list[Batch]:
        return []

    def run(self, batches: list[Batch]) -> None:
        for _ in range(self.repeats):
            self.linear(self.states, self.weight)

    def time_factor(self, step: int) -> float:
        global_tokens = self.case.global_tokens if self.case.length > SHORT else 2
        forward = sum(flops(self.config, length, global_tokens) for length in self.case.lengths(step))
        passes = 1 if self.case.mode == "forward" else 3
        return passes * forward / (self.repeats * 2 * self.tokens * self.weight.numel())


def flops(config: PreTrainedConfig, length: int, global_tokens: int) -> float:
    """The least arithmetic in a Longformer's forward pass: its linear layers, its windows and its global tokens."""
    sizes = _sizes(config)
    hidden = sizes["hidden_size"]
    linear = 2 * hidden * (4 * hidden + 2 * sizes["intermediate_size"])
    local = 4 * hidden * min(length, _window(config) + 1 + global_tokens)
    folded = sizes["num_attention_heads"] * global_tokens
    global_queries = 4 * hidden * min(folded, hidden + global_tokens)
    return sizes["num_hidden_layers"] * length * (linear + local + global_queries)


def _build(case: Case, config: PreTrainedConfig) -> PreTrainedModel:
    backend = None
    if case.system in OURS:
        backend = case.system if case.system in BACKEND_NAMES else case.backend
    with torch.device(case.device):
        model = encoder_of(AutoModel.from_config(system_config(case, config), attn_implementation=backend))
    if case.system in ("dense", "chunks"):  # As our commands run an unconverted model.
        use_fastest_products(model)
    if backend == "flex_attention":  # It has no attention dropout, and with any it would leave the work to SDPA.
        for attention in attention_modules(model):
            attention.dropout.p = 0.0
    return model


def _packed_flash_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """Full attention within each sequence of one row. torch's function for that has no dropout."""
    from torch.nn.attention.varlen import varlen_attn

    if query.dtype == torch.float32:
        raise ValueError("FlashAttention needs CUDA, and bf16 or fp16.")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    bounds = kwargs["cu_seq_lens_q"]
    longest = kwargs["max_length_q"]
    output: Any = varlen_attn(query, key, value, bounds, bounds, longest, longest)
    return output[None], None


def _sizes(config: PreTrainedConfig) -> dict[str, int]:
    sizes = {"intermediate_size": 4 * config.hidden_size}
    for name in ("n_inner", "encoder_ffn_dim", "hidden_dim", "intermediate_size"):
        if getattr(config, name, None):
            sizes["intermediate_size"] = getattr(config, name)
    for name in ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"):
        sizes[name] = getattr(config, name)
    return sizes


def _window(config: PreTrainedConfig) -> int:
    return Settings.from_saved(getattr(config, "longconvert", {})).widest_window


def system_config(case: Case, config: PreTrainedConfig) -> PreTrainedConfig:
    """The config of a case's system, at the size of the model that `config` describes."""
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
    if case.system in ("dense", "dense-flash", "chunks"):
        saved = {name: value for name, value in case.config.items() if name not in ("longconvert", "auto_map")}
        saved["model_type"] = family_of(config.model_type).model_type
        dense = transformers.AutoConfig.for_model(**saved)
        dense.max_position_embeddings = positions
        return dense
    settings = PATTERNS.get(case.system, {}) | {"max_length": max(case.length, usable_length(config))}
    return long_config(config, resolve_settings(config, settings), None)
