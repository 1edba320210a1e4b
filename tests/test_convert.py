"""Conversion of checkpoints as they are found, and of bad input."""

import errno
import json
import shutil
from importlib import import_module

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import close, run

import longconvert

converting = import_module("longconvert.conversion.convert")


@pytest.fixture
def source(tmp_path):
    return tiny.save(tiny.source("bert", "MaskedLM"), tmp_path / "source")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def table(model):
    return model.embeddings.position_embeddings.weight


@pytest.mark.parametrize(("family", "reserved"), [("bert", 0), ("roberta", 2), ("mpnet", 2)])
def test_positions(family, reserved):
    source = tiny.source(family)
    old = table(source)[reserved:]
    grown = {}
    for name, extra in {"cycle": {"cycle_rows": (4, 23)}, "copy": {}, "interpolate": {}, "hierarchical": {}}.items():
        new = table(tiny.convert(source, positions=name, max_length=1117, **extra))
        assert torch.equal(new[:reserved], table(source)[:reserved])
        grown[name] = new[reserved:]
        assert len(grown[name]) == 1117
    assert torch.equal(grown["cycle"], old[[*range(32), *[*range(4, 24)] * 60][:1117]])
    assert torch.equal(grown["copy"], old.repeat(40, 1)[:1117])
    close(grown["interpolate"][::36], old, 1e-6)
    close(grown["interpolate"][18], (old[0] + old[1]) / 2, 1e-6)
    basis = (old - 0.4 * old[0]) / 0.6
    assert torch.equal(grown["hierarchical"][:32], old)
    close(grown["hierarchical"][3 * 32 + 5], 0.4 * basis[3] + 0.6 * basis[5], 1e-6)
    assert len(grown["hierarchical"].unique(dim=0)) > 500


def test_a_pretrained_model_with_a_regular_table_gets_a_smooth_seam():
    source = tiny.source("bert", "MaskedLM", max_position_embeddings=512)
    assert tiny.convert(source, max_length=999).config.longconvert["cycle_rows"] == [40, 487]
    angles = 2 * torch.pi * torch.arange(512)[:, None] * torch.arange(1, 17) / 215
    table(source.bert).data = torch.cat([angles.sin(), angles.cos()], dim=1)
    grown = table(tiny.convert(source, max_length=999).bert)
    first, last = tiny.convert(source, max_length=999).config.longconvert["cycle_rows"]
    assert last + 1 - first == 2 * 215
    close(grown[512:-215], grown[512 + 215 :], 1e-3)
    asked = [{}, {"window": 64}, {"attention": "bigbird"}, {"dilation": 2}, {"cycle_rows": (64, 383)}]
    windows = [
        tiny.convert(source, max_length=999, **{"window": None} | own).config.longconvert["window"] for own in asked
    ]
    assert windows == [768, 64, 512, 512, 512]
    tuned = tiny.source("bert", "QuestionAnswering", max_position_embeddings=512)
    assert tiny.convert(tuned, max_length=999).config.longconvert["cycle_rows"] == [64, 383]


@pytest.mark.parametrize(("family", "reserved"), [("bert", 0), ("roberta", 2)])
def test_long_inputs_can_skip_the_late_rows(family, reserved):
    source = tiny.source(family)
    plain = tiny.convert(source, max_length=100, cycle_rows=(4, 23))
    skipping = tiny.convert(source, max_length=100, cycle_rows=(4, 23), skip_late_rows=True)
    inputs = tiny.batch([100, 32, 33])
    cycle = [*range(24), *[*range(4, 24)] * 4][:100]
    rows = torch.tensor([cycle, [*range(100)], cycle]) + reserved
    real = inputs["attention_mask"].bool()
    close(skipping(**inputs)[0][real], plain(**inputs, position_ids=rows)[0][real])


@pytest.mark.parametrize(
    "types", [[], [torch.float16], [torch.bfloat16], [torch.bfloat16, torch.float32], [torch.float64]]
)
def test_rounded_rows_are_told_from_trained_ones(types):
    model = tiny.convert(tiny.source("bert", "MaskedLM", max_position_embeddings=512), max_length=999)
    for dtype in types:
        model.to(dtype)
    assert tiny.convert(model, max_length=999, cycle_rows=(40, 487)).config.longconvert["cycle_fade"] == 32
    copied = table(tiny.convert(model, max_length=999, positions="copy").bert)
    assert torch.equal(copied[512:], copied[:487])
    table(model.bert).data[700] *= 2 if types else 1.001
    assert torch.equal(table(tiny.convert(model, max_length=999, positions="copy").bert), table(model.bert))


@pytest.mark.parametrize("head", ["MaskedLM", "QuestionAnswering"])
@pytest.mark.parametrize("length", [600, 999])
def test_the_least_training_of_half_precision_rows_is_kept(head, length):
    model = tiny.convert(tiny.source("bert", head, max_position_embeddings=512), max_length=length).bfloat16()
    row = table(model.bert).data[512]
    row.copy_(row.nextafter(torch.zeros_like(row)))
    assert torch.equal(table(tiny.convert(model, max_length=length, positions="copy").bert), table(model.bert))


def test_contrast_magnifies_only_what_differs_between_neighbours():
    source = tiny.source("bert", "MaskedLM", max_position_embeddings=512)
    row = torch.arange(512.0)[:, None].expand(-1, 32)
    slow, fast = 1 + torch.sin(2 * torch.pi * row / 448), torch.cos(torch.pi * row)
    old = table(source.bert).data = slow + fast
    new = table(tiny.convert(source, max_length=1500, cycle_rows=(40, 487), cycle_contrast=1.5).bert)
    assert torch.equal(new[:512], old) and torch.equal(new[512:-448], new[960:])
    torch.testing.assert_close(new[512:960], (slow + 1.5 * fast)[40:488], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("head", "regular", "settings", "contrast"),
    [
        ("MaskedLM", False, {}, 1.3),
        ("MaskedLM", True, {}, 1),
        ("QuestionAnswering", False, {}, 1),
        ("MaskedLM", False, {"cycle_rows": (64, 383)}, 1),
        ("MaskedLM", False, {"positions": "copy"}, 1),
    ],
)
def test_contrast_is_the_default_for_an_irregular_pretrained_table(head, regular, settings, contrast):
    source = tiny.source("bert", head, max_position_embeddings=512)
    if regular:
        table(source.bert).data = torch.sin(2 * torch.pi * torch.arange(512)[:, None] * torch.arange(1, 33) / 430)
    assert tiny.convert(source, max_length=999, **settings).config.longconvert["cycle_contrast"] == contrast


def test_a_model_trained_with_skipped_rows_keeps_its_positions():
    model = tiny.convert(tiny.source(), max_length=100, skip_late_rows=True)
    table(model).data[40] += 1
    with pytest.raises(ValueError, match="trained with skip_late_rows"):
        tiny.convert(model, max_length=200, positions="copy")


def test_a_window_that_spans_a_cycle_is_warned_of():
    source = tiny.source("bert", "QuestionAnswering", max_position_embeddings=512)
    with pytest.warns(UserWarning, match="whole cycle"):
        longconvert.convert_model(source, tiny.tokenizer(), window=1024)


def test_bigbird_starts_with_weak_random_connections():
    assert tiny.convert(tiny.source(), attention="bigbird").config.longconvert["random_bias"] == -4
    assert tiny.convert(tiny.source()).config.longconvert["random_bias"] == 0


def test_a_faded_seam_keeps_neighbours_alike():
    torch.manual_seed(0)
    source = tiny.source("bert", "MaskedLM", max_position_embeddings=512)
    old = table(source.bert).data = torch.randn(515, 32).unfold(0, 4, 1).sum(-1)
    plain = {"max_length": 1500, "cycle_contrast": 1}
    faded, hard = (table(tiny.convert(source, **plain, **fade).bert) for fade in ({}, {"cycle_fade": 0}))
    seam = 512 + 448
    assert torch.equal(faded[: seam - 32], hard[: seam - 32]) and torch.equal(faded[:512], old)
    assert torch.equal(faded[512:-448], faded[seam:])
    assert torch.cosine_similarity(faded[seam - 33 : seam], faded[seam - 32 : seam + 1]).min() > 0.5
    assert torch.cosine_similarity(hard[seam - 1], hard[seam], 0) < 0.3
    assert 0.9 < faded[seam - 32 : seam].norm(dim=1).mean() / old.norm(dim=1).mean() < 1.1
    again = tiny.convert(tiny.convert(source, max_length=999, cycle_contrast=1), max_length=1500)
    assert torch.equal(table(again.bert), faded)
    assert tiny.convert(again, max_length=1500, cycle_rows=(4, 23)).config.longconvert["cycle_fade"] == 0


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
        (lambda folder: edit_config(folder, model_type="t5"), [], "Supported: bert, roberta"),
        (lambda folder: edit_config(folder, model_type="own"), [], "Supported: bert, roberta"),
        (lambda folder: edit_config(folder, is_decoder=True), [], "decoder. Supported"),
        (lambda folder: edit_config(folder, position_embedding_type="relative_key"), [], "relative_key"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), [], "weights lack"),
        (lambda folder: (folder / "config.json").write_text("{"), [], "not valid JSON"),
        (lambda folder: (folder / "config.json").unlink(), [], "no config.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), [], "no weights file"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), [], "tokenizer"),
        (lambda folder: edit_config(folder, attention_window=[8, 8]), [], "another tool"),
        (truncate, [], "truncated"),
        (shutil.rmtree, [], "neither a folder nor a Hub id"),
        (None, ["--window", 7], "even"),
        (None, ["--window", 0], "even"),
        (None, ["--window", "wide"], "whole numbers"),
        (None, ["--window", "8,8,8"], "3 values for 2 layers"),
        (None, ["--max-length", 31], "below the source's 32"),
        (None, ["--max-length", 10**9], "262144"),
        (None, ["--attention", "sparse"], "longformer, bigbird"),
        (None, ["--cycle-rows", "4,40"], "last row is 31"),
        (None, ["--cycle-rows", "4,20", "--cycle-fade", "5"], "as many rows both before and within"),
        (None, ["--cycle-contrast", "nan"], "cycle_contrast must be above 0"),
        (None, ["--positions", "copy", "--cycle-contrast", "2"], "cycle_contrast applies to positions=cycle"),
        (None, ["--positions", "copy", "--cycle-fade", "2"], "cycle_fade applies to positions=cycle"),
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
    output.mkdir()
    (output / "notes.txt").write_text("mine")
    assert "--overwrite" in cli("convert", source, output, status=1).err
    (tmp_path / "link").symlink_to(source)
    for holder in (source, tmp_path, tmp_path / "link"):
        assert "never replaced" in cli("convert", source, holder, "--overwrite", status=1).err
    assert (output / "notes.txt").exists()
    assert f"longconvert verify {output}" in cli("convert", source, output, "--overwrite").out
    assert not (output / "notes.txt").exists()


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1, "disk space"), (KeyboardInterrupt(), 130, "Interrupted")],
)
def test_a_full_disk_or_ctrl_c_replaces_nothing(source, tmp_path, cli, monkeypatch, failure, status, message):
    def fail(*_):
        raise failure

    (tmp_path / "long").mkdir()
    (tmp_path / "long/notes.txt").write_text("mine")
    monkeypatch.setattr(converting, "write_side_files", fail)
    assert message in cli("convert", source, tmp_path / "long", "--overwrite", status=status).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["long", "source"]
    assert [path.name for path in (tmp_path / "long").iterdir()] == ["notes.txt"]


def test_a_conversion_that_fails_its_check_never_appears(source, tmp_path, monkeypatch):
    monkeypatch.setattr("longconvert.conversion.weights.grow", lambda rows, *_: rows.flip(0).repeat(128, 1))
    with pytest.raises(longconvert.VerificationError, match="against the source"):
        longconvert.convert(source, tmp_path / "long")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_verify_passes_and_then_sees_each_fault(tmp_path, cli):
    folder = tiny.checkpoint(tmp_path, "bert", "QuestionAnswering")
    report = cli("verify", folder, "--json").json
    assert [(check["name"], check["passed"]) for check in report["checks"]] == [
        (name, True) for name in ("weights", "source", "oracle", "alone", "full_length")
    ]
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["qa_outputs.bias"] += 0.01
    tensors["bert.embeddings.position_embeddings.weight"][-1] = torch.nan
    save_file(tensors, folder / "model.safetensors")
    report = cli("verify", folder, "--json", status=1).json
    assert {"source", "full_length"} <= {check["name"] for check in report["checks"] if not check["passed"]}
    (folder / "plan.py").write_text("raise SystemExit")
    assert "plan.py" in cli("verify", folder, status=1).err
    assert "longconvert convert" in cli("verify", tmp_path / "source", status=1).err


def test_a_later_format_is_refused(tmp_path):
    folder = tiny.checkpoint(tmp_path)
    edit_config(folder, longconvert={"format_version": 99})
    with pytest.raises(ValueError, match="upgrade longconvert"):
        transformers.AutoModel.from_pretrained(folder)


def test_help_imports_no_heavy_library_and_importing_still_registers(python, mlm_model):
    code = """
import sys, longconvert.cli.main
assert not {"torch", "transformers", "datasets"} & sys.modules.keys()
from transformers import AutoModel
print(type(AutoModel.from_pretrained(sys.argv[1])).__module__)
assert all(getattr(longconvert, name) for name in longconvert.__all__)
"""
    assert python(code, mlm_model, alone=False).stdout.startswith("longconvert.modeling")


@pytest.mark.parametrize("head", ["QuestionAnswering", "MaskedLM"])
def test_calibration_keeps_the_best_and_records_the_scores(head, tmp_path, cli):
    source = tiny.save(tiny.source("bert", head), tmp_path / "source")
    data = tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows())
    flags = ["--max-length", 128, "--window", 8, "--calibrate", data, "--json"]
    record = cli("convert", source, tmp_path / "long", *flags).json["calibration"]
    saved = transformers.AutoConfig.from_pretrained(tmp_path / "long").longconvert
    assert saved["calibration"] == record
    assert len({candidate["loss"] for candidate in record["candidates"]}) > 2
    assert record["chosen"] == min(record["candidates"], key=lambda candidate: candidate["loss"])["settings"]
    assert saved | record["chosen"] | {"window": 8} == saved
    hurried = longconvert.convert(source, tmp_path / "hurried", calibrate=data, calibrate_seconds=1e-3)["calibration"]
    assert (hurried["examples"], hurried["chosen"]) == (1, {})


def test_calibration_leaves_a_long_source_its_positions(tmp_path):
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"), max_length=128, skip_late_rows=True)
    table(model.bert).data[40] += 1
    source, data = tiny.save(model, tmp_path / "source"), tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(4))
    record = longconvert.convert(source, tmp_path / "long", calibrate=data)["calibration"]
    assert {name for candidate in record["candidates"] for name in candidate["settings"]} == {"window"}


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
