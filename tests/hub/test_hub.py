"""Cards, and the real Hub client against a stand-in."""

import re
import shutil

import examples
import huggingface_hub
import pytest
import tiny
import torch
import transformers
from huggingface_hub import ModelCard
from stand_in_hub import TOKEN, Hub

import longconvert
from longconvert.tasks.table import EVALUABLE, TASKS


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in, at which this process's client points too."""
    server = Hub()
    constants = huggingface_hub.constants
    downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    server.environment = {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_XET": "1"}
    yield server
    server.shutdown()
    server.server_close()


OWNER = """
import sys, longconvert, tiny, transformers
source = tiny.save(tiny.source("bert", "MaskedLM"), "source")
open("source/README.md", "w").write("---\\nlicense: mit\\nlanguage: [de]\\n---\\nThe source's own card.")
longconvert.push("source", "me/source")
longconvert.convert("me/source", "long", max_length=128, window=16)
longconvert.train_qa("long", "tuned", tiny.qa_rows(8), max_steps=1, push_to_hub=True, hub_model_id="me/by-train",
                     hub_token=sys.argv[1])
longconvert.push("tuned", "me/by-push")
model = transformers.AutoModelForQuestionAnswering.from_pretrained("tuned")
model.push_to_hub("me/by-model")
arguments = transformers.TrainingArguments("own", hub_model_id="me/by-trainer", use_cpu=True)
transformers.Trainer(model, arguments, processing_class=tiny.tokenizer()).push_to_hub()
"""
DOWNLOADER = """
import sys, torch, transformers
ids, expected = torch.load("expected.pt")
for way in ("push", "train", "model", "trainer"):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(f"me/by-{way}", trust_remote_code=True)
    torch.testing.assert_close(model(ids).start_logits, expected)
assert transformers.AutoTokenizer.from_pretrained("me/by-push", trust_remote_code=True).model_max_length == 128
"""


def test_convert_train_push_and_load_by_id(hub, python, tmp_path):
    shutil.copy(tiny.__file__, tmp_path)
    done = python(OWNER, TOKEN, alone=False, HF_HOME=str(tmp_path / "owner"), **hub.environment)
    ids = tiny.batch([128])["input_ids"]
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "tuned")
    torch.save((ids, model(ids).start_logits.detach()), tmp_path / "expected.pt")
    python(DOWNLOADER, HF_HOME=str(tmp_path / "downloader"), **hub.environment)

    files = hub.repos["me/by-push"]
    assert (tmp_path / "tuned/checkpoint-1/optimizer.pt").exists()
    assert not [name for name in files if re.search("checkpoint|optimizer|training_", name)]
    card = ModelCard(files["README.md"].decode())
    assert (card.data.base_model, card.data.license, card.data.language) == ("me/source", "mit", ["de"])
    assert "'me/by-push'" in card.text
    assert "Not trained" not in card.text
    card = ModelCard(hub.repos["me/by-model"]["README.md"].decode())
    assert (card.data.license, card.data.eval_results, "'me/by-model'" in card.text) == ("mit", None, True)
    assert "me/by-model has no tokenizer" in done.stderr
    saved = [path.read_bytes() for path in (tmp_path / "tuned").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in (*saved, (done.stdout + done.stderr).encode()))
    assert not any(str(tmp_path).encode() in data for data in files.values())


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ({"create": 401}, "token"),
        ({"preupload": 403}, "write access"),
        ({"blobs": 500}, "again"),
        ({"commit": None}, "again"),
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


def test_push_options(hub, cli, mlm_model, monkeypatch):
    cli("push", mlm_model, "me/model", "--private", "--revision", "v2")
    assert "discussions" in cli("push", mlm_model, "me/model", "--create-pr").out
    assert (hub.private["me/model"], hub.commits) == (True, [("me/model", "v2", False), ("me/model", "main", True)])
    hub.private["me/model"] = False
    assert "is public" in cli("push", mlm_model, "me/model", "--private", status=1).err
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in cli("push", mlm_model, "me/other", status=1).err
    assert "model.safetensors" in cli("push", mlm_model, "me/other", "--dry-run", "--json").json["files"]
    assert list(hub.repos) == ["me/model"]


def test_an_unknown_id_and_no_network(hub, cli, tmp_path):
    assert "no such model" in cli("convert", "me/absent", tmp_path / "long", status=1).err
    hub.failures = {"/": None}
    assert "could not be reached" in cli("convert", "me/absent", tmp_path / "long", status=1).err.splitlines()[-1]
    assert not (tmp_path / "long").exists()


def cache_without(hub, name, folder):
    source = tiny.save(tiny.source(), folder)
    (source / "README.md").write_text("A card.")
    longconvert.push(source, "me/source")
    huggingface_hub.snapshot_download("me/source", ignore_patterns=name)
    hub.failures = {"/": None}


@pytest.mark.filterwarnings("ignore:The Hub could not be reached")
def test_a_source_that_was_cached_without_its_card_converts_offline(hub, tmp_path):
    cache_without(hub, "README.md", tmp_path / "source")
    longconvert.convert("me/source", tmp_path / "long", max_length=64)
    assert transformers.AutoModel.from_pretrained(tmp_path / "long").config.longconvert["max_length"] == 64


@pytest.mark.skipif(not hasattr(huggingface_hub.errors, "IncompleteSnapshotError"), reason="this client cannot tell")
@pytest.mark.parametrize("name", ["tokenizer_config.json", "model.safetensors"])
def test_a_source_that_was_cached_without_another_file_is_refused_offline(hub, tmp_path, name):
    cache_without(hub, name, tmp_path / "source")
    with pytest.raises(ConnectionError, match="only partly in the cache"):
        longconvert.convert("me/source", tmp_path / "long", max_length=64)


def test_what_the_user_added_to_a_card_survives_training(tmp_path):
    folder = tiny.checkpoint(tmp_path, "bert", "MaskedLM")
    card = ModelCard.load(folder / "README.md")
    assert (card.data.base_model, card.data.license) == (None, None)
    card.data.license = "mit"
    card.text = "Above.\n" + card.text.replace("## Limits\n", "## Limits\nInside {{ this }}.\n") + "\n## Mine\nBelow.\n"
    (folder / "README.md").write_bytes(str(card).replace("\n", "\r\n").encode("utf-8-sig"))
    data = tiny.write_lines(tmp_path / "a: `b` | {{c}}.jsonl", tiny.qa_rows(8))
    longconvert.train_qa(folder, tmp_path / "tuned", data, eval_data=data, max_steps=1)
    card = ModelCard.load(tmp_path / "tuned/README.md")
    assert [card.text.count(text) for text in ("Above.", "Inside {{ this }}.", "## Mine\nBelow.", "## Limits")] == [
        1
    ] * 4
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "question-answering")
    assert card.data.eval_results[0].dataset_name == data.name
    assert str(tmp_path) not in str(card)


def test_the_snippet_of_every_kind_of_card_runs(tmp_path, python):
    name = 'it\'s a "model"'
    kinds = [*(("bert", head) for head in tiny.HEADS), ("bart", "Seq2SeqLM"), ("gpt2", "CausalLM")]
    folders = []
    for family, head in kinds:
        source = tiny.save(tiny.source(family, head), tmp_path / f"source-{family}{head}")
        folders.append(tmp_path / f"{name} {family}{head}")
        longconvert.convert(source, folders[-1], max_length=128, window=16)
        if family != "gpt2":
            longconvert.export(folders[-1], tmp_path / f"stock-{family}{head}", "transformers")
            folders.append(tmp_path / f"stock-{family}{head}")
    tiny.source("bert").save_pretrained(tmp_path / "bare")
    longconvert.convert(tmp_path / "bare", tmp_path / "no-tokenizer")
    library = pytest.importorskip("sentence_transformers")
    library.SentenceTransformer(str(tmp_path / "source-bert")).save(str(tmp_path / "embedder"))
    longconvert.convert(tmp_path / "embedder", tmp_path / "sentences", max_length=128)
    library.SparseEncoder(str(tmp_path / "source-bertMaskedLM")).save(str(tmp_path / "splade"))
    longconvert.convert(tmp_path / "splade", tmp_path / "sparse", max_length=128)
    tiny.save(tiny.source("bert", "SequenceClassification", num_labels=1), tmp_path / "cross-encoder")
    longconvert.convert(tmp_path / "cross-encoder", tmp_path / "reranker", max_length=128)
    folders += [tmp_path / name for name in ("reranker", "no-tokenizer", "sparse", "sentences")]

    snippets = list(map(tiny.snippet, folders))
    assert ["CrossEncoder" in snippets[-4], "SparseEncoder" in snippets[-2], "SentenceTransformer" in snippets[-1]] == [
        True
    ] * 3
    done = python("for snippet in sys.argv[1:]: exec(snippet, {}); print('ran')", *snippets, HF_HUB_OFFLINE="1")
    assert done.stdout.count("ran\n") == len(folders)


@pytest.mark.parametrize("task", [spec.name for spec in EVALUABLE])
def test_every_task_trains_and_pushes_a_card_with_its_metrics(task, hub, tmp_path):
    model, data = examples.checkpoint_and_data(task, tmp_path)
    report = getattr(longconvert, f"train_{task}")(model, tmp_path / "tuned", data, push_to_hub=True, **examples.QUICK)
    card = ModelCard(hub.repos["me/tuned"]["README.md"].decode())
    results, main = {own.metric_type: own.metric_value for own in card.data.eval_results}, TASKS[task].metrics[0]
    assert (card.data.pipeline_tag, results[main]) == (TASKS[task].pipeline_tag, report.metrics[main])
    assert "'me/tuned'" in card.text
    assert not [name for name in hub.repos["me/tuned"] if re.search("checkpoint|eval/|training_", name)]


def test_a_training_run_that_fails_creates_nothing(hub, qa_model, tmp_path, cli):
    command = ["train", "qa", qa_model, tmp_path / "tuned", "--push-to-hub", "--data", tmp_path / "data.jsonl"]
    assert "data.jsonl" in cli(*command, status=1).err
    tiny.write_lines(tmp_path / "data.jsonl", tiny.qa_rows(2))
    assert "may not make a repository" in cli(*command, "--hub-model-id", "others/model", status=1).err
    hub.role = "read"
    assert "may only read" in cli(*command, status=1).err
    assert not (tmp_path / "tuned").exists()
    hub.role = "write"
    assert "diverged" in cli(*command, "--learning-rate", 1e30, status=1).err
    assert not hub.repos


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("model.safetensors", 0, "truncated"),
        ("model.safetensors", 9000, "truncated"),
        ("modeling_long_roberta.py", None, "model code"),
        ("kernel.py", None, "kernel.py"),
        ("plan.py", 0, "plan.py"),
        ("tokenizer.json", 50, "tokenizer"),
    ],
)
def test_a_broken_checkpoint_is_not_published(name, size, message, hub, mlm_model, tmp_path, cli):
    path = shutil.copytree(mlm_model, tmp_path / "model") / name
    path.unlink() if size is None else path.write_bytes(path.read_bytes()[:size])
    assert message in cli("push", tmp_path / "model", "me/model", status=1).err
    assert not hub.repos


def test_norwegian_stays_a_language_and_an_invalid_card_leaves_no_repository(hub, tmp_path, cli):
    source = tiny.save(tiny.source(), tmp_path / "source")
    (source / "README.md").write_text("---\nlanguage:\n- nl\n- no\n---\n")
    longconvert.convert(source, tmp_path / "long")
    assert cli("push", tmp_path / "long", "model", "--json").json["repo_id"] == "me/model"
    card = ModelCard(hub.repos["me/model"]["README.md"].decode())
    assert (card.data.language, "name = 'me/model'" in card.text) == (["nl", "no"], True)
    (tmp_path / "long/README.md").write_text("---\nlanguage: Norsk\n---\n")
    assert "Norsk" in cli("push", tmp_path / "long", "me/other", status=1).err
    assert list(hub.repos) == ["me/model"]


@pytest.mark.parametrize(
    ("head", "config", "source_tag", "tag", "step"),
    [
        ("SequenceClassification", {"num_labels": 1}, "text-ranking", "text-ranking", "evaluate embed"),
        ("SequenceClassification", {}, "zero-shot-classification", "zero-shot-classification", "train classify"),
        ("TokenClassification", {}, "fill-mask", "token-classification", "train tag"),
    ],
)
def test_the_tag_and_the_next_step_suit_the_head(head, config, source_tag, tag, step, tmp_path, cli):
    source = tiny.save(tiny.source("bert", head, **config), tmp_path / "source")
    (source / "README.md").write_text(f"---\npipeline_tag: {source_tag}\n---\n")
    out = cli("convert", source, tmp_path / "long").out
    assert (step in out, "train qa" in out) == (True, False)
    card = ModelCard.load(tmp_path / "long/README.md")
    assert (card.data.pipeline_tag, "cycle_" in card.text) == (tag, False)
