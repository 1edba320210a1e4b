"""`push`, with the real Hub client against a stand-in."""

import json
import shutil

import pytest
import tiny
import transformers
from examples import QUICK
from huggingface_hub import ModelCard
from stand_in_hub import TOKEN

import longconvert
from longconvert.common.model_files import code_files


@pytest.fixture
def model(mlm_model, tmp_path):
    """A checkpoint that a test may change."""
    return shutil.copytree(mlm_model, tmp_path / "model")


def card_on(hub, repo="me/model"):
    return ModelCard(hub.repos[repo]["README.md"].decode())


def test_only_the_models_own_files_go(hub, model, tmp_path, cli):
    expected = {path.name for path in model.iterdir()} - {"conversion.json"}
    strays = ["train.jsonl", "run.log", "report.html", "train.py", "labels.json", "data/config.json", "secrets.txt"]
    (model / "data").mkdir()
    for name in strays:
        (model / name).write_text('"private"')
    (tmp_path / "elsewhere.txt").write_text("private")
    for name in ("link.txt", "NOTICE"):
        (model / name).symlink_to(tmp_path / "elsewhere.txt")
    (model / "model.safetensors").rename(tmp_path / "weights")
    (model / "model.safetensors").symlink_to(tmp_path / "weights")

    report = cli("push", model, "me/model", "--json").json
    assert set(hub.repos["me/model"]) == set(report["files"]) == expected
    assert set(report["left_out"]) == {"conversion.json", "link.txt", "NOTICE", *(n.split("/")[0] for n in strays)}


def test_a_heads_own_code_goes_with_what_it_imports(hub, model):
    (model / "my_head.py").write_text("import longconvert\nfrom .my_layers import Layer\nclass Head: pass\n")
    (model / "my_layers.py").write_text("class Layer: pass\n")
    auto_map = json.loads((model / "config.json").read_text())["auto_map"]
    tiny.edit_config(model, auto_map=auto_map | {"AutoModel": "my_head.Head"})
    longconvert.push(model, "me/model")
    assert {"my_head.py", "my_layers.py"} <= set(hub.repos["me/model"])
    assert "and longconvert too" in card_on(hub).text
    (model / "my_layers.py").write_text("import torch\n")
    with pytest.raises(ValueError, match=r"my_layers\.py .* lacks Layer"):
        longconvert.push(model, "me/model")


def test_a_new_repository_is_private_unless_asked_and_the_output_says_which(hub, mlm_model, cli):
    out = cli("push", mlm_model, "model").out
    assert f"{hub.url}/me/model" in out
    assert "private" in out
    assert longconvert.push(mlm_model, "me/open", public=True).visibility == "public"
    assert longconvert.push(mlm_model, "me/model", public=True).visibility == "private"
    assert hub.private == {"me/model": True, "me/open": False}
    assert "is public" in cli("push", mlm_model, "me/open", "--private", status=1).err


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--create-pr"], ["--revision", "v2"]], ids=str)
def test_a_public_repository_gets_nothing_without_the_flag(flags, hub, mlm_model, cli):
    hub.repos["me/open"] = {}
    hub.private["me/open"] = False
    assert "pass --public" in cli("push", mlm_model, "me/open", *flags, status=1).err
    assert (hub.repos["me/open"], hub.branches) == ({}, {"main"})
    assert "which is public" in cli("push", mlm_model, "me/open", *flags, "--public").out


def test_branches_pull_requests_and_dry_runs(hub, cli, mlm_model, monkeypatch):
    cli("push", mlm_model, "me/model", "--revision", "v2")
    assert "discussions" in cli("push", mlm_model, "me/model", "--create-pr").out
    assert hub.commits == [("me/model", "v2", False), ("me/model", "main", True)]
    assert "v2" in hub.branches
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in cli("push", mlm_model, "me/other", status=1).err
    assert "model.safetensors" in cli("push", mlm_model, "me/other", "--dry-run", "--json").json["files"]
    assert list(hub.repos) == ["me/model"]


def test_another_model_needs_overwrite(hub, qa_model, model, cli):
    longconvert.push(qa_model, "me/model")
    before = dict(hub.repos["me/model"])
    assert "--overwrite" in cli("push", model, "me/model", status=1).err
    assert hub.repos["me/model"] == before
    hub.repos["me/model"]["figure.png"] = b"the owner's"
    report = cli("push", model, "me/model", "--overwrite", "--json").json
    assert set(hub.repos["me/model"]) == {*report["files"], "figure.png"}


def test_a_classifiers_labels_may_be_named_and_not_changed(hub, tmp_path):
    model = tiny.checkpoint(tmp_path, "bert", "SequenceClassification")
    longconvert.push(model, "me/model")
    tiny.edit_config(model, id2label={"0": "spam", "1": "ham"})
    longconvert.push(model, "me/model")
    tiny.edit_config(model, id2label={"0": "ham", "1": "spam"})
    with pytest.raises(FileExistsError, match="another model"):
        longconvert.push(model, "me/model")


def test_the_snippet_loads_the_branch_that_was_pushed(hub, qa_model, mlm_model):
    for model, revision, loads in ((qa_model, "v2", 1), (mlm_model, "it's-new", 2), (mlm_model, "main", 0)):
        longconvert.push(model, "me/model", revision=revision, overwrite=True)
        text = card_on(hub).text
        assert text.count(f", revision={revision!r})") == text.count("revision=") == loads


@pytest.mark.filterwarnings("ignore:.*has no tokenizer")
def test_a_loaded_model_is_pushed_by_the_same_rules(hub, mlm_model):
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(mlm_model)
    for repo, model in (("me/loaded", loaded), ("me/in-memory", tiny.convert(tiny.source()))):
        hub.repos[repo] = {}
        hub.private[repo] = False
        with pytest.raises(ValueError, match="private=False"):
            model.push_to_hub(repo)
        model.push_to_hub(repo, private=False, revision="v2")
        assert "trust_remote_code=True, revision='v2')" in card_on(hub, repo).text
        assert ("## Limits" in card_on(hub, repo).text) == (model is loaded)
        assert "## Verification" not in card_on(hub, repo).text


def test_a_conversion_that_was_trained_is_the_same_model(hub, qa_model, tmp_path):
    longconvert.push(qa_model, "me/model")
    longconvert.train_qa(qa_model, tmp_path / "tuned", tiny.qa_rows(2), **QUICK)
    longconvert.push(tmp_path / "tuned", "me/model")
    assert hub.repos["me/model"]["model.safetensors"] == (tmp_path / "tuned/model.safetensors").read_bytes()


def test_what_was_written_on_the_hub_stays_and_what_the_folder_dropped_goes(hub, model):
    readme = model / "README.md"
    readme.write_text(readme.read_text() + "\nA draft.\n")
    longconvert.push(model, "me/model")
    card = card_on(hub)
    card.data.license = "mit"
    card.text = "On top.\n\n" + card.text.replace("## Limits\n", "## Limits\n- Not for law.\n") + "\n## Cite\n\nUs.\n"
    hub.repos["me/model"]["README.md"] = str(card).encode()

    readme.write_text(readme.read_text().replace("A draft.", "Final."))
    for _ in range(2):
        longconvert.push(model, "me/model")
        card = card_on(hub)
        expected = ["On top.", "## Limits", "- Not for law.", "## Cite\n\nUs.", "Final."]
        assert [card.text.count(text) for text in expected] == [1] * 5
        assert card.text.index("On top.") < card.text.index("## Limits") < card.text.index("- Not for law.")
        assert "A draft." not in card.text
        assert card.data.license == "mit"

    hub.repos["me/model"]["README.md"] = b"---\nlicense: apache-2.0\n---\nWritten by hand."
    longconvert.push(model, "me/model")
    assert "Written by hand." in card_on(hub).text
    assert card_on(hub).data.license == "apache-2.0"


def test_outdated_model_files_go_in_the_same_commit(hub, model):
    longconvert.push(model, "me/model")
    hub.repos["me/model"] |= {"onnx/model.onnx": b"an export", "pytorch_model.bin": b"older", "LICENSE": b"MIT"}
    assert longconvert.push(model, "me/model").removed == ["pytorch_model.bin"]

    loaded = transformers.AutoModelForMaskedLM.from_pretrained(model)
    loaded.save_pretrained(model / "shards", max_shard_size="50KB")
    (model / "model.safetensors").unlink()
    shutil.copytree(model / "shards", model, dirs_exist_ok=True)
    assert longconvert.push(model, "me/model").removed == ["model.safetensors", "onnx/model.onnx"]
    assert {"model.safetensors.index.json", "LICENSE"} <= set(hub.repos["me/model"])
    assert "model.safetensors" not in hub.repos["me/model"]
    assert len(hub.commits) == 3


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ({"create": 401}, "token"),
        ({"preupload": 403}, "write access"),
        ({"blobs": 500}, "status 500"),
        ({"validate-yaml": 502}, "Error 502"),
        ({"commit": None}, "connection"),
    ],
)
def test_a_failed_push_says_why_and_a_second_try_finishes(failures, message, hub, cli, mlm_model):
    hub.failures = failures
    result = cli("push", mlm_model, "me/model", status=1)
    assert message in result.err.splitlines()[-1]
    assert TOKEN not in result.err
    assert "me/model" not in hub.repos
    hub.failures = {}
    cli("push", mlm_model, "me/model")
    assert hub.repos["me/model"]["model.safetensors"] == (mlm_model / "model.safetensors").read_bytes()


def test_a_commit_whose_answer_is_lost_is_neither_denied_nor_undone(hub, mlm_model):
    hub.loses_answers = True
    with pytest.raises(ConnectionError, match="has not confirmed"):
        longconvert.push(mlm_model, "me/model")
    assert "model.safetensors" in hub.repos["me/model"]


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("model.safetensors", 0, "truncated"),
        ("model.safetensors", 9000, "truncated"),
        ("tokenizer.json", 50, "tokenizer"),
        ("code", None, "lacks its model code"),
        ("code", 0, "would not load"),
        ("code", 5, "truncated"),
    ],
)
def test_a_broken_checkpoint_is_not_published(name, size, message, hub, model, cli):
    path = code_files(model)[0] if name == "code" else model / name
    if size is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:size])
    assert message in cli("push", model, "me/model", status=1).err
    assert not hub.repos


def test_tokens_without_embeddings_are_not_published(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens([f"[marker {number}]" for number in range(tiny.VOCABULARY)])
    tokenizer.save_pretrained(model)
    with pytest.raises(ValueError, match="resize_token_embeddings"):
        longconvert.push(model, "me/model", dry_run=True)


def test_a_card_that_trainer_wrote_is_completed(hub, tmp_path):
    source = tiny.save(tiny.source("bert", "MaskedLM"), tmp_path / "source")
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    longconvert.convert(source, tmp_path / "long", max_length=128)
    model = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "long")
    arguments = transformers.TrainingArguments(tmp_path / "tuned", use_cpu=True)
    trainer = transformers.Trainer(model, arguments, processing_class=tiny.tokenizer())
    trainer.save_model()
    trainer.create_model_card()
    longconvert.push(tmp_path / "tuned", "me/model")
    card = card_on(hub)
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "fill-mask")
    for expected in ("128 tokens", "name = 'me/model'", "transformers>=5.17", "learning_rate: 5e-05"):
        assert expected in card.text
    for filler in ("from scratch", "More information needed", "generated automatically"):
        assert filler not in card.text


def test_a_card_that_quotes_training_texts_does_not_go(hub, model):
    metadata = "tags: [sentence-transformers, generated_from_trainer]\nwidget:\n- source_sentence: A secret."
    (model / "README.md").write_text(f"---\n{metadata}\n---\n| A secret. |\n")
    longconvert.push(model, "me/model")
    assert b"secret" not in hub.repos["me/model"]["README.md"]
