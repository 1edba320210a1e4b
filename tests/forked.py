"""Runs code in a new process that has torch imported already, and neither Transformers nor longconvert."""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess

# Most of a start goes to these, and they read no variable that a test sets.
PRELOADED = [
    "torch",
    "torch._dynamo",
    "torch.distributed.tensor",
    "torch.distributed.fsdp",
    "sklearn.metrics",
    "pandas",
]


def run(code, arguments, folder, environment):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    streams = [Path(folder, ".stdout"), Path(folder, ".stderr")]
    process = context.Process(target=_execute, args=(code, arguments, folder, environment, streams))
    process.start()
    process.join()
    return CompletedProcess(arguments, process.exitcode, *(path.read_text(encoding="utf-8") for path in streams))


def _execute(code, arguments, folder, environment, streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})
