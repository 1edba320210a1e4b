"""The manual runs as written, with tiny models in the place of the Hub's, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import tiny

from longconvert.cli.main import app

ROOT = Path(__file__).parents[1]
SIZE = {"max_position_embeddings": 512}
MODELS = {
    "distilbert/distilbert-base-cased-distilled-squad": ("distilbert", "QuestionAnswering", SIZE),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "distilbert",
        "SequenceClassification",
        SIZE | {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}},
    ),
    "dslim/bert-base-NER": ("bert", "TokenClassification", SIZE),
    "google/flan-t5-small": ("t5", "Seq2SeqLM", SIZE),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert", "", SIZE),
    "distilbert/distilroberta-base": ("roberta", "MaskedLM", SIZE),
}


@pytest.mark.parametrize(
    "page", ["tutorial", "checklists", "recipe", "question-answering", "tasks", "training", "predicting"]
)
def test_a_page_runs_as_written(page, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, commands = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), 0
    for name, (family, head, config) in MODELS.items():
        if name in text:
            tiny.save(tiny.source(family, head, **config), name)
    text = text.replace("--max-steps 100", "--max-steps 2")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else []:
            commands += bool(cli(*shlex.split(line, comments=True)[1:]).out)
    assert commands == len(re.findall("^longconvert ", text, re.MULTILINE))


def test_the_recipes_flags_are_accepted(mlm_model, tmp_path):
    text = (ROOT / "docs/recipe.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| `(--max-steps|--num-train-epochs)(.*)` \|", text)
    assert len(rows) == 6
    for first, rest in rows:
        task = "mlm" if first == "--max-steps" else "qa"
        with pytest.raises(FileNotFoundError, match="absent"):  # Flags are checked before the data is read.
            arguments = ["train", task, mlm_model, tmp_path / "tuned", "--data", "./absent.jsonl", first]
            app([*map(str, arguments), *shlex.split(rest)], standalone_mode=False)


def test_the_tutorials_questions_are_about_its_document():
    questions = json.loads((ROOT / "docs/examples/canal-questions.json").read_bytes())
    assert questions["data"][0]["paragraphs"][0]["context"] == (ROOT / "docs/examples/canal.txt").read_text()


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python scripts/api_reference.py"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (name, anchor)
