"""Writing answers as each data set's official script reads them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...common.folders import PathLike, check_output_file, staged_file
from .layouts.qasper import SPAN_SEPARATOR, UNANSWERABLE


def no_answer_file(predictions: PathLike) -> Path:
    """Where SQuAD 2.0's no-answer probabilities go: `predictions.json` has `predictions.na_probs.json` beside it."""
    path = Path(predictions).expanduser()
    return path.with_name(f"{path.stem}.na_probs.json")


def check_submission(predictions: PathLike, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Refuse, before any work, to write over an input or, unless asked to, over another file."""
    inputs = list(inputs)
    check_output_file(predictions, inputs, overwrite=overwrite)
    check_output_file(no_answer_file(predictions), inputs, overwrite=overwrite)


def write_submission(predictions: PathLike, records: Iterable[dict[str, Any]], layouts: set[str]) -> None:
    """Write the records' answers by their ids and, if the model may abstain, their no-answer probabilities."""
    answers = {}
    probabilities = {}
    for record in records:
        answers[str(record["id"])] = _submitted(record, layouts)
        probabilities[str(record["id"])] = record.get("no_answer_probability")

    # Supporting facts and evidence need a head of their own, and the scripts need their keys.
    if "hotpotqa" in layouts:
        _write(predictions, {"answer": answers, "sp": {name: [] for name in answers}})
    elif "qasper" in layouts:
        lines = [
            json.dumps({"question_id": name, "predicted_answer": answer, "predicted_evidence": []}) + "\n"
            for name, answer in answers.items()
        ]
        with staged_file(Path(predictions).expanduser()) as stage:
            stage.write_text("".join(lines), encoding="utf-8")
    else:
        _write(predictions, answers)
    if "squad" in layouts and any(probability is not None for probability in probabilities.values()):
        # A question that could not be read was left unanswered.
        complete = {name: 1.0 if value is None else float(value) for name, value in probabilities.items()}
        _write(no_answer_file(predictions), complete)
    else:
        no_answer_file(predictions).unlink(missing_ok=True)  # It belonged to the file that was replaced.


def _submitted(record: dict[str, Any], layouts: set[str]) -> Any:
    """One question's entry. The record of a question that could not be read has no answers."""
    accepted = record.get("answers") or []
    if "cuad" in layouts:  # Its script tries its own thresholds.
        ranked = accepted + (record.get("candidates") or [])
        return [{"text": span["answer"], "probability": span["score"]} for span in ranked]
    texts = [span["answer"] for span in accepted]
    if "qasper" in layouts:
        return SPAN_SEPARATOR.join(texts) or UNANSWERABLE
    return texts if "multispanqa" in layouts else record.get("answer") or ""


def _write(path: PathLike, value: dict[str, Any]) -> None:
    with staged_file(Path(path).expanduser()) as stage:
        stage.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
