"""Compiles the C files into one plain library for each instruction set: `python longconvert/backends/cpu/build.py`.

The libraries use neither Python's headers nor torch's, so they serve every version of both. `CC` and `CFLAGS` are
followed. An install runs this file before any dependency is there, so it imports only the standard library.
"""

import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ("-O3", "-std=gnu11", "-fno-fast-math", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"]
X86 = {"avx512_vnni": [*AVX512, "-mavx512vnni"], "avx512": AVX512, "avx2": ["-mavx2", "-mfma"]}  # The fastest first.
ARM: dict[str, list[str]] = {"neon": []}
INSTRUCTION_SETS = {"x86_64": X86, "aarch64": ARM, "arm64": ARM}.get(platform.machine(), {})


def library_path(instruction_set: str, folder: Path = FOLDER) -> Path:
    """Its name holds a digest of the source, so a library that was built from other source is never loaded."""
    source = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    return folder / f"kernels-{instruction_set}-{hashlib.sha256(source).hexdigest()[:12]}.so"


def build(folder: Path = FOLDER) -> list[Path]:
    """Raises `OSError` without a compiler, and `CalledProcessError` if the compiler fails."""
    compiler = [*shlex.split(os.environ.get("CC", "cc")), *shlex.split(os.environ.get("CFLAGS", "")), *FLAGS]
    libraries = [library_path(name, folder) for name in INSTRUCTION_SETS]
    for library, flags in zip(libraries, INSTRUCTION_SETS.values(), strict=True):
        staged = library.with_name(f"staged-{os.getpid()}.so")  # Another process may be loading or building it.
        subprocess.run([*compiler, *flags, *sorted(FOLDER.glob("*.c")), "-lm", "-o", staged], check=True)
        staged.replace(library)
    for stale in set(folder.glob("kernels-*.so")) - set(libraries):
        stale.unlink(missing_ok=True)
    return libraries


if __name__ == "__main__":
    print(*build(), sep="\n")
