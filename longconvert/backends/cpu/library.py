"""Loads the compiled library for this processor, and runs its functions on torch's threads."""

import ctypes
from functools import cache

import torch
from torch import Tensor

from .build import INSTRUCTION_SETS, library_path

WIDEST_VECTOR = 16  # The kernels take rows whose length is a multiple of this.


def instruction_sets() -> list[str]:
    """Those that this processor runs and that are built, the fastest first. `ATEN_CPU_CAPABILITY` limits them."""
    capability = torch.backends.cpu.get_cpu_capability()
    runs = {"avx512": capability == "AVX512", "avx2": capability in ("AVX512", "AVX2"), "neon": True}
    runs["avx512_vnni"] = runs["avx512"] and torch.cpu.get_capabilities()["avx512_vnni"]
    return [name for name in INSTRUCTION_SETS if runs[name] and library_path(name).exists()]


@cache
def library() -> ctypes.CDLL | None:
    """None where it was not built, or where torch's threads are not OpenMP's."""
    names = instruction_sets()
    return ctypes.CDLL(str(library_path(names[0]))) if names and hasattr(_torch_library(), "GOMP_parallel") else None


@cache
def _torch_library() -> ctypes.CDLL:
    """Through it, OpenMP's functions are those of the runtime that torch loaded, whichever that is."""
    return ctypes.CDLL(torch._C.__file__)


def run(function: str, job: ctypes.Structure, tasks: int) -> None:
    """Call `function(&job)` on each of torch's threads, but on no more threads than there are tasks."""
    threads = max(1, min(tasks, torch.get_num_threads()))
    _torch_library().GOMP_parallel(getattr(library(), function), ctypes.byref(job), threads, 0)


def fields(ctype: type, names: str) -> list[tuple[str, type]]:
    """Some fields of a C struct that have one type."""
    return [(name, ctype) for name in names.split()]


def addresses(**tensors: Tensor | None) -> dict[str, int | None]:
    return {name: None if tensor is None else tensor.data_ptr() for name, tensor in tensors.items()}
