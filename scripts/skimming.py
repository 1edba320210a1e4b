"""Measures how often skimming keeps the answer, and how much time it saves. See docs/quality.md."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import longconvert
from longconvert.modeling.answering.decoding import AnswerDecoder
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.passages.skimming import Skimmer
from longconvert.tasks.qa.answering import Answerer, Query

LENGTHS = (512, 1024, 2048)
SKIM = 1024
QUESTION_ROOM = 64
TIMED_QUESTIONS = 20


def print_recall(windower: Windower, path: str) -> None:
    """Of the questions about whole documents that no skim holds entirely, the share whose answer is kept whole."""
    data = longconvert.read_qa(path, join_paragraphs=10**6, tokenizer=windower.tokenizer)
    skimmer = Skimmer(windower, None)
    kept = dict.fromkeys(LENGTHS, 0)
    count = 0
    for example in data:
        document = windower.tokenize(example["context"])
        if len(document) <= max(LENGTHS) or not example["spans"]:
            continue
        count += 1
        for length in LENGTHS:
            skimmer.length = length
            tokens = skimmer.tokens(example["context"], example["question"])
            kept[length] += any(tokens.holds(span, document) for span in example["spans"])
    shares = ", ".join(f"{number / count:.1%} of {length}" for length, number in kept.items())
    print(f"{path}: {count} questions; {shares}", flush=True)


def seconds_each(model: Any, tokenizer: Any, queries: Sequence[Query], skim: int | None) -> float:
    """The processor's seconds for each question, with tokenizing and indexing."""
    began = time.process_time()
    windower = Windower(tokenizer, model.config.longconvert["max_length"])
    list(Answerer(model, Skimmer(windower, skim), AnswerDecoder()).answer_all(queries))
    return (time.process_time() - began) / len(queries)


def print_times(model: Any, tokenizer: Any, path: str, book: Path, whole_questions: int) -> None:
    """The questions are about the start of the data's first article, which is continued with the book."""
    data = longconvert.read_qa(path, join_paragraphs=4096 - QUESTION_ROOM, tokenizer=tokenizer)
    examples = [example for example in data if example["document"] == 0]
    questions = [example["question"] for example in examples[:: len(examples) // TIMED_QUESTIONS]][:TIMED_QUESTIONS]
    text = f"{examples[0]['context']}\n\n{book.read_text(encoding='utf-8')}"
    tokens = Windower(tokenizer, 4096).tokenize(text)

    seconds_each(model, tokenizer, [Query(questions[0], examples[0]["context"])], SKIM)  # Warms up.
    for length in (4096, 16384, len(tokens)):
        queries = [Query(question, text[: tokens.ends[length - QUESTION_ROOM]]) for question in questions]
        skimmed = seconds_each(model, tokenizer, queries, SKIM)
        line = f"{length} tokens: {skimmed:.2f} s a question with skimming"
        if length < len(tokens):
            whole = seconds_each(model, tokenizer, queries[:whole_questions], None)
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
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    if arguments.time:
        model = longconvert.optimize(
            AutoModelForQuestionAnswering.from_pretrained(arguments.model), arguments.precision
        )
        print_times(model, tokenizer, arguments.data[0], arguments.time, arguments.whole_questions)
    else:
        for path in arguments.data:
            print_recall(Windower(tokenizer, 4096), path)


if __name__ == "__main__":
    main()
