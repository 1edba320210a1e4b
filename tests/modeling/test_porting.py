"""What code written for Longformer, or for the source, passes to a converted model."""

import pytest
import tiny
import torch
import transformers
from test_models import Largest, global_columns
from tiny import close, run

import longconvert

STOCK = {"max_position_embeddings": 202, "type_vocab_size": 1, "sep_token_id": 2}


def test_a_ported_config_name_is_refused_with_ours(mlm_model):
    config = transformers.AutoConfig.from_pretrained(mlm_model)
    with pytest.raises(ValueError, match=r'longconvert\["window"\]'):
        config.attention_window = [4, 4]
    with pytest.raises(ValueError, match=r'longconvert\["dilation"\]'):
        transformers.AutoModel.from_pretrained(mlm_model, attention_dilation=[1, 2])


@pytest.mark.parametrize("family", ["roberta", "deberta-v2/v3", "bart", "gpt2"])
def test_a_keyword_that_would_be_ignored_is_refused(family):
    model = tiny.convert(tiny.source(family, "SequenceClassification"))
    inputs = tiny.batch([20])
    messages = {
        "global_attention_masks": "mean global_attention_mask",
        "global_mask": "mean global_attention_mask",
        "atention_mask": "mean attention_mask",
        "head_mask": "not supported",
    }
    for name, message in messages.items():
        with pytest.raises(TypeError, match=message):
            model(inputs["input_ids"], **{name: inputs["attention_mask"]})
    close(model(**inputs, head_mask=None).logits, model(**inputs).logits)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"longconvert": {"global_projections": True}}, "without global projections"),
        ({"longconvert": {"positions": "copy"}}, "Convert again"),
        ({"longconvert": {"cycle_contrast": 2.0}}, "Convert again"),
        ({"is_decoder": True}, "causal"),
    ],
)
def test_an_override_that_the_weights_cannot_follow_is_refused(override, message, tmp_path):
    tiny.convert(tiny.source(), global_projections=False).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=message):
        transformers.AutoModel.from_pretrained(tmp_path, **override)


@pytest.mark.parametrize("head", ["", "TokenClassification"])
@pytest.mark.parametrize("family", ["roberta", "bert", "mpnet", "distilbert"])
def test_positional_arguments_are_the_sources_and_longformers_order_is_refused(family, head):
    source = tiny.source(family, head)
    model = tiny.convert(source)
    ids, mask = tiny.batch([20]).values()
    arguments = {
        "roberta": (ids, mask, 0 * ids, torch.arange(5, 25)[None]),
        "bert": (ids, mask, (torch.arange(20) > 5).long()[None]),
        "mpnet": (ids, mask, torch.arange(5, 25)[None]),
        "distilbert": (None, mask, torch.randn(1, 20, 32)),
    }[family]
    close(model(*arguments)[0], source(*arguments)[0])
    with pytest.raises(ValueError, match="global_attention_mask="):
        model(ids, mask, (torch.arange(20) < 3).long()[None])


def test_an_unpadded_signed_mask_is_refused_but_a_mostly_padded_row_is_read():
    model = tiny.convert(tiny.source())
    ids = tiny.batch([100])["input_ids"]
    mask = (torch.arange(100) < 5).long()[None]
    for signed in (mask, 0 * mask):
        with pytest.raises(ValueError, match="pass it as global_attention_mask"):
            model(ids, signed)
    close(model(ids.masked_fill(mask == 0, 1), mask)[0][:, :5], model(ids[:, :5])[0])
    causal = tiny.convert(tiny.source("gpt2", "CausalLM"))
    prompt = ids.masked_fill(mask == 0, 1).flip(1)
    options = {"max_new_tokens": 2, "min_new_tokens": 2}
    generated = causal.generate(prompt, attention_mask=mask.flip(1), **options)
    assert torch.equal(generated[:, -7:], causal.generate(prompt[:, -5:], **options))


@pytest.mark.parametrize("head", ["", "TokenClassification"])
def test_banded_attentions_are_stock_longformers(head):
    stock = tiny.unlike(tiny.source("longformer", head, attention_window=[8, 16], **STOCK))
    inputs = tiny.batch([96, 96])
    inputs["global_attention_mask"] = torch.zeros(2, 96, dtype=torch.long)
    inputs["global_attention_mask"][0, [0, 40, 41]] = 1
    inputs["global_attention_mask"][1, [3, 9, 95]] = 1
    expected = stock(**inputs, output_attentions=True)
    output = tiny.convert(stock, window=None)(**inputs, output_attentions=True, banded_attentions=True)
    close(output.attentions, expected.attentions, 1e-5)
    close(output.global_attentions, expected.global_attentions, 1e-5)


@pytest.mark.parametrize("family", ["roberta", "mpnet", "deberta-v2/v3"])
def test_banded_attentions_take_linear_memory(family):
    model = tiny.convert(tiny.source(family, "TokenClassification", num_hidden_layers=1), max_length=16384)
    sizes = []
    for length in (4096, 16384):
        with torch.no_grad(), Largest() as largest:
            output = model(**tiny.batch([length]), banded_attentions=True)
        assert output.attentions[0].shape == (1, 4, length, 2 + 17)
        sizes.append(largest.elements)
    assert sizes[1] <= 5 * sizes[0]


def saved_as_roberta(stock, folder, **config):
    """A stock Longformer's weights in the layout of allenai's checkpoints."""
    tiny.save(tiny.source("roberta", "MaskedLM", **STOCK), folder)
    (folder / "model.safetensors").unlink()
    weights = {name.replace("longformer.", "roberta."): weight for name, weight in stock.state_dict().items()}
    torch.save(weights, folder / "pytorch_model.bin")
    tiny.edit_config(folder, **config)
    return folder


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"attention_window": [4, 8], "attention_dilation": [1, 1], "attention_mode": "tvm"}, {}),
        ({"attention_window": [8, 16]}, {}),
        ({"attention_window": [4, 8], "attention_dilation": [1, 2]}, {"dilation": [1, 2]}),
        ({"attention_window": [4, 8], "attention_mode": "sliding_chunks_no_overlap"}, {"window_shape": "blocks"}),
    ],
)
def test_allenais_layouts_convert(config, expected, tmp_path):
    stock = tiny.unlike(tiny.source("longformer", "MaskedLM", attention_window=[8, 16], **STOCK))
    longconvert.convert(saved_as_roberta(stock, tmp_path / "source", **config), tmp_path / "long")
    converted = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "long")
    inputs = tiny.batch([150, 60])
    inputs["global_attention_mask"] = (torch.arange(150) < 3).long().expand(2, -1)
    reference = tiny.convert(stock, window=None, **expected) if expected else stock
    close(run(converted, inputs), run(reference, inputs))


@pytest.mark.parametrize(
    ("preset", "head", "stock"),
    [
        ("longformer-paper", "QuestionAnswering", "LongformerForQuestionAnswering"),
        ("bigbird-paper", "MaskedLM", "BigBirdForMaskedLM"),
    ],
)
def test_a_model_trained_from_a_preset_exports_to_its_stock_class(preset, head, stock, tmp_path):
    model = longconvert.convert_model(tiny.source("roberta", head), tiny.tokenizer(), preset=preset, max_length=1024)
    settings = model.current_settings()
    assert (settings.positions, settings.global_sharpness, settings.random_bias) == ("copy", 1, 0)
    assert settings.window == (512 if preset == "longformer-paper" else 128)
    run(model.train(), tiny.batch([300])).sin().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    report = longconvert.export(tiny.save(model, tmp_path / "trained"), tmp_path / "stock", to="transformers")
    assert report["architecture"] == stock


def test_the_bigbird_preset_makes_the_first_and_the_last_block_global():
    model = tiny.convert(tiny.source(), preset="bigbird-paper", block_size=4, window=None)
    assert global_columns(model, [1, 1, *[9] * 70, 1]) == [2, 3, 4, 5, 70, 71]
    with pytest.raises(ValueError, match="preset must be one of"):
        tiny.convert(tiny.source(), preset="longformer")
