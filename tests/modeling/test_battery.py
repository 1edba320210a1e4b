"""One battery over every family and head."""

import copy
from types import SimpleNamespace

import pytest
import tiny
import torch
import transformers
from tiny import close, run

import longconvert
from longconvert.backends.oracle import OracleBackend
from longconvert.backends.registry import using_backend
from longconvert.verification.probes import encoder_of

every_family = pytest.mark.parametrize("family", tiny.CONFIGS)


@pytest.fixture(scope="module", params=tiny.BATTERY, ids="-".join)
def case(request):
    """One family and head: its source, that source's state before any conversion, and its converted model."""
    family, head = request.param
    source = tiny.source(family, head)
    before = copy.deepcopy((source.state_dict(), source.config.to_dict()))
    settings = {
        "max_length": 200,
        "window": None if family == "gpt2" else 16,
    }  # GPT-2 has a window on short inputs too.
    model = tiny.convert(source, **settings)
    return SimpleNamespace(family=family, head=head, source=source, before=before, settings=settings, model=model)


def test_short_inputs_are_the_sources(case):
    source = case.source
    model = case.model
    for lengths in ([tiny.LENGTH, 9], [1], [20]):
        close(run(model, tiny.batch(lengths)), run(source, tiny.batch(lengths)), 1e-5)
    close(source.state_dict(), case.before[0], 0)
    assert source.config.to_dict() == case.before[1]
    assert not {p.data_ptr() for p in source.parameters()} & {p.data_ptr() for p in model.parameters()}


def test_long_inputs_and_their_gradients_equal_the_oracles(case):
    head = case.head
    settings = (
        {"dilation": [1, [1, 2, 2, 3]]} if head or case.family == "gpt2" else {"attention": "bigbird", "block_size": 8}
    )
    model = tiny.unlike(tiny.convert(case.source, window=[8, 20], **settings)).double()
    inputs = tiny.batch([150, 70, 20], left=not head)
    results = []
    for context in (torch.enable_grad(), using_backend(model, OracleBackend())):
        with context:
            output = run(model, inputs)
        results.append((output, torch.autograd.grad(output.sin().sum(), model.parameters(), materialize_grads=True)))
    close(*results, 1e-7)


@every_family
@pytest.mark.parametrize("left", [False, True])
def test_a_sequence_depends_on_itself_alone(family, left):
    settings = {} if family == "gpt2" else {"attention": "bigbird", "block_size": 4}
    model = encoder_of(tiny.unlike(tiny.convert(tiny.source(family), **settings)))
    inputs = tiny.batch([140, 77, 25], left)
    marked = torch.zeros_like(inputs["input_ids"])
    marked[1, 70] = 1
    marked[2, (inputs["attention_mask"][2] > 0).nonzero()[3:10]] = 1
    together = model(**inputs, global_attention_mask=marked).last_hidden_state
    assert together.isfinite().all()
    for row, real in enumerate(inputs["attention_mask"] > 0):
        alone = model(inputs["input_ids"][row, real][None], global_attention_mask=marked[row, real][None])
        close(together[row, real], alone.last_hidden_state[0])


@every_family
def test_embeddings_checkpointing_and_recorded_outputs(family):
    model = encoder_of(tiny.convert(tiny.source(family)))
    inputs = tiny.batch([90, 50])
    real = inputs["attention_mask"] > 0
    embeds = model.get_input_embeddings()(inputs["input_ids"])
    output = model(**inputs, output_attentions=True, output_hidden_states=True)
    close(model(inputs_embeds=embeds, attention_mask=inputs["attention_mask"])[0][real], output[0][real])
    assert [maps.shape for maps in output.attentions] == [(2, 4, 90, 90)] * 2
    close(output.attentions[1].sum(-1), real[:, None].expand(-1, 4, -1).float())
    assert len(output.hidden_states) == 3
    assert isinstance(model(**inputs, return_dict=False), tuple)

    gradients = []
    calls = []
    next(m for m in model.modules() if isinstance(m, longconvert.SparseSelfAttention)).register_forward_pre_hook(
        lambda *_: calls.append(len(gradients))
    )
    for reentrant in (None, False, True):
        if reentrant is not None:
            tiny.enable_checkpointing(model, reentrant=reentrant)
        torch.manual_seed(0)
        model.train().zero_grad()
        model(**inputs)[0].sin().sum().backward()
        gradients.append({name: p.grad for name, p in model.named_parameters() if p.grad is not None})
    assert calls.count(1) == calls.count(2) == 2 * calls.count(0)
    close(gradients[1], gradients[0])
    close(gradients[2], gradients[0])


STANDALONE = """
import pathlib, sys, torch, transformers
for folder, auto_name, inputs, expected in torch.load(sys.argv[1]):
    if auto_name == "AutoModel":  # It comes first in each family.
        try:
            transformers.AutoModel.from_pretrained(folder, trust_remote_code=False)
        except ValueError:
            pass
        else:
            sys.exit(f"{folder} loaded without its code")
        first = transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)
        first.save_pretrained(folder + "-again")
        [code] = pathlib.Path(folder + "-again").glob("*.py")
    # Transformers takes half a second to read a checkpoint's code, so the family's is read once.
    shipped = pathlib.Path(folder, code.name).read_text()
    if auto_name == "AutoModelForQuestionAnswering":  # It has the pipeline too, after the model.
        assert code.read_text().partition("# ====")[2] in shipped
    else:
        assert shipped == code.read_text()
    model_class = getattr(sys.modules[type(first).__module__], first.config.auto_map[auto_name].partition(".")[2])
    model, info = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values()), info
    torch.testing.assert_close(model(**inputs)[0], expected)
    print(type(model).__name__)
"""


def test_every_checkpoint_stands_alone(tmp_path, python):
    cases = []
    for family, head in sorted(tiny.BATTERY):
        folder = tmp_path / f"{len(cases)}"
        model = tiny.convert(tiny.source(family, head))
        model.save_pretrained(folder)
        assert len(list(folder.glob("*.py"))) == 1
        input_ids = tiny.batch([60, 60])["input_ids"]
        inputs = {"input_ids": input_ids[None] if head == "MultipleChoice" else input_ids}
        if model.config.is_encoder_decoder and head in ("", "Seq2SeqLM"):
            inputs["decoder_input_ids"] = input_ids[:, :3]
        cases.append((str(folder), tiny.auto(head).__name__, inputs, model(**inputs)[0].detach()))
    torch.save(cases, tmp_path / "cases.pt")
    names = python(STANDALONE, "cases.pt", HF_HUB_OFFLINE="1").stdout.split()
    assert len(names) == len(cases)
    assert all(name.startswith("Long") for name in names)


def test_a_checkpoint_converts_as_a_loaded_model_does(case, tmp_path):
    source = copy.deepcopy(case.source)  # Saving writes into its config.
    report = longconvert.convert(tiny.save(source, tmp_path / "source"), tmp_path / "long", **case.settings)
    model, info = tiny.auto(case.head).from_pretrained(tmp_path / "long", output_loading_info=True)
    assert not any(info.values())
    assert type(model).__name__ == report["architecture"]
    assert model.config.model_type == f"long-{source.config.model_type}"
    close(run(model, tiny.batch([200, 60])), run(case.model, tiny.batch([200, 60])), 1e-6)


@pytest.mark.parametrize("family", tiny.ENCODERS)
@pytest.mark.parametrize("head", ["SequenceClassification", "MultipleChoice"])
def test_a_classifier_reads_the_first_real_token(family, head):
    model = tiny.convert(tiny.source(family, head))
    close(run(model, tiny.batch([90, 50, 20], left=True)), run(model, tiny.batch([90, 50, 20])))


@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "deberta-v2/v3"])
def test_far_relative_positions_are_the_stock_classes(family):
    """With full attention, and beyond the distance at which the outermost buckets begin."""
    model = tiny.convert(tiny.source(family), attention="full", max_length=300, skip_late_rows=False)
    values = {name: value for name, value in model.config.to_dict().items() if name not in ("model_type", "auto_map")}
    stock = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family.partition("/")[0], **values))
    stock.load_state_dict({name: value for name, value in model.state_dict().items() if "_global." not in name})
    close(run(model, tiny.batch([300, 170])), run(stock.eval(), tiny.batch([300, 170])))


@every_family
def test_bfloat16_is_as_close_to_float32_on_long_inputs_as_the_source_is_on_short_ones(family):
    def error(model, inputs):
        exact = run(model, inputs)
        rounded = run(copy.deepcopy(model).bfloat16(), inputs)
        return (rounded - exact).norm() / exact.norm()

    source = tiny.source(family)
    assert 0 < error(tiny.convert(source), tiny.batch([200, 90])) < 2 * error(source, tiny.batch([32, 32, 20]))
