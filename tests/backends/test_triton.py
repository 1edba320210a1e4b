"""The Triton back end against the oracle: on a GPU if there is one, and otherwise in Triton's interpreter."""

import logging
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from peft import LoraConfig, get_peft_model
from test_attention import dense_attend, with_gradients
from tiny import close, run
from transformers import BertConfig

from longconvert import SparseSelfAttention
from longconvert.backends.registry import recording_backends
from longconvert.backends.triton import backend as triton_backend
from longconvert.modeling.attention.kernel import Kernel
from longconvert.modeling.attention.layout import Layout
from longconvert.modeling.attention.patterns import SlidingWindow
from longconvert.modeling.settings import Settings

triton_launch = pytest.importorskip("longconvert.backends.triton.launch")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BIGBIRD = {"attention": "bigbird", "random_blocks": 1, "random_bias": -2.0}
# The settings, each sequence's length, and every how many tokens one is global.
CASES = {
    "one token short of a block": ({}, [63], 0),
    "exactly a block": ({}, [64], 50),
    "one token into a block": ({}, [65], 64),
    "ragged": ({"window": 70}, [130, 1, 0, 40], 100),
    "many global tokens": ({}, [135, 20], 2),
    "only global tokens": ({}, [5], 1),
    "shared projections": ({"global_projections": False}, [70], 30),
    "short sequences": ({"dense_up_to": 80, "global_sharpness": 2}, [100, 75, 9], 60),
    "bigbird": (BIGBIRD | {"window": 2}, [270], 1000),
    "bigbird with small blocks": (BIGBIRD | {"block_size": 7, "sink_tokens": 2}, [100, 30], 0),
    "dilated": ({"dilation": 2, "window_shape": "sliding+dilated"}, [140], 100),
    "causal": ({"causal": True, "sink_tokens": 3}, [100], 40),
}


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """The kernels that ran. A test in which the back end fell back to SDPA would prove nothing."""
    names = []
    launch = triton_launch._launch

    def counted(function, *arguments):
        names.append(function.__name__)
        launch(function, *arguments)

    monkeypatch.setattr(triton_launch, "_launch", counted)
    return names


def module(heads=1, head_size=16, dropout=0.0, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": heads * head_size, "num_attention_heads": heads, "num_hidden_layers": 1}
    config = BertConfig(**sizes, attention_probs_dropout_prob=dropout, attn_implementation="triton")
    return SparseSelfAttention(config, **{"window": 12} | settings).to(DEVICE).eval()


def signed_mask(lengths, every):
    """The first sequence is padded on the right, and the others on the left."""
    mask = torch.full((len(lengths), max(lengths)), -1, device=DEVICE)
    for index, length in enumerate(lengths):
        start = max(lengths) - length if index else 0
        mask[index, start : start + length] = torch.arange(length) % every == 0 if every else 0
    return mask


def compare_with_oracle(attention, mask):
    hidden = torch.randn(*mask.shape, attention.config.hidden_size, device=DEVICE, requires_grad=True)
    expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
    close(with_gradients(attention, attention, hidden, mask), expected)


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_equal_the_oracles(name, launches):
    settings, lengths, every = CASES[name]
    compare_with_oracle(module(**settings), signed_mask(lengths, every))
    assert "backward_keys" in launches


def test_heads_with_their_own_patterns_and_a_hole(launches):
    mask = signed_mask([70], 30)
    mask[0, 20:25] = -1
    compare_with_oracle(module(heads=3, dilation=[[1, 2, 1]]), mask)
    assert "backward_keys" in launches


@pytest.mark.parametrize("head_size", [24, 64, 128])
def test_head_sizes(head_size, launches):
    compare_with_oracle(module(heads=2, head_size=head_size), signed_mask([40], 30))
    assert "backward_keys" in launches


# The interpreter has no bfloat16 arithmetic.
@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.cuda)])
@pytest.mark.parametrize("head_size", [16, *(pytest.param(size, marks=pytest.mark.cuda) for size in (32, 64, 128))])
def test_half_precision_under_autocast(dtype, head_size, launches):
    attention = module(head_size=head_size)
    mask = signed_mask([70, 30], 50)
    hidden = torch.randn(*mask.shape, head_size, device=DEVICE, requires_grad=True)
    expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
    with torch.autocast(DEVICE, dtype):
        results = with_gradients(attention, attention, hidden, mask)
    assert results[0].dtype == dtype and "backward_keys" in launches
    for got, wanted in zip(results[:2], expected, strict=False):
        assert (got - wanted).norm() < 0.02 * wanted.norm()


def test_dropout_is_the_same_forward_and_backward():
    """With one-hot values the output is the weights, which shows the mask that was drawn."""
    length, heads, rate = 100, 2, 0.3
    layout = Layout(torch.zeros(1, length, device=DEVICE), Settings())
    torch.manual_seed(0)
    query, key, value, upstream = torch.randn(4, length, heads, 128, device=DEVICE)
    table = triton_backend._local_table(layout, SlidingWindow(40), triton_launch.options_for(query).block)

    def attend(*states, seed=1):
        torch.manual_seed(seed)
        return triton_launch.attend_blocks(*states, table, Kernel(0.1, rate))

    one_hot = torch.eye(length, 128, device=DEVICE)[:, None].expand(-1, heads, -1)
    kept = attend(query, key, one_hot)[..., :length].transpose(0, 1) > 0
    window = torch.ones(length, length, dtype=torch.bool, device=DEVICE).triu(-40).tril(40)
    dropped = (~kept)[:, window].float()
    assert float(dropped.mean()) == pytest.approx(rate, abs=0.015)
    assert float((dropped[:, 1:] * dropped[:, :-1]).mean()) == pytest.approx(rate**2, abs=0.015)
    assert float((dropped[0] * dropped[1]).mean()) == pytest.approx(rate**2, abs=0.015)

    states = [tensor.requires_grad_() for tensor in (query, key, value)]
    scores = torch.einsum("qhd,khd->hqk", query, key).masked_fill(~window, -torch.inf) * 0.1
    expected = torch.einsum("hqk,khd->qhd", scores.softmax(-1) * kept / (1 - rate), value)
    output = attend(*states)
    close(output, expected)
    close(torch.autograd.grad(output, states, upstream), torch.autograd.grad(expected, states, upstream))
    assert not torch.equal(attend(*states, seed=2), output)


def small_model(backend, family="bert", head="TokenClassification", **config):
    sizes = {"hidden_size": 16, "num_attention_heads": 1} if family == "bert" else {}
    model = tiny.unlike(tiny.convert(tiny.source(family, head, **sizes | config)))
    model.set_attn_implementation(backend)
    return model.to(DEVICE)


def test_a_packed_batch_trains_as_on_sdpa_with_lora_and_checkpointing(launches):
    inputs = send_to_device(tiny.batch([60, 20]), DEVICE)
    inputs["labels"] = torch.where(inputs["attention_mask"] > 0, inputs["input_ids"] % 2, -100)
    losses = {}
    for backend in ("sdpa", "triton"):
        model = small_model(backend, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
        tiny.enable_checkpointing(model, reentrant=False)
        model = get_peft_model(model, LoraConfig(target_modules=["query", "value", "query_global", "value_global"]))
        optimizer = torch.optim.SGD(model.train().parameters(), lr=1.0)
        losses[backend] = []
        for _ in range(3):
            loss = model(**inputs).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses[backend].append(loss.item())
    close(losses["triton"], losses["sdpa"])
    assert losses["triton"][-1] < losses["triton"][0] and "backward_keys" in launches


@torch.no_grad()
def test_rotary_positions_and_a_fixed_window(launches):
    inputs = send_to_device(tiny.batch([50, 20]), DEVICE)
    sizes = {"hidden_size": 16, "num_attention_heads": 1}
    close(*(run(small_model(backend, "modernbert", "", **sizes), inputs) for backend in ("triton", "sdpa")))
    assert launches


def test_checkpointing_repeats_the_dropout():
    inputs = send_to_device(tiny.batch([40]), DEVICE)
    gradients = []
    for checkpointing in (False, True):
        model = small_model("triton", num_hidden_layers=1, attention_probs_dropout_prob=0.5).train()
        if checkpointing:
            tiny.enable_checkpointing(model, reentrant=False)
            triton_backend._agrees_with_sdpa.cache_clear()  # The first check, too, may fall inside a layer.
        torch.manual_seed(0)
        run(model, inputs).square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    close(*gradients)


@torch.no_grad()
def test_launches_do_not_grow_with_the_batch_or_the_length(launches):
    model = small_model("triton", num_hidden_layers=1)
    counts = []
    for lengths in ([40], [40], [130, 50, 10]):
        launches.clear()
        model(**send_to_device(tiny.batch(lengths), DEVICE))
        counts.append(len(launches))
    assert counts[1:] == [2, 2]


@pytest.mark.cuda
def test_a_new_length_compiles_nothing():
    attention = module(dropout=0.1).train()
    counts = []
    for lengths in ([100], [1], [256, 16], [1000, 333, 17]):
        mask = signed_mask(lengths, 50)
        attention(torch.randn(*mask.shape, 16, device=DEVICE), mask)[0].sum().backward()
        kernels = (triton_launch.kernels.forward, triton_launch.kernels.backward_keys)
        counts.append([len(kernel.device_caches[0][0]) for kernel in kernels])
    assert counts == counts[:1] * 4


@torch.no_grad()
@pytest.mark.parametrize(("family", "head"), [("mpnet", ""), ("t5", "Seq2SeqLM")])
def test_what_the_kernel_does_not_serve_runs_on_sdpa(family, head, launches):
    inputs = send_to_device(tiny.batch([60, 20]), DEVICE)
    if head:
        inputs["labels"] = inputs["input_ids"][:, :5].contiguous()
    outputs = [small_model(backend, family, head)(**inputs)[0] for backend in ("triton", "sdpa")]
    close(*outputs)
    assert not launches


@pytest.mark.parametrize("fault", [{"scale": 1.0}, {"dropout": 0.2}, {"random_bias": 0.0}, "broken"], ids=str)
def test_a_kernel_that_fails_its_first_check_is_not_used(fault, monkeypatch, caplog):
    attention = module(dropout=1e-9 * ("dropout" in fault), **BIGBIRD if "random_bias" in fault else {}).train()
    attend = triton_launch.attend_blocks

    def faulty(query, key, value, table, kernel, seeds=None):
        if fault == "broken":
            raise RuntimeError("Failed to find C compiler")
        return attend(query, key, value, table, replace(kernel, **fault), seeds)

    monkeypatch.setattr(triton_launch, "attend_blocks", faulty)
    monkeypatch.setattr(triton_backend, "_agrees_with_sdpa", triton_backend._agrees_with_sdpa.__wrapped__)
    with caplog.at_level(logging.WARNING, "longconvert"), recording_backends(attention) as names:
        compare_with_oracle(attention, signed_mask([40], 30))
    assert "attention uses SDPA" in caplog.text and names == {"sdpa"}


def test_the_kernel_is_chosen_by_name_and_its_absence_names_the_extra(qa_model, monkeypatch):
    load = tiny.auto("QuestionAnswering").from_pretrained
    assert load(qa_model).config._attn_implementation != "triton"
    assert load(qa_model, attn_implementation="triton").bert.config._attn_implementation == "triton"
    monkeypatch.setattr("longconvert.backends.registry.find_spec", lambda name: None)
    with pytest.raises(ImportError, match="`triton` extra"):
        load(qa_model, attn_implementation="triton")


@pytest.mark.parametrize(
    "cases",
    [
        ["--dtypes", "fp16", "--head-sizes", "64", "--kernels", "backward_keys"],  # The kernel that needs the most.
        pytest.param([], marks=pytest.mark.slow),
    ],
    ids=["usual", "all"],
)
def test_each_gpu_has_the_shared_memory_and_the_registers(cases):
    script = Path(__file__).parents[2] / "scripts" / "kernel_resources.py"
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script, *cases], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"sm_{capability}" in done.stdout for capability in (75, 80, 86, 90))
