"""The attention module alone, against the oracle and against masks written out by hand."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import close
from transformers import BertConfig

from longconvert import SparseSelfAttention
from longconvert.backends import flex
from longconvert.backends.dropout import Dropout
from longconvert.backends.oracle import OracleBackend, each_head
from longconvert.backends.registry import using_backend
from longconvert.modeling.attention import kernel
from longconvert.modeling.attention.patterns import RandomBlocks

PATTERNS = {
    "sliding": {},
    "shared projections": {"global_projections": False},
    "short sequences dense": {"dense_up_to": 40},
    "sharpened": {"dense_up_to": 40, "global_sharpness": 1.7},
    "full, sharpened": {"attention": "full", "dense_up_to": 40, "global_sharpness": 3, "global_projections": False},
    "dilated": {"dilation": 3},
    "dilated by head": {"dilation": [[1, 2, 1, 5]]},
    "sliding+dilated": {"window_shape": "sliding+dilated", "dilation": [[4, 1, 2, 4]]},
    "blocks": {"window_shape": "blocks"},
    "bigbird": {"attention": "bigbird", "block_size": 8, "random_blocks": 2, "dense_up_to": 20},
    "bigbird, odd blocks": {"attention": "bigbird", "block_size": 7, "random_bias": -2.0, "sink_tokens": 2},
    "random by token": {"attention": "bigbird", "block_size": 1},
    "causal": {"causal": True, "sink_tokens": 3},
    "causal dilated": {"causal": True, "dilation": 2},
    "full": {"attention": "full"},
    "full causal": {"attention": "full", "causal": True},
    "linear": {"attention": "linear", "global_projections": False},
    "linear with a window": {"attention": "linear", "global_projections": False, "linear_window": 14},
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def module(dropout=0.0, backend=None, size=32, **settings):
    torch.manual_seed(0)
    config = BertConfig(
        hidden_size=size, num_attention_heads=4, attention_probs_dropout_prob=dropout, attn_implementation=backend
    )
    return SparseSelfAttention(config, **{"window": 12} | settings).eval()


def dense_attend(attention, *inputs):
    with using_backend(attention, OracleBackend()):
        return attention(*inputs)


def dense_maps(attention, hidden, mask):
    maps = hidden.new_zeros(len(hidden), attention.num_heads, hidden.shape[1], hidden.shape[1])

    class Recorder(OracleBackend):
        def attend(self, inputs):
            for sequence, head, _, weights in each_head(inputs):
                maps[sequence, head] = weights
            return super().attend(inputs)

    with using_backend(attention, Recorder()):
        attention(hidden, mask)
    return maps


@st.composite
def masks(draw):
    """Signed masks with padding on either side, holes, and any number of global tokens."""
    width, generator = draw(st.integers(1, 220)), torch.Generator().manual_seed(draw(st.integers(0, 99)))
    mask = torch.full((draw(st.integers(1, 3)), width), -1)
    for row in mask:
        length = draw(st.integers(0, width) | st.just(width))
        chance = torch.rand(length, generator=generator)
        is_global, hole = chance < draw(st.sampled_from([0, 0.02, 0.3])), chance > draw(st.sampled_from([1, 1, 0.8]))
        row[draw(st.integers(0, width - length)) :][:length] = is_global.long() - hole.long()
    return mask


def with_gradients(attend, attention, hidden, mask):
    output = attend(hidden, mask)[0]
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(2)).to(output)
    inputs = [hidden, *attention.parameters()]
    loss = (output * upstream).sum() + 0 * hidden.sum()
    return output, *torch.autograd.grad(loss, inputs, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PATTERNS)
@settings(max_examples=12)
@given(mask=masks(), window=st.sampled_from([2, 6, 16, 70, 500]))
def test_outputs_and_gradients_equal_the_oracles(name, device, mask, window):
    attention, mask = module(window=window, **PATTERNS[name]).to(device), mask.to(device)
    hidden = torch.randn(*mask.shape, 32, device=device, requires_grad=True)
    expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
    close(with_gradients(attention, attention, hidden, mask), expected)


@pytest.mark.parametrize("name", PATTERNS)
def test_attention_maps_equal_the_oracles_in_groups_of_one_tile(name, monkeypatch):
    monkeypatch.setattr(kernel, "CPU_ELEMENTS_PER_THREAD", 1)
    attention, mask = module(**PATTERNS[name]), torch.zeros(2, 150)
    mask[0, :9], mask[0, 50], mask[1, 30:] = -1, 1, -1
    hidden = torch.randn(2, 150, 32)
    output, maps = attention(hidden, mask[:, None, None], output_attentions=True)
    assert maps.shape == (2, 4, 150, 150)
    close(output, dense_attend(attention, hidden, mask)[0])
    close(maps, dense_maps(attention, hidden, mask))


@pytest.mark.parametrize(
    ("settings", "sees"),
    [
        ({}, lambda i, j: abs(i - j) <= 6),
        ({"dilation": 3}, lambda i, j: abs(i - j) <= 18 and (i - j) % 3 == 0),
        ({"dilation": 3, "window_shape": "sliding+dilated"}, lambda i, j: abs(i - j) in (*range(7), 9, 12, 15, 18)),
        ({"window_shape": "blocks"}, lambda i, j: abs(i // 6 - j // 6) <= 1),
        ({"attention": "bigbird", "block_size": 4, "random_blocks": 0}, lambda i, j: abs(i // 4 - j // 4) <= 2),
        ({"causal": True, "sink_tokens": 2}, lambda i, j: j <= i and (i - j <= 6 or j < 2)),
    ],
)
def test_patterns_are_as_documented(settings, sees):
    maps = module(**settings)(torch.randn(1, 70, 32), output_attentions=True)[1]
    assert (maps[0, 0] > 0).tolist() == [[sees(i, j) for j in range(70)] for i in range(70)]


def test_a_linear_window_adds_exact_weights_to_the_kernels_mean():
    attention, hidden = module(**PATTERNS["linear with a window"]), torch.randn(1, 70, 32)
    query, key = (layer(hidden)[0, :, :8] for layer in (attention.query, attention.key))
    kernel = (torch.nn.functional.elu(query) + 1) @ (torch.nn.functional.elu(key) + 1).T / (70 * 8)
    weights = kernel + (query @ key.T / 8**0.5).exp().triu(-7).tril(7)
    close(attention(hidden, output_attentions=True)[1][0, 0], weights / weights.sum(1, keepdim=True))


def test_sharpness_is_a_power_of_a_global_tokens_weights_in_long_sequences_alone():
    hidden, mask = torch.randn(2, 70, 32), torch.zeros(2, 70)
    mask[:, 5], mask[1, 40:] = 1, -1
    plain, sharp = (module(dense_up_to=40, global_sharpness=value)(hidden, mask, True)[1] for value in (1, 2))
    plain = plain.detach()
    plain[0, :, 5] = torch.nn.functional.normalize(plain[0, :, 5] ** 2, p=1)
    close(sharp, plain)


@pytest.mark.parametrize(("layer", "sharpness"), [(0, 1), (1, 2.5)])
def test_each_layer_takes_its_own_sharpness(layer, sharpness):
    hidden, mask = torch.randn(1, 70, 32), (torch.arange(70) == 5).long()[None]
    listed, single = (module(dense_up_to=40, global_sharpness=value) for value in ([1, 2.5, *[4] * 10], sharpness))
    listed.layer_idx = layer
    close(listed(hidden, mask)[0], dense_attend(single, hidden, mask)[0])
    close(dense_attend(listed, hidden, mask)[0], single(hidden, mask)[0])


def test_random_blocks_are_pinned():
    drawn = RandomBlocks(size=64, reach=1, count=3, seed=0, layer=0)
    blocks, length = torch.tensor([0, 1, 31, 63]), torch.tensor(4096)
    assert [drawn.draw(blocks, slot, length).tolist() for slot in range(3)] == [
        [5, 18, 19, 8],
        [25, 23, 42, 34],
        [58, 61, 60, 55],
    ]
    other = RandomBlocks(size=1, reach=256, count=2, seed=2**31 - 1, layer=11)
    assert other.draw(blocks, 1, torch.tensor(262_144)).tolist() == [139467, 135562, 236589, 175603]


@pytest.mark.parametrize("length", [8, 41, 64, 200])
def test_each_block_sees_exactly_so_many_more_blocks(length):
    maps = module(attention="bigbird", block_size=8, window=16)(torch.randn(1, length, 32), output_attentions=True)[1]
    blocks = -(-length // 8)
    for block, seen in enumerate((maps[0, 0, ::8, ::8] > 0).sum(1)):
        assert seen == min(blocks, len(range(max(block - 1, 0), min(block + 2, blocks))) + 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("global_tokens", "dilation"), [(2, 1), (20, 1), (2, 2)])
def test_the_backward_pass_uses_the_forward_passes_dropout(global_tokens, dilation, device, monkeypatch):
    monkeypatch.setattr(kernel, "CPU_ELEMENTS_PER_THREAD", 1)
    attention, mask = (
        module(dropout=0.3, dilation=dilation).double().train().to(device),
        torch.zeros(1, 140, device=device),
    )
    mask[0, :global_tokens] = 1

    def seeded(hidden):
        torch.manual_seed(5)
        return attention(hidden, mask)[0]

    hidden = torch.randn(1, 140, 32, dtype=torch.double, device=device, requires_grad=True)
    assert not torch.allclose(seeded(hidden), attention(hidden, mask)[0])
    assert torch.autograd.gradcheck(seeded, hidden, fast_mode=True, nondet_tol=1e-9)
    loss, state = seeded(hidden).sum(), torch.get_rng_state()
    loss.backward()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 999, requires_grad=True)
    kept = Dropout(rate)(ones.T)
    dropped = (kept == 0).float()
    assert dropped.mean() == pytest.approx(rate, abs=2e-3)
    assert (dropped[:, 1:] * dropped[:, :-1]).mean() == pytest.approx(rate**2, abs=2e-3)
    assert kept.detach().unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    close(torch.autograd.grad(kept.sum(), ones)[0], kept.T, 1e-6)
    assert Dropout(rate).eval()(ones) is ones


def test_attention_dropout_keeps_the_mean():
    torch.manual_seed(0)
    attention, hidden = module(dropout=0.3), torch.randn(1, 70, 32)
    expected = attention(hidden)[0]
    close(attention.train()(hidden.expand(2000, -1, -1))[0].mean(0, keepdim=True), expected, 0.02)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["sliding", "bigbird", "linear", "full"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_with_windows_of_padding(name, dtype, autocast, device):
    attention, mask = module(dropout=0.1, **PATTERNS[name]).to(device), torch.zeros(3, 200, device=device)
    mask[0, 0], mask[0, 45:], mask[1] = 1, -1, -1
    hidden = torch.randn(3, 200, 32, device=device)
    expected = attention(hidden, mask)[0]
    if not autocast:
        attention, hidden = attention.to(dtype), hidden.to(dtype)
    with torch.autocast(device, dtype, enabled=autocast):
        close(attention(hidden, mask)[0].float(), expected, 0.03)
        output = attention.train()(hidden, mask)[0]
    output.float().sum().backward()
    assert all(tensor.isfinite().all() for tensor in (output, *(p.grad for p in attention.parameters())))


@torch.no_grad()
@pytest.mark.parametrize("changed", [None, "key_global.weight", "value_global.bias", "query_global.weight"])
def test_global_projections_that_are_still_clones(changed):
    attention, hidden, mask = module(), torch.randn(2, 90, 32), torch.zeros(2, 90)
    mask[:, :3], mask[1, 70:] = 1, -1
    for name in attention.projection_names:
        getattr(attention, f"{name}_global").load_state_dict(getattr(attention, name).state_dict())
    attention(hidden, mask)
    if changed:
        attention.get_parameter(changed)[-1] += 1
    close(attention(hidden, mask)[0], dense_attend(attention, hidden, mask)[0])


def test_global_projections_get_a_gradient_without_global_tokens():
    attention = module()
    attention(torch.randn(1, 50, 32))[0].sum().backward()
    assert all(parameter.grad is not None for parameter in attention.parameters())
    assert not attention.value_global.weight.grad.any()


def test_a_hook_on_a_global_projection_is_not_folded_away():
    attention, mask = module(), torch.tensor([[1] + [0] * 30])
    attention.value_global.register_forward_hook(lambda _, __, output: output * 0 + 7)
    close(attention(torch.randn(1, 31, 32), mask)[0][0, 0], torch.full((32,), 7.0))


@pytest.mark.parametrize("mask", [torch.zeros(1, 9), torch.zeros(1, 1, 10, 10), torch.ones(1, 10, dtype=torch.bool)])
def test_a_mask_of_another_kind_is_refused(mask):
    with pytest.raises(ValueError, match="must be signed"):
        module()(torch.randn(1, 10, 32), mask)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["short sequences dense", "bigbird, odd blocks", "causal dilated"])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_flex_attention_equals_the_oracle(name, device, compiled, monkeypatch):
    if not compiled and device == "cpu":  # The same table and mask, without a minute in the C++ compiler.
        monkeypatch.setattr(flex, "_compiled_flex_attention", lambda: flex.flex_attention)
    attention = module(backend="flex_attention", **PATTERNS[name]).to(device)
    mask, hidden = torch.zeros(2, 500, device=device), torch.randn(2, 500, 32, device=device)
    mask[0, :5], mask[0, [5, 400]], mask[1, 35:] = -1, 1, -1
    with torch.no_grad():
        close(attention(hidden, mask)[0], dense_attend(attention, hidden, mask)[0])
    if device == "cuda":
        hidden.requires_grad_()
        expected = with_gradients(lambda *inputs: dense_attend(attention, *inputs), attention, hidden, mask)
        close(with_gradients(attention, attention, hidden, mask), expected)
