"""Score `predict --statement` on ContractNLI, beside the source model on truncated documents and on chunks.

python scripts/statements.py SOURCE CONVERTED contract-nli/dev.json --pairs 300
"""

import argparse
import json
import random
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.data.documents import Document
from longconvert.inference.loading import load_model
from longconvert.tasks.classification.classes import Classes
from longconvert.tasks.classification.scoring import metrics_of, outcome_of
from longconvert.tasks.core.options import InferenceOptions
from longconvert.tasks.core.predicting import Model, predictor_of
from longconvert.tasks.core.task import Task
from longconvert.tasks.labels.heads import labels_of, window_logits
from longconvert.tasks.nli.spec import NLI, NLIOptions

LABEL_OF_CHOICE = {"Entailment": "entailment", "Contradiction": "contradiction", "NotMentioned": "neutral"}
CLASSES = Classes(list(LABEL_OF_CHOICE.values()), "single")
CHUNK_OVERLAP = 128


def sample_pairs(path: Path, count: int, most_characters: int) -> list[dict[str, Any]]:
    """Random pairs of a contract and a statement, with the label and the evidence that the annotators gave."""
    data = json.loads(path.read_text(encoding="utf-8"))
    pairs = []
    for contract in data["documents"]:
        if len(contract["text"]) >= most_characters:
            continue
        for key, statement in data["labels"].items():
            annotation = contract["annotation_sets"][0]["annotations"][key]
            pair = {"text": contract["text"], "statement": statement["hypothesis"]}
            pair["label"] = LABEL_OF_CHOICE[annotation["choice"]]
            pair["evidence"] = [contract["spans"][number] for number in annotation["spans"]]
            pairs.append(pair)
    random.Random(0).shuffle(pairs)
    return pairs[:count]


def source_labels(task: Task, model: Model, pair: dict[str, Any]) -> dict[str, str]:
    """The source's label for the first chunk, and for three ways of putting all chunks together."""
    windower = task.windower()
    windows = windower.windows(windower.tokenize(pair["text"]), windower.repeated(pair["statement"], "second"))
    _, results = next(window_logits(model, task.tokenizer, [(None, windows)]))
    names = [name.lower() for name in labels_of(model.config)]
    chunks = [dict(zip(names, logits.softmax(0).tolist(), strict=True)) for _, logits in results]
    labels = [max(chunk, key=chunk.__getitem__) for chunk in chunks]
    surest = max(chunks, key=lambda chunk: max(chunk["entailment"], chunk["contradiction"]))
    mean = names[int(torch.stack([logits for _, logits in results]).mean(0).argmax())]
    return {
        "source, truncated": labels[0],
        "source, the surest chunk": max(surest, key=surest.__getitem__),
        "source, the mean of the chunks": mean,
        "source, any entailing chunk or else the mean": "entailment" if "entailment" in labels else mean,
    }


def print_scores(name: str, predicted: list[str], pairs: list[dict[str, Any]]) -> None:
    """With the metrics of `evaluate classify`."""
    outputs = {label: output for output, label in enumerate(CLASSES.labels)}
    outcomes = [
        outcome_of({"label": label}, {"labels": [pair["label"]]}, CLASSES, outputs)
        for label, pair in zip(predicted, pairs, strict=True)
    ]
    metrics = metrics_of(outcomes, CLASSES)
    print(f"{name:46} accuracy {metrics['accuracy']:5.1f}   macro F1 {metrics['f1']:5.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("converted")
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, default=300)
    parser.add_argument("--most-characters", type=int, default=10**9, help="Leave out contracts of this length.")
    parser.add_argument("--skim", type=int)
    parser.add_argument("--precision", default="fp32", help="of both models")
    arguments = parser.parse_args()

    pairs = sample_pairs(arguments.data, arguments.pairs, arguments.most_characters)
    statements = [pair["statement"] for pair in pairs]
    source = Task(NLI, Checkpoint(arguments.source), NLIOptions(statements=statements, overlap=CHUNK_OVERLAP))
    inference = InferenceOptions(precision=arguments.precision)
    source_model, _ = load_model(predictor_of(source), inference)
    options = NLIOptions(statements=statements, skim=arguments.skim)
    predictor: Any = predictor_of(Task(NLI, Checkpoint(arguments.converted), options))
    model, _ = load_model(predictor, inference)

    predicted = defaultdict(list)
    evidence_is_right = []
    for pair in tqdm(pairs, disable=None):
        for name, label in source_labels(source, source_model, pair).items():
            predicted[name].append(label)
        record = predictor.judge(model, Document("contract", pair["text"]), pair["statement"])
        predicted["converted"].append(record["label"].lower())
        if record["label"].lower() == pair["label"] != "neutral":
            overlaps = [start < record["end"] and record["start"] < end for start, end in pair["evidence"]]
            evidence_is_right.append(any(overlaps))
    commonest = statistics.mode(pair["label"] for pair in pairs)
    predicted[f"always {commonest}"] = [commonest] * len(pairs)
    for name, labels in predicted.items():
        print_scores(name, labels, pairs)
    print(f"Of {len(evidence_is_right)} right verdicts, {sum(evidence_is_right)} show a sentence of the evidence.")


if __name__ == "__main__":
    main()
