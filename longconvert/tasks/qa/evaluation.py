"""Scoring a QA checkpoint, beside what a user would do without it."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm.auto import tqdm
from transformers import PreTrainedModel

from ...checkpoints import Checkpoint, usable_length, window_length, write_json
from ...data.records import EVALUATION_SPLITS, Source
from ...data.tally import Tally
from ...folders import PathLike, check_output_file
from .answering import load_qa_model, read
from .decoding import MAX_ANSWER_TOKENS, Decoder
from .metrics import average, by_position
from .reader import QAData, read_qa
from .scorers import score
from .windows import Windower

# The windows that SQuAD checkpoints are tuned on, and usually run on.
CHUNK_LENGTH, CHUNK_OVERLAP = 384, 128


def evaluate_qa(
    model: PathLike,
    data: Source | QAData,
    *,
    baseline: PathLike | None = None,
    predictions: PathLike | None = None,
    split: str | None = None,
    subset: str | None = None,
    join_paragraphs: int | None = None,
    max_questions: int | None = None,
    max_length: int | None = None,
    overlap: int | None = None,
    max_answer_tokens: int = MAX_ANSWER_TOKENS,
    device: str | None = None,
) -> dict[str, Any]:
    """Exact match and F1 from 0 to 100, overall and by where the answer lies.

    Args:
        model: A converted or a stock QA checkpoint.
        data: Anything that `read_qa` takes. "No answer" can be predicted if it has unanswerable questions.
        baseline: A source to score too, truncated and over sliding chunks.
        predictions: A JSON file to write, from question id to answer, as the official SQuAD script reads it.
        split: The split of a dataset; by default the first there is of validation, dev, test and train.
        subset: The configuration of a Hub dataset.
        join_paragraphs: Join an article's paragraphs into documents of up to this many tokens.
        max_questions: Score a seeded sample of this many.
        max_length: The tokens in a window. By default all that the model takes.
        overlap: The tokens that neighbouring windows share.
        max_answer_tokens: The longest answer.
        device: By default an accelerator, if there is one.
    """
    checkpoint, source = Checkpoint(model), None if baseline is None else Checkpoint(baseline)
    length = window_length(checkpoint.config, max_length)
    windower = Windower(checkpoint.require_tokenizer(), length, overlap)
    examples = read_qa(
        data,
        split=split or EVALUATION_SPLITS,
        subset=subset,
        join_paragraphs=join_paragraphs,
        tokenizer=windower.tokenizer,
    )
    decoder = Decoder(max_answer_tokens, examples.has_unanswerable)
    examples = examples.sample(max_questions)
    path = predictions and check_output_file(predictions, [data] if isinstance(data, PathLike) else [])
    loaded, source_model = load_qa_model(checkpoint, device), source and load_qa_model(source, device)

    results = _run(str(model), predict(loaded, windower, decoder, examples, notes=examples.notes), len(examples))
    if path:
        write_json(path, {result["id"]: result["answer"] for result in results})
    report = {**summarize(results), "notes": dict(examples.notes)}
    if source is not None:
        report["baseline"] = {}
        for name, (reader, truncate) in baseline_readers(source).items():
            theirs = _run(name, predict(source_model, reader, decoder, examples, truncate), len(examples))
            # Positions are in the model's tokens, so that every system's groups hold the same questions.
            placed = [row | {"position": own["position"]} for row, own in zip(theirs, results, strict=True)]
            report["baseline"][name] = summarize(placed)
    return report


def baseline_readers(source: Checkpoint) -> dict[str, tuple[Windower, bool]]:
    """How a dense model reads a long document: its windows, and whether it stops after the first."""
    tokenizer, limit = source.require_tokenizer(), usable_length(source.config)
    chunks = Windower(tokenizer, CHUNK_LENGTH, CHUNK_OVERLAP) if limit >= CHUNK_LENGTH else Windower(tokenizer, limit)
    return {"truncated": (Windower(tokenizer, limit), True), "chunks": (chunks, False)}


def predict(
    model: PreTrainedModel,
    windower: Windower,
    decoder: Decoder,
    examples: Iterable[dict[str, Any]],
    truncate: bool = False,
    notes: Tally | None = None,
) -> Iterator[dict[str, Any]]:
    """For each question: the answer, its scores, the token at which the right answer starts, and the seconds."""
    for example in examples:
        began = time.perf_counter()
        document, (question, cut) = windower.document(example["context"]), windower.question(example["question"])
        best = decoder(document, read(model, windower, question, document, truncate), example["candidates"])[0]
        seconds = time.perf_counter() - began
        if cut and notes is not None:
            notes.add("questions_truncated", f"id {example['id']}, to {windower.question_limit} tokens")
        gold = document.tokens_of(min(map(tuple, example["spans"]))) if example["spans"] else None
        scores = score(best["answer"], example["answers"])
        yield {
            "id": example["id"],
            "answer": best["answer"],
            **scores,
            "position": gold and gold[0],
            "seconds": seconds,
        }


def summarize(results: list[dict[str, Any]]) -> dict[str, Any]:
    seconds = sum(result["seconds"] for result in results)
    return {"questions": len(results), **average(results), "seconds": seconds, "by_position": by_position(results)}


def _run(name: str, results: Iterator[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    return list(tqdm(results, desc=name, total=count, unit="question", disable=None))
