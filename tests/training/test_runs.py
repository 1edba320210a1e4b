"""What every run promises: it resumes as it began, stops when it diverges, and saves what it evaluated."""

import json
import resource
import shutil
import subprocess

import examples
import pytest
import tiny
import torch
import transformers
from examples import NO_DROPOUT, QUICK
from safetensors.torch import load_file, save_file
from tiny import close

import longconvert
from longconvert.folders import locked
from longconvert.training.arguments import training_arguments
from longconvert.training.folder import LOCK_FILE
from longconvert.training.trainer import guarded


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("task", "lora"), [*((task, False) for task in examples.TASKS), ("embed", True), ("summarize", True)]
)
def test_every_task_resumes_to_where_an_unbroken_run_ends(task, lora, tmp_path, cli):
    model, data = examples.checkpoint_and_data(task, tmp_path)
    flags = ["--data", data, "--max-steps", 3, "--save-steps", 2, "--learning-rate", 1e-3, *["--lora"] * lora, "--json"]
    unbroken = cli("train", task, model, tmp_path / "unbroken", *flags).json
    assert unbroken["metrics"]
    shutil.copytree(tmp_path / "unbroken/checkpoint-2", tmp_path / "stopped/checkpoint-2")
    shutil.copy(tmp_path / "unbroken/_training_run.json", tmp_path / "stopped")
    resumed = cli("train", task, model, tmp_path / "stopped", *flags, "--resume").json
    close(weights(tmp_path / "stopped"), weights(tmp_path / "unbroken"), 1e-6)
    assert resumed["metrics"] == pytest.approx(unbroken["metrics"], abs=1e-4)


def test_a_run_resumes_only_with_its_own_model_settings_and_data(qa_model, tmp_path):
    rows, output = tiny.qa_rows(4), tmp_path / "tuned"
    longconvert.train_qa(qa_model, output, rows, lora=True, **QUICK)
    other = tiny.checkpoint(tmp_path / "other", "bert", "QuestionAnswering", {"initializer_range": 0.1})
    narrower = tiny.checkpoint(tmp_path / "narrower", "bert", "QuestionAnswering", window=8)
    reworded = [row | {"question": "where is copper?"} for row in rows]
    for model, data, options, message in (
        (other, rows, {}, "model or settings"),
        (narrower, rows, {}, "model or settings"),
        (qa_model, reworded, {}, "data"),
        (qa_model, rows, {"lora_rank": 4}, "LoRA rank"),
        (qa_model, rows, {"gradient_accumulation_steps": 2}, "batch size"),
        (qa_model, rows, {"learning_rate": 1e-6}, "learning rate"),
    ):
        with pytest.raises(ValueError, match=message):
            longconvert.train_qa(model, output, data, lora=True, resume=True, **QUICK | options)
    with pytest.raises(ValueError, match="model or settings"):
        longconvert.train_qa(
            other, tmp_path / "b", rows, lora=True, resume_from_checkpoint=str(output / "checkpoint-2")
        )
    moved = shutil.copytree(qa_model, tmp_path / "moved")
    assert longconvert.train_qa(moved, output, rows, lora=True, resume=True, **QUICK | {"max_steps": 3}).steps == 3


@pytest.mark.parametrize(("task", "steps"), [("qa", 9), ("mlm", 9), ("classify", 1), ("mlm", 1)])
def test_a_run_that_diverges_stops_and_saves_no_model(task, steps, tmp_path, cli):
    model, data = examples.checkpoint_and_data(task, tmp_path)
    flags = [
        "--data",
        data,
        "--max-steps",
        steps,
        "--learning-rate",
        1e30,
        "--warmup-steps",
        0,
        "--eval-strategy",
        "no",
    ]
    assert "--learning-rate" in cli("train", task, model, tmp_path / "tuned", *flags, status=1).err.splitlines()[-1]
    assert not (tmp_path / "tuned/model.safetensors").exists()


def test_a_model_with_weights_that_are_not_finite_is_refused_everywhere(qa_model, tmp_path, cli):
    model, data = shutil.copytree(qa_model, tmp_path / "model"), tiny.write_lines(tmp_path / "a.jsonl", tiny.qa_rows(2))
    save_file(weights(qa_model) | {"qa_outputs.bias": torch.tensor([0, torch.inf])}, model / "model.safetensors")
    (tmp_path / "a.txt").write_text("river")
    for command in (
        ["ask", model, "where?", "--file", tmp_path / "a.txt"],
        ["predict", model, tmp_path / "a.txt", "--question", "where?"],
        ["evaluate", "qa", model, "--data", data],
        ["train", "qa", model, tmp_path / "out", "--data", data],
        ["export", model, tmp_path / "out", "--to", "transformers"],
        ["push", model, "me/model", "--dry-run"],
    ):
        assert "NaN or infinite" in cli(*command, status=1).err


def test_trained_global_projections_are_saved_as_they_were_evaluated(tmp_path):
    """Packed short documents have separators, so that tokens which are predicted are global."""
    model = tiny.checkpoint(tmp_path, "roberta", "MaskedLM", global_tokens="question")
    texts = [{"text": tiny.text(20, seed)} for seed in range(60)]
    report = longconvert.train_mlm(model, tmp_path / "tuned", texts, eval_data=texts, **QUICK | {"learning_rate": 1e-2})
    assert longconvert.evaluate_mlm(tmp_path / "tuned", texts).loss == pytest.approx(report.metrics["loss"], abs=1e-5)
    close(weights(tmp_path / "tuned"), weights(tmp_path / "tuned/checkpoint-2"), 0)


def test_a_second_run_into_a_folder_is_refused(qa_model, tmp_path):
    (output := tmp_path / "tuned").mkdir()
    with locked(output / LOCK_FILE, output), pytest.raises(FileExistsError, match="Another run"):
        longconvert.train_qa(qa_model, output, tiny.qa_rows(2), resume=True, **QUICK)
    assert not list(output.iterdir())


@pytest.mark.parametrize("limit", [100_000, 300_000])  # Too small for the weights; for the optimiser's state.
def test_a_file_size_limit_gets_one_line_with_the_folder_and_the_cure(limit, qa_model, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match=r"Could not write .*tuned.*--resume"):
            longconvert.train_qa(qa_model, tmp_path / "tuned", tiny.qa_rows(2), **QUICK)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp16")])
def test_bfloat16_is_the_default_only_where_it_is_not_emulated(native, expected, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    monkeypatch.setattr(transformers.TrainingArguments, "__post_init__", lambda _: None)
    arguments = training_arguments(transformers.TrainingArguments, "out", {}, 512, False, {})
    assert [name for name in ("bf16", "fp16") if getattr(arguments, name)] == [expected]


def test_data_parallel_says_that_it_has_no_mixed_precision(tmp_path, monkeypatch, caplog):
    arguments = transformers.TrainingArguments(tmp_path, bf16=True, use_cpu=True)
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    guarded(transformers.Trainer)(model=tiny.convert(tiny.source()), args=arguments)
    assert "torchrun --nproc-per-node 2" in caplog.text


SHARDED = """
import sys, torch, transformers, longconvert
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from longconvert.training.parameters import train_only_new_positions

torch.distributed.init_process_group("gloo")
model = transformers.AutoModelForMaskedLM.from_pretrained(sys.argv[1]).train()
train_only_new_positions(model)
mesh = init_device_mesh("cpu", (2,))
for part in (*model.roberta.encoder.layer, model):
    fully_shard(part, mesh=mesh)
ids = torch.arange(5, 133)[None] + torch.distributed.get_rank()
model(ids, labels=ids).loss.backward()
gradient = model.roberta.embeddings.position_embeddings.weight.grad.full_tensor()
assert gradient.any(1).tolist() == [False] * 34 + [True] * 96, gradient.any(1)
torch.distributed.destroy_process_group()
"""


def test_only_the_new_positions_train_under_fsdp2(mlm_model, tmp_path):
    (tmp_path / "script.py").write_text(SHARDED)
    done = subprocess.run([*examples.TWO_PROCESSES, tmp_path / "script.py", mlm_model], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_accumulated_steps_equal_one_batch(task, tmp_path):
    model, data = tiny.checkpoint(tmp_path, "bert", "", NO_DROPOUT), examples.TASKS[task][0](8)
    options = QUICK | {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "eval_strategy": "no"}
    for size in (1, 4):
        sizes = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        getattr(longconvert, f"train_{task}")(model, tmp_path / f"{size}", data, **options, **sizes)
    close(weights(tmp_path / "1"), weights(tmp_path / "4"), 1e-5)
    assert json.loads((tmp_path / "1/checkpoint-2/trainer_state.json").read_text())["global_step"] == 2
