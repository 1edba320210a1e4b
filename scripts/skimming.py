"""Measures how often skimming keeps the answer, and how much time it saves. See docs/quality.md."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import AutoTokenizer

import longconvert
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.passages.skimming import Skimmer
from longconvert.tasks.qa.scoring import kept_by_skimming

LENGTHS = (512, 1024, 2048)
SKIM = 1024
QUESTION_ROOM = 64
TIMED_QUESTIONS = 20


def print_recall(windower: Windower, path: str) -> None:
    """The `skim_recall` of `evaluate qa`, without running a model, on whole documents that no skim holds entirely."""
    data = longconvert.read_qa(path, join_paragraphs=10**6, tokenizer=windower.tokenizer)
    examples = [row for row in data if row["spans"] and len(windower.tokenize(row["context"])) > max(LENGTHS)]
    shares = []
    for length in LENGTHS:
        skimmer = Skimmer(windower, length)
        kept = fmean(kept_by_skimming(skimmer, example, all_required=False)["spans_kept"] for example in examples)
        shares.append(f"{kept:.1%} of {length}")
    print(f"{path}: {len(examples)} questions; {', '.join(shares)}", flush=True)


def print_times(windower: Windower, arguments: argparse.Namespace) -> None:
    """The questions are about the start of the data's first article, which is continued with the book."""

    def seconds_each(rows: list[dict[str, Any]], skim: int | None) -> float:
        report = longconvert.evaluate_qa(arguments.model, rows, skim=skim, precision=arguments.precision)
        return report.seconds / report.examples

    data = longconvert.read_qa(arguments.data[0], join_paragraphs=4096 - QUESTION_ROOM, tokenizer=windower.tokenizer)
    examples = [example for example in data if example["document"] == 0]
    examples = examples[:: max(len(examples) // TIMED_QUESTIONS, 1)][:TIMED_QUESTIONS]
    rows = [{name: example[name] for name in ("question", "context", "answers")} for example in examples]
    text = f"{rows[0]['context']}\n\n{arguments.time.read_text(encoding='utf-8')}"
    tokens = windower.tokenize(text)

    seconds_each(rows[:1], SKIM)  # Warms up.
    for length in (4096, 16384, len(tokens)):
        long_rows = [row | {"context": text[: tokens.ends[length - QUESTION_ROOM]]} for row in rows]
        skimmed = seconds_each(long_rows, SKIM)
        line = f"{length} tokens: {skimmed:.2f} s a question with skimming"
        if length < len(tokens):
            whole = seconds_each(long_rows[: arguments.whole_questions], None)
            line += f", {whole:.2f} s without; {whole / skimmed:.1f}x"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a converted QA checkpoint")
    parser.add_argument("data", nargs="+", help="QA data")
    parser.add_argument("--time", type=Path, metavar="BOOK", help="measure the time instead, with this long text")
    parser.add_argument("--whole-questions", type=int, default=2, help="how many to time without skimming")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    windower = Windower(AutoTokenizer.from_pretrained(arguments.model), 4096)
    if arguments.time:
        print_times(windower, arguments)
    else:
        for path in arguments.data:
            print_recall(windower, path)


if __name__ == "__main__":
    main()
