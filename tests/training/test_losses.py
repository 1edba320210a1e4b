"""The losses: a step is the same however it is cut into batches, and models learn from them."""

import random
import weakref

import examples
import pytest
import tiny
import torch
import transformers
from examples import NO_DROPOUT, QUICK, changed, weights
from tiny import close
from torch.utils._python_dispatch import TorchDispatchMode

import longconvert
from longconvert.modeling.windowing.batching import IGNORED
from longconvert.tasks.language.objectives import Objective

PLAIN_SGD = QUICK | {"max_steps": 1, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "eval_strategy": "no"}
PLAIN_SGD |= {"save_strategy": "no"}
ONE_BATCH = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 1}
UNEVEN_SUMMARIES = [row | {"summary": tiny.text(1 + 2 * index)} for index, row in enumerate(examples.summaries(4))]
FOUR_UNEVEN_EXAMPLES = {
    "qa": ("roberta", "MaskedLM", tiny.qa_rows(4, words=20)),
    "classify": ("roberta", "MaskedLM", examples.labelled(4)),
    "tag": ("roberta", "MaskedLM", examples.tagged(4)),
    "mlm": ("roberta", "MaskedLM", [{"text": tiny.text(230)}]),
    "lm": ("gpt2", "CausalLM", [{"text": tiny.text(230)}]),
    "summarize": ("bart", "Seq2SeqLM", UNEVEN_SUMMARIES),
}
WITHOUT_DROPOUT = {
    "roberta": NO_DROPOUT,
    "gpt2": dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    "bart": {"dropout": 0.0},
}


@pytest.mark.parametrize("task", FOUR_UNEVEN_EXAMPLES)
def test_a_step_is_the_same_accumulated_in_one_batch_and_over_several_gpus(task, tmp_path, monkeypatch):
    family, head, data = FOUR_UNEVEN_EXAMPLES[task]
    model = tiny.checkpoint(tmp_path, family, head, WITHOUT_DROPOUT[family])
    train = getattr(longconvert, f"train_{task}")
    whole = train(model, tmp_path / "whole", data, **PLAIN_SGD, **ONE_BATCH)
    assert changed(model, tmp_path / "whole")
    reports = [train(model, tmp_path / "accumulated", data, **PLAIN_SGD)]
    if task in ("classify", "tag", "summarize"):
        monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 4)
        reports.append(train(model, tmp_path / "gpus", data, gradient_accumulation_steps=1, **PLAIN_SGD))
    for report in reports:
        assert report.train_loss == pytest.approx(whole.train_loss, rel=1e-5)
        close(weights(tmp_path / report.output), weights(tmp_path / "whole"), 1e-5)


@pytest.mark.parametrize("task", ["summarize", "classify"])
def test_label_smoothing_is_applied(task, example_for, tmp_path):
    """The smoothed loss is linear in the factor, and the first step's does not depend on any update."""
    losses = []
    for factor in (0.0, 0.2, 0.4):
        train = getattr(longconvert, f"train_{task}")
        model, data = example_for(task)
        losses.append(train(model, tmp_path / f"{factor}", data, label_smoothing_factor=factor, **PLAIN_SGD).train_loss)
    assert losses[1] != pytest.approx(losses[0], rel=1e-3)
    assert losses[1] == pytest.approx((losses[0] + losses[2]) / 2, rel=1e-5)


@pytest.mark.parametrize("task", ["qa", "embed", "distill", "mlm"])
def test_label_smoothing_is_refused_where_it_would_be_ignored(task, example_for, tmp_path):
    with pytest.raises(ValueError, match="label_smoothing_factor"):
        getattr(longconvert, f"train_{task}")(example_for(task)[0], tmp_path, "unread", label_smoothing_factor=0.1)


def far_evidence(count, seed):
    """The question names one of two words, and both stand far beyond the reach of its window."""
    chance = random.Random(seed)
    rows = []
    for _ in range(count):
        words = ["hill"] * 24 + chance.sample(["copper", "silver", *["stone"] * 4], 6) + ["hill"] * 4
        answer = chance.choice(["copper", "silver"])
        rows.append({"question": answer, "context": " ".join(words), "answer": answer})
    return rows


@pytest.mark.parametrize(("global_tokens", "low", "high"), [("auto", 95, 100), ("none", 0, 70)])
def test_far_evidence_is_learnt_with_global_attention_only(global_tokens, low, high, tmp_path):
    config = NO_DROPOUT | {"initializer_range": 0.1, "num_hidden_layers": 1}
    model = tiny.checkpoint(tmp_path, "bert", "QuestionAnswering", config, window=4, global_tokens=global_tokens)
    options = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1, "per_device_eval_batch_size": 50}
    options |= QUICK | {"max_steps": 60, "learning_rate": 1e-2, "eval_strategy": "no", "save_strategy": "no"}
    report = longconvert.train_qa(
        model, tmp_path / "tuned", far_evidence(400, 0), eval_data=far_evidence(100, 1), **options
    )
    assert low <= report["metrics"]["exact_match"] <= high


@pytest.mark.parametrize(
    ("task", "family", "head", "settings"),
    [
        ("mlm", "bert", "MaskedLM", {}),
        ("mlm", "roberta", "MaskedLM", {"attention": "linear"}),
        ("lm", "gpt2", "CausalLM", {}),
    ],
)
def test_continued_training_lowers_the_held_out_loss(task, family, head, settings, tmp_path):
    model = tiny.checkpoint(tmp_path, family, head, **settings)
    evaluate = getattr(longconvert, f"evaluate_{task}")
    held_out = [{"text": tiny.text(300, 99)}]
    before = evaluate(tmp_path / "source", held_out, max_length=tiny.LENGTH)
    options = {"eval_data": held_out, "max_steps": 6, "learning_rate": 1e-2, "eval_strategy": "no"} | ONE_BATCH
    reported = getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", examples.texts(), **options).metrics
    after = evaluate(tmp_path / "tuned", held_out)
    assert after["loss"] == pytest.approx(reported["loss"])
    assert after["loss"] < before["loss"] - 0.5
    assert after["bits_per_token"] == pytest.approx(after["loss"] * 1.442695)
    assert any("_global" in name for name in changed(model, tmp_path / "tuned")) == (family == "bert")


def test_the_masked_loss_is_the_models_own(mlm_model):
    model = transformers.AutoModelForMaskedLM.from_pretrained(mlm_model)
    tokenizer = tiny.tokenizer("bpe")
    text = tiny.text(200)
    objective = Objective(tokenizer, causal=False)
    batch = objective.batch([objective.example(tokenizer(text).input_ids[1:127])])
    assert (batch["labels"] != IGNORED).sum() == (batch["input_ids"] == tokenizer.mask_token_id).sum() == 19
    report = longconvert.evaluate_mlm(mlm_model, [{"text": text}], max_examples=1, baseline=mlm_model.parent / "source")
    assert report["loss"] == pytest.approx(model(**batch).loss.item())
    assert report["tokens"] == report["baseline"]["chunks"]["tokens"]


def test_the_masking_rate_applies_to_training_alone(mlm_model, tmp_path):
    class CountLabels(transformers.TrainerCallback):
        def on_train_begin(self, *_, train_dataloader, **__):
            self.counts = {int((batch["labels"] != IGNORED).sum()) for batch in train_dataloader}

    counter = CountLabels()
    options = QUICK | {"mlm_probability": 0.5, "callbacks": [counter]}
    report = longconvert.train_mlm(mlm_model, tmp_path / "tuned", examples.texts(), **options)
    assert all(60 <= count <= 63 for count in counter.counts)
    assert report.metrics["tokens"] <= 19 * report.metrics["examples"]


def test_evaluation_holds_no_more_memory_for_more_documents(mlm_model):
    peaks = []
    for count in (3, 30):
        documents = [{"text": tiny.text(70, seed)} for seed in range(count)]
        with LiveTensors() as live:
            longconvert.evaluate_mlm(mlm_model, documents)
        peaks.append(live.peak)
    assert peaks[1] < 1.1 * peaks[0]


class LiveTensors(TorchDispatchMode):
    """The most bytes that were held at once in the results of tensor operations."""

    held = peak = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.add(result.nbytes)
            weakref.finalize(result, self.add, -result.nbytes)
        return result

    def add(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)
