"""The examples in the last release's docs still run, with tiny models in the place of the Hub's."""

import itertools
import re
import shlex
import shutil
import sys
from pathlib import Path

import history
import tiny

RELEASE = "3cdf82e"
# In an order in which each page finds the models that it takes for granted.
DOCS = (
    "tutorial question-answering converting attention families encoder-decoders tasks training predicting shipping "
    "recipe porting own-head"
)
PAGES = ["README.md", *(f"docs/{name}.md" for name in DOCS.split())]
# Other tests run today's version of these pages, and no other page needs their outputs.
RUN_TODAY = [
    f"docs/{name}.md" for name in ("tutorial", "question-answering", "tasks", "training", "predicting", "recipe")
]
ROOT = Path(__file__).parents[2]
POSITIONS = {"max_position_embeddings": 512}
MODELS = {
    "FacebookAI/roberta-base": ("roberta", "MaskedLM", POSITIONS | {"num_hidden_layers": 4, "num_attention_heads": 8}),
    "distilbert/distilroberta-base": ("roberta", "MaskedLM", {"max_position_embeddings": 514}),
    "distilbert/distilbert-base-cased-distilled-squad": ("distilbert", "QuestionAnswering", POSITIONS),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "distilbert",
        "SequenceClassification",
        POSITIONS | {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}},
    ),
    "dslim/bert-base-NER": ("bert", "TokenClassification", POSITIONS),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert", "", POSITIONS),
    "google/flan-t5-small": ("t5", "Seq2SeqLM", POSITIONS | {"n_positions": 512}),
    "facebook/bart-large-mnli": ("bart", "SequenceClassification", {"label2id": {"contradiction": 0, "entailment": 1}}),
    "cross-encoder/nli-deberta-v3-xsmall": (
        "deberta-v2/v3",
        "SequenceClassification",
        POSITIONS | {"id2label": dict(enumerate(["contradiction", "entailment", "neutral"]))},
    ),
    "answerdotai/ModernBERT-base": ("modernbert", "MaskedLM", POSITIONS),
    "distilbert/distilgpt2": ("gpt2", "CausalLM", {}),
}
# Examples with placeholders, and those that take long and have tests of their own.
NOT_RUN = re.compile(r"^pip |SOURCE|longconvert verify|qa-onnx")
# The tiny tokenizer cuts these texts into many more tokens than a real one does.
SHORTER = {'hills. " * 300': 'hills. " * 100'}
OUTPUT = re.compile(r"(?:convert \S+|train \S+ \S+|--output|--report|--predictions) (?!-)(\S+)")


def code_blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", history.read(RELEASE, page).decode(), re.DOTALL)


def is_tested_elsewhere(page):
    """Whether today's page still has all the released one's examples."""
    today = (ROOT / page).read_text(encoding="utf-8") if page in RUN_TODAY else ""
    return all(block in today for _, block in code_blocks(page))


def remove_earlier_outputs(command):
    """Several pages write to the same names."""
    for name in OUTPUT.findall(command.removeprefix("longconvert ")):
        if Path(name).is_dir():
            shutil.rmtree(name)
        Path(name).unlink(missing_ok=True)


def test_the_examples_of_the_released_docs_run(tmp_path, cli, monkeypatch, hub, lenient_export):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    history.copy_folder(RELEASE, "docs/examples", tmp_path / "docs/examples")
    shutil.copy("docs/examples/lighthouse.txt", "paper.txt")
    for name, (family, head, config) in MODELS.items():
        tiny.save(tiny.source(family, head, **config), name)

    done = set()
    for page in itertools.filterfalse(is_tested_elsewhere, PAGES):
        variables = {"__name__": __name__}
        for language, block in code_blocks(page):
            if block.startswith("# hotpot.py"):
                Path("hotpot.py").write_text(block)
                continue
            if language == "python":
                for old, new in SHORTER.items():
                    block = block.replace(old, new)
                if not NOT_RUN.search(block):
                    exec(block, variables)
                continue
            for line in block.replace("\\\n", "").splitlines():
                words = shlex.split(line, comments=True)
                command = " ".join(words)
                if command not in done and not NOT_RUN.search(command):
                    remove_earlier_outputs(command)
                    assert cli(*words[1:]).out, f"{page}: {command}"
                    done.add(command)
    sys.modules.pop("hotpot")
    assert len(done) > 30
