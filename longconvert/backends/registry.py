"""The back ends by the names that `attn_implementation` takes, and how a model is put on one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from torch import nn
from transformers import AttentionInterface, AttentionMaskInterface

from ..modeling.attention.backend import Backend
from ..modeling.attention.self_attention import BACKENDS, SparseSelfAttention
from .flex import FlexBackend
from .sdpa import FastSdpaBackend
from .triton_backend import TritonBackend


def register_backends() -> None:
    BACKENDS.update(sdpa=FastSdpaBackend(), flex_attention=FlexBackend(), triton=TritonBackend())
    # Under a name that Transformers does not know, a stock decoder runs on SDPA.
    AttentionInterface.register("triton", AttentionInterface()["sdpa"])
    AttentionMaskInterface.register("triton", AttentionMaskInterface()["sdpa"])


def choose_backend(requested: str | None) -> str | None:
    """The back end for a value of `attn_implementation`, or None to leave the choice to Transformers."""
    if requested == "triton" and find_spec("triton") is None:
        raise ImportError("attn_implementation='triton' needs longconvert with its `triton` extra.")
    return requested if requested in BACKENDS else None


def attention_modules(model: nn.Module) -> list[SparseSelfAttention]:
    return [module for module in model.modules() if isinstance(module, SparseSelfAttention)]


@contextmanager
def using_backend(model: nn.Module, backend: Backend) -> Iterator[None]:
    """Run this one model's attention on a back end."""
    before = {module: module.backend for module in attention_modules(model)}
    try:
        for module in before:
            module.backend = backend
        yield
    finally:
        for module, previous in before.items():
            module.backend = previous
