"""Registers the back ends under the names that `attn_implementation` takes, and puts a model on one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from torch import nn
from transformers import AttentionInterface, AttentionMaskInterface

from ..modeling.attention.backend import AttentionInputs, Backend
from ..modeling.attention.self_attention import BACKENDS, SparseSelfAttention
from .cpu import library
from .cpu.backend import CpuBackend
from .flex import FlexBackend
from .sdpa import FastSdpaBackend
from .triton.backend import TritonBackend

logger = logging.getLogger("longconvert")

BACKENDS.update(sdpa=FastSdpaBackend(), cpu=CpuBackend(), triton=TritonBackend(), flex_attention=FlexBackend())
for _name in ("cpu", "triton"):  # Under a name that Transformers does not know, its own attention runs on SDPA.
    AttentionInterface.register(_name, AttentionInterface()["sdpa"])
    AttentionMaskInterface.register(_name, AttentionMaskInterface()["sdpa"])


def choose_backend(requested: str | None) -> str | None:
    """The back end for a value of `attn_implementation`, or None to leave the choice to Transformers."""
    has_cpu_kernel = library.library() is not None
    if requested is None:
        return "cpu" if has_cpu_kernel else None  # On another device it leaves every call to SDPA.
    if requested == "cpu" and not has_cpu_kernel:
        raise ImportError("The cpu back end is not built. Install longconvert again where there is a C compiler.")
    if requested == "triton" and find_spec("triton") is None:
        raise ImportError("The triton back end needs longconvert with its `triton` extra.")
    return requested if requested in BACKENDS else None


def set_backend(model: nn.Module, name: str | None) -> None:
    """Follow a command's option `backend`, if it is given."""
    modules = attention_modules(model)
    if name not in (None, "sdpa") and not modules:
        raise ValueError(f"The {name} back end is for converted models. Convert this one, or leave out --backend.")
    if name is not None and choose_backend(name):
        for module in modules:
            module.backend = BACKENDS[name]


@contextmanager
def recording_backends(model: nn.Module, requested: str | None = None) -> Iterator[set[str]]:
    """Collects the names of the back ends that do a model's attention, and warns if the requested one did none."""
    names: set[str] = set()
    modules = attention_modules(model)
    for module in modules:
        module.backend_for = partial(_recorded_backend, module, names)  # type: ignore[method-assign]
    try:
        yield names
    finally:
        for module in modules:
            vars(module).pop("backend_for", None)
    if requested and names and requested not in names:
        logger.warning("The %s back end does not serve this model on this device, so SDPA did the work.", requested)


def _recorded_backend(module: SparseSelfAttention, names: set[str], inputs: AttentionInputs) -> Backend:
    chosen = type(module).backend_for(module, inputs)
    names.update(name for name, backend in BACKENDS.items() if type(backend) is type(chosen))
    return chosen


def backend_label(names: set[str]) -> str | None:
    """For a report: such as `cpu`, or `cpu+sdpa` if each did a part. None for a model that is not converted."""
    return "+".join(sorted(names)) or None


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
