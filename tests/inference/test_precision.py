"""`optimize`. Nothing here depends on how long anything takes."""

import copy
import ctypes
import logging

import pytest
import tiny
import torch
from tiny import close, run

from longconvert.backends.cpu import build, library
from longconvert.backends.cpu.between import between
from longconvert.inference import int8, precision, quantizing
from longconvert.inference.int8 import Int8Linear
from longconvert.inference.precision import optimize

pytestmark = pytest.mark.skipif(not int8.runs_int8(torch.device("cpu")), reason="needs an x86 CPU")


def error(got, expected):
    return (got - expected).norm() / expected.norm()


def in_int8(model):
    return [name for name, module in model.named_modules() if isinstance(module, Int8Linear)]


@pytest.mark.parametrize(
    ("family", "name"),
    [("bert", "fp32"), ("bert", "bf16"), ("deberta-v2", "bf16"), *((family, "int8") for family in tiny.CONFIGS)],
)
def test_the_copy_is_close_and_the_model_untouched(family, name):
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family))).train(), tiny.batch([150, 60, 20])
    before = copy.deepcopy(model.state_dict())
    fast = optimize(model, name)
    assert (type(fast), fast.precision, fast.device, fast.training) == (type(model), name, model.device, False)
    assert bool(in_int8(fast)) == (name == "int8")
    assert not [layer for layer in in_int8(fast) if "_global" in layer]
    output = run(fast, inputs)
    assert output.dtype == torch.float32
    assert model.training and not in_int8(model) and not hasattr(model, "precision")
    close(model.state_dict(), before, 0)
    assert error(output, run(model.eval(), inputs)) < (1e-5 if name == "fp32" else 0.1)


@torch.no_grad()
@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        ("bert", "QuestionAnswering", {}),
        ("bert", "SequenceClassification", {}),
        ("roberta", "", {"attention": "bigbird", "block_size": 8}),
        *((family, "", {}) for family in ("distilbert", "albert", "mpnet", "deberta-v2/v3", "bart", "gpt2")),
    ],
)
def test_in_int8_a_sequence_depends_on_itself_alone(family, head, settings):
    """One level more or less in any layer would show as a difference of about 0.01."""
    fast = optimize(tiny.unlike(tiny.convert(tiny.source(family, head), **settings)), "int8")
    fast = fast.get_encoder() if fast.config.is_encoder_decoder else fast
    for left in (False, True):
        inputs = tiny.batch([200, 20, 131, 9, 200], left)
        together = fast(**inputs)[0]
        for output, ids, real in zip(together, inputs["input_ids"], inputs["attention_mask"] > 0, strict=True):
            close(output[real] if len(output) == len(real) else output, fast(ids[real][None])[0][0], 1e-5)


@pytest.mark.parametrize("head", tiny.HEADS)
@pytest.mark.parametrize("converted", [False, True])
def test_every_head_of_a_stock_or_converted_model(head, converted):
    model, inputs = tiny.source("bert", head), tiny.batch([30, 20])
    model = tiny.convert(model) if converted else model
    assert 0 < error(run(optimize(model, "int8"), inputs), run(model, inputs)) < 0.1


@pytest.mark.parametrize(("family", "head"), [("bart", "Seq2SeqLM"), ("gpt2", "CausalLM")])
@pytest.mark.parametrize("name", ["bf16", "int8"])
def test_generation_with_a_cache_equals_that_without(family, head, name):
    fast = optimize(tiny.convert(tiny.source(family, head)), name)
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    cached, plain = (fast.generate(**tiny.batch([90]), **options, use_cache=use) for use in (True, False))
    assert error(torch.stack(cached.logits), torch.stack(plain.logits)) < 0.05


@pytest.mark.parametrize("name", ["bf16", "int8"])
def test_embeddings_recorded_outputs_and_copies_work_and_saving_is_refused(name, tmp_path):
    model, inputs = tiny.convert(tiny.source("bert")), tiny.batch([90])
    fast = optimize(model, name)
    output = copy.deepcopy(fast)(
        inputs_embeds=model.get_input_embeddings()(inputs["input_ids"]), output_hidden_states=True
    )
    close(output.hidden_states[2][0], run(fast, inputs))
    with pytest.raises(ValueError, match="cannot be saved"):
        fast.save_pretrained(tmp_path)
    assert optimize(fast) is fast
    with pytest.raises(ValueError, match="already optimized"):
        optimize(fast, "fp32")


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 96), (100, 30)])
def test_a_token_is_exactly_the_same_beside_any_other(inputs, outputs):
    torch.manual_seed(0)
    weight, bias, tokens = torch.randn(outputs, inputs), torch.randn(outputs), torch.randn(700, inputs)
    layer = Int8Linear(weight, bias, tokens)
    tokens[1], tokens[2] = 1e4 * tokens[1], 0
    together = layer(tokens)
    assert torch.equal(together[:9], torch.stack([layer(token) for token in tokens[:9]]))
    assert error(together[2:], torch.nn.functional.linear(tokens[2:], weight, bias)) < 0.02


@pytest.mark.skipif(library.library() is None, reason="needs the compiled kernel")
@pytest.mark.parametrize("instruction_set", library.instruction_sets())
def test_the_pass_between_products_equals_torchs_steps(instruction_set, monkeypatch):
    monkeypatch.setattr(library, "library", lambda: ctypes.CDLL(build.library_path(instruction_set)))
    torch.manual_seed(0)
    sums, residual, output = 3 * torch.randn(3, 37, 48)
    weight_sums, bias, weight, norm_bias, narrowing, shift = torch.randn(6, 48)
    scaling, next_scaling, levels = torch.rand(37, 2), torch.empty(37, 2), torch.empty(37, 48, dtype=torch.uint8)
    sums[0] *= 1e4
    steps = {"scaling": scaling, "weight_sums": weight_sums, "bias": bias, "has_gelu": True, "output": output}
    expected = torch.nn.functional.gelu(sums * scaling[:, :1] + weight_sums * scaling[:, 1:] + bias)
    between(sums, **steps)
    close(output, expected, 3e-6)

    steps |= {"residual": residual, "norm_weight": weight, "norm_bias": norm_bias, "epsilon": 0.1}
    between(sums, **steps, levels=levels, next_scaling=next_scaling, narrowing=narrowing, shift=shift)
    close(output, torch.nn.functional.layer_norm(expected + residual, (48,), weight, norm_bias, 0.1), 1e-5)
    scale, minimum = next_scaling.split(1, dim=1)
    assert ((levels * scale + minimum - (output * narrowing + shift)).abs() <= 0.501 * scale).all()
    assert (levels.amin(1) == 0).all() and (levels.amax(1) == 255).all()


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_int8_is_the_same_without_the_compiled_code(family, monkeypatch):
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family))), tiny.batch([150, 20])
    fast = optimize(model, "int8")
    fused = [layer for layer in fast.modules() if "finish" in vars(layer)]
    assert len(fused) == (model.config.num_hidden_layers if library.library() else 0)
    expected = run(fast, inputs)
    monkeypatch.setattr(library, "library", lambda: None)
    model.set_attn_implementation("sdpa")
    assert error(run(optimize(model, "int8"), inputs), expected) < error(expected, run(model, inputs))


@pytest.mark.parametrize("count", [1, 3, 40])
def test_global_tokens_are_close_in_int8_whether_few_or_many(count):
    model, inputs = tiny.unlike(tiny.convert(tiny.source("bert"))), tiny.batch([150, 90])
    marked = {"global_attention_mask": (torch.arange(150) < torch.tensor([[count], [40]])).long()}
    fast = optimize(model, "int8")
    output = fast(**inputs, **marked)[0]
    assert error(output[0, :count], model(**inputs, **marked)[0][0, :count]) < 0.05
    close(output[:1], fast(**{name: rows[:1] for name, rows in (inputs | marked).items()})[0], 1e-5)


def test_an_int8_copy_that_was_cast_is_refused():
    with pytest.raises(ValueError, match="in float32"):
        optimize(tiny.convert(tiny.source("bert")), "int8").bfloat16()(**tiny.batch([50]))


def test_an_outlying_channel_does_not_use_up_the_levels():
    torch.manual_seed(0)
    weight, tokens = torch.randn(64, 64), torch.randn(200, 64)
    tokens[:, 5] += 300
    assert quantizing.relative_error(Int8Linear(weight, None, tokens)(tokens), tokens @ weight.T) < 0.02


SUMS = """
import torch
from longconvert.inference.int8 import Int8Linear
tokens = torch.ones(3, 256).index_fill(1, torch.tensor(0), 0)
print(round(Int8Linear(torch.ones(64, 256), None, tokens)(tokens).mean().item()))
"""


def test_sums_do_not_saturate_without_vnni(python):
    assert python(SUMS, alone=False, ONEDNN_MAX_CPU_ISA="AVX2").stdout.split() == ["255"]


def test_a_layer_that_int8_harms_stays_in_fp32(caplog):
    model = tiny.convert(tiny.source("bert"))
    layer = model.encoder.layer[0]
    layer.intermediate.dense.bias.data[0], layer.output.dense.weight.data[:, 0] = 1e4, 0
    with caplog.at_level(logging.INFO, "longconvert"):
        fast = optimize(model, "int8")
    assert len(in_int8(fast)) == 11 and "encoder.layer.0.output.dense" not in in_int8(fast)
    assert "1 of 12 layers stay in fp32" in caplog.text and "off" not in caplog.text
    kept, tokens = fast.encoder.layer[0].output.dense, torch.randn(300, 48)
    close(kept(tokens), layer.output.dense(tokens))
    assert torch.equal(kept(tokens[7:8]), kept(tokens)[7:8])


def test_a_precision_whose_output_is_off_is_refused_and_auto_takes_the_next(monkeypatch):
    model = tiny.convert(tiny.source("bert"))
    monkeypatch.setattr(precision, "time_linear_layers", lambda _: {"fp32": 1, "bf16": 0.5, "int8": 0.3})
    monkeypatch.setattr(precision, "fuse_steps", lambda copy: copy.encoder.layer[1].output.dense.scales.neg_())
    with pytest.raises(ValueError, match="off that in fp32"):
        optimize(model, "int8")
    assert optimize(model).precision == "bf16"
    monkeypatch.setattr(precision, "MODEL_LIMIT", 0)
    assert optimize(model).precision == "fp32"


def test_auto_chooses_among_what_torch_can_run(monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", None)
    monkeypatch.setattr(int8, "_has_int8_operators", int8._has_int8_operators.__wrapped__)
    model = tiny.convert(tiny.source("bert"))
    assert optimize(model).precision in ("fp32", "bf16")
    with pytest.raises(ValueError, match="quantized operators"):
        optimize(model, "int8")


def test_no_part_of_an_int8_copy_is_saved_without_its_linear_layers(tmp_path):
    fast = optimize(tiny.convert(tiny.source("bert", "QuestionAnswering")), "int8")
    for save in (fast.state_dict, fast.bert.encoder.state_dict, lambda: fast.base_model.save_pretrained(tmp_path)):
        with pytest.raises(ValueError, match="cannot be saved"):
            save()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["fp32", "int8"])
def test_a_copy_is_not_trained_and_no_change_to_it_reaches_the_original(name):
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"))
    before = copy.deepcopy(model.state_dict())
    fast = optimize(model, name).requires_grad_(True)
    with pytest.raises(ValueError, match="cannot be trained"):
        fast(**tiny.batch([50]))
    for parameter in fast.parameters():
        parameter.data.zero_()
    close(model.state_dict(), before, 0)


@pytest.mark.parametrize(
    ("bf16", "integers", "expected"), [(5, 0.4, "int8"), (0.3, 0.4, "bf16"), (5, 0.9, "fp32"), (5, 40, "fp32")]
)
def test_auto_takes_the_fastest_if_it_pays_and_says_which(bf16, integers, expected, monkeypatch, caplog):
    model = tiny.convert(tiny.source("bert"))
    assert list(precision.time_linear_layers(model)) == ["fp32", "bf16", "int8"]
    monkeypatch.setattr(precision, "time_linear_layers", lambda _: {"fp32": 1, "bf16": bf16, "int8": integers})
    with caplog.at_level(logging.INFO, "longconvert"):
        assert optimize(model).precision == expected
    assert f"Using {expected}" in caplog.text


def test_a_precision_that_cannot_run_is_refused():
    with pytest.raises(ValueError, match="one of auto, fp32, bf16, int8"):
        optimize(tiny.source(), "int4")
    with pytest.raises(ValueError, match="x86 CPU"):
        optimize(tiny.source().to("meta"), "int8")
