"""Measuring how far a source's positions can be trusted, and sweeping the converted model."""

import pytest
import tiny
import transformers

import longconvert
from longconvert.verification.sweep import sweep


def worn(sound, head="TokenClassification"):
    """A model whose positions are alike up to `sound`, and mislead it from there on."""
    source = tiny.source("bert", head, max_position_embeddings=512)
    table = tiny.table(source.bert).data
    table[:sound] *= 0.01
    table[sound:] *= 30
    return source


@pytest.mark.parametrize(
    ("sound", "cycle", "window"),
    [(512, [64, 383], 512), (400, [64, 383], 512), (230, [37, 223], 320), (20, [64, 383], 512)],
)
def test_the_repeated_range_keeps_to_the_sound_positions(sound, cycle, window, tmp_path):
    report = longconvert.convert(tiny.save(worn(sound), tmp_path / "source"), tmp_path / "long", max_length=1024)
    assert (report.settings["cycle_rows"], report.settings["window"]) == (cycle, window)
    assert report.trusted_positions is None if sound == 20 else sound - 48 <= report.trusted_positions <= sound + 16
    source = worn(sound).train()
    saved = longconvert.convert_model(source, tiny.tokenizer(), max_length=1024, window=64).config.longconvert
    assert (saved["cycle_rows"], saved["window"], source.training) == (cycle, 64, True)


def test_only_the_positions_that_a_run_tuned_are_repeated(tmp_path):
    source = tiny.save(worn(512, "QuestionAnswering"), tmp_path / "source")
    for length, cycle in ((256, [42, 255]), (160, [26, 159]), (None, [64, 383])):
        tuned = tmp_path / f"tuned-{length}"
        longconvert.train_qa(source, tuned, tiny.qa_rows(2), max_length=length, max_steps=1, learning_rate=1e-9)
        report = longconvert.convert(tuned, tmp_path / f"long-{length}", max_length=600)
        assert report.settings["cycle_rows"] == cycle and report.settings["skip_late_rows"]
        source = tuned


@pytest.mark.parametrize(("settings", "window"), [({}, 256), ({"window": 512}, 512), ({"attention": "bigbird"}, 512)])
def test_a_head_that_reads_a_question_has_a_narrower_window(settings, window):
    model = longconvert.convert_model(worn(512, "QuestionAnswering"), tiny.tokenizer(), max_length=1024, **settings)
    assert model.config.longconvert["window"] == window


def test_verify_shows_a_blind_stretch(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("longconvert.verification.verify.check_standalone", lambda *_: [])
    source = tiny.save(worn(400), tmp_path / "source")
    longconvert.convert(source, tmp_path / "sound", max_length=1024)
    longconvert.convert(source, tmp_path / "blind", max_length=1024, skip_late_rows=False)
    assert longconvert.verify(tmp_path / "sound").sweep["blind"] == []
    ((first, last),) = cli("verify", tmp_path / "blind", "--plot", tmp_path / "sweep.png", "--json").json["sweep"][
        "blind"
    ]
    assert 400 < first < last < 600
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.real
def test_a_real_reranker_is_measured_and_has_no_blind_stretch():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    source = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    found = {}
    for kind, settings in {"measured": {}, "usual": {"cycle_rows": (64, 383), "global_pairs": False}}.items():
        model = longconvert.convert_model(source, tokenizer, max_length=1024, **settings)
        found[kind] = sweep(model, tokenizer)
    assert (found["measured"].blind, bool(found["usual"].blind)) == ([], True)


@pytest.mark.parametrize(
    ("head", "config", "settings", "sharpness"),
    [
        ("QuestionAnswering", {}, {}, 1.3),
        ("SequenceClassification", {"num_labels": 1, "num_hidden_layers": 6}, {}, [1, 1, 1, 1.67, 2.33, 3]),
        ("SequenceClassification", {"num_labels": 1, "num_hidden_layers": 1}, {}, [3]),
        ("SequenceClassification", {"num_labels": 1, "problem_type": "regression"}, {}, 1.3),
        ("SequenceClassification", {}, {}, 1),
        ("TokenClassification", {"num_labels": 1}, {}, 1),
        ("QuestionAnswering", {}, {"positions": "copy"}, 1.3),
        ("QuestionAnswering", {}, {"skip_late_rows": False}, 1.3),
        ("QuestionAnswering", {}, {"dense_up_to": 0}, 1),
        ("QuestionAnswering", {}, {"global_sharpness": 2}, 2),
    ],
)
def test_a_head_that_reads_a_question_has_sharper_global_tokens(head, config, settings, sharpness):
    model = tiny.convert(tiny.source("bert", head, **config), **settings)
    assert model.config.longconvert["global_sharpness"] == sharpness


@pytest.mark.parametrize("head", ["QuestionAnswering", "TokenClassification"])
@pytest.mark.parametrize("flag", [{"skip_late_rows": False}, {"cycle_fade": 8}, {"cycle_contrast": 1.2}])
def test_one_flag_changes_one_setting(head, flag):
    source = worn(230, head)
    default = tiny.convert(source, max_length=1024, window=None).config.longconvert
    assert tiny.convert(source, max_length=1024, window=None, **flag).config.longconvert == default | flag
