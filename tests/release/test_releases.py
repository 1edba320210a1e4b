"""Programs written against a release keep working, and its checkpoints keep their outputs."""

import json
import subprocess
from pathlib import Path

import pytest
import snapshots
import tiny
import transformers
from safetensors.torch import save_file

import longconvert

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/python.json"))
every_release = pytest.mark.parametrize("release", RELEASES)


def frozen(release, part):
    return json.loads((HERE / release / f"{part}.json").read_text())


@every_release
def test_functions_keep_their_parameters(release):
    current = snapshots.python_interface()
    for name, parameters in frozen(release, "python").items():
        named = [own for own in parameters if not own[1].startswith("VAR_")]
        positional = [own for own in named if own[1] != "KEYWORD_ONLY"]
        assert current[name][: len(positional)] == positional, name
        assert [own for own in named if own not in current[name]] == [], name
        added = [own for own in current[name] if own not in named and not own[1].startswith("VAR_")]
        assert [own for own in added if own[2] == "required"] == [], name


@every_release
def test_commands_keep_their_arguments_and_flags(release):
    current = snapshots.command_line()
    for name, command in frozen(release, "commands").items():
        assert current[name]["arguments"] == command["arguments"], name
        assert command["flags"].items() <= current[name]["flags"].items(), name


def test_reports_keep_their_keys(tmp_path):
    current = snapshots.report_keys(tmp_path)
    for release in RELEASES:
        for name, keys in frozen(release, "reports").items():
            assert set(keys) - set(current[name]) == set(), name


def rebuilt(release, name, folder):
    """A checkpoint as the release saved it, but for its code."""
    saved = frozen(release, "checkpoints")[name]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(saved["config"]))
    tensors = snapshots.seeded_weights(
        tiny.auto(saved["head"]).from_config(transformers.AutoConfig.from_pretrained(folder))
    )
    assert snapshots.tensor_digest(tensors) == saved["tensors"]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return saved


@pytest.mark.parametrize(("release", "name"), [(one, name) for one in RELEASES for name in frozen(one, "checkpoints")])
def test_checkpoints_open_whole_and_keep_their_outputs(release, name, tmp_path):
    saved = rebuilt(release, name, tmp_path / "old")
    auto = tiny.auto(saved["head"])
    model, info = auto.from_pretrained(tmp_path / "old", output_loading_info=True)
    assert not any(info.values())
    assert snapshots.outputs(model) == pytest.approx(saved["outputs"], abs=1e-4)
    model.save_pretrained(tmp_path / "saved")
    longconvert.convert(tmp_path / "old", tmp_path / "converted")
    for folder in ("saved", "converted"):
        assert snapshots.outputs(auto.from_pretrained(tmp_path / folder)) == pytest.approx(saved["outputs"], abs=1e-4)


@every_release
def test_a_releases_own_code_runs_without_trust_remote_code_unless_edited(release, tmp_path):
    def git(*arguments):
        done = subprocess.run(["git", *arguments], cwd=HERE, capture_output=True)
        return done.stdout if done.returncode == 0 else pytest.skip("the release is not in this checkout's history")

    rebuilt(release, "roberta", tmp_path / "old")
    for name in git("ls-tree", "--full-tree", "--name-only", f"{release}:longconvert/modeling").decode().split():
        if name != "__init__.py":
            (tmp_path / "old" / name).write_bytes(git("show", f"{release}:longconvert/modeling/{name}"))
    checks = longconvert.verify(tmp_path / "old")["checks"]
    assert [check["passed"] for check in checks if check["name"] == "alone"] == [True]
    longconvert.convert(tmp_path / "old", tmp_path / "longer", max_length=256)
    with (tmp_path / "old/plan.py").open("a") as file:
        file.write("print('edited')\n")
    with pytest.raises(ValueError, match=r"plan\.py.*--trust-remote-code"):
        longconvert.verify(tmp_path / "old")
