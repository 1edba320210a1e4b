"""A run from start to end: what it refuses, what it evaluates on, and what it reports."""

import csv
import json
import math
import resource
import shutil

import examples
import pytest
import tiny
import torch
import transformers
from examples import QUICK, weights
from huggingface_hub import ModelCard
from safetensors.torch import save_file

import longconvert
from longconvert.common.folders import locked
from longconvert.training.arguments import training_arguments
from longconvert.training.folder import LOCK_FILE
from longconvert.training.trainer import with_checks


@pytest.mark.filterwarnings("error:.*gradient_checkpointing")
def test_train_qa_from_the_command_line(mlm_model, tmp_path, cli):
    data = tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(12))
    output = tmp_path / "tuned"
    flags = ["--max-steps", 2, "--save_steps=1", "--gradient-checkpointing", "--bf16", "--eval-steps", 1, "--json"]
    result = cli("train", "qa", mlm_model, output, "--data", data, *flags)
    assert "new one is trained" in result.err
    assert (result.json["steps"], result.json["kept_step"]) == (2, 2)
    assert result.json["metrics"].keys() >= {"exact_match", "f1", "loss"}
    assert result.json["lengths"]["longest"] > tiny.LENGTH
    with (output / "loss_curve.csv").open() as file:
        curve = list(csv.DictReader(file))
    assert [row["step"] for row in curve if row["eval_loss"]] == ["1", "2"]
    assert result.json["train_loss"] == pytest.approx(sum(float(row["loss"]) for row in curve) / 2)
    assert longconvert.push(output / "checkpoint-1", "me/model", dry_run=True).files["model.safetensors"]
    assert {result.metric_type for result in ModelCard.load(output / "README.md").data.eval_results} >= {"f1"}
    assert "--resume" in cli("train", "qa", mlm_model, output, "--data", data, status=1).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-stepz 1", "--max-stepz"),
        ("--num-train-epochs 0", "num_train_epochs must be above 0"),
        ("--max-steps 0", "max_steps must be above 0"),
        ("--gradient-accumulation-steps 0", "gradient_accumulation_steps must be above 0"),
        ("--per-device-eval-batch-size 0", "per_device_eval_batch_size must be above 0"),
        ("--lora-rank 4", "--lora"),
        ("--public", "--push-to-hub"),
        ("--report-to dvclive", "dvclive, which is not installed"),
        ("--metric-for-best-model accuracy", "metric_for_best_model"),
        ("--early-stopping 2 --eval-steps 2 --save-strategy epoch", "strategy"),
        ("--push-to-hub --hub-strategy all_checkpoints", "no training state"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_the_data_is_read(flags, message, qa_model, tmp_path, cli):
    result = cli("train", "qa", qa_model, tmp_path / "tuned", "--data", "absent.jsonl", *flags.split(), status=1)
    assert message in result.err
    assert not (tmp_path / "tuned").exists()


def test_too_little_data_trains_without_evaluation(qa_model, tmp_path, caplog):
    assert longconvert.train_qa(qa_model, tmp_path / "tuned", tiny.qa_rows(2), **QUICK)["metrics"] == {}
    assert "without evaluation" in caplog.text
    with pytest.raises(ValueError, match="--eval-data"):
        longconvert.train_qa(qa_model, tmp_path / "other", tiny.qa_rows(2), early_stopping=1, **QUICK)


@pytest.mark.parametrize(("task", "name"), [("qa", "val"), ("classify", "dev")])
def test_a_validation_split_is_evaluated_on_without_the_documents_that_are_trained_on(
    task, name, example_for, tmp_path
):
    rows = examples.TASKS[task][0]()[:10]
    (tmp_path / "data").mkdir()
    tiny.write_lines(tmp_path / "data/train.jsonl", rows[:7])
    tiny.write_lines(tmp_path / f"data/{name}.jsonl", rows[6:])
    report = getattr(longconvert, f"train_{task}")(example_for(task)[0], tmp_path / "tuned", tmp_path / "data", **QUICK)
    assert (report.examples, report.metrics["examples"]) == (7, 3)
    assert report.evaluation_data == "data, validation split"


def test_evaluation_during_training_sees_every_example_in_order(example_for, tmp_path):
    model, data = example_for("classify")
    options = QUICK | {"train_sampling_strategy": "group_by_length", "dataloader_drop_last": True}
    options |= {"per_device_eval_batch_size": 5, "eval_data": examples.labelled(13, seed=1), "max_length": 128}
    report = longconvert.train_classify(model, tmp_path / "tuned", data, **options)
    with (tmp_path / "tuned/loss_curve.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert (float(last["eval_examples"]), float(last["eval_accuracy"])) == (13, report.metrics["accuracy"])


@pytest.mark.parametrize("task", ["qa", "classify", "mlm", "summarize", "embed"])
def test_an_unconverted_model_trains_as_a_baseline(task, example_for, tmp_path):
    model, data = example_for(task)
    options = QUICK | {"truncate": True} if task in ("summarize", "embed") else QUICK | {"lora": task == "qa"}
    report = getattr(longconvert, f"train_{task}")(model.with_name("source"), tmp_path / "tuned", data, **options)
    assert report.metrics
    assert "longconvert" not in json.loads((tmp_path / "tuned/config.json").read_text())
    card = ModelCard.load(tmp_path / "tuned/README.md")
    assert "long-context" not in card.data.tags
    assert "converted by" not in card.text


@pytest.mark.parametrize("task", ["summarize", "embed"])
def test_documents_that_would_be_cut_are_refused_with_the_length_that_fits(task, example_for, tmp_path):
    model, data = example_for(task)
    train = getattr(longconvert, f"train_{task}")
    with pytest.raises(ValueError, match=r"Pass --max-length \d+") as refusal:
        train(model, tmp_path / "tuned", data, max_length=20, **QUICK)
    length = int(str(refusal.value).split("--max-length ")[1].split(",")[0])
    with pytest.raises(ValueError, match="--truncate"):
        train(model, tmp_path / "tuned", data, max_length=length - 1, **QUICK)
    assert not train(model, tmp_path / "tuned", data, max_length=length, **QUICK).notes


@pytest.mark.parametrize("saved", [{"min_length": 25}, {"min_new_tokens": 25, "max_new_tokens": 30}])
def test_a_summarizers_length_limits_come_from_the_data(saved, example_for, tmp_path):
    model = shutil.copytree(example_for("summarize")[0], tmp_path / "model")
    tiny.edit_config(model, task_specific_params={"summarization": saved})
    rows = [row | {"summary": "river bridge"} for row in examples.summaries(2)]
    longconvert.train_summarize(model, tmp_path / "tuned", rows, **QUICK)
    config = transformers.GenerationConfig.from_pretrained(tmp_path / "tuned")
    assert not config.min_length
    assert not config.min_new_tokens
    assert config.max_new_tokens == math.ceil(1.25 * len(tiny.tokenizer("bpe")("river bridge").input_ids))


@pytest.mark.parametrize(("task", "steps"), [("qa", 9), ("classify", 1), ("mlm", 1)])
def test_a_run_that_diverges_stops_and_saves_no_model(task, steps, example_for, tmp_path):
    model, data = example_for(task)
    options = QUICK | {"max_steps": steps, "learning_rate": 1e30, "eval_strategy": "no"}
    with pytest.raises(ValueError, match="lower --learning-rate"):
        getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", data, **options)
    assert not (tmp_path / "tuned/model.safetensors").exists()


def test_a_model_with_weights_that_are_not_finite_is_refused_everywhere(qa_model, tmp_path, cli):
    model = shutil.copytree(qa_model, tmp_path / "model")
    data = tiny.write_lines(tmp_path / "a.jsonl", tiny.qa_rows(2))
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


def test_a_second_run_into_a_folder_is_refused(qa_model, tmp_path):
    output = tmp_path / "tuned"
    output.mkdir()
    with locked(output / LOCK_FILE, output), pytest.raises(FileExistsError, match="Another run"):
        longconvert.train_qa(qa_model, output, tiny.qa_rows(2), resume=True, **QUICK)
    assert not list(output.iterdir())


@pytest.mark.parametrize("limit", [100_000, 300_000])  # Too small for the weights; for the optimiser's state.
def test_a_file_size_limit_gets_one_line_with_the_folder_and_the_remedy(limit, qa_model, tmp_path):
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
    with_checks(transformers.Trainer)(model=tiny.convert(tiny.source()), args=arguments)
    assert "torchrun --nproc-per-node 2" in caplog.text
