"""Masks, lengths, and what it means to be a Longformer."""

import random

import numpy as np
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from test_attention import PATTERNS
from tiny import close, run
from torch.utils._python_dispatch import TorchDispatchMode

import longconvert


@given(
    lengths=st.lists(st.integers(33, 150), min_size=1, max_size=3),
    windows=st.lists(st.sampled_from([4, 16, 64]), min_size=2, max_size=2),
    left=st.booleans(),
    share=st.sampled_from([0, 0.03, 0.2]),
)
def test_longformer_means_longformer(lengths, windows, left, share):
    ours = tiny.unlike(tiny.convert(tiny.source(), window=windows, skip_late_rows=False))
    config = tiny.source("longformer", attention_window=windows, max_position_embeddings=202, type_vocab_size=1).config
    stock = transformers.LongformerModel(config).eval()
    stock.load_state_dict(ours.state_dict())
    inputs = tiny.batch(lengths, left)
    chance = torch.rand(inputs["input_ids"].shape, generator=torch.Generator().manual_seed(3))
    inputs["global_attention_mask"] = (chance < share).long()
    results = []
    for model in (ours, stock):
        output = run(model, inputs)
        named = dict(model.named_parameters())
        gradients = torch.autograd.grad(output.sin().mean(0).sum(), list(named.values()), materialize_grads=True)
        results.append((output, dict(zip(named, gradients, strict=True))))
    close(*results)


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, torch.Tensor):
                self.elements = max(self.elements, tensor.numel())
        return result


@pytest.mark.parametrize(
    ("family", "settings"),
    [(family, {}) for family in tiny.CONFIGS]
    + [("bert", PATTERNS[name]) for name in PATTERNS if "full" not in name and "dilation" not in PATTERNS[name]]
    + [("bert", {"window_shape": "sliding+dilated", "dilation": 4})],
)
def test_no_tensor_is_tokens_by_tokens(family, settings):
    model = tiny.convert(tiny.source(family), max_length=4000, **settings).train()
    with Largest() as largest:
        run(model, tiny.batch([4000, 20])).sum().backward()
    assert largest.elements < 4000**2 / 4


def test_lengths_around_the_window_and_the_limit(tmp_path):
    model = tiny.convert(tiny.source("bert"), max_length=4100, window=64)
    model.save_pretrained(tmp_path)
    reloaded = transformers.AutoModel.from_pretrained(tmp_path)
    for length in (1, 63, 65, 4099, 4100):
        output = run(model, tiny.batch([length]))
        assert output.shape == (length, 32)
        close(run(reloaded, tiny.batch([length])), output, 1e-6)
    with pytest.raises(ValueError, match=r"4101 tokens.*4100"):
        run(model, tiny.batch([4101]))
    padded = {name: torch.nn.functional.pad(value, (0, 60)) for name, value in tiny.batch([4100]).items()}
    close(run(model, padded), output)


@pytest.mark.parametrize("settings", [{}, {"attention": "bigbird", "block_size": 4}])
def test_calls_leave_no_trace_and_train_mode_is_eval_mode(settings):
    model = tiny.convert(tiny.source(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0), **settings)

    def state():
        return (
            model.config.to_dict(),
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )

    before = state()
    first = run(model, tiny.batch([150]))
    run(model, tiny.batch([10]))
    assert torch.equal(run(model, tiny.batch([150])), first)
    close(run(model.train(), tiny.batch([150])), first, 1e-6)
    assert state() == before


def test_the_three_kinds_of_mask_agree():
    model = tiny.unlike(tiny.convert(tiny.source()))
    inputs = tiny.batch([80, 50])
    ids, mask = inputs.values()
    marked = torch.zeros_like(mask)
    marked[:, [3, 40, 70]] = 1  # The last is padding in the second row, and stays so.
    expected = model(ids, mask, global_attention_mask=marked)[0]
    close(model(ids, mask * (1 + marked))[0], expected, 0)
    close(model(ids, (mask * (1 + marked) - 1)[:, None, None] * 10_000.0)[0], expected, 0)
    none = model(ids, mask, global_attention_mask=0 * marked)[0]
    close(model(ids, (mask - 1)[:, None, None])[0], none, 0)
    assert not torch.allclose(model(ids, mask)[0], none, atol=1e-3)
    with pytest.raises(ValueError, match=r"mask\[:, None, None, :\]"):
        model(ids, mask - 1)
    for wrong in (mask * 3, mask[:, :-1], mask[:, None, None].bool()):
        with pytest.raises(ValueError, match="attention_mask"):
            model(ids, wrong)


def global_columns(model, ids, **masks):
    ids = torch.tensor([ids])
    given = ids[None] if type(model).__name__.endswith("Choice") else ids
    maps = model(given, (given != 1).long(), output_attentions=True, **masks).attentions[0][0, 0]
    return ((maps > 0).sum(1) == (ids != 1).sum()).nonzero()[:, 0].tolist()


TEXT = [9] * 50


@pytest.mark.parametrize("head", ["QuestionAnswering", "MultipleChoice"])
@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([0, 7, 8, 2, *TEXT, 2], [0, 1, 2, 54]),
        ([0, 7, 8, 2, 2, *TEXT, 2, 1, 1], [0, 1, 2, 55]),
        ([1, 1, 0, 7, 2, *TEXT, 2, *TEXT, 2], [2, 3, 106]),
        ([0, *TEXT, 2], [0, 51]),
        ([0, *[7] * 140, 2, *TEXT, 2], [*range(128), 192]),
    ],
)
def test_the_question_and_the_ends_are_global(head, ids, expected):
    model = tiny.convert(tiny.source("bert", head))
    assert global_columns(model, ids) == expected


@pytest.mark.parametrize(
    ("rule", "expected"), [("auto", [0, 54]), ("none", []), ("first", [0]), ("question", [0, 1, 2, 54])]
)
def test_default_global_tokens(rule, expected):
    model = tiny.convert(tiny.source("bert", "TokenClassification"), global_tokens=rule)
    assert global_columns(model, [0, 7, 8, 2, *TEXT, 2]) == expected


@pytest.mark.parametrize(
    ("ids", "settings", "expected"),
    [
        ([0, 7, 8, 2, *TEXT, 2], {}, [0, 1, 2, 54]),
        ([0, *TEXT, 2, 2, 7, 8, 2, 1], {}, [0, 53, 54, 55]),
        ([0, *TEXT, 2], {}, [0, 51]),
        ([0, 7, 8, 2, *TEXT, 2], {"global_pairs": False}, [0, 54]),
    ],
)
def test_a_classifier_makes_the_shorter_text_of_a_pair_global(ids, settings, expected):
    assert global_columns(tiny.convert(tiny.source("bert", "SequenceClassification"), **settings), ids) == expected


@pytest.mark.parametrize("family", ["bert", "mpnet", "deberta-v2"])
@pytest.mark.parametrize("head", tiny.HEADS[1:])
def test_an_empty_global_mask_reaches_the_layers_under_every_head(family, head):
    empty = torch.zeros(*[1] * (head == "MultipleChoice"), 1, 55, dtype=torch.long)
    model = tiny.convert(tiny.source(family, head))
    assert global_columns(model, [0, 7, 8, 2, *TEXT, 2], global_attention_mask=empty) == []


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_without_a_tokenizer_the_separator_comes_from_the_config(family):
    source = tiny.source(family, "QuestionAnswering")
    model = longconvert.convert_model(source, max_length=200, window=16)
    close(run(model, tiny.batch([150])), run(tiny.convert(source), tiny.batch([150])))


def test_without_a_separator_a_qa_head_uses_the_ends():
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"))
    model.config.longconvert["separator_id"] = None
    assert global_columns(model, [0, 7, 8, 2, *TEXT, 2]) == [0, 54]


def test_the_qa_loss_sums_occurrences_and_leaves_padding_out():
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"))
    inputs = tiny.batch([60])
    padded = {name: torch.nn.functional.pad(value, (0, 30)) for name, value in inputs.items()}
    places = torch.tensor([[10, 20, 20, -100]])
    output = model(**padded, start_positions=places, end_positions=places + (places > 0))
    start = output.start_logits[0, :60].softmax(0)
    end = output.end_logits[0, :60].softmax(0)
    close(output.loss, -((start[10] + start[20]).log() + (end[11] + end[21]).log()) / 2)
    source = tiny.source("bert", "QuestionAnswering")
    one = {"start_positions": places[:, 0], "end_positions": places[:, 1]}
    close(model(**tiny.batch([30]), **one, return_dict=False)[0], source(**tiny.batch([30]), **one).loss)


def test_one_step_parts_the_global_projections_from_the_local_ones():
    model = tiny.convert(tiny.source())
    attention = model.encoder.layer[0].attention.self
    pairs = [
        (getattr(attention, n).weight, getattr(attention, f"{n}_global").weight) for n in ("query", "key", "value")
    ]
    assert all(torch.equal(*pair) and pair[0].data_ptr() != pair[1].data_ptr() for pair in pairs)
    run(model, tiny.batch([100])).sin().sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert all(pair[1].grad.any() and not torch.equal(*pair) for pair in pairs)


def test_fill_mask(mlm_model):
    fill, source = (transformers.pipeline("fill-mask", str(mlm_model.with_name(name))) for name in ("long", "source"))
    assert fill("river <mask> hill")[0]["token"] == source("river <mask> hill")[0]["token"]
    assert len(fill(tiny.text(50) + " <mask>")) == 5


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_model_gives_the_same_values(backend):
    model = tiny.convert(tiny.source("roberta", "QuestionAnswering", num_hidden_layers=1))
    compiled = torch.compile(model, dynamic=True, backend=backend)
    with torch.no_grad():
        for lengths in ([120, 40], [90, 20]):
            close(run(compiled, tiny.batch(lengths)), run(model, tiny.batch(lengths)))


@pytest.mark.parametrize("family", ["bert", "big_bird", "distilbert", "albert"])
def test_feed_forward_slices_change_neither_outputs_nor_gradients(family, monkeypatch):
    model = tiny.convert(tiny.source(family)).train()
    results = []
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    for tokens in (1024, 37):
        monkeypatch.setattr("longconvert.modeling.layers.FEED_FORWARD_TOKENS", tokens)
        output = run(model, tiny.batch([150, 80]))
        results.append((output, torch.autograd.grad(output.sin().mean(), model.parameters(), materialize_grads=True)))
    close(*results, 1e-5)
    with torch.no_grad():
        close(run(model.eval(), tiny.batch([150, 80])), results[0][0], 1e-5)
        assert len(model(**tiny.batch([150]), output_attentions=True).attentions) == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"dilation": 256},
        {"dilation": 256, "window_shape": "sliding+dilated"},
        {"window_shape": "blocks", "sink_tokens": 4096},
        {"attention": "bigbird", "block_size": 4096},
    ],
)
def test_cost_follows_the_input_and_not_the_window(settings):
    model = tiny.convert(tiny.source(), max_length=128, window=524288, **settings)
    with Largest() as largest:
        run(model, tiny.batch([128]))
    assert largest.elements <= 128**2 * model.config.hidden_size  # Every query with its own copy of every key.


@pytest.mark.parametrize("lengths", [[90, 50], [30, 12, 5]])
def test_bigbirds_qa_head_does_not_depend_on_the_side_of_the_padding(lengths):
    model = tiny.convert(tiny.source("big_bird", "QuestionAnswering"))
    close(run(model, tiny.batch(lengths, left=True)), run(model, tiny.batch(lengths)))


def test_deberta_reads_distances_that_its_source_never_saw_as_a_nearer_one():
    model = tiny.convert(tiny.source("deberta-v2/v3", "SequenceClassification", position_buckets=16), window=None)
    settings = model.current_settings()
    assert (settings.far_distance, settings.window, settings.global_sharpness) == (16, 128, 2)
    default, unchanged = (model.deberta.encoder._buckets_for(far, "cpu") for far in (16, 0))
    middle = len(default) // 2
    assert torch.equal(default[middle - 31 : middle + 32], unchanged[middle - 31 : middle + 32])
    assert default[middle + 32 :].unique() == unchanged[middle + 16] != unchanged[-1]
    assert default[: middle - 31].unique() == unchanged[middle - 16] != unchanged[0]
    before = run(model, tiny.batch([150]))
    model.config.longconvert["far_distance"] = 0
    assert not torch.allclose(run(model, tiny.batch([150])), before, atol=1e-4)
