"""Real checkpoints, and the package as a user installs it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import transformers

import longconvert

ROOT = Path(__file__).parents[1]

STANDALONE = """
import torch, transformers
folder, source = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
model = transformers.AutoModelForMaskedLM.from_pretrained(folder, trust_remote_code=True)
original = transformers.AutoModelForMaskedLM.from_pretrained(source)
text = "The river rises in the hills, and it flows past the old mill and the market. " * 50
with torch.no_grad():
    inputs = tokenizer(text, truncation=True, max_length=300, return_tensors="pt")
    torch.testing.assert_close(model(**inputs).logits, original(**inputs).logits, atol=1e-3, rtol=1e-4)
    inputs = tokenizer(f"{text} The capital of France is {tokenizer.mask_token}.", return_tensors="pt")
    print(inputs.input_ids.shape[1], tokenizer.decode(model(**inputs).logits[0, -3].argmax()))
"""


@pytest.mark.real
@pytest.mark.parametrize(
    ("source", "attention"), [("FacebookAI/roberta-base", "longformer"), ("google-bert/bert-base-uncased", "bigbird")]
)
def test_a_real_checkpoint_is_exact_when_short_and_sensible_when_long(source, attention, tmp_path, python):
    longconvert.convert(source, tmp_path / "long", attention=attention)
    length, word = python(STANDALONE, tmp_path / "long", source).stdout.split()
    assert (int(length) > 800, word.lower()) == (True, "paris")
    assert f"base_model: {source}" in (tmp_path / "long/README.md").read_text()


@pytest.mark.real
def test_a_real_qa_model_finds_an_answer_far_into_a_text(tmp_path):
    source = "distilbert/distilbert-base-cased-distilled-squad"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = longconvert.convert_model(transformers.AutoModelForQuestionAnswering.from_pretrained(source), tokenizer)
    filler = "The river rises in the hills, and it flows past the old mill and the market. " * 40
    text = f"{filler}The bridge was built in 1887 by the town council. {filler[:2000]}"
    result = longconvert.answer(model, tokenizer, "When was the bridge built?", text)
    assert (result["answer"], result["start"]) == ("1887", text.index("1887"))


def test_the_wheel_converts_outside_the_checkout(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([*install, tmp_path / "site", ROOT], check=True)
    tiny.save(tiny.source(), tmp_path / "source")
    code = "import longconvert.cli.main as cli; print(cli.__file__); cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "convert", "source", "long"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (tmp_path / "site/bin/longconvert").exists()
    assert "## Use" in (tmp_path / "long/README.md").read_text()


def test_the_guide_runs_as_written(tmp_path, cli, monkeypatch):
    """With tiny models in the place of the Hub's, which is all that differs."""
    monkeypatch.chdir(tmp_path)
    sizes = {"max_position_embeddings": 512}
    tiny.save(
        tiny.source("distilbert", "QuestionAnswering", **sizes), "distilbert/distilbert-base-cased-distilled-squad"
    )
    tiny.save(tiny.source("roberta", "MaskedLM", **sizes), "distilbert/distilroberta-base")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL):
        if language == "python":
            exec(block, {})
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else []:
            cli(*shlex.split(line, comments=True)[1:])
    assert {"qa-tuned", "mlm-tuned", "own-run"} <= {path.name for path in tmp_path.iterdir()}
