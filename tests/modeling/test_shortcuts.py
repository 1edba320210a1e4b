"""Work that is left out: padding, a classifier's last layer, and reads from the device."""

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_attention import dense_attend, module, with_gradients
from tiny import close, run
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from longconvert.modeling.attention import packing
from longconvert.modeling.attention.self_attention import SparseSelfAttention


def products(model, inputs):
    """The arithmetic of the linear layers, forward and, where there are gradients, backward."""
    with FlopCounterMode(display=False) as counter:
        output = run(model, inputs)
        if output.requires_grad:
            output.sum().backward()
    counts = counter.get_flop_counts()["Global"]
    return sum(counts.get(kind, 0) for kind in (torch.ops.aten.addmm, torch.ops.aten.mm))


@pytest.mark.parametrize("family", ["bert", "distilbert", "albert", "mpnet", "deberta-v2/v3"])
def test_a_padded_batch_costs_no_more_than_its_sequences_alone(family):
    model, lengths = tiny.convert(tiny.source(family)).train(), [200, 50, 25, 12]
    assert products(model, tiny.batch(lengths)) < 1.15 * sum(
        products(model, tiny.batch([length])) for length in lengths
    )


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
@pytest.mark.parametrize("one_part", [False, True])
def test_packing_changes_nothing_and_yields_to_a_hook(family, one_part, monkeypatch):
    monkeypatch.setattr(packing, "is_deepspeed_zero3_enabled", lambda: one_part)  # One part, as on an accelerator.
    model, inputs = tiny.unlike(tiny.convert(tiny.source(family))), tiny.batch([20, 150, 9, 60, 70], left=True)
    inputs["attention_mask"][1, 40:45] = inputs["attention_mask"][3] = inputs["attention_mask"][4, -7:] = 0
    shapes, output = [], model(**inputs)[0]
    assert not output[:, 1:][inputs["attention_mask"][:, 1:] == 0].any()
    model.encoder.layer[1].output.register_forward_hook(lambda *call: shapes.append(call[2].shape))
    close(model(**inputs)[0], output, 1e-5)
    assert shapes == [(5, 150, 32)]


def test_an_answer_never_lies_in_the_padding():
    inputs = tiny.batch([90, 20])
    output = tiny.convert(tiny.source("bert", "QuestionAnswering"))(**inputs)
    assert output.start_logits[1, 20:].max() < output.start_logits[1, :20].min()


@given(
    lengths=st.lists(st.integers(41, 300), min_size=1, max_size=2),
    window=st.sampled_from([2, 30, 64, 80]),
    every=st.sampled_from([3, 50, 1000]),
    left=st.booleans(),
)
def test_a_plain_window_equals_the_oracle(lengths, window, every, left):
    attention, real = module(window=window), tiny.batch(lengths, left)["attention_mask"] > 0
    mask = torch.where(real, (torch.arange(max(lengths)) % every == 2).long() * (every < 1000), -1)
    hidden = (2 * torch.randn(*mask.shape, 32)).requires_grad_()
    expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
    close(with_gradients(attention, attention, hidden, mask), expected)
    with torch.no_grad():
        close(attention(hidden, mask)[0], expected[0])


@pytest.mark.parametrize("training", [False, True])
def test_no_tensor_is_made_on_the_default_device(training):
    model, inputs = tiny.convert(tiny.source("bert")).train(training), tiny.batch([150, 60])
    with torch.set_grad_enabled(training):
        torch.manual_seed(0)
        expected = run(model, inputs)
        torch.manual_seed(0)
        with torch.device("meta"):
            output = run(model, inputs)
    close(output, expected)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra"])
@pytest.mark.parametrize(
    "settings", [{}, {"global_projections": False}, {"global_tokens": "none"}, {"global_sharpness": [1.5, 4]}]
)
def test_a_classifiers_last_layer_computes_only_first_tokens_that_are_global(family, settings):
    model = tiny.unlike(tiny.convert(tiny.source(family, "SequenceClassification"), **settings))
    inputs = tiny.batch([150, 20, 70], left=True)
    expected = run(model, inputs)
    with torch.no_grad():
        close(run(model, inputs), expected, 1e-5)
        share = products(model, inputs) / products(model.train(), inputs)
    assert (share < 0.65) == ("global_tokens" not in settings)


class Reads(TorchDispatchMode):
    """Counts the operations, and those of them that on an accelerator would wait for it."""

    WAITING = ("_local_scalar_dense", "nonzero.", "equal", "unique", "masked_select", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.operations = self.reads = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        by_flags = "aten.index" in str(function) and isinstance(args[1], list | tuple)
        by_flags = by_flags and any(index is not None and index.dtype == torch.bool for index in args[1])
        self.reads += by_flags or any(name in str(function) for name in self.WAITING)
        self.operations += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "settings",
    [{}, {"attention": "bigbird"}, {"attention": "bigbird", "block_size": 1}, {"dilation": [[1, 2, 2, 1]] * 6}],
)
def test_only_the_first_layer_reads_from_the_device(settings, monkeypatch):
    model = tiny.convert(tiny.source(num_hidden_layers=6), max_length=600, **settings)
    counter, inside, attend, tolist = Reads(), [], SparseSelfAttention.attend, torch.Tensor.tolist

    def counted_tolist(tensor):
        counter.reads += 1
        return tolist(tensor)

    def counted_attend(*inputs, **options):
        before = counter.reads
        output = attend(*inputs, **options)
        inside.append(counter.reads - before)
        return output

    monkeypatch.setattr(torch.Tensor, "tolist", counted_tolist)
    monkeypatch.setattr(SparseSelfAttention, "forward", counted_attend)
    with counter:
        model(**tiny.batch([600, 300, 20]))
    assert counter.reads and inside[1:] == [0] * 5


def test_bigbird_plans_all_its_layers_at_once():
    def counts(layers, **settings):
        model = tiny.convert(tiny.source(num_hidden_layers=layers), max_length=600, **settings)
        with Reads() as counter:
            model(tiny.batch([600])["input_ids"])
        return counter

    few, many = counts(2, attention="bigbird"), counts(4, attention="bigbird")
    assert many.reads == few.reads
    assert many.operations - few.operations < 1.5 * (counts(4).operations - counts(2).operations)
