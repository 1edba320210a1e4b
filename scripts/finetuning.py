"""Fine-tunes a converted model, then its source for as long, and scores both before and after on unseen documents.

The source's run is also an example of the package's pieces under a Trainer of one's own. See docs/quality.md.
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
from quality import summary
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

import longconvert
from longconvert.checkpoints import Checkpoint, usable_length
from longconvert.qa.answering import load_qa_model
from longconvert.qa.decoding import Decoder
from longconvert.qa.evaluation import CHUNK_LENGTH, CHUNK_OVERLAP, baseline_readers, predict
from longconvert.qa.reader import QAData
from longconvert.qa.windows import Windower

SHARED: dict[str, Any] = {"gradient_accumulation_steps": 1, "save_strategy": "no", "optim": "adamw_torch_fused"}
LEARNING_RATE, WARMUP = 5e-5, 0.06


def split(data: QAData, tokenizer: Any, longest: int, questions: int) -> tuple[QAData, QAData]:
    """Hold out half of the documents that have over 512 and at most `longest` tokens."""
    sizes = [len(tokenizer(text, verbose=False).input_ids) for text in data.documents["context"]]
    eligible = [document for document, size in enumerate(sizes) if 512 < size <= longest]
    held = set(random.Random(0).sample(eligible, len(eligible) // 2))
    documents = list(data.questions["document"])
    training, held_out = (
        data.select(index for index, document in enumerate(documents) if (document in held) == side)
        for side in (False, True)
    )
    return training, held_out.sample(questions)


class Clock(TrainerCallback):
    """Ends a run after so many seconds, and lets the learning rate follow the time as it would the steps."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.began = seconds, time.monotonic()

    def factor(self, _: int) -> float:
        done = (time.monotonic() - self.began) / self.seconds
        return max(0, min(done / WARMUP, (1 - done) / (1 - WARMUP)))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = time.monotonic() - self.began > self.seconds


def tune_source(options: argparse.Namespace, training: QAData, seconds: float) -> int:
    model, tokenizer = (auto.from_pretrained(options.source) for auto in (AutoModelForQuestionAnswering, AutoTokenizer))
    model.accepts_loss_kwargs = False
    windows: dict[str, Any] = {"max_length": CHUNK_LENGTH, "overlap": CHUNK_OVERLAP}
    features = longconvert.qa_features(
        training, tokenizer, training=True, empty_windows=options.empty_windows, **windows
    )
    # A stock head takes one position a row.
    features = features.map(lambda row: {name: row[name][0] for name in ("start_positions", "end_positions")})
    arguments = TrainingArguments(
        options.output / "source-tuned", per_device_train_batch_size=4, max_steps=10**6, **SHARED
    )
    optimizer, clock = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True), Clock(seconds)
    trainer = Trainer(
        model,
        arguments,
        longconvert.QACollator(tokenizer),
        features,
        processing_class=tokenizer,
        callbacks=[clock],
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, clock.factor)),
    )
    steps = trainer.train().global_step
    trainer.save_model()
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("data")
    parser.add_argument("output", type=Path, help="a folder; finished stages in it are not run again")
    parser.add_argument("--steps", type=int, default=100, help="of two windows each")
    parser.add_argument("--window", type=int, default=768, help="the tokens in a training window")
    parser.add_argument("--empty-windows", type=float, default=0.0)
    parser.add_argument("--longest", type=int, default=4032, help="the most tokens in a held-out document")
    parser.add_argument("--questions", type=int, default=60)
    options = parser.parse_args()
    output, tokenizer = options.output, AutoTokenizer.from_pretrained(options.source)
    training, held_out = split(longconvert.read_qa(options.data), tokenizer, options.longest, options.questions)

    def stage(name: str, work: Any) -> Any:
        if not (path := output / f"{name}.json").exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    def scores(name: str | Path) -> list[dict[str, Any]]:
        checkpoint = Checkpoint(name)
        length = usable_length(checkpoint.config)
        windower = Windower(tokenizer, length) if length > 512 else baseline_readers(checkpoint)["chunks"][0]
        return list(predict(load_qa_model(checkpoint, None), windower, Decoder(), held_out))

    stage("convert", lambda: longconvert.convert(options.source, output / "long"))
    recipe = {"max_length": options.window, "empty_windows": options.empty_windows, "max_steps": options.steps}
    recipe |= SHARED | {"per_device_train_batch_size": 2, "learning_rate": LEARNING_RATE, "eval_strategy": "no"}
    run = stage("train", lambda: longconvert.train_qa(output / "long", output / "long-tuned", training, **recipe))
    results = {
        "converted": stage("score-long", lambda: scores(output / "long")),
        "converted, tuned": stage("score-long-tuned", lambda: scores(output / "long-tuned")),
    }
    print("\n".join(summary(results, "f1")), flush=True)
    steps = stage("train-source", lambda: tune_source(options, training, run["seconds"]))
    results["source over chunks"] = stage("score-source", lambda: scores(options.source))
    results["source over chunks, tuned"] = stage("score-source-tuned", lambda: scores(output / "source-tuned"))
    papers = len(set(held_out.questions["document"]))
    print(f"{run['seconds']:.0f} s of training each: {run['steps']} and {steps} steps; {papers} documents")
    print("\n".join(summary(results, "f1")))


if __name__ == "__main__":
    main()
