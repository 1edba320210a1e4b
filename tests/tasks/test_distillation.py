"""Learning from the source over chunks."""

import csv

import examples
import pytest
import tiny
import torch
from examples import NO_DROPOUT, QUICK
from tiny import close

import longconvert
from longconvert.tasks.distillation.teacher import Teacher

DATA = [row | {"question": "where is the river?"} for row in examples.texts(2)]
OPTIONS = QUICK | {"eval_data": DATA, "eval_strategy": "no", "save_strategy": "no", "chunk_tokens": 32}


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        *(("bert", head, {}) for head in tiny.HEADS),
        *((family, "MaskedLM", {"attention": "linear"}) for family in ("roberta", "distilbert")),
    ],
)
def test_every_head_comes_closer_to_its_teacher(family, head, settings, tmp_path):
    model = tiny.checkpoint(tmp_path, family, head, NO_DROPOUT, **settings)
    options = OPTIONS | {"max_steps": 30 if settings else 12, "learning_rate": 3e-3, "eval_on_start": True}
    after = longconvert.train_distill(model, tmp_path / "taught", DATA, **options)
    with (tmp_path / "taught/loss_curve.csv").open() as file:
        before = next(csv.DictReader(file))
    assert before["step"] == "0"
    assert after.metrics["loss"] < 0.8 * float(before["eval_loss"])
    assert type(tiny.auto(head).from_pretrained(tmp_path / "taught")).__name__.startswith("Long")


@pytest.mark.parametrize(
    ("settings", "options", "window"),
    [({}, {}, 32), ({}, {"lora": True}, 32), ({}, {"kernel_only": True}, 0), ({"linear_window": 6}, {}, 6)],
)
def test_linear_attention_is_saved_with_the_window_that_it_learnt_with(settings, options, window, tmp_path):
    model = tiny.checkpoint(tmp_path, "bert", "MaskedLM", NO_DROPOUT, attention="linear", **settings)
    after = longconvert.train_distill(model, tmp_path / "taught", DATA, **OPTIONS | options)
    saved = tiny.auto("MaskedLM").from_pretrained(tmp_path / "taught").config.longconvert
    assert saved["linear_window"] == window
    again = OPTIONS | {"learning_rate": 0, "kernel_only": True, "teacher": tmp_path / "source"}
    reloaded = longconvert.train_distill(tmp_path / "taught", tmp_path / "again", DATA, **again)
    assert reloaded.metrics["loss"] == pytest.approx(after.metrics["loss"], rel=1e-4)


def test_linear_attention_is_not_distilled_with_checkpointing(tmp_path):
    model = tiny.checkpoint(tmp_path, "bert", "MaskedLM", attention="linear")
    with pytest.raises(ValueError, match="gradient checkpointing"):
        longconvert.train_distill(model, tmp_path / "taught", DATA, gradient_checkpointing=True, **OPTIONS)


def test_a_token_is_taught_from_the_chunk_in_which_it_has_most_context():
    source = tiny.source("bert", "TokenClassification")
    ids = torch.tensor([0, *range(10, 70), 2])
    target, chunks = Teacher(source, 32, takes_best_chunk=False).targets({"input_ids": ids}, column=1, size=60)
    assert [chunk.inputs["input_ids"][[0, 1, -2, -1]].tolist() for chunk in chunks] == [
        [0, 10, 39, 2],
        [0, 30, 59, 2],
        [0, 50, 69, 2],
    ]
    first, second, third = (source(chunk.inputs["input_ids"][None]).logits[0] for chunk in chunks)
    close(target.outputs["tokens"][1:-1], torch.cat([first[1:26], second[6:26], third[6:-1]]))


def test_a_missing_or_unfit_teacher_is_refused(qa_model, mlm_model, tmp_path):
    longconvert.train_distill(qa_model, tmp_path / "taught", DATA, **OPTIONS)
    with pytest.raises(ValueError, match="--teacher"):
        longconvert.train_distill(tmp_path / "taught", tmp_path / "again", DATA)
    with pytest.raises(ValueError, match="cannot teach"):
        longconvert.train_distill(qa_model, tmp_path / "again", DATA, teacher=mlm_model.with_name("source"))
    with pytest.raises(ValueError, match="`question`"):
        longconvert.train_distill(qa_model, tmp_path / "again", examples.texts())
