"""The products on oneDNN, as an AMD processor gets them, whatever this one is."""

import copy

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from tiny import close, run
from torch import nn

from longconvert.backends import products

pytestmark = pytest.mark.skipif(not products.has_onednn(), reason="needs torch's oneDNN")


@pytest.fixture
def calls(monkeypatch):
    """The shapes of the weights that oneDNN multiplied by."""
    shapes, multiply = [], products.onednn_linear

    def counted(hidden, weight, bias):
        shapes.append(tuple(weight.shape))
        return multiply(hidden, weight, bias)

    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "onednn_linear", counted)
    return shapes


@pytest.mark.parametrize(
    ("name", "sse4a", "expected"),
    [("AMD EPYC 9B14", True, True), ("AMD Ryzen 7", False, True), ("", True, True), ("Intel Xeon", False, False)],
)
def test_the_library_follows_the_processors_maker(name, sse4a, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, "sse4a": sse4a})
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    assert products.prefers_onednn.__wrapped__() == expected


@pytest.mark.parametrize("shape", [(40, 24), (2, 33, 1100), (3, 4, 5, 7)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_product_and_its_first_and_second_gradients_are_torchs(shape, has_bias, calls):
    torch.manual_seed(0)
    inputs = [torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))), torch.randn(20, shape[-1]) / 30]
    inputs = [tensor.requires_grad_() for tensor in inputs + [torch.randn(20)] * has_bias]
    results = []
    for linear in (products.linear, nn.functional.linear):
        output = linear(*inputs).mul_(0.5)
        gradients = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
        results.append([output, *gradients, *torch.autograd.grad(gradients[0].square().sum(), inputs)])
    close(*results)
    assert len(calls) >= 3


@pytest.mark.parametrize(("family", "head"), [("bert", "MaskedLM"), ("modernbert", ""), ("bart", "Seq2SeqLM")])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_model_with_adapters_trains_as_on_torchs_library(family, head, checkpointing, calls, monkeypatch):
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family, head))), tiny.batch([150, 20])
    if checkpointing:
        tiny.enable_checkpointing(model, reentrant=False)
    get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).requires_grad_().train()

    def gradients():
        torch.manual_seed(0)
        return torch.autograd.grad(run(model, inputs).sin().mean(), list(model.parameters()), materialize_grads=True)

    got = gradients()
    assert calls
    monkeypatch.setattr(products, "prefers_onednn", lambda: False)
    close(got, gradients())


def test_layers_stay_plain_for_quantizers_hooks_copies_and_the_compiler(calls):
    source, inputs = tiny.source("bert"), tiny.batch([90, 30])
    model = copy.deepcopy(tiny.convert(source))
    assert all(type(module) is nn.Linear for module in model.modules() if isinstance(module, nn.Linear))
    calls.clear()
    run(source, tiny.batch([30]))
    assert not calls  # Nothing is changed for other models.

    expected = run(model, inputs)
    assert type(expected) is torch.Tensor and len(calls) >= 6 * model.config.num_hidden_layers
    layer, seen = model.encoder.layer[0].intermediate.dense, []
    close(torch.compile(layer, backend="aot_eager", fullgraph=True)(expected), layer(expected))
    layer.register_forward_hook(lambda _, given, output: seen.append((given[0].detach(), output)))
    close(run(model, inputs), expected)
    [(given, output)] = seen
    assert type(given) is type(output) is torch.Tensor
    close(output, nn.functional.linear(given, layer.weight, layer.bias))


def test_recomputing_for_the_backward_pass_skips_the_last_product(calls):
    layer = nn.Linear(8, 20)
    products.use_fastest_products(layer)
    hidden = torch.randn(30, 8, requires_grad=True)
    torch.utils.checkpoint.checkpoint(lambda states: layer(states.sin()), hidden, use_reentrant=False).sum().backward()
    assert calls.count((20, 8)) == 1


def test_other_types_autocast_and_torch_func_keep_torchs_product(calls):
    layer, hidden = nn.Linear(8, 20), torch.randn(30, 8)
    products.use_fastest_products(layer)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(hidden).dtype == torch.bfloat16
    close(torch.func.grad(lambda states: layer(states).sum())(hidden), layer.weight.sum(0).expand(30, -1))
    assert layer.double()(hidden.double()).dtype == torch.float64
    assert not calls
