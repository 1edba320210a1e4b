"""Fine-tunes a converted model, then its source for as long, and scores both before and after on unseen documents.

The source's run is also an example of the package's pieces under a Trainer of one's own. See docs/quality.md.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import quality
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

import longconvert
from longconvert.tasks.qa.reader import QAData

SHARED: dict[str, Any] = {
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 1,
    "save_strategy": "no",
    "optim": "adamw_torch_fused",
}
LEARNING_RATE, WARMUP = 5e-5, 0.06


class Clock(TrainerCallback):
    """Ends a run after so many seconds, and lets the learning rate follow the time as it would the steps."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.began = seconds, time.monotonic()

    def factor(self, _: int) -> float:
        done = (time.monotonic() - self.began) / self.seconds
        return max(0, min(done / WARMUP, (1 - done) / (1 - WARMUP)))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = time.monotonic() - self.began > self.seconds


def tune_source(source: str, output: Path, training: QAData, windows: dict[str, Any], seconds: float) -> int:
    model, tokenizer = (auto.from_pretrained(source) for auto in (AutoModelForQuestionAnswering, AutoTokenizer))
    model.accepts_loss_kwargs = False
    features = longconvert.qa_features(training, tokenizer, training=True, **windows)
    # A stock head takes one position for each example.
    features = features.map(lambda own: {name: own[name][0] for name in ("start_positions", "end_positions")})
    arguments = TrainingArguments(str(output), max_steps=10**6, **SHARED)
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
    parser.add_argument("--steps", type=int, default=72, help="of eight windows each")
    parser.add_argument("--window", type=int, default=256, help="the tokens in a training window")
    parser.add_argument("--empty-windows", type=float, default=0.0)
    parser.add_argument("--longest", type=int, default=2950, help="documents of up to this many tokens are held out")
    options = parser.parse_args()
    source, output, tokenizer = options.source, options.output, AutoTokenizer.from_pretrained(options.source)
    data = longconvert.read_qa(options.data)
    sizes = [len(tokenizer(text, verbose=False).input_ids) for text in data.documents["context"]]
    training = data.select(
        own for own, index in enumerate(data.questions["document"]) if sizes[index] > options.longest
    )

    def stage(name: str, work: Callable[[], Any]) -> Any:
        if not (path := output / f"{name}.json").exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    def scores(model: str | Path, system: str) -> list[quality.Result]:
        arguments = ["qa", str(model), options.data, "--part=all", f"--longest={options.longest}"]
        cache = [] if model == source else [f"--cache={model}-scores"]
        return list(quality.Benchmark(quality.parse(arguments + cache)).results(system))

    stage("convert", lambda: longconvert.convert(source, output / "long"))
    windows: dict[str, Any] = {"max_length": options.window, "overlap": 0, "empty_windows": options.empty_windows}
    recipe: dict[str, Any] = {"max_steps": options.steps, "learning_rate": LEARNING_RATE, "eval_strategy": "no"}
    recipe |= windows | SHARED
    run = stage("train", lambda: longconvert.train_qa(output / "long", output / "long-tuned", training, **recipe))
    results = {
        "converted": scores(source, "longformer"),
        "converted, tuned": scores(output / "long-tuned", "longformer"),
    }
    print("\n".join(quality.summary(results, "f1")), flush=True)
    tuned = output / "source-tuned"
    steps = stage("train-source", lambda: tune_source(source, tuned, training, windows, run["seconds"]))
    results |= {"source over chunks": scores(source, "chunks"), "source over chunks, tuned": scores(tuned, "chunks")}
    print(f"{run['seconds']:.0f} s of training each on {len(training)} questions: {run['steps']} and {steps} steps")
    print("\n".join(quality.summary(results, "f1")))


if __name__ == "__main__":
    main()
