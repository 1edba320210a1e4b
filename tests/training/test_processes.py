"""`predict` and every task's training on two processes, which are started once for all of them."""

import csv
import json
import subprocess
from pathlib import Path

import examples
import tiny
import torch
from examples import NO_DROPOUT, weights
from tiny import close

import longconvert

OPTIONS = {"max_steps": 2, "learning_rate": 0.1, "optim": "sgd", "gradient_accumulation_steps": 1}


def answers_in(path):
    records = map(json.loads, path.read_text().splitlines())
    return [
        [record.get(name) for name in ("file", "row", "question", "answer", "start", "error")] for record in records
    ]


def test_two_processes_predict_and_train_every_task(example_for, qa_model, tmp_path, cli):
    runs = {}
    for task in examples.TASKS:
        model, data = example_for(task)
        runs[task] = {"task": task, "model": str(model), "data": str(data), "options": OPTIONS}
    runs["embed"]["options"] = OPTIONS | {"per_device_train_batch_size": 2}
    runs["qa"]["options"] = OPTIONS | {"gradient_checkpointing": True}
    # Neither this model's global projections nor BigBird's pooler get a gradient.
    runs["mlm"]["model"] = str(tiny.checkpoint(tmp_path / "a", "roberta", "MaskedLM", NO_DROPOUT, global_tokens="none"))
    runs["big_bird"] = runs["tag"] | {"model": str(tiny.checkpoint(tmp_path / "b", "big_bird", "MaskedLM"))}
    runs["classify"]["options"] = OPTIONS | {"eval_data": examples.labelled(7, seed=1), "lora": True}
    (tmp_path / "runs.json").write_text(json.dumps(runs))

    texts = [{"text": tiny.text(10 + 30 * index, index)} for index in range(6)]
    predict = ["predict", qa_model, tiny.write_lines(tmp_path / "texts.jsonl", texts), "--json"]
    predict += ["--question", "where is the river?", "--question", "=which hill?", "--output"]

    command = [*examples.TWO_PROCESSES, Path(__file__).with_name("two_processes.py"), *predict, "shared.jsonl"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-5000:]

    cli(*predict, tmp_path / "alone.jsonl")
    assert json.loads("".join(path.read_text() for path in tmp_path.glob("printed-rank*")))["documents"] == 6
    assert answers_in(tmp_path / "shared.jsonl") == answers_in(tmp_path / "alone.jsonl")

    for name in runs:
        close(torch.load(tmp_path / f"{name}-rank0.pt"), torch.load(tmp_path / f"{name}-rank1.pt"), 0)
        assert json.loads((tmp_path / f"{name}-rank0.json").read_text())["metrics"]
    with (tmp_path / "classify/loss_curve.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["eval_examples"] == "7"

    longconvert.train_mlm(
        runs["mlm"]["model"], tmp_path / "alone", runs["mlm"]["data"], **OPTIONS | {"gradient_accumulation_steps": 2}
    )
    close(weights(tmp_path / "mlm"), weights(tmp_path / "alone"), 1e-5)

    assert (tmp_path / "stopped/checkpoint-1").is_dir()
    close(weights(tmp_path / "stopped"), weights(tmp_path / "mlm"), 1e-6)

    has_gradient = torch.load(tmp_path / "sharded-rank0.pt").any(1)
    assert has_gradient.tolist() == [False] * 34 + [True] * 96
