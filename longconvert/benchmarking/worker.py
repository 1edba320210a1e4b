"""Measures groups of cases, each case in a process of its own. Reads JSON on standard input and writes JSON Lines.

On a CPU the processes of a group take turns, one step each, so that a drifting speed slows them all alike.
"""

import json
import multiprocessing
import signal
import statistics
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from ..backends.registry import backend_label
from .cases import Case
from .systems import prepare

OUT_OF_MEMORY = "out of memory"


def _memory(device: str, peak: bool) -> int:
    """Bytes in use, or the most that were since the last call without `peak`."""
    if device.startswith("cuda"):
        if not peak:
            torch.cuda.reset_peak_memory_stats(device)
        return torch.cuda.max_memory_allocated(device)
    if sys.platform != "linux":
        import psutil

        info = psutil.Process().memory_info()
        if sys.platform == "win32":
            return info.peak_wset if peak else info.rss
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if peak else info.rss
    if not peak:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM" if peak else "VmRSS"].split()[0]) * 1024


def _now(device: str) -> float:
    if device != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def _serve(case: Case, pipe: Connection, memory_limit: float | None) -> None:
    try:
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # If memory runs out, this process goes first.
        system = prepare(case)
        before = _memory(case.device, peak=False)
        if memory_limit:
            import resource

            import psutil

            limit = psutil.Process().memory_info().data + int(memory_limit * 1e9)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        pipe.send({"precision": system.precision})
        while True:
            step = pipe.recv()
            batches = system.inputs(step)
            began = _now(case.device)
            system.run(batches)
            seconds = (_now(case.device) - began) * system.time_factor(step)
            added = _memory(case.device, peak=True) - before
            pipe.send({"seconds": seconds, "added": added, "backend": backend_label(system.backends)})
    except Exception as error:
        starved = isinstance(error, MemoryError | torch.OutOfMemoryError) or "alloc" in str(error)
        pipe.send({"error": OUT_OF_MEMORY if starved else f"{type(error).__name__}: {error}"[:200]})


class _Runner:
    def __init__(self, case: Case, memory_limit: float | None) -> None:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.case = case
        self.steps: list[dict[str, Any]] = []
        self.error = None
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(case, theirs, memory_limit), daemon=True)
        self.process.start()
        theirs.close()
        self.precision = self._receive().get("precision")

    def step(self) -> None:
        if self.error is None:
            with suppress(OSError):
                self.pipe.send(len(self.steps))
            self.steps.append(self._receive())

    def _receive(self) -> dict[str, Any]:
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            killed = self.process.exitcode == -getattr(signal, "SIGKILL", 9)
            message = {"error": OUT_OF_MEMORY if killed else f"the process ended with status {self.process.exitcode}"}
        self.error = message.get("error")
        return message

    def finish(self) -> dict[str, Any]:
        self.process.kill()
        self.process.join()
        case = {"system": self.case.system, "mode": self.case.mode, "length": self.case.length}
        if self.error:
            return case | {"error": self.error}
        times = [step["seconds"] for step in self.steps[1:]]  # The first step warms up.
        tokens = [sum(self.case.lengths(step)) for step in range(1, len(self.steps))]
        rates = [count / seconds for count, seconds in zip(tokens, times, strict=True)]
        return case | {
            "precision": self.precision,
            "backend": self.steps[-1]["backend"],
            "seconds": statistics.median(times),
            "fastest": min(times),
            "slowest": max(times),
            "tokens_per_second": statistics.median(rates),
            "added_mb": None if self.case.system == "floor" else self.steps[-1]["added"] / 1e6,
        }


def _measure_in_turns(cases: list[Case], repeats: int, memory_limit: float | None) -> None:
    runners = [_Runner(case, memory_limit) for case in cases]
    # Short steps are repeated more, since their times are noisier.
    for _ in range(1 + repeats * max(1, min(8, 2048 // cases[0].length))):
        for runner in runners:
            runner.step()
    for runner in runners:
        print(json.dumps(runner.finish()), flush=True)


def main() -> None:
    job = json.load(sys.stdin)
    for group in job["groups"]:
        cases = [Case(**case) for case in group]
        # On an accelerator each process keeps its peak memory, and together they would not fit.
        together = [cases] if cases[0].device == "cpu" else [[case] for case in cases]
        for some in together:
            _measure_in_turns(some, job["repeats"], job["memory_limit"])


if __name__ == "__main__":
    main()
