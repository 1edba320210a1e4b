"""The `benchmark` command."""

import itertools
import json
import logging
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers

from ..backends.products import prefers_onednn
from ..checkpoints.checkpoint import Checkpoint, choose_device
from ..common.folders import PathLike, check_picture, staged_file
from ..common.reports import Report
from ..inference.int8 import check_int8
from ..inference.precision import PRECISIONS
from ..modeling.settings import BY_LAYER, LENGTH_LIMIT
from .cases import BACKEND_NAMES, MODES, PATTERNS, PEERS, SYSTEMS, Case
from .chart import draw

logger = logging.getLogger("longconvert")

# Those that decide the speed of fp32, bf16 and int8 on x86 and on ARM, as Linux names them.
INSTRUCTION_SETS = (
    "avx2",
    "avx_vnni",
    "avx512f",
    "avx512_vnni",
    "avx512_bf16",
    "amx_int8",
    "amx_bf16",
    "asimddp",
    "i8mm",
    "bf16",
    "sve",
)


class BenchmarkReport(Report):
    machine: dict[str, Any]
    setup: dict[str, Any]
    results: list[dict[str, Any]]


def benchmark(
    model: PathLike | None = None,
    *,
    lengths: Sequence[int] = (512, 4096),
    modes: Sequence[str] = ("forward", "training"),
    systems: Sequence[str] | None = None,
    layers: int | None = None,
    global_tokens: int = 32,
    batch_size: int = 1,
    mixed_lengths: bool = False,
    repeats: int = 3,
    device: str | None = None,
    precision: str = "fp32",
    backend: str | None = None,
    memory_limit: float | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    revision: str | None = None,
) -> BenchmarkReport:
    """Time, tokens a second and added peak memory, each case in its own process.

    Args:
        model: A checkpoint whose size and settings are measured, as the system `model`. By default RoBERTa's base size.
        lengths: The input lengths.
        modes: `forward`; `training`, a forward and a backward pass with dropout; `update`, that and AdamW's step.
        systems: What to measure: `model`; one of our patterns, such as `longformer` or `bigbird`, or `patterns` for
            all of them; and their peers, `stock-longformer`, `stock-bigbird`, `dense`, `dense-flash` (on
            FlashAttention, without padding), `chunks` (the source over overlapping chunks), `modernbert` and `floor`
            (the matrix products alone). `fp32` is our model without `precision`, and a back end's name is our model on
            that back end. `padded-batch` is our model on four sequences of the length and of 1/4, 1/8 and 1/16 of it,
            and `one-by-one` on the same four in turn.
        layers: By default the model's, or two.
        global_tokens: How many are global on inputs of over 512 tokens. BigBird has 128, as the stock class does.
        batch_size: The sequences in a step.
        mixed_lengths: Draw new lengths for each step, from a quarter of the length to all of it.
        repeats: The timed steps of a case, after one to warm up. Their median is reported.
        device: By default an accelerator, if there is one.
        precision: Of every system: as in `optimize`, or `fp16`. Training runs `bf16` and `fp16` under autocast, and
            the others in fp32.
        backend: Ours: `sdpa`, `cpu`, `triton` or `flex_attention`. Each result names the one that ran.
        memory_limit: The gigabytes that a case may add, on Linux, before it counts as out of memory.
        plot: A picture to write.
        overwrite: Replace that picture if it exists.
        revision: The revision of `model` on the Hub.
    """
    if systems is None:
        systems = _default_systems(model is not None, precision)
    systems = [name for system in systems for name in (PATTERNS if system == "patterns" else [system])]
    _check_choices("systems", systems, SYSTEMS)
    _check_choices("modes", modes, MODES)
    _check_choices("backend", [backend or "sdpa"], BACKEND_NAMES)
    _check_choices("precision", [precision], (*PRECISIONS, "fp16"))
    if not lengths or not all(1 <= length <= LENGTH_LIMIT for length in lengths):
        raise ValueError(f"Lengths must be from 1 to {LENGTH_LIMIT}.")
    if repeats < 1 or batch_size < 1 or (layers is not None and layers < 1):
        raise ValueError("repeats, batch_size and layers must be at least 1.")
    picture = check_picture(plot, overwrite=overwrite) if plot else None
    config = _config(Checkpoint(model, revision) if model else None, layers)
    chosen_device = choose_device(device)
    if precision == "int8":
        check_int8(chosen_device)

    setup: dict[str, Any] = {
        "global_tokens": global_tokens,
        "batch_size": batch_size,
        "mixed_lengths": mixed_lengths,
        "precision": precision,
        "backend": backend,
    }
    groups = []
    for mode, length in itertools.product(modes, lengths):
        cases = [Case(system, length, mode, config.to_dict(), device=str(chosen_device), **setup) for system in systems]
        groups.append([asdict(case) for case in cases])
    results = _measure({"groups": groups, "repeats": repeats, "memory_limit": memory_limit})

    if picture:
        with staged_file(picture) as stage:
            draw(results, stage)
    sizes = {"layers": config.num_hidden_layers, "hidden_size": config.hidden_size}
    return BenchmarkReport(machine=_machine(chosen_device), setup=sizes | setup, results=results)


def _default_systems(has_model: bool, precision: str) -> list[str]:
    systems = ["model"] if has_model else ["longformer", "bigbird"]
    if precision != "fp32":
        systems.append("fp32")
    systems += PEERS
    if not has_model:
        systems.append("modernbert")
    return systems


def _check_choices(name: str, values: Sequence[str], known: Sequence[str]) -> None:
    if not values or set(values) - set(known):
        raise ValueError(f"{name} must be among {', '.join(known)}; got {', '.join(values)}.")


def _measure(job: dict[str, Any]) -> list[dict[str, Any]]:
    """Run the worker, in a new process: only one that has not started threads or CUDA can fork safely."""
    results = []
    worker = [sys.executable, "-m", f"{__package__}.worker"]
    with subprocess.Popen(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        json.dump(job, process.stdin)
        process.stdin.close()
        for line in process.stdout:
            results.append(json.loads(line))
            logger.info("Measured %(system)s, %(mode)s, %(length)d tokens", results[-1])
    if process.returncode:
        raise OSError(f"The benchmark's worker ended with status {process.returncode}.")
    return results


def _config(checkpoint: Checkpoint | None, layers: int | None) -> transformers.PreTrainedConfig:
    if checkpoint is None:
        return transformers.RobertaConfig(num_hidden_layers=layers or 2, max_position_embeddings=514, type_vocab_size=1)
    config = checkpoint.config
    if layers:
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = (config.layer_types * layers)[:layers]
        saved = getattr(config, "longconvert", {})
        for name in BY_LAYER:
            if isinstance(saved.get(name), list):
                saved[name] = (saved[name] * layers)[:layers]
    return config


def _machine(device: torch.device) -> dict[str, Any]:
    cpuinfo_file = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_file.read_text() if cpuinfo_file.exists() else ""
    cpu_name = re.search(r"model name\s*: (.*)", cpuinfo)
    name = cpu_name[1] if cpu_name else platform.processor() or platform.machine()
    instruction_sets = [flag for flag in INSTRUCTION_SETS if flag in cpuinfo.split()]
    return {
        "device": str(device),
        "name": torch.cuda.get_device_name(device) if device.type == "cuda" else name,
        "instruction_sets": instruction_sets or [torch.backends.cpu.get_cpu_capability().lower()],
        "threads": torch.get_num_threads(),
        "fp32_products": "oneDNN" if device.type == "cpu" and prefers_onednn() else "torch's default",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }
