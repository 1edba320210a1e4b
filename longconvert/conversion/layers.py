"""Reaching the sparse attention modules inside a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn

from ..modeling.attention import SparseSelfAttention


def attention_modules(model: nn.Module) -> list[SparseSelfAttention]:
    return [module for module in model.modules() if isinstance(module, SparseSelfAttention)]


@contextmanager
def replaced_attention(model: nn.Module, attend: Callable[..., Any]) -> Iterator[None]:
    """Have this one model call `attend(module, ...)` in the place of each module's own."""
    modules = attention_modules(model)
    for module in modules:
        vars(module)["attend"] = partial(attend, module)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["attend"]
