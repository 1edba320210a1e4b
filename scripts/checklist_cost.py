"""What a whole checklist costs, beside one plain forward pass and beside a QA model of the same size.

All three are timed in processor seconds, on the same documents, with the models already loaded.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.data.documents import Document
from longconvert.tasks.checklist.questions import saved_questions
from longconvert.tasks.core.predicting import predictor_of
from longconvert.tasks.core.sampling import sample_indices
from longconvert.tasks.core.task import Task
from longconvert.tasks.table import task_of


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def predicting(name: str, documents: list[Document], **options: Any) -> Callable[[], object]:
    """What `predict` does once it has read the documents."""
    checkpoint = Checkpoint(name)
    spec = task_of(checkpoint)
    predictor = predictor_of(Task(spec, checkpoint, spec.options(**options)))
    model = predictor.load("cpu")
    return lambda: list(predictor.predict(model, documents))


def forward_pass(name: str, documents: list[Document]) -> Callable[[], object]:
    """The model alone, over tokens that are made beforehand, in windows that do not overlap."""
    checkpoint = Checkpoint(name)
    model = checkpoint.load_whole().eval()
    windows = []
    for document in documents:
        ids = checkpoint.require_tokenizer()(document.text, return_tensors="pt", verbose=False).input_ids
        windows += ids.split(checkpoint.config.longconvert["max_length"], dim=1)
    print(f"{len(documents)} documents, {sum(window.numel() for window in windows):,} tokens")
    return torch.no_grad()(lambda: [model(window).logits for window in windows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checklist", help="a converted checklist model")
    parser.add_argument("qa", help="a converted QA model from the same source; it need not be trained well")
    parser.add_argument("data", help="QA data, from which the documents are drawn")
    parser.add_argument("--documents", type=int, default=2)
    arguments = parser.parse_args()

    texts = longconvert.read_qa(arguments.data).documents["context"]
    documents = [Document(str(index), texts[index]) for index in sample_indices(len(texts), arguments.documents)]
    questions = [question.text for question in saved_questions(Checkpoint(arguments.checklist).config)]
    plain = forward_pass(arguments.checklist, documents)
    checklist = predicting(arguments.checklist, documents)
    plain_seconds, checklist_seconds = map(
        min, zip(*((seconds(plain), seconds(checklist)) for _ in range(3)), strict=True)
    )
    print(f"forward pass {plain_seconds:.2f} s")
    print(f"checklist    {checklist_seconds:.2f} s, {checklist_seconds / plain_seconds:.2f} times the forward pass")
    qa_seconds = seconds(predicting(arguments.qa, documents, questions=questions, reread=0))
    print(f"QA model     {qa_seconds:.2f} s, {qa_seconds / checklist_seconds:.1f} times the checklist")


if __name__ == "__main__":
    main()
