"""What other devices, and ways of spreading a model over several, ask of it. Most are imitated on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from test_attention import dense_attend, module
from tiny import close, run

from longconvert.backends import dropout, flex
from longconvert.modeling import layers
from longconvert.modeling.attention import kernel
from longconvert.modeling.attention.layout import Layout, make_layout
from longconvert.modeling.attention.patterns import SlidingWindow, head_pattern
from longconvert.modeling.attention.plan import local_tiles
from longconvert.modeling.heads import span_loss
from longconvert.modeling.settings import Settings
from longconvert.modeling.shared.t5_stack import distance_bias


@pytest.mark.parametrize("device", ["cpu", pytest.param("mps", marks=pytest.mark.mps)])
@pytest.mark.parametrize("length", [20, 150])
def test_training_asks_for_no_fused_dropout_which_mps_lacks(device, length, monkeypatch):
    fused = torch.nn.functional.scaled_dot_product_attention

    def as_on_mps(query, key, value, attn_mask=None, dropout_p=0.0, **options):
        assert not dropout_p
        return fused(query, key, value, attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_on_mps)
    monkeypatch.setattr(dropout, "HIGHEST_RATE", 0)  # Only a CPU draws the places to drop.
    model = tiny.convert(tiny.source("bert", "TokenClassification")).to(device).train()
    run(model, send_to_device(tiny.batch([length, 9]), device)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(("window", "shape"), [(512, "sliding"), (2048, "sliding"), (512, "blocks")])
def test_an_accelerators_tiles_copy_each_key_about_three_times(window, shape):
    attention, length = module(window=window, window_shape=shape).to("meta"), 4 * window
    layout = make_layout((torch.arange(length) < 32).long()[None], attention.settings)
    inputs = attention._inputs(torch.empty(1, length, 32, device="meta"), layout, None, 0, None, None)
    [tiles] = local_tiles(layout, head_pattern(layout.settings, 0, 0), inputs.tile_size)
    assert tiles.keys.numel() <= 3.2 * length


@pytest.mark.parametrize(("device", "fused"), [("cpu", False), ("mps", False), ("cuda", True)])
def test_dropout_is_fused_only_where_torch_can(device, fused):
    query = SimpleNamespace(device=torch.device(device))
    assert kernel.Kernel(scale=1.0, dropout=0.1).is_fused(query) == fused


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_with_a_bias_the_backward_pass_draws_the_forward_passes_dropout(dtype):
    """The output is linear in the values, so their gradient gives it back only if the same weights were dropped."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1024, 4, 64, device="cuda", dtype=dtype)
    table = torch.randn(4, 257, device="cuda", requires_grad=True)
    layout = Layout(torch.zeros(1, 1024, device="cuda"), Settings())
    biased = kernel.Kernel(0.125, dropout=0.5, relative=kernel.RelativeBias(distance_bias, (table,)))
    value.requires_grad_()
    output = kernel.attend_tiles(query, key, value, local_tiles(layout, SlidingWindow(64), 64), biased)[:-1]
    output.backward(output.detach())
    close((value.grad.float() * value).sum(), output.float().square().sum(), 0.01)


@pytest.mark.cuda
def test_cudnn_is_not_asked_to_plan_each_new_shape():
    model = tiny.convert(tiny.source("mpnet", hidden_size=256)).to("cuda", torch.bfloat16).train()
    with torch.profiler.profile() as profile:
        for lengths in ([150, 70], [20, 20]):
            run(model, send_to_device(tiny.batch(lengths), "cuda")).sum().backward()
    names = [event.key for event in profile.key_averages()]
    assert any("efficient_attention" in name for name in names)
    assert not any("cudnn" in name for name in names)


def test_the_random_state_is_replayed_with_only_what_torch_mps_offers(monkeypatch):
    states = ["forward"]
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: states[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: states.append(state))
    kept = kernel._random_state(torch.device("mps"))
    states.append("later")
    with kernel._replaying(kept, torch.device("mps")):
        assert states[-1] == "forward"
    assert states[-1] == "later"


def replica(module):
    """What DataParallel makes for each device: a copy whose weights are plain tensors and no parameters."""
    copied = module._replicate_for_data_parallel()
    for name, child in module._modules.items():
        copied._modules[name] = child and replica(child)
    for name, parameter in module._parameters.items():
        setattr(copied, name, None if parameter is None else parameter.clone())
    return copied


def test_data_parallel_replicas_keep_the_autocast_of_their_threads():
    model = tiny.unlike(tiny.convert(tiny.source("bert", "QuestionAnswering")))
    inputs, seen = tiny.batch([150, 70]), set()
    expected = run(model, inputs)
    model.bert.encoder.layer[1].attention.self.register_forward_hook(lambda *call: seen.add(call[2][0].dtype))

    def work(copied):
        with torch.autocast("cpu", torch.bfloat16):
            return run(copied, inputs), torch.is_autocast_enabled("cpu")

    with ThreadPoolExecutor(2) as pool:
        (one, kept), (other, _) = pool.map(work, [replica(model), replica(model)])
    (one + other).float().sum().backward()
    assert kept and seen == {torch.bfloat16}
    assert (one - expected).norm() < 0.05 * expected.norm()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_losses_and_layouts_follow_a_device_map():
    logits, real = torch.zeros(2, 9, device="meta"), torch.ones(2, 9, dtype=torch.bool)
    assert span_loss(logits, torch.tensor([1, 2]), real).device == logits.device

    model = tiny.convert(tiny.source("bert", "MultipleChoice"))
    model.classifier.to("meta").register_forward_pre_hook(lambda _, inputs: send_to_device(inputs, "meta"))
    inputs = {name: tensor[None] for name, tensor in tiny.batch([50, 40]).items()}
    assert model(**inputs, labels=torch.tensor([1])).loss.device.type == "meta"

    layout = make_layout(torch.tensor([[-1, 1, 0]]), Settings())
    assert send_to_device(layout, "cpu") is layout
    assert layout.as_output(torch.zeros(1, 3, 4, device="meta")).device.type == "meta"


def shard(model, calls):
    """As ZeRO-3 does: a linear layer has its weight only while it runs forward or backward, and gathers it then."""
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            whole, layer.weight.data = layer.weight.data, torch.empty(0)

            def gather(layer, *_, whole=whole, name=name):
                calls.append(name)
                layer.weight.data = whole

            def release(layer, *_):
                layer.weight.data = torch.empty(0)

            layer.register_forward_pre_hook(gather)
            layer.register_forward_hook(release)
            layer.register_full_backward_pre_hook(gather)


@pytest.mark.parametrize("training", [False, True])
def test_under_zero_3_weights_are_read_only_by_their_modules_and_alike_on_every_input(training, monkeypatch):
    source = tiny.source("bert", "TokenClassification", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    model = tiny.unlike(tiny.convert(source)).train(training)
    long, short = tiny.batch([150, 70]), tiny.batch([20])
    short["global_attention_mask"] = torch.zeros(1, 20)

    def step(inputs):
        with torch.set_grad_enabled(training):
            output = run(model, inputs)
        return output, training and torch.autograd.grad(output.sum(), model.bert.embeddings.LayerNorm.weight)

    expected, calls = step(long), []
    monkeypatch.setattr(layers, "FEED_FORWARD_TOKENS", 37)
    zero_3 = SimpleNamespace(is_zero3=lambda: True)
    monkeypatch.setattr("transformers.integrations.deepspeed._hf_deepspeed_config_weak_ref", lambda: zero_3)
    shard(model, calls)
    close(step(long), expected)
    on_long = calls.copy()
    calls.clear()
    step(short)
    assert calls == on_long


@pytest.mark.slow
@torch.no_grad()
def test_flex_attention_compiles_once_for_many_shapes_and_layers_and_takes_small_heads():
    compiled = torch._dynamo.utils.counters["stats"]
    before = compiled["unique_graphs"]
    attention = module(backend="flex_attention", attention="bigbird", block_size=7, random_bias=-2.0)
    assert attention.head_size < flex.SMALLEST_HEAD
    for attention.layer_idx, length in enumerate(range(513, 1024, 21)):
        hidden = torch.randn(1, length, 32)
        output = attention(hidden)[0]
    close(output, dense_attend(attention, hidden)[0])
    assert compiled["unique_graphs"] <= before + 1


@torch.no_grad()
def test_flex_attention_builds_its_table_once_for_all_layers(monkeypatch):
    tables = []
    monkeypatch.setattr(flex, "_attend_flex", lambda table, group: tables.append(table) or group.query[[0] * 151])
    model = tiny.convert(tiny.source("bert"))
    model.set_attn_implementation("flex_attention")
    model(**tiny.batch([150]))
    assert len(tables) == 2 and tables[0] is tables[1]
