"""A forward pass changes nothing, does each step once, and is short to follow. Training is recorded all the same."""

import copy
import sys
from collections import Counter
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers

import longconvert

UNTRAINED = {"reread": 3, "needs_training": True}
TRAINED = {"knows_no_answer": True}


def qa_model(family="bert"):
    model = tiny.convert(tiny.source(family, "QuestionAnswering"))
    model.config.longconvert |= UNTRAINED
    return model.train()


def loss_of(model):
    positions = torch.tensor([0, 9])
    labels = {"start_positions": positions, "end_positions": positions, "is_impossible": torch.tensor([True, False])}
    return model(**tiny.batch([50, 40]), **labels).loss


def saved_facts(model, folder):
    model.save_pretrained(folder)
    saved = transformers.AutoConfig.from_pretrained(folder).longconvert
    return {name: saved[name] for name in UNTRAINED | TRAINED if name in saved}


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_without_an_update_of_the_weights_nothing_is_recorded(family, tmp_path):
    model = qa_model(family)
    before = copy.deepcopy(model.config.to_dict())
    with torch.no_grad():
        loss_of(model)
    loss_of(model)
    loss_of(model).backward()
    torch.optim.SGD(model.parameters(), lr=0).step()
    assert model.eval().config.to_dict() == before
    assert saved_facts(model.bfloat16(), tmp_path) == UNTRAINED


@pytest.mark.parametrize(("family", "training"), [("bert", True), ("bert", False), ("bart", True)])
def test_an_update_by_hand_is_recorded_in_either_mode(family, training, tmp_path):
    model = qa_model(family).train(training)
    loss_of(model).backward()
    model.qa_outputs.weight.data -= 0.1 * model.qa_outputs.weight.grad
    assert saved_facts(model, tmp_path) == TRAINED


def test_training_with_lora_is_recorded_and_a_later_edit_holds(tmp_path):
    adapted = peft.get_peft_model(qa_model(), peft.LoraConfig())
    optimizer = torch.optim.AdamW(adapted.parameters(), fused=True)
    for _ in range(2):
        loss_of(adapted).backward()
        optimizer.step()
    model = adapted.merge_and_unload()
    model.config.longconvert["reread"] = 3
    assert saved_facts(model, tmp_path) == TRAINED | {"reread": 3}


def traced(call):
    """The greatest depth of the package's calls, and how often each function was called."""
    package = str(Path(longconvert.__file__).parent)
    depths, calls = [0], Counter()

    def profile(frame, event, _):
        if event in ("call", "return") and frame.f_code.co_filename.startswith(package):
            depths.append(depths[-1] + (1 if event == "call" else -1))
            calls[frame.f_code.co_qualname] += event == "call"

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return max(depths), calls


@pytest.mark.parametrize("family", ["roberta", "distilbert"])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("backend", [None, "sdpa"])
def test_a_qa_pass_builds_one_mask_checks_the_settings_once_and_stays_shallow(family, training, backend):
    model = qa_model(family).train(training)
    if backend:
        model.set_attn_implementation(backend)
    with torch.set_grad_enabled(training):
        model(**tiny.batch([50]))  # The first call may import, and check a kernel.
        depth, calls = traced(lambda: model(**tiny.batch([150, 70, 20])))
    assert (calls["signed_mask"], calls["Settings.__post_init__"]) == (1, 1)
    assert depth <= 16


@pytest.mark.parametrize("head", ["", "QuestionAnswering"])
def test_loading_does_not_compute_a_sinusoidal_table_that_the_weights_hold(head, tmp_path, monkeypatch):
    folder = tiny.checkpoint(tmp_path, "distilbert", head, {"sinusoidal_pos_embds": True})
    tiny.edit_config(folder, sinusoidal_pos_embds=True)  # As earlier releases saved it.
    monkeypatch.delattr(transformers.models.distilbert.modeling_distilbert, "create_sinusoidal_embeddings")
    source = tiny.auto(head).from_config(transformers.AutoConfig.from_pretrained(folder))
    assert tiny.auto(head).from_pretrained(folder).state_dict().keys() == source.state_dict().keys()
