"""Cached features are the owner's alone, go with the run's folder, and are known by their content."""

import logging
import os
import stat
from pathlib import Path

import examples
import pytest
import tiny
import transformers
from examples import QUICK

import longconvert


class Stopped(Exception):
    pass


class StopAtFirstStep(transformers.TrainerCallback):
    def on_step_begin(self, *_, **__):
        raise Stopped


@pytest.fixture
def is_cached(example_for, tmp_path, caplog):
    """Begins a run in `tuned` and stops it at once, and says whether its features came from the cache."""
    caplog.set_level(logging.INFO, "longconvert")

    def run(task, data, **options):
        caplog.clear()
        train = getattr(longconvert, f"train_{task}")
        with pytest.raises(Stopped):
            train(example_for(task)[0], tmp_path / "tuned", data, callbacks=[StopAtFirstStep()], **QUICK, **options)
        assert "Read files: " in caplog.text
        return "earlier run" in caplog.text

    return run


@pytest.mark.parametrize("task", ["qa", "classify", "tag", "summarize", "mlm"])
def test_features_are_cached_until_the_text_or_the_length_changes(task, is_cached, tmp_path):
    data = tiny.write_lines(tmp_path / "data.jsonl", examples.TASKS[task][0]()[:4])
    assert [is_cached(task, data), is_cached(task, data), is_cached(task, data, max_length=120)] == [False, True, False]
    before = data.stat()
    data.write_text(data.read_text().replace("stone", "river"))
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert data.stat().st_size == before.st_size
    assert not is_cached(task, data)


def test_new_text_in_a_linked_folder_is_trained_on(is_cached, tmp_path):
    for name in ("corpus", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "corpus/a.txt").write_text("river hill " * 9)
    (tmp_path / "corpus/linked").symlink_to(tmp_path / "elsewhere")
    for text, expected in (("stone " * 9, False), ("stone " * 9, True), ("cloud " * 9, False)):
        (tmp_path / "elsewhere/b.txt").write_text(text)
        assert is_cached("mlm", tmp_path / "corpus") == expected


@pytest.mark.parametrize("task", ["classify", "mlm"])
def test_features_are_the_owners_and_go_when_the_run_is_finished(task, is_cached, example_for, tmp_path, caplog):
    model, data = example_for(task)
    is_cached(task, data)
    folder = tmp_path / "tuned/_features"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert not Path(os.environ["HF_DATASETS_CACHE"], "longconvert").exists()

    train = getattr(longconvert, f"train_{task}")
    train(model, tmp_path / "tuned", data, resume=True)
    assert "earlier run" in caplog.text
    assert not list(tmp_path.rglob("*.arrow"))
    train(model, tmp_path / "uncached", data, **QUICK)
    assert not examples.changed(tmp_path / "tuned", tmp_path / "uncached")
