"""Fine-tuning for extractive question answering."""

import logging
from typing import Any

from ..checkpoints import Checkpoint, window_length
from ..data.records import EVALUATION_SPLITS, Source, label
from ..families.table import family_of
from ..folders import PathLike
from ..tasks.qa.answering import remember_separator
from ..tasks.qa.features import QACollator, qa_features
from ..tasks.qa.metrics import qa_metrics
from ..tasks.qa.reader import FEWEST_TO_SPLIT, QAData, read_qa
from .arguments import training_arguments
from .run import Run
from .trainer import LongTrainer

logger = logging.getLogger("longconvert")

AUTO_NAME = "AutoModelForQuestionAnswering"


def train_qa(
    model: PathLike,
    output: PathLike,
    data: Source | QAData,
    *,
    eval_data: Source | QAData | None = None,
    resume: bool = False,
    lora: bool = False,
    lora_rank: int = 16,
    split: str = "train",
    subset: str | None = None,
    join_paragraphs: int | None = None,
    max_length: int | None = None,
    overlap: int | None = None,
    empty_windows: float = 1.0,
    max_questions: int | None = None,
    **arguments: Any,
) -> dict[str, Any]:
    """Fine-tune a converted checkpoint with Trainer, and return a report.

    Args:
        model: A converted checkpoint. It gets a new QA head if it has none.
        output: The folder for the checkpoints and the finished model.
        data: Anything that `read_qa` takes.
        eval_data: The data to evaluate on. By default a tenth of `data`, split by document.
        resume: Go on from the last complete checkpoint in `output`.
        lora: Train LoRA adapters, the positions and the head, and merge them at the end.
        lora_rank: The adapters' rank.
        split: The split of a dataset to train on.
        subset: The configuration of a Hub dataset.
        join_paragraphs: Join an article's paragraphs into documents of up to this many tokens.
        max_length: The tokens in a window. By default all that the model takes.
        overlap: The tokens that neighbouring windows share.
        empty_windows: The share to keep of the windows that lack their question's answer.
        max_questions: Evaluate on a seeded sample of this many.
        **arguments: Any of `TrainingArguments`.
    """
    source = Checkpoint(model)
    run = Run(source, output, arguments, resume, lora, lora_rank)
    family_of(source.config.model_type).model_class(AUTO_NAME)
    tokenizer, length = source.require_tokenizer(), window_length(source.config, max_length)
    reading: dict[str, Any] = {"subset": subset, "join_paragraphs": join_paragraphs, "tokenizer": tokenizer}
    training = everything = read_qa(data, split=split, **reading)
    held_out = None
    if eval_data is not None:
        held_out = read_qa(eval_data, split=EVALUATION_SPLITS, **reading)
    elif arguments.get("eval_strategy") != "no":
        training, held_out = everything.split()
        if held_out is None:
            logger.warning(
                "Fewer than %d documents are too few to split; training without evaluation.", FEWEST_TO_SPLIT
            )
    labels = ["start_positions", "end_positions"]
    args = training_arguments(run.folder, run.given, length, held_out is not None, label_names=labels, **run.defaults)

    windows: dict[str, Any] = {"max_length": length, "overlap": overlap}
    features = qa_features(training, tokenizer, training=True, empty_windows=empty_windows, **windows)
    evaluation: dict[str, Any] = {"eval_dataset": None}
    if held_out is not None:
        held_out = held_out.sample(max_questions)
        eval_features = qa_features(held_out, tokenizer, **windows)
        evaluation = {"eval_dataset": eval_features, "compute_metrics": qa_metrics(held_out, eval_features, tokenizer)}

    loaded = run.load(AUTO_NAME, args, id2label={0: "start", 1: "end"}, label2id={"start": 0, "end": 1})
    remember_separator(loaded, tokenizer)
    if training.has_unanswerable:
        loaded.config.longconvert["knows_no_answer"] = True
    facts = {
        "task": "question-answering",
        "data": label(data),
        "evaluation_data": held_out and (f"held-out part of {label(data)}" if eval_data is None else label(eval_data)),
        "questions": len(training),
        "notes": dict(everything.notes),
    }
    return run.train(
        LongTrainer, loaded, facts, args=args, train_dataset=features, data_collator=QACollator(tokenizer), **evaluation
    )
