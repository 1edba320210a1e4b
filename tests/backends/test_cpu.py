"""The `cpu` back end against the oracle, on each instruction set that this machine has."""

import ctypes
from subprocess import CalledProcessError

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from test_attention import dense_attend, masks, module, with_gradients
from tiny import close, run

from longconvert import SparseSelfAttention
from longconvert.backends.cpu import build, launch, layer_end, library
from longconvert.backends.cpu.ranges import make_ranges
from longconvert.backends.registry import recording_backends
from longconvert.modeling.attention.kernel import Kernel
from longconvert.modeling.attention.layout import make_layout
from longconvert.modeling.attention.patterns import SlidingWindow
from longconvert.modeling.settings import Settings

BIGBIRD = {"attention": "bigbird", "block_size": 32, "random_blocks": 2, "random_bias": -2.0}
PATTERNS = {
    "sliding": {},
    "short sequences": {"dense_up_to": 70, "global_sharpness": 1.7},
    "shared projections": {"dense_up_to": 70, "global_sharpness": 2, "global_projections": False},
    "blocks with sinks": {"window_shape": "blocks", "sink_tokens": 9},
    "bigbird": BIGBIRD | {"dense_up_to": 20},
    "bigbird with sinks": BIGBIRD | {"sink_tokens": 40},
    "causal": {"causal": True, "sink_tokens": 3},
    "full": {"attention": "full"},
}
needs_kernel = pytest.mark.skipif(library.library() is None, reason="needs the compiled kernel")


@pytest.fixture(params=library.instruction_sets(), scope="class")
def instruction_set(request):
    loaded = ctypes.CDLL(build.library_path(request.param))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "library", lambda: loaded)
        yield


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def compare_with_oracle(attention, mask):
    hidden = (2 * torch.randn(*mask.shape, attention.config.hidden_size)).requires_grad_()
    expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
    with recording_backends(attention) as names:
        close(with_gradients(attention, attention, hidden, mask), expected)
        with torch.no_grad():
            close(attention(hidden, mask)[0], expected[0])
    assert names == {"cpu"}


def attend_window(states, lengths, reach, dropout=0.0, rounds=False):
    """The kernel alone, on (3, sequences * longest, heads, head size)."""
    mask = tiny.batch(lengths)["attention_mask"] - 1
    ranges = make_ranges(make_layout(mask, Settings()), SlidingWindow(reach), True)
    return launch.attend_ranges(*states, states[0][:0].detach(), ranges, Kernel(0.2, dropout), rounds)


@pytest.mark.usefixtures("instruction_set")
class TestEachInstructionSet:
    @pytest.mark.parametrize("name", PATTERNS)
    @settings(max_examples=5)
    @given(mask=masks(), window=st.sampled_from([2, 16, 70, 500]), head_size=st.sampled_from([8, 32, 48, 64]))
    def test_outputs_and_gradients_equal_the_oracles(self, name, mask, window, head_size):
        compare_with_oracle(module(backend="cpu", size=4 * head_size, window=window, **PATTERNS[name]), mask)

    @pytest.mark.parametrize("name", ["sliding", "bigbird with sinks"])
    @pytest.mark.parametrize("lengths", [[1, 7, 8, 9], [31, 32, 33], [63, 64, 65], [257, 256, 0]])
    def test_lengths_at_the_edges_of_groups_tiles_and_steps(self, name, lengths):
        mask = torch.full((len(lengths), max(lengths)), -1)
        for row, length in zip(mask, lengths, strict=True):
            row[:length] = torch.arange(length) % 100 == 5
        compare_with_oracle(module(backend="cpu", size=128, window=64, **PATTERNS[name]), mask)

    def test_dropout_is_the_same_forward_and_backward(self):
        """With one-hot values the output is the weights, which shows the mask that was drawn."""
        length, heads, rate = 100, 2, 0.3
        torch.manual_seed(0)
        *states, upstream = torch.randn(4, length, heads, 112)

        def attend(*states, seed=1):
            torch.manual_seed(seed)
            return attend_window(states, [length], 40, rate)

        one_hot = torch.eye(length, 112)[:, None].expand(-1, heads, -1)
        kept = attend(*states[:2], one_hot)[..., :length].transpose(0, 1) > 0
        window = torch.ones(length, length, dtype=torch.bool).triu(-40).tril(40)
        dropped = (~kept)[:, window].float()
        assert float(dropped.mean()) == pytest.approx(rate, abs=0.015)
        assert float((dropped[:, 1:] * dropped[:, :-1]).mean()) == pytest.approx(rate**2, abs=0.015)
        assert float((dropped[0] * dropped[1]).mean()) == pytest.approx(rate**2, abs=0.015)

        query, key, value = (tensor.requires_grad_() for tensor in states)
        scores = torch.einsum("qhd,khd->hqk", query, key).masked_fill(~window, -torch.inf) * 0.2
        expected = torch.einsum("hqk,khd->qhd", scores.softmax(-1) * kept / (1 - rate), value)
        output = attend(*states)
        close(output, expected)
        close(torch.autograd.grad(output, states, upstream), torch.autograd.grad(expected, states, upstream))
        assert not torch.equal(attend(*states, seed=2), output)

    @pytest.mark.parametrize("head_size", [32, 64])
    def test_bfloat16_is_float32_on_the_same_numbers(self, head_size):
        torch.manual_seed(0)
        *states, upstream = torch.randn(4, 300, 2, head_size).bfloat16()
        results = []
        for dtype in (torch.bfloat16, torch.float32):
            inputs = [tensor.to(dtype).requires_grad_() for tensor in states]
            torch.manual_seed(1)
            output = attend_window(inputs, [150, 70], 30, dropout=0.1, rounds=dtype == torch.bfloat16)
            results.append([output, *torch.autograd.grad(output, inputs, upstream.to(dtype))])
        for got, expected in zip(*results, strict=True):
            assert got.dtype == torch.bfloat16 and (got - expected).norm() < 0.005 * expected.norm()

    @pytest.mark.parametrize("head_size", [16, 32, 64, 128])
    @pytest.mark.parametrize("extreme", [False, True])
    def test_products_in_integers_are_close_and_never_overflow(self, head_size, extreme):
        torch.manual_seed(0)
        states = torch.ones(3, 600, 2, head_size) if extreme else torch.randn(3, 600, 2, head_size)
        states[2, 5] *= 1 if extreme else 10
        states[:, 300:340] = 0
        got, expected = (attend_window(states, [300, 77], 100, rounds=rounds) for rounds in (True, False))
        assert (got - expected).norm() < 2e-3 * expected.norm() and (extreme or not torch.equal(got, expected))

    def test_no_bit_of_a_sequence_depends_on_its_batch_or_on_the_threads(self, threads):
        torch.manual_seed(0)
        states = torch.randn(3, 2 * 900, 1, 32)
        states[:, :900] = torch.nan
        alone = states[:, 900:1700].clone().requires_grad_()
        threads(1)
        expected = attend_window(alone, [800], 50)
        threads(3)  # More than there are heads, so each takes a part of the sequence.
        assert torch.equal(attend_window(states, [900, 800], 50)[900:1700], expected)
        in_parts = attend_window(alone, [800], 50)
        assert torch.equal(in_parts, expected)
        close(*(torch.autograd.grad(output.square().sum(), alone) for output in (in_parts, expected)), 1e-5)

    def test_scores_in_the_thousands_do_not_overflow(self):
        torch.manual_seed(0)
        query, key, value = states = torch.randn(3, 90, 1, 32) * torch.tensor([40, 40, 1])[:, None, None, None]
        expected = (query[:, 0].double() @ key[:, 0].double().T * 0.2).softmax(-1) @ value[:, 0].double()
        close(attend_window(states, [90], 90)[:, 0], expected.float(), 1e-3)


@needs_kernel
@pytest.mark.parametrize("family", ["bert", "modernbert", "gpt2"])
def test_a_ragged_batch_trains_as_on_sdpa(family):
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family))), tiny.batch([150, 20, 9, 70], left=True)
    results = []
    for backend in ("cpu", "sdpa"):
        model.set_attn_implementation(backend)
        with recording_backends(model) as names:
            output = run(model, inputs)
        weights = list(model.parameters())
        results.append([output, *torch.autograd.grad(output.sin().sum(), weights, materialize_grads=True)])
        assert names == {backend}
    close(*results)


@needs_kernel
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(reentrant):
    gradients = []
    for checkpointing in (False, True):
        model = tiny.convert(tiny.source("bert", attention_probs_dropout_prob=0.5)).train()
        if checkpointing:
            tiny.enable_checkpointing(model, reentrant=reentrant)
        torch.manual_seed(0)
        run(model, tiny.batch([140, 20])).sin().sum().backward()
        gradients.append([parameter.grad for parameter in model.encoder.parameters()])
    close(*gradients)


@needs_kernel
@pytest.mark.parametrize(
    ("changes", "dtype"),
    [({"dilation": 2}, torch.float32), ({"attention": "bigbird", "block_size": 1}, torch.float32), ({}, torch.float64)],
)
def test_what_the_kernel_does_not_serve_runs_on_sdpa(changes, dtype):
    attention, hidden = module(backend="cpu", **changes).to(dtype), torch.randn(1, 70, 32, dtype=dtype)
    with recording_backends(attention) as names:
        output = attention(hidden)[0]
    assert names == {"sdpa"}
    close(output, dense_attend(attention, hidden)[0])


@needs_kernel
@pytest.mark.parametrize("family", ["bert", "distilbert"])
@pytest.mark.parametrize("change", [None, "adapter", "dropout", "activation"])
def test_inference_fuses_the_end_of_a_layer_that_nobody_has_changed(family, change, monkeypatch):
    activation = {"activation" if family == "distilbert" else "hidden_act": "relu"} if change == "activation" else {}
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family, **activation))), tiny.batch([150, 20])
    for name, weight in model.named_parameters():
        weight.data += 0.1 * torch.randn_like(weight) * ("bias" in name or "norm" in name.lower())
    if change == "adapter":
        get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    if change == "dropout":
        for part in model.modules():
            part.training = isinstance(part, torch.nn.Dropout)
    passes, between = [], layer_end.between
    monkeypatch.setattr(layer_end, "between", lambda *states, **steps: passes.append(between(*states, **steps)))
    torch.manual_seed(0)
    expected = run(model, inputs)
    torch.manual_seed(0)
    with torch.no_grad():
        close(run(model, inputs), expected, 1e-5)
    assert len(passes) == (0 if change else 3 * model.config.num_hidden_layers)


@needs_kernel
def test_a_stock_model_with_our_attention_takes_the_kernel_by_name():
    model, inputs = tiny.source("roberta"), tiny.batch([30, 20])
    expected = run(model, inputs)
    model.set_attn_implementation("cpu")
    for layer in model.encoder.layer:
        sparse = SparseSelfAttention(model.config, window=100, global_projections=False).eval()
        sparse.load_state_dict(layer.attention.self.state_dict())
        layer.attention.self = sparse
    with recording_backends(model) as names:
        output = model(inputs["input_ids"], (inputs["attention_mask"] - 1)[:, None, None])[0]
    close(output[inputs["attention_mask"] > 0], expected)
    assert names == {"cpu"}


@needs_kernel
def test_the_kernel_is_the_default_and_without_it_sdpa_is(qa_model, monkeypatch):
    load = tiny.auto("QuestionAnswering").from_pretrained
    assert load(qa_model).config._attn_implementation == "cpu"
    assert load(qa_model, attn_implementation="sdpa").config._attn_implementation == "sdpa"
    monkeypatch.setattr(library, "library", lambda: None)
    assert load(qa_model).config._attn_implementation == "sdpa"
    with pytest.raises(ImportError, match="C compiler"):
        load(qa_model, attn_implementation="cpu")


@pytest.mark.parametrize(("compiler", "error"), [("no-such-compiler", OSError), ("false", CalledProcessError)])
def test_a_build_that_fails_raises_what_the_install_catches(compiler, error, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(build, "INSTRUCTION_SETS", {"any": ()})
    with pytest.raises(error):
        build.build(tmp_path)


def test_a_library_of_other_source_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    (tmp_path / "attention.c").write_text("// Changed.")
    assert library.instruction_sets() == []
