"""A run that is stopped and resumed ends as an unbroken one, and a finished one stays as it is."""

import errno
import logging
import shutil
import signal

import examples
import pytest
import tiny
import torch
import transformers
from examples import QUICK, weights
from huggingface_hub import ModelCard
from tiny import close

import longconvert
from longconvert.common.model_files import DATA_DIGESTS
from longconvert.tasks.table import TASKS
from longconvert.training.resuming import RUN_FILE

ROWS = examples.labelled(8)
# The evaluation data has other labels for the same words, so the model is at its best at the first evaluation.
CONTRARY = [row | {"label": other["label"]} for row, other in zip(examples.labelled(6, seed=1), ROWS[1:], strict=False)]
KEEP_BEST = {"eval_data": CONTRARY, "load_best_model_at_end": True, "num_train_epochs": 4, "max_steps": -1}


class Sigterm(transformers.TrainerCallback):
    """Sends the signal in the middle of a step."""

    def __init__(self, step):
        self.step = step

    def on_substep_end(self, args, state, control, **_):
        if state.global_step + 1 == self.step:
            signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def train(example_for, tmp_path):
    """Trains a classifier into a folder of this name, in epochs of two steps."""

    def run(name, data=ROWS, model=None, **options):
        return longconvert.train_classify(model or example_for("classify")[0], tmp_path / name, data, **options)

    return run


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("task", "lora"), [*((task, False) for task in examples.TASKS), ("embed", True), ("summarize", True)]
)
def test_every_task_resumes_with_its_saved_arguments_and_pushes_its_metrics(
    task, lora, example_for, hub, tmp_path, cli
):
    model, data = example_for(task)
    flags = ["--max-steps", 3, "--save-steps", 2, "--learning-rate", 1e-3, *["--lora"] * lora]
    flags += ["--per-device-train-batch-size", 2] if task == "embed" else ["--gradient-accumulation-steps", 2]
    unbroken = cli("train", task, model, tmp_path / "unbroken", "--data", data, *flags, "--json").json
    stopped = tmp_path / "stopped"
    shutil.copytree(tmp_path / "unbroken/checkpoint-2", stopped / "checkpoint-2")
    shutil.copy(tmp_path / "unbroken" / RUN_FILE, stopped)
    resumed = cli("train", task, model, stopped, "--data", data, "--resume", "--push-to-hub", "--json").json
    close(weights(stopped), weights(tmp_path / "unbroken"), 1e-6)
    assert resumed["train_loss"] == pytest.approx(unbroken["train_loss"])
    assert resumed["push"]["visibility"] == "private"

    assert {name for name in hub.repos["me/stopped"] if "checkpoint" in name or "train" in name} <= {DATA_DIGESTS}
    assert not list(stopped.glob("checkpoint-*/README.md"))
    card = ModelCard(hub.repos["me/stopped"]["README.md"].decode())
    assert "'me/stopped'" in card.text
    metric = (*TASKS[task].metrics, "loss")[0]
    assert resumed["metrics"][metric] == pytest.approx(unbroken["metrics"][metric], abs=1e-4)
    assert {result.metric_type: result.metric_value for result in card.data.eval_results}[metric] == pytest.approx(
        resumed["metrics"][metric]
    )
    if TASKS[task].evaluate_help and not lora:
        evaluated = getattr(longconvert, f"evaluate_{task}")(stopped, data)
        assert evaluated[metric] == pytest.approx(resumed["metrics"][metric])


@pytest.mark.parametrize("step", [1, 2])  # Within an epoch; at its end, where the best model is evaluated.
def test_sigterm_saves_its_step_and_the_resumed_run_says_where_it_starts(step, train, tmp_path, caplog):
    options = QUICK | KEEP_BEST | {"num_train_epochs": 2, "learning_rate": 1e-2}
    unbroken = train("unbroken", **options)
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        train("stopped", callbacks=[Sigterm(step)], **options)
    assert signal.getsignal(signal.SIGTERM) is handler
    assert [path.name for path in (tmp_path / "stopped").glob("checkpoint-*")] == [f"checkpoint-{step}"]

    caplog.set_level(logging.INFO, "longconvert")
    resumed = train("stopped", resume=True, eval_data=CONTRARY)
    assert f"checkpoint-{step}" in caplog.text
    close(weights(tmp_path / "stopped"), weights(tmp_path / "unbroken"), 1e-6)
    assert (resumed.steps, resumed.kept_step) == (4, unbroken.kept_step)
    assert resumed.train_loss == pytest.approx(unbroken.train_loss)


def test_a_run_resumes_only_as_it_was_begun_or_for_longer(train, example_for, tmp_path):
    train("tuned", lora=True, bf16=False, **QUICK)
    narrower = tiny.checkpoint(tmp_path / "narrower", "bert", "MaskedLM", window=8)
    for changes, message in (
        ({"model": narrower}, "model or settings"),
        ({"data": examples.labelled(8, seed=5)}, "data"),
        ({"lora_rank": 4}, "--lora-rank, which was 16"),
        ({"gradient_accumulation_steps": 2}, "batch size"),
        ({"lr_scheduler_type": "cosine"}, '--lr-scheduler-type, which was "linear"'),
        ({"adam_beta2": 0.9}, "--adam-beta2"),
        ({"class_weights": True}, "--class-weights"),
        ({"max_steps": 1}, "--max-steps"),
        ({"bf16": True}, "--bf16, which was false"),
    ):
        with pytest.raises(ValueError, match=message):
            train("tuned", resume=True, **changes)
    with pytest.raises(ValueError, match="model or settings"):
        train("other", model=narrower, resume_from_checkpoint=str(tmp_path / "tuned/checkpoint-2"))
    moved = shutil.copytree(example_for("classify")[0], tmp_path / "moved")
    assert train("tuned", model=moved, resume=True, max_steps=3, logging_steps=1).steps == 3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_run_resumes_on_a_device_that_defaults_to_another_precision(precision, train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("longconvert.training.arguments._device_defaults", lambda _: {"use_cpu": True, precision: True})
        train("tuned", **QUICK | {"max_steps": 1})
    if precision == "fp16":  # As a GPU leaves it.
        torch.save(torch.amp.GradScaler("cpu").state_dict(), tmp_path / "tuned/checkpoint-1/scaler.pt")
    assert train("tuned", resume=True, max_steps=2).steps == 2


def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, tmp_path, caplog):
    train("tuned", **QUICK | {"max_steps": 5, "save_steps": 1, "save_total_limit": None})
    unbroken = weights(shutil.copytree(tmp_path / "tuned", tmp_path / "unbroken"))
    (tmp_path / "tuned/config.json").unlink()
    (tmp_path / "tuned/checkpoint-5/trainer_state.json").unlink()
    for name, size in (("4/optimizer.pt", 0), ("3/model.safetensors", 9000), ("2/rng_state.pth", 500)):
        path = tmp_path / f"tuned/checkpoint-{name}"
        path.write_bytes(path.read_bytes()[:size])
    train("tuned", resume=True)
    assert caplog.text.count("passed over") == 4
    close(weights(tmp_path / "tuned"), unbroken, 1e-6)


def test_a_run_without_optimizer_states_or_checkpoints_cannot_go_on(train, tmp_path):
    train("tuned", save_only_model=True, **QUICK)
    with pytest.raises(ValueError, match="--save-only-model"):
        train("tuned", resume=True, max_steps=3)
    shutil.rmtree(tmp_path / "tuned/checkpoint-2")
    with pytest.raises(FileExistsError, match="finished model"):
        train("tuned", resume=True, max_steps=3)


def test_early_stopping_keeps_the_best_step_in_fp32_and_a_requeued_job_changes_nothing(train, tmp_path):
    options = (
        examples.THOROUGH | KEEP_BEST | {"num_train_epochs": 50, "eval_strategy": "epoch", "save_strategy": "epoch"}
    )
    report = train("tuned", early_stopping=2, bf16_full_eval=True, **options)
    output = tmp_path / "tuned"
    assert report.steps == report.kept_step + 2 < 50
    best = weights(output / f"checkpoint-{report.kept_step}")
    assert best["classifier.weight"].dtype == torch.float32
    close(weights(output)["classifier.weight"], best["classifier.weight"], 0)
    assert f"those of step {report.kept_step}" in (output / "README.md").read_text()

    (output / "README.md").write_text("Edited.")
    before = contents(output)
    assert train("tuned", resume=True, eval_data=CONTRARY) == report
    assert contents(output) == before

    (output / "config.json").unlink()  # As if the run had been killed just before its end.
    assert train("tuned", resume=True, eval_data=CONTRARY).steps == report.steps
    close(weights(output)["classifier.weight"], best["classifier.weight"], 0)


@pytest.mark.parametrize("writer", ["saving.carry_over", "resuming.write_json"])
def test_a_failed_write_harms_neither_the_finished_model_nor_the_record(writer, train, tmp_path, monkeypatch):
    def fail(*arguments):
        if writer.endswith("json"):
            arguments[0].write_text("{")
        elif arguments[1].name.startswith("checkpoint-"):
            return
        raise OSError(errno.ENOSPC, "No space left on device")

    train("tuned", **QUICK)
    finished = (tmp_path / "tuned/model.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk space"):
        patch.setattr(f"longconvert.training.{writer}", fail)
        train("tuned", resume=True, max_steps=4)
    assert (tmp_path / "tuned/model.safetensors").read_bytes() == finished
    assert train("tuned", resume=True, max_steps=4).steps == 4
