"""The `benchmark` command."""

import json
import logging
import platform
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers

from ..checkpoints import Checkpoint, choose_device
from ..folders import PathLike
from ..inference.int8 import check_int8
from ..inference.precision import PRECISIONS
from ..modeling.settings import BY_LAYER, LENGTH_LIMIT
from ..plotting.figures import check_picture
from ..reports import Report
from .systems import PATTERNS, PEERS, SYSTEMS, Case

logger = logging.getLogger("longconvert")

MODES = ("forward", "training")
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
    modes: Sequence[str] = MODES,
    systems: Sequence[str] | None = None,
    layers: int | None = None,
    global_tokens: int = 32,
    repeats: int = 3,
    device: str | None = None,
    dtype: str = "float32",
    precision: str = "fp32",
    backend: str = "sdpa",
    memory_limit: float | None = None,
    plot: PathLike | None = None,
    revision: str | None = None,
) -> BenchmarkReport:
    """Time, tokens a second and added peak memory for a batch of one, each case in its own process.

    Args:
        model: A checkpoint whose size and settings are measured, as the system `model`. By default RoBERTa's base size.
        lengths: The input lengths.
        modes: `forward`, and `training` for a forward and a backward pass with dropout.
        systems: Of our patterns, for all of which `patterns` stands, and their peers: `stock-longformer`,
            `stock-bigbird`, `dense`, `chunks` (the source over overlapping chunks), `modernbert` and `floor` (the
            matrix products alone). `fp32` is our model without `precision`. `padded-batch` is our model on four
            sequences of the length and of 1/4, 1/8 and 1/16 of it, and `one-by-one` on the same four in turn.
        layers: By default the model's, or two.
        global_tokens: How many are global on inputs of over 512 tokens. BigBird has 128, as the stock class does.
        repeats: The timed steps of a case, after one to warm up. Their median is reported.
        device: By default an accelerator, if there is one.
        dtype: `float32`, `bfloat16` or `float16`.
        precision: For our systems' forward pass, as in `optimize`. Peers and training keep `dtype`.
        backend: Ours: `sdpa`, `flex_attention` or `varlen`.
        memory_limit: The gigabytes that a case may add, on Linux, before it counts as out of memory.
        plot: A picture to write.
        revision: The revision of `model` on the Hub.
    """
    if systems is None:
        ours = (["longformer", "bigbird"] if model is None else ["model"]) + ["fp32"] * (precision != "fp32")
        systems = [*ours, *PEERS] + ["modernbert"] * (model is None)
    systems = [name for system in systems for name in (PATTERNS if system == "patterns" else [system])]
    for name, values, known in (
        ("systems", systems, SYSTEMS),
        ("modes", modes, MODES),
        ("dtype", [dtype], ("float32", "bfloat16", "float16")),
        ("backend", [backend], ("sdpa", "flex_attention", "varlen")),
        ("precision", [precision], PRECISIONS),
    ):
        if not values or set(values) - set(known):
            raise ValueError(f"{name} must be among {', '.join(known)}; got {', '.join(values)}.")
    if not lengths or not all(1 <= length <= LENGTH_LIMIT for length in lengths) or repeats < 1 or layers == 0:
        raise ValueError(f"Lengths must be from 1 to {LENGTH_LIMIT}, and repeats and layers at least 1.")
    path = plot and check_picture(plot, [])
    config, where = _config(model and Checkpoint(model, revision), layers), choose_device(device)
    if precision == "int8":
        check_int8(where)
    shared = (config.to_dict(), global_tokens, str(where), dtype, backend, precision)
    groups = [
        [asdict(Case(system, length, mode, *shared)) for system in systems] for mode in modes for length in lengths
    ]

    results = []
    worker = [sys.executable, "-m", f"{__package__}.worker"]
    with subprocess.Popen(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        json.dump({"groups": groups, "repeats": repeats, "memory_limit": memory_limit}, process.stdin)
        process.stdin.close()
        for line in process.stdout:
            results.append(json.loads(line))
            logger.info("Measured %(system)s, %(mode)s, %(length)d tokens", results[-1])
    if process.returncode:
        raise OSError(f"The benchmark's worker ended with status {process.returncode}.")
    setup = {"layers": config.num_hidden_layers, "hidden_size": config.hidden_size, "global_tokens": global_tokens}
    report = BenchmarkReport(
        machine=_machine(where),
        setup=setup | {"dtype": dtype, "precision": precision, "backend": backend},
        results=results,
    )
    if path:
        draw(results, path)
    return report


def _config(model: Any, layers: int | None) -> Any:
    if model is None:
        return transformers.RobertaConfig(num_hidden_layers=layers or 2, max_position_embeddings=514, type_vocab_size=1)
    config = model.config
    if layers:
        config.num_hidden_layers = layers
        saved = getattr(config, "longconvert", {})
        saved |= {name: (saved[name] * layers)[:layers] for name in BY_LAYER if isinstance(saved.get(name), list)}
    return config


def _machine(device: torch.device) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    names = (line.split(":")[1].strip() for line in text.splitlines() if "model name" in line)
    name = next(names, platform.processor() or platform.machine())
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else name
    sets = [own for own in INSTRUCTION_SETS if own in text.split()] or [torch.backends.cpu.get_cpu_capability().lower()]
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    return {
        "device": str(device),
        "name": name,
        "instruction_sets": sets,
        "threads": torch.get_num_threads(),
        **versions,
    }


def draw(results: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    modes, systems, lengths = (list(dict.fromkeys(row[key] for row in results)) for key in ("mode", "system", "length"))
    figure = Figure(figsize=(12, 4.5 * len(modes)), dpi=110, layout="constrained")
    for mode, pair in zip(modes, figure.subplots(len(modes), 2, squeeze=False), strict=True):
        for axes, key, label in zip(
            pair, ("tokens_per_second", "added_mb"), ("tokens a second", "added MB"), strict=True
        ):
            for index, system in enumerate(systems):
                rows = [row for row in results if (row["mode"], row["system"]) == (mode, system) and row.get(key)]
                style = {
                    "linestyle": "--" if system in (*PEERS, "modernbert") else "-",
                    "marker": "o",
                    "color": f"C{index}",
                }
                axes.plot([row["length"] for row in rows], [row[key] for row in rows], label=system, **style)
            axes.set(xscale="log", yscale="log" if key == "added_mb" else "linear", xlabel="tokens", ylabel=label)
            axes.set(title=mode, xticks=lengths, xticklabels=[f"{length:,}" for length in lengths])
            axes.set_xticks([], minor=True)
        pair[0].set_ylim(bottom=0)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path)
