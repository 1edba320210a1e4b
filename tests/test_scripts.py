"""The scripts behind the manual's figures still run."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import tiny

QUALITY = Path(__file__).parents[1] / "scripts/quality.py"


def squad(path):
    def paragraph(seed):
        text = tiny.text(30, seed)
        answers = [{"text": text.split()[0], "answer_start": 0}]
        return {"context": text, "qas": [{"id": str(seed), "question": tiny.text(3, seed), "answers": answers}]}

    data = [{"title": str(at), "paragraphs": [paragraph(9 * at + own) for own in range(4)]} for at in range(6)]
    path.write_text(json.dumps({"data": data}))


@pytest.mark.parametrize(
    ("task", "head", "flags"),
    [("qa", "QuestionAnswering", ["--merge", "--shortest=0", "--plot=position.png"]), ("mlm", "MaskedLM", [])],
)
def test_quality_scores_each_system_and_reads_its_cache(task, head, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.save(tiny.source("bert", head), "source")
    data = Path("data.json" if task == "qa" else "data.txt")
    squad(data) if task == "qa" else data.write_text(tiny.text(2000))
    systems = ["--systems", "chunks", '{"window": 16}']
    monkeypatch.setattr(sys, "argv", ["", task, "source", str(data), "--length=256", "--examples=3", *flags, *systems])
    printed = []
    for _ in range(2):
        runpy.run_path(str(QUALITY), run_name="__main__")
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert [line.split()[:2] for line in printed[0].splitlines()[:2]] == [["system", "examples"], ["chunks", "3"]]
