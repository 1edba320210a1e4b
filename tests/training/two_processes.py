"""What each of the two processes of test_processes.py runs, in the folder that holds `runs.json`."""

import contextlib
import gc
import json
import os
import runpy
import signal
from pathlib import Path

import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import longconvert
from longconvert.training.parameters import train_only_new_positions

RANK = int(os.environ["RANK"])


class KeepWeights(transformers.TrainerCallback):
    def on_train_end(self, args, state, control, model, **_):
        torch.save(model.state_dict(), f"{args.output_dir}-rank{RANK}.pt")


class SigtermToOneProcess(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if RANK == 1:
            signal.raise_signal(signal.SIGTERM)


def train(name, run, *callbacks, **options):
    function = getattr(longconvert, f"train_{run['task']}")
    report = function(
        run["model"], name, run["data"], callbacks=[KeepWeights(), *callbacks], **run["options"], **options
    )
    Path(f"{name}-rank{RANK}.json").write_text(json.dumps(report))


def gradient_of_positions_when_sharded(folder):
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder).train()
    train_only_new_positions(model)
    mesh = init_device_mesh("cpu", (2,))
    for part in (*model.roberta.encoder.layer, model):
        fully_shard(part, mesh=mesh)
    ids = torch.arange(5, 133)[None] + RANK
    model(ids, labels=ids).loss.backward()
    return model.roberta.embeddings.position_embeddings.weight.grad.full_tensor()


def run_command():
    """The one in this script's arguments, as `python -m longconvert` runs it."""
    with Path(f"printed-rank{RANK}").open("w") as file, contextlib.redirect_stdout(file):
        try:
            runpy.run_module("longconvert", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise


def main():
    run_command()
    gc.freeze()  # Or else every garbage collection walks through all the objects of torch and transformers.
    runs = json.loads(Path("runs.json").read_text())
    for name, run in runs.items():
        train(name, run)
    try:
        train("stopped", runs["mlm"], SigtermToOneProcess())
    except SystemExit:
        torch.distributed.barrier()
        train("stopped", runs["mlm"], resume=True)
    torch.save(gradient_of_positions_when_sharded(runs["mlm"]["model"]), f"sharded-rank{RANK}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
