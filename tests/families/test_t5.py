"""What is particular to T5, Flan-T5, mT5 and their encoders."""

import json

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import close, run

import longconvert
from longconvert.backends.registry import attention_modules

VARIANTS = {"t5": ("t5", {"feed_forward_proj": "relu", "tie_word_embeddings": True}), "flan": ("t5", {})}
VARIANTS["mt5"] = ("mt5", {})
GENERATE = {"max_new_tokens": 6, "min_new_tokens": 6, "num_beams": 2}


def source(variant, head="Seq2SeqLM"):
    """Flan-T5 and mT5 have an output layer of their own, and do not scale what goes into it."""
    family, overrides = VARIANTS[variant]
    values = {"vocab_size": tiny.VOCABULARY, "pad_token_id": 1, "eos_token_id": 2} | tiny.CONFIGS["t5"] | overrides
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **values, task_specific_params={"summarization": {"prefix": "a"}}
    )
    model = tiny.auto(head).from_config(config).eval()
    if variant != "t5" and head == "Seq2SeqLM":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return model


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.usefixtures("lenient_export")
def test_a_checkpoint_generates_its_sources_tokens_and_exports_to_longt5(variant, tmp_path):
    original = source(variant)
    short = tiny.batch([32, 12])
    long = tiny.batch([203, 77])
    longconvert.convert(tiny.save(original, tmp_path / "source"), tmp_path / "long", max_length=203, window=16)
    transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "long").save_pretrained(tmp_path / "saved")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "saved")
    close(run(model, short), run(original, short), 1e-5)
    assert torch.equal(model.generate(**short, **GENERATE), original.generate(**short, **GENERATE))

    report = longconvert.export(tmp_path / "long", tmp_path / "stock", "transformers")
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "stock")
    assert type(stock) is transformers.LongT5ForConditionalGeneration
    assert {"Global tokens", "Short inputs"} <= {note.partition(":")[0] for note in report["notes"]}
    assert {check["name"]: check["passed"] for check in report["checks"]}["export"]  # That of a long text.
    assert stock.config.task_specific_params == model.config.task_specific_params == {"summarization": {"prefix": "a"}}
    model.config.longconvert["global_tokens"] = "none"
    close(run(stock, long), run(model, long))
    assert torch.equal(stock.generate(**long, **GENERATE), model.generate(**long, **GENERATE))


def test_far_relative_positions_are_the_stock_classes():
    original = source("flan")
    inputs = tiny.batch([200, 170])
    close(run(tiny.convert(original, attention="full"), inputs), run(original, inputs))


def test_the_prefix_is_global_unless_the_caller_marks_tokens():
    model = tiny.convert(source("flan"), global_prefix=5).encoder
    inputs = tiny.batch([120, 90], left=True)

    def seen_by_all(**masks):
        maps = model(**inputs | masks, output_attentions=True).attentions[0][1, 0, 30:, 30:]
        return (maps > 0).all(0).nonzero()[:, 0].tolist()

    marked = (torch.arange(120) == 70).long().expand(2, -1)
    assert seen_by_all() == [0, 1, 2, 3, 4, 89]
    assert seen_by_all(global_attention_mask=marked) == [40]
    assert seen_by_all(attention_mask=inputs["attention_mask"] + marked) == [40]
    assert tiny.convert(source("flan")).config.longconvert["global_prefix"] == 32


def test_float16_survives_activations_beyond_its_range(tmp_path):
    original = source("flan")
    inputs = tiny.batch([150, 60])
    original.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 5e4
    folder = tiny.save(original, tmp_path / "source")
    longconvert.convert(folder, tmp_path / "long", max_length=200, window=16)
    exact, half = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "long", dtype=dtype).encoder(
            **inputs, output_hidden_states=True
        )
        for dtype in (torch.float32, torch.float16)
    )
    assert exact.hidden_states[1].abs().max() > torch.finfo(torch.float16).max
    assert (half[0] - exact[0]).norm() < 0.01 * exact[0].norm()


@pytest.mark.parametrize("variant", ["t5", "mt5"])
@pytest.mark.parametrize("head", ["TextEncoding", "TokenClassification"])
def test_an_encoder_alone(variant, head, tmp_path):
    original = source(variant, head)
    short = tiny.batch([32, 12])
    long = tiny.batch([200, 77], left=True)
    longconvert.convert(tiny.save(original, tmp_path / "source"), tmp_path / "long", max_length=200, window=16)
    model, info = tiny.auto(head).from_pretrained(tmp_path / "long", output_loading_info=True)
    assert not any(info.values())
    assert (model.config.model_type, model.config.is_encoder_decoder) == ("long-t5-encoder", False)
    close(model(**short)[0][0], original(**short)[0][0], 1e-5)
    close(run(model, long), run(tiny.convert(original), long), 1e-6)
    close(run(model, long), run(model, tiny.batch([200, 77])))
    close(run(tiny.convert(model, max_length=300), long), run(model, long), 1e-6)


def test_sentence_transformers_reads_to_the_new_length_with_sparse_attention(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    folder = tiny.save(source("t5", ""), tmp_path / "source", "wordpiece")
    # As many embedding models are: the config names the whole model, and the file holds the encoder.
    tensors = {name: value for name, value in load_file(folder / "model.safetensors").items() if "decoder." not in name}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    (folder / "1_Pooling").mkdir()
    for name, value in {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules)
        ],
        "sentence_bert_config.json": {"max_seq_length": tiny.LENGTH},
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True},
    }.items():
        (folder / name).write_text(json.dumps(value))
    longconvert.convert(folder, tmp_path / "long", max_length=200, window=16)
    model = library.SentenceTransformer(str(tmp_path / "long"), device="cpu")
    first, second = model.encode(["river " * 150 + "hill " * 20, "river " * 150 + "stone " * 20])
    assert (model.max_seq_length, len(attention_modules(model))) == (200, 2)
    assert abs(first - second).max() > 1e-3


def test_the_oldest_checkpoints_name_their_head_otherwise(tmp_path):
    folder = tiny.save(source("t5"), tmp_path / "source")
    tiny.edit_config(folder, architectures=["T5WithLMHeadModel"])
    assert longconvert.convert(folder, tmp_path / "long")["architecture"] == "LongSparseT5ForConditionalGeneration"


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("t5", {"positions": "interpolate"}, "no position embeddings"),
        ("t5", {"attention": "linear"}, "relative position bias"),
        ("bert", {"global_prefix": 4}, "applies to encoder-decoders"),
        ("bart", {"positions": "sinusoidal"}, "is for Pegasus"),
    ],
)
def test_settings_that_a_family_cannot_follow(family, settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.convert(tiny.source(family), **settings)
