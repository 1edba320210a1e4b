"""To stock Transformers and back, and under sentence-transformers."""

import json

import pytest
import tiny
import torch
import transformers
from tiny import close, run

import longconvert
from longconvert.families.table import FAMILIES

STOCK = [
    (kind, name, head)
    for name, family in FAMILIES.items()
    for kind in family.exports
    if kind != "longt5"  # It has no global tokens, and is tested with T5.
    for head in family.exports[kind].heads
]


def with_globals(lengths):
    inputs = tiny.batch(lengths)
    return inputs | {"global_attention_mask": (torch.arange(max(lengths)) % 13 == 3) * inputs["attention_mask"]}


@pytest.mark.parametrize(("kind", "family", "head"), [case for case in STOCK if case[1] != "camembert"])
@pytest.mark.usefixtures("lenient_export")
def test_stock_exports(kind, family, head, tmp_path):
    source = tiny.source(family, head, **{"embedding_size": 32} if family == "electra" else {})
    if kind == "big_bird":
        model = tiny.convert(source, attention="bigbird", block_size=8, max_length=203)
        inputs = tiny.batch([24, 12])
    else:
        model = tiny.unlike(tiny.convert(source, window=[8, 16], max_length=203))
        inputs = with_globals([203, 77])
    report = longconvert.export(tiny.save(model, tmp_path / "long"), tmp_path / "stock", "transformers")
    stock = tiny.auto(head).from_pretrained(tmp_path / "stock")
    assert type(stock).__module__.startswith(f"transformers.models.{kind}.")
    assert not list((tmp_path / "stock").glob("*.py"))
    assert "Short inputs" in " ".join(report["notes"])
    if kind == "big_bird":
        assert run(stock, tiny.batch([203])).isfinite().all()
    close(run(stock, inputs), run(model, inputs))


@pytest.mark.usefixtures("lenient_export")
def test_each_layers_sharpness_goes_into_its_exported_weights(tmp_path):
    model = tiny.unlike(tiny.convert(tiny.source("bert", ""), global_sharpness=[1, 4], max_length=203))
    report = longconvert.export(tiny.save(model, tmp_path / "long"), tmp_path / "stock", "transformers")
    inputs = with_globals([203, 77])
    close(run(tiny.auto("").from_pretrained(tmp_path / "stock"), inputs), run(model, inputs))
    assert "global_sharpness=[1, 4]" in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("family", "head", "settings", "message"),
    [
        ("bert", "", {"attention": "bigbird"}, "global projections are trained"),
        ("bert", "QuestionAnswering", {"attention": "bigbird"}, "QuestionAnswering head"),
        ("bert", "", {"dilation": 2}, "dilated"),
        ("bert", "", {"attention": "linear"}, "linear"),
        ("distilbert", "SequenceClassification", {}, "head of distilbert"),
        ("electra", "", {}, "narrower"),
        ("mbart", "", {}, "mbart models"),
        ("mpnet", "", {}, "mpnet models"),
    ],
)
def test_what_stock_classes_cannot_hold_is_refused(family, head, settings, message, tmp_path, cli):
    folder = tiny.save(tiny.unlike(tiny.convert(tiny.source(family, head), **settings)), tmp_path / "long")
    assert message in cli("export", folder, tmp_path / "stock", "--to", "transformers", status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["long"]


def test_a_model_that_the_stock_class_would_blind_is_refused(tmp_path):
    reranker = tiny.checkpoint(tmp_path / "reranker", "bert", "SequenceClassification", {"num_labels": 1})
    with pytest.raises(ValueError, match=r"query global.*--to onnx"):
        longconvert.export(reranker, tmp_path / "stock", "transformers")

    embedder = tiny.checkpoint(tmp_path / "embedder", "bert")
    (embedder / "1_Pooling").mkdir()
    for pooling in ({"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}):
        (embedder / "1_Pooling/config.json").write_text(json.dumps(pooling))
        with pytest.raises(ValueError, match=r"first token global.*--to onnx"):
            longconvert.export(embedder, tmp_path / "stock", "transformers")
    assert not (tmp_path / "stock").exists()


@pytest.mark.parametrize(("family", "head"), [("bert", "TokenClassification"), ("distilbert", "MaskedLM")])
def test_an_export_that_is_off_when_called_plainly_is_refused(family, head, tmp_path):
    """The stock class lacks these global tokens, and differs by under half. Given a mask, the two would agree."""
    model = tiny.unlike(tiny.convert(tiny.source(family, head), window=[8, 16], max_length=203))
    with pytest.raises(longconvert.VerificationError, match=r"wrong results.*difference [1-4]\.\de-01.*--to onnx"):
        longconvert.export(tiny.save(model, tmp_path / "long"), tmp_path / "stock", "transformers")
    longconvert.convert(tmp_path / "long", tmp_path / "plain", global_tokens="stock")
    longconvert.export(tmp_path / "plain", tmp_path / "stock", "transformers")
    inputs = with_globals([203, 77])
    close(run(tiny.auto(head).from_pretrained(tmp_path / "stock"), inputs), run(model, inputs))


@pytest.mark.parametrize(
    "setting",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
    ],
)
def test_a_cross_encoder_keeps_its_activation(setting, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    config = {"num_labels": 1} | setting
    folder = tiny.checkpoint(tmp_path, "bert", "SequenceClassification", config, global_tokens="stock", window=64)
    longconvert.export(folder, tmp_path / "stock", "transformers")
    pairs = [("what", tiny.text(90))]
    exported = library.CrossEncoder(str(tmp_path / "stock"))
    assert isinstance(exported.activation_fn, torch.nn.Identity)
    close(exported.predict(pairs), library.CrossEncoder(str(folder)).predict(pairs))


@pytest.mark.parametrize("head", tiny.HEADS)
def test_a_stock_longformer_taken_in_matches_itself_at_every_length(head, tmp_path):
    stock = tiny.source("longformer", head, attention_window=[8, 16], max_position_embeddings=130, sep_token_id=2)
    longconvert.convert(tiny.save(stock, tmp_path / "stock"), tmp_path / "long")
    model = tiny.auto(head).from_pretrained(tmp_path / "long")
    assert model.config.longconvert["max_length"] == 128
    longer = longconvert.convert_model(stock, max_length=300)
    for lengths in ([9, 9], [30, 20], [128, 60]):
        for ours in (model, longer):
            close(run(ours, tiny.batch(lengths)), run(stock, tiny.batch(lengths)))
    assert run(longer, tiny.batch([300])).isfinite().all()


@pytest.mark.parametrize("head", tiny.HEADS)
def test_a_stock_bigbird_is_taken_in(head, tmp_path):
    config = {"attention_type": "block_sparse", "block_size": 4, "num_random_blocks": 2, "max_position_embeddings": 128}
    stock = tiny.source("big_bird", head, **config)
    report = longconvert.convert(tiny.save(stock, tmp_path / "stock"), tmp_path / "long")
    assert "pattern differs" in " ".join(report["notes"])
    assert [report["settings"][name] for name in ("attention", "window", "random_blocks")] == ["bigbird", 8, 2]
    close(
        run(tiny.auto(head).from_pretrained(tmp_path / "long"), tiny.batch([36, 20])), run(stock, tiny.batch([36, 20]))
    )


def test_an_embedding_model_keeps_its_modules_and_reads_to_the_new_length(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    encoder = modules.Transformer(str(tiny.save(tiny.source("bert"), tmp_path / "base")), max_seq_length=24)
    parts = [encoder, modules.Pooling(32, "max"), modules.Dense(32, 8), modules.Normalize()]
    source = library.SentenceTransformer(modules=parts, prompts={"query": "what is "})
    source.save(str(tmp_path / "source"))
    longconvert.convert(tmp_path / "source", tmp_path / "long", max_length=300, window=16)
    model = library.SentenceTransformer(str(tmp_path / "long"))
    assert model.max_seq_length == 300
    close(
        model.encode(["a hill", "river"], prompt_name="query"), source.encode(["a hill", "river"], prompt_name="query")
    )
    first, second = model.encode([tiny.text(170) + ending * 20 for ending in (" hill", " river")])
    assert abs(first - second).max() > 1e-3
    assert json.loads((tmp_path / "long/modules.json").read_text())[2]["path"] == "2_Dense"


def test_a_cross_encoder(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    folder = tiny.checkpoint(tmp_path, "bert", "SequenceClassification", {"num_labels": 1})
    model = library.CrossEncoder(str(folder))
    source = library.CrossEncoder(str(tmp_path / "source"))
    close(model.predict([("what", "a hill")]), source.predict([("what", "a hill")]))
    first, second = model.predict([("what", tiny.text(60) + ending * 9) for ending in (" hill", " river")])
    assert abs(first - second) > 1e-4
    assert isinstance(model.model, transformers.BertForSequenceClassification)
