"""Conversion of checkpoints as they are found, and of bad input."""

import errno
import json
import shutil

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import close, edit_config, run, table

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.commands import convert as convert_checkpoint


@pytest.fixture
def source(tmp_path):
    return tiny.save(tiny.source("bert", "MaskedLM"), tmp_path / "source")


@pytest.mark.parametrize("layout", ["bin", "shards", "legacy names"])
def test_weights_as_they_are_found(source, tmp_path, layout):
    model = transformers.AutoModelForMaskedLM.from_pretrained(source)
    (source / "model.safetensors").unlink()
    state = model.state_dict() | {"bert.embeddings.position_ids": torch.arange(32)[None]}
    if layout == "shards":
        model.save_pretrained(source, max_shard_size="20KB")
    elif layout == "bin":
        torch.save(state, source / "pytorch_model.bin")
    else:
        old = {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v.clone()
            for k, v in state.items()
        }
        save_file(old, source / "model.safetensors")
    longconvert.convert(source, tmp_path / "long")
    converted, info = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "long", output_loading_info=True)
    assert not any(info.values())
    close(run(converted, tiny.batch([30])), run(model, tiny.batch([30])))
    assert converted.cls.predictions.decoder.weight is converted.get_input_embeddings().weight


def test_an_unusual_config_is_carried_over(tmp_path):
    unusual = {"layer_norm_eps": 1e-3, "hidden_act": "relu", "type_vocab_size": 5, "id2label": {0: "a", 1: "b", 2: "ç"}}
    tiny.save(tiny.source("bert", "SequenceClassification", **unusual).bfloat16(), tmp_path / "source")
    for dtype, expected in ((None, torch.bfloat16), ("float16", torch.float16)):
        longconvert.convert(tmp_path / "source", tmp_path / "long", dtype=dtype, overwrite=True)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "long")
        assert {name: getattr(model.config, name) for name in unusual} == unusual
        assert {tensor.dtype for tensor in load_file(tmp_path / "long/model.safetensors").values()} == {expected}
        assert model.dtype == expected


@pytest.mark.parametrize("architecture", ["HF_ColBERT", "BertForMaskedLM"])
def test_every_tensor_is_kept_and_unused_ones_are_named(source, tmp_path, architecture):
    extra = {"linear.weight": torch.randn(8, 32), "bert.pooler.dense.weight": torch.randn(32, 32)}
    tensors = load_file(source / "model.safetensors") | extra | {"bert.pooler.dense.bias": torch.randn(32)}
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, source / "model.safetensors")
    edit_config(source, architectures=[architecture])
    report = longconvert.convert(source, tmp_path / "long")
    saved = load_file(tmp_path / "long/model.safetensors")
    assert all(torch.equal(saved[name][: len(tensor)], tensor) for name, tensor in tensors.items())
    assert "linear.weight" in " ".join(report["notes"])


def test_the_tokenizer_cuts_at_the_new_length(source, tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer("river", truncation=True, padding="max_length", max_length=16)  # Which it then remembers.
    tokenizer.save_pretrained(source)
    longconvert.convert(source, tmp_path / "long", max_length=301)
    reloaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "long")
    assert len(reloaded(tiny.text(999), truncation=True).input_ids) == 301
    saved = json.loads((tmp_path / "long/tokenizer.json").read_text())
    assert saved["truncation"] is saved["padding"] is None


def test_converting_again_keeps_trained_weights_and_settings(tmp_path):
    first = tiny.unlike(
        tiny.convert(tiny.source("roberta", "QuestionAnswering"), window=[8, 12], global_tokens="first")
    )
    table(first.roberta).data += 0.1
    longconvert.convert(tiny.save(first, tmp_path / "first"), tmp_path / "second", max_length=500)
    second = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "second")
    assert second.config.longconvert == first.config.longconvert | {"max_length": 500}
    close(run(second, tiny.batch([200])), run(first, tiny.batch([200])), 1e-6)
    wider = longconvert.convert_model(second, window=64)
    close(wider.state_dict(), second.state_dict(), 0)
    with pytest.raises(ValueError, match="trained global projections"):
        longconvert.convert_model(second, global_projections=False)


def test_converting_again_regrows_untrained_positions():
    source = tiny.source()
    again = longconvert.convert_model(tiny.convert(source), positions="copy", max_length=300)
    assert torch.equal(table(again), table(tiny.convert(source, positions="copy", max_length=300)))


def test_a_sources_own_code_does_not_run_unasked(source, tmp_path):
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(source, auto_map={"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"})
    report = longconvert.convert(source, tmp_path / "long")
    assert not (tmp_path / "ran").exists()
    assert "--trust-remote-code" in " ".join(report["notes"])


def truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda folder: edit_config(folder, model_type="llama"), [], "rope_parameters"),
        (lambda folder: edit_config(folder, model_type="own"), [], "Supported: bert, roberta"),
        (lambda folder: edit_config(folder, is_decoder=True), [], "decoder. Supported"),
        (lambda folder: edit_config(folder, position_embedding_type="relative_key"), [], "relative_key"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), [], "weights lack"),
        (lambda folder: (folder / "config.json").write_text("{"), [], "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), [], "no config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), [], "no weights file"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), [], "tokenizer"),
        (lambda folder: edit_config(folder, attention_window=[8, 8]), [], "no global projections"),
        (truncate, [], "truncated"),
        (shutil.rmtree, [], "neither a folder nor a Hub id"),
        (None, ["--window", 7], "even"),
        (None, ["--window", 0], "even"),
        (None, ["--window", "wide"], "takes numbers"),
        (None, ["--window", "8,8,8"], "3 values for 2 layers"),
        (None, ["--global-sharpness", "1,1.5,2"], "3 values for 2 layers"),
        (None, ["--global-sharpness", "1,0"], "above 0"),
        (None, ["--max-length", 31], "below the source's 32"),
        (None, ["--max-length", 10**9], "262144"),
        (None, ["--attention", "sparse"], "longformer, bigbird"),
        (None, ["--cycle-rows", "4,40"], "last position is 31"),
        (None, ["--cycle-rows", "4,20", "--cycle-fade", "5"], "as many positions both before and within"),
        (None, ["--cycle-contrast", "nan"], "cycle_contrast must be above 0"),
        (None, ["--positions", "copy", "--cycle-contrast", "2"], "cycle_contrast applies to positions=cycle"),
        (None, ["--positions", "copy", "--cycle-fade", "2"], "cycle_fade applies to positions=cycle"),
        (None, ["--block-size", 64], "block_size applies to attention=bigbird"),
        (None, ["--attention", "full", "--random-blocks", 2], "random_blocks applies to attention=bigbird"),
        (None, ["--dtype", "int8"], "float32"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(source, tmp_path, cli, damage, flags, message):
    if damage:
        damage(source)
    result = cli("convert", source, tmp_path / "deep" / "long", *flags, status=1)
    assert message in result.err
    assert result.err.count("\n") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"source"}


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ValueError, match="Unknown setting windw"):
        longconvert.convert_model(tiny.source(), windw=8)


def test_an_occupied_folder_is_replaced_only_on_request_and_never_the_source(source, tmp_path, cli):
    output = tmp_path / "long"
    tiny.save(tiny.convert(tiny.source()), output)
    (output / "NOTICE").write_text("earlier")
    assert "--overwrite" in cli("convert", source, output, status=1).err
    (tmp_path / "link").symlink_to(source)
    for holder in (source, tmp_path, tmp_path / "link"):
        assert "never replaced" in cli("convert", source, holder, "--overwrite", status=1).err
    assert (output / "NOTICE").exists()
    assert f"longconvert verify {output}" in cli("convert", source, output, "--overwrite").out
    assert not (output / "NOTICE").exists()


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1, "disk space"), (KeyboardInterrupt(), 130, "Interrupted")],
)
def test_a_full_disk_or_ctrl_c_replaces_nothing(source, tmp_path, cli, monkeypatch, failure, status, message):
    def fail(*_):
        raise failure

    earlier = sorted(tiny.save(tiny.convert(tiny.source()), tmp_path / "long").iterdir())
    monkeypatch.setattr(convert_checkpoint, "write_side_files", fail)
    assert message in cli("convert", source, tmp_path / "long", "--overwrite", status=status).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["long", "source"]
    assert sorted((tmp_path / "long").iterdir()) == earlier


def test_a_conversion_that_fails_its_check_never_appears(source, tmp_path, monkeypatch):
    monkeypatch.setattr("longconvert.conversion.weights.grow", lambda rows, *_: rows.flip(0).repeat(128, 1))
    with pytest.raises(longconvert.VerificationError, match="against the source"):
        longconvert.convert(source, tmp_path / "long")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_config_that_misdescribes_its_weights(source, tmp_path):
    edit_config(source, dtype="float16", architectures=["BertForQuestionAnswering"])
    assert "head is random" in " ".join(longconvert.convert(source, tmp_path / "long")["notes"])
    assert transformers.AutoConfig.from_pretrained(tmp_path / "long").dtype == torch.float32
    edit_config(tmp_path / "long", max_position_embeddings=99)
    with pytest.raises(ValueError, match="sizes"):
        longconvert.verify(tmp_path / "long")
    tiny.save(tiny.source("bert", "SequenceClassification"), source)
    edit_config(source, id2label={0: "a", 1: "b", 2: "c"})
    with pytest.raises(ValueError, match="classifier"):
        longconvert.convert(source, tmp_path / "other")


def test_converting_again_into_the_working_directory_with_other_positions(tmp_path, monkeypatch):
    first = tiny.convert(tiny.source())
    first.config.longconvert["knows_no_answer"] = True
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    report = longconvert.convert(tiny.save(first, tmp_path / "first"), ".", positions="interpolate")
    assert "no longer match" in " ".join(report["notes"])
    assert transformers.AutoConfig.from_pretrained(".").longconvert["knows_no_answer"]


def test_a_base_model_under_a_masked_lm_config_stays_a_base_model(tmp_path):
    edit_config(tiny.save(tiny.source("mpnet"), tmp_path / "source"), architectures=["MPNetForMaskedLM"])
    report = longconvert.convert(tmp_path / "source", tmp_path / "long")
    assert (report["architecture"], report["notes"]) == ("LongMPNetModel", [])


@pytest.mark.parametrize(
    ("family", "head", "config"),
    [
        ("longformer", "MaskedLM", {"attention_window": [8, 8], "max_position_embeddings": 66, "sep_token_id": 2}),
        *(("bert", head, {}) for head in tiny.HEADS[:-1]),
        ("roberta", "SequenceClassification", {}),
        ("distilbert", "TokenClassification", {}),
        ("bart", "Seq2SeqLM", {}),
    ],
)
def test_a_head_that_the_config_does_not_name_is_told_from_the_tensors(family, head, config, tmp_path):
    source = tiny.source(family, head, **config)
    edit_config(tiny.save(source, tmp_path / "source"), architectures=None)
    report = longconvert.convert(tmp_path / "source", tmp_path / "long")
    assert report.architecture == type(tiny.convert(source, window=None)).__name__


def test_a_deberta_head_that_transformers_does_not_read_is_named(tmp_path):
    folder = tiny.save(tiny.source("deberta-v2/v3", "MaskedLM", legacy=False), tmp_path / "source")
    edit_config(folder, legacy=True, architectures=None)
    assert '"legacy": false' in " ".join(longconvert.convert(folder, tmp_path / "long").notes)


def test_a_source_with_weights_that_are_not_finite_is_refused(tmp_path):
    source = tiny.source()
    source.pooler.dense.bias.data[3] = torch.nan
    with pytest.raises(ValueError, match=r"NaN or infinite weights, in pooler\.dense\.bias"):
        longconvert.convert(tiny.save(source, tmp_path / "source"), tmp_path / "long")


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_a_source_that_always_gives_attention_maps_converts_to_one_that_does_not(family, tmp_path):
    edit_config(tiny.save(tiny.source(family), tmp_path / "source"), output_attentions=True)
    longconvert.convert(tmp_path / "source", tmp_path / "long")
    assert not transformers.AutoConfig.from_pretrained(tmp_path / "long").output_attentions


@pytest.mark.parametrize(
    ("family", "settings"),
    [("bert", {"attention": "linear"}), ("bert", {"positions": "interpolate"}), ("gpt2", {"positions": "copy"})],
)
def test_a_conversion_that_needs_training_is_refused_until_it_has_had_some(family, settings, tmp_path):
    model = tiny.convert(tiny.source(family, "SequenceClassification"), **settings)
    model = tiny.convert(model, max_length=300)
    (tmp_path / "letter.txt").write_text(tiny.text(50))
    with pytest.raises(ValueError, match="need training"):
        longconvert.predict(tiny.save(model, tmp_path / "untrained"), [tmp_path / "letter.txt"])
    model.train()(**tiny.batch([50]), labels=torch.tensor([1])).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    longconvert.predict(tiny.save(model, tmp_path / "trained"), [tmp_path / "letter.txt"])


def test_a_half_precision_checkpoint_is_opened_in_float32_on_every_device(tmp_path):
    checkpoint = Checkpoint(tiny.checkpoint(tmp_path, dtype="float16"))
    for device in ("cpu", "meta"):
        assert checkpoint.load_trained("AutoModel", "embedding", "", device).dtype == torch.float32
