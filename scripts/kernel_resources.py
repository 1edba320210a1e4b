"""Compiles the Triton kernels for several GPUs, without needing one, and shows what each uses.

It fails if a kernel needs more shared memory than its GPU has, or spills registers on an A100 or an H100.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from longconvert.backends.triton import kernels
from longconvert.backends.triton.launch import launch_options

SHARED_MEMORY_KIB = {75: 64, 80: 163, 86: 99, 90: 227}  # The most for one block of threads, by compute capability.
WITHOUT_SPILLS = (80, 90)
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
KERNELS = ("forward", "backward_queries", "backward_keys")
# The kernels' arguments, but for those that point to states.
ARGUMENT_TYPES = {
    "i32": ("query_stride", "key_stride", "value_stride", "query_count", "key_count"),
    "fp32": ("scale", "random_bias", "dropout"),
    "*i32": ("blocks", "starts", "partners", "allowed", "is_random", "query_seeds", "key_seeds"),
    "*fp32": ("logsumexp", "delta"),
}


class Resources(NamedTuple):
    shared_bytes: int
    registers: int
    spilled_bytes: int


def compile_kernel(name: str, capability: int, dtype: str, head_size: int) -> Any:
    """The variant that needs the most: with dropout and with BigBird's random blocks."""
    kernel = getattr(kernels, name)
    options = launch_options(divmod(capability, 10), DTYPES[dtype], head_size)
    constants = {"HEAD_SIZE": head_size, "PADDED_SIZE": head_size, "BLOCK": options.block}
    constants |= {"PRECISION": options.precision}  # type: ignore[dict-item]
    signature = dict.fromkeys(kernel.arg_names, f"*{dtype}") | dict.fromkeys(constants, "constexpr")
    for argument_type, arguments in ARGUMENT_TYPES.items():
        signature |= {argument: argument_type for argument in arguments if argument in signature}

    # As at a real launch, pointers and strides are known to be multiples of 16.
    aligned = {}
    for index, argument in enumerate(kernel.arg_names):
        if signature[argument].startswith("*") or argument.endswith("_stride"):
            aligned[index,] = [["tt.divisibility", 16]]
    return triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": options.num_warps, "num_stages": options.num_stages, "enable_fp_fusion": True},
    )


def resources_of(compiled: Any) -> Resources:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    counts = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    return Resources(compiled.metadata.shared, int(counts["REG"]), int(counts["STACK"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capabilities", nargs="+", type=int, default=SHARED_MEMORY_KIB, choices=SHARED_MEMORY_KIB)
    parser.add_argument("--dtypes", nargs="+", default=["fp16", "fp32"], choices=DTYPES)
    parser.add_argument("--head-sizes", nargs="+", type=int, default=[16, 32, 64, 128])
    parser.add_argument("--kernels", nargs="+", default=KERNELS, choices=KERNELS)
    arguments = parser.parse_args()

    failures = 0
    cases = itertools.product(arguments.capabilities, arguments.dtypes, arguments.head_sizes, arguments.kernels)
    for capability, dtype, head_size, name in cases:
        used = resources_of(compile_kernel(name, capability, dtype, head_size))
        too_large = used.shared_bytes > SHARED_MEMORY_KIB[capability] * 1024
        failed = too_large or (capability in WITHOUT_SPILLS and used.spilled_bytes > 0)
        failures += failed
        print(
            f"sm_{capability} {dtype} head size {head_size:3} {name:16} shared {used.shared_bytes // 1024:3} KiB, "
            f"{used.registers:3} registers, {used.spilled_bytes} bytes spilled{'  FAILS' if failed else ''}",
            flush=True,
        )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
