"""Model cards, from `convert` through `train` to the Hub, and the code on them."""

import re
import tomllib
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from huggingface_hub import ModelCard
from stand_in_hub import TOKEN

import longconvert
from longconvert.hub.cards import REQUIREMENTS

DOWNLOADER = """
import sys, torch, transformers
ids, expected = torch.load("expected.pt")
for way in ("push", "train", "model", "trainer"):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(f"me/by-{way}", trust_remote_code=True)
    torch.testing.assert_close(model(ids).start_logits, expected)
assert transformers.AutoTokenizer.from_pretrained("me/by-push", trust_remote_code=True).model_max_length == 128
"""


def test_convert_train_push_and_load_by_id(hub, python, tmp_path, capfd):
    source = tiny.save(tiny.source("bert", "MaskedLM"), tmp_path / "source")
    (source / "README.md").write_text("---\nlicense: mit\nlanguage: [de]\n---\nThe source's own card.")
    longconvert.push(source, "me/source")
    longconvert.convert("me/source", tmp_path / "long", max_length=128, window=16)
    tuned = tmp_path / "tuned"
    upload = {"push_to_hub": True, "hub_model_id": "me/by-train", "hub_token": TOKEN}
    longconvert.train_qa(tmp_path / "long", tuned, tiny.qa_rows(8), max_steps=1, **upload)
    longconvert.push(tuned, "me/by-push")
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tuned)
    with pytest.warns(UserWarning, match="me/by-model has no tokenizer"):
        model.push_to_hub("me/by-model")
    arguments = transformers.TrainingArguments(tmp_path / "mine", hub_model_id="me/by-trainer", use_cpu=True)
    transformers.Trainer(model, arguments, processing_class=tiny.tokenizer()).push_to_hub()

    ids = tiny.batch([128])["input_ids"]
    torch.save((ids, model(ids).start_logits.detach()), tmp_path / "expected.pt")
    python(DOWNLOADER, HF_HOME=str(tmp_path / "downloader"), **hub.environment)

    files = hub.repos["me/by-push"]
    assert (tuned / "checkpoint-1/optimizer.pt").exists()
    assert not [name for name in files if re.search("checkpoint|optimizer|train(?!ed_on.digests)|curve", name)]
    assert not any(str(tmp_path).encode() in content for content in files.values())
    card = ModelCard(files["README.md"].decode())
    assert (card.data.base_model, card.data.license, card.data.language) == ("me/source", "mit", ["de"])
    assert "'me/by-push'" in card.text
    assert "Not trained" not in card.text
    card = ModelCard(hub.repos["me/by-model"]["README.md"].decode())
    assert (card.data.license, card.data.eval_results) == ("mit", None)
    assert "'me/by-model'" in card.text
    assert hub.private["me/by-model"]
    assert not any(TOKEN.encode() in path.read_bytes() for path in tuned.rglob("*") if path.is_file())
    assert TOKEN not in "".join(capfd.readouterr())


def test_the_versions_on_a_card_are_those_that_the_package_needs():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(REQUIREMENTS) <= set(project["dependencies"])


def test_what_the_user_added_to_a_card_survives_training(tmp_path):
    folder = tiny.checkpoint(tmp_path, "bert", "MaskedLM")
    card = ModelCard.load(folder / "README.md")
    assert (card.data.base_model, card.data.license) == (None, None)
    card.data.license = "mit"
    card.text = "Above.\n" + card.text.replace("## Limits\n", "## Limits\nInside {{ this }}.\n") + "\n## Mine\nBelow.\n"
    (folder / "README.md").write_bytes(str(card).replace("\n", "\r\n").encode("utf-8-sig"))
    data = tiny.write_lines(tmp_path / "a: `b` | {{c}}.jsonl", tiny.qa_rows(8))
    longconvert.train_qa(folder, tmp_path / "tuned", tiny.qa_rows(2, words=9), eval_data=data, max_steps=1)
    card = ModelCard.load(tmp_path / "tuned/README.md")
    for text in ("Above.", "Inside {{ this }}.", "## Mine\nBelow.", "## Limits"):
        assert card.text.count(text) == 1
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "question-answering")
    assert card.data.eval_results[0].dataset_name == data.name
    assert str(tmp_path) not in str(card)


@pytest.mark.usefixtures("lenient_export")
def test_the_snippet_of_every_kind_of_card_runs(tmp_path, python):
    name = 'it\'s a "model"'
    kinds = [*(("bert", head) for head in tiny.HEADS), ("bart", "Seq2SeqLM"), ("gpt2", "CausalLM")]
    folders = []
    for family, head in kinds:
        source = tiny.save(tiny.source(family, head), tmp_path / f"source-{family}{head}")
        folders.append(tmp_path / f"{name} {family}{head}")
        longconvert.convert(source, folders[-1], max_length=128, window=16)
        if head in ("QuestionAnswering", "MultipleChoice", "Seq2SeqLM"):  # The others' snippets stay as they are.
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
    assert "CrossEncoder" in snippets[-4]
    assert "SparseEncoder" in snippets[-2]
    assert "SentenceTransformer" in snippets[-1]
    done = python("for snippet in sys.argv[1:]: exec(snippet, {}); print('ran')", *snippets, HF_HUB_OFFLINE="1")
    assert done.stdout.count("ran\n") == len(folders)


def test_norwegian_stays_a_language_and_an_invalid_card_leaves_no_repository(hub, tmp_path, cli):
    source = tiny.save(tiny.source(), tmp_path / "source")
    (source / "README.md").write_text("--- \nlanguage:\n- nl\n- no \n--- \n")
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
