"""What is particular to ModernBERT and EuroBERT. The battery has the rest."""

import json

import pytest
import tiny
import torch
from tiny import close, run

import longconvert
from longconvert.backends.cpu.backend import CpuBackend
from longconvert.modeling.attention import sdpa
from longconvert.modeling.attention.layout import Layout
from longconvert.modeling.attention.packing import packed
from longconvert.modeling.settings import Settings

FAMILIES = ["modernbert", "eurobert"]


@pytest.mark.parametrize("family", FAMILIES)
def test_with_a_wide_window_long_inputs_are_what_the_stock_class_makes_of_them(family):
    """The stock class is an oracle that shares no code with ours: it rotates the global tokens like all others."""
    source = tiny.source(family, "MaskedLM")
    model = tiny.convert(source, window=400)
    inputs = tiny.batch([150, 70])
    close(run(model, inputs), run(source, inputs))
    with torch.no_grad():
        close(run(model, inputs), run(source, inputs))


@pytest.mark.parametrize("length", [tiny.LENGTH, 100])
def test_a_windowed_layer_keeps_its_window_and_has_no_global_tokens(length):
    model = tiny.convert(tiny.source("modernbert"))
    full, windowed = model(**tiny.batch([length]), output_attentions=True).attentions
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    is_end = (torch.arange(length) == 0) | (torch.arange(length) == length - 1)
    assert torch.equal(windowed[0, 0] > 0, distance <= 4)
    assert torch.equal(full[0, 0] > 0, (distance <= 8) | is_end | is_end[:, None] | (length <= tiny.LENGTH))


@pytest.mark.parametrize("head", ["SequenceClassification", "MultipleChoice"])
@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_modernbert_pools_real_tokens_as_its_source_does(head, pooling):
    source = tiny.source("modernbert", head, classifier_pooling=pooling)
    model = tiny.convert(source)
    expected = run(source, tiny.batch([30, 9]))
    close(run(model, tiny.batch([30, 9])), expected)
    close(run(model, tiny.batch([30, 9], left=True)), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_layers_see_no_padding(family, monkeypatch):
    model = tiny.convert(tiny.source(family))
    shapes = []
    forward = type(model.layers[1]).forward
    monkeypatch.setattr(
        type(model.layers[1]),
        "forward",
        lambda layer, hidden, **kwargs: shapes.append(hidden.shape) or forward(layer, hidden, **kwargs),
    )
    model(**tiny.batch([150, 20]))
    assert shapes == [(1, 170, 32)] * 2


def test_the_defaults_keep_the_source_exact_and_the_window_follows_dense_up_to():
    source = tiny.source("modernbert", max_position_embeddings=8192, num_hidden_layers=6)
    saved = longconvert.convert_model(source).config.longconvert
    assert (saved["format_version"], saved["dense_up_to"], saved["max_length"]) == (3, 8192, 32768)
    assert saved["window"] == 8192
    saved = longconvert.convert_model(source, dense_up_to=1024).config.longconvert
    assert saved["window"] == [1024, 1024, 8192, 8192, 8192, 1024]


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("modernbert", {"positions": "copy"}, "always has positions=rotary"),
        ("modernbert", {"global_projections": True}, "always has global_projections=False"),
        ("bert", {"positions": "rotary"}, "which bert lacks"),
    ],
)
def test_settings_that_do_not_suit_the_positions_are_refused(family, settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.convert(tiny.source(family), **settings)


def test_converting_again_with_a_lower_dense_up_to_narrows_the_default_window():
    source = tiny.source("modernbert", max_position_embeddings=8192, num_hidden_layers=3)
    again = longconvert.convert_model(longconvert.convert_model(source), dense_up_to=1024)
    assert again.config.longconvert["window"] == [1024, 8192, 1024]


def test_the_check_of_a_conversion_reaches_the_sparse_layers_of_a_long_source(tmp_path, monkeypatch):
    source = tiny.save(tiny.source("eurobert", max_position_embeddings=8192), tmp_path / "source")
    longconvert.convert(source, tmp_path / "long")
    assert tiny.auto("").from_pretrained(tmp_path / "long").config.longconvert["dense_up_to"] == 8192
    monkeypatch.setattr(sdpa, "attend_tiles", lambda query, *_: query.new_zeros(len(query) + 1, *query.shape[1:]))
    monkeypatch.setattr(CpuBackend, "serves", lambda *_: False)
    with pytest.raises(longconvert.VerificationError):
        longconvert.convert(source, tmp_path / "broken")


@pytest.mark.parametrize(("family", "value"), [("modernbert", "sans_pos"), ("eurobert", "rope")])
def test_a_position_embedding_type_that_the_source_never_reads_is_no_obstacle(family, value):
    source = tiny.source(family, position_embedding_type=value)
    close(tiny.run(tiny.convert(source), tiny.batch([30])), tiny.run(source, tiny.batch([30])))


@pytest.mark.parametrize("family", ["eurobert", "modernbert"])
def test_longrope_is_refused_since_a_row_would_depend_on_its_batch(family):
    source = tiny.source(family)
    parameters = source.config.rope_parameters
    parameters.get("full_attention", parameters)["rope_type"] = "longrope"
    with pytest.raises(ValueError, match="longrope"):
        tiny.convert(source)


def test_a_long_sequence_is_not_padded_together_with_short_ones():
    mask = tiny.batch([2000, 30, 20])["attention_mask"] - 1
    layout = packed(Layout(mask, Settings(dense_up_to=8192)))
    assert [tuple(part.layout.mask.shape) for part in layout.sub_batches] == [(1, 2000), (2, 30)]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("sentence_bert_config.json", {"query_expansion": {"strategy": "fixed", "length": 8}}),
        ("config_sentence_transformers.json", {"attend_to_expansion_tokens": False}),
    ],
)
def test_a_colbert_model_that_scores_masked_tokens_is_refused(name, config, tmp_path):
    source = tiny.save(tiny.source("modernbert"), tmp_path / "source")
    (source / name).write_text(json.dumps(config))
    with pytest.raises(ValueError, match="expands its queries"):
        longconvert.convert(source, tmp_path / "long")
