"""Fine-tunes a QA model and its conversion for the same time, and scores each on other documents. See docs/quality.md.

The output folder gets `training.jsonl`, with a line for each run, and `scores.jsonl`, with one for each answer. What
they hold already is not done again.
"""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import quality
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import longconvert

LEARNING_RATE = 3e-5
WARMUP = 0.06
TOKENS_IN_A_STEP = 2048


@dataclass(frozen=True)
class Recipe:
    converted: bool
    length: int  # Of an input in training.
    options: dict[str, Any]  # Of `train_qa`.
    systems: tuple[str, ...]  # The ways in which the result reads the validation documents.


RECIPES = {
    # The chunks that hold the answer, and a few that do not. For skimming, it is converted after its training.
    "source-chunks": Recipe(False, 256, {"max_length": 256, "empty_windows": 0.03}, ("retrieval", "chunks", "skim")),
    # On 512 tokens a conversion is its source, so this run also shows what the source gains from skimmed training.
    "skim-512": Recipe(True, 512, {"skim": 512}, ("skim", "converted", "retrieval")),
    "skim-1024": Recipe(True, 1024, {"skim": 1024}, ("skim", "converted")),
}


class Clock(TrainerCallback):
    """Ends a run after so many seconds, and lets the learning rate follow the time as it would the steps.

    The time counts from the end of the first step, in which a device warms up. On a CPU it is the processor's time
    over all threads, which other programs do not take from.
    """

    def __init__(self, seconds: float, on_cpu: bool) -> None:
        self.seconds = seconds
        self.now = time.process_time if on_cpu else time.monotonic
        self.began: float | None = None

    def share_done(self) -> float:
        return 0.0 if self.began is None else (self.now() - self.began) / self.seconds

    def on_step_begin(self, args: TrainingArguments, *_: Any, optimizer: torch.optim.Optimizer, **__: Any) -> None:
        done = self.share_done()
        factor = max(0, min(done / WARMUP, (1 - done) / (1 - WARMUP)))
        for group in optimizer.param_groups:
            group["lr"] = factor * args.learning_rate

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self.began is None:
            self.began = self.now()
        if self.share_done() >= 1:
            control.should_training_stop = True


def tune(name: str, arguments: argparse.Namespace) -> None:
    recipe = RECIPES[name]
    on_cpu = arguments.device == "cpu" or not torch.accelerator.is_available()
    model = arguments.source
    if recipe.converted:
        model = arguments.output / "long"
        if not model.exists():
            longconvert.convert(arguments.source, model, max_length=arguments.length)
    report = longconvert.train_qa(
        model,
        arguments.output / name,
        arguments.training,
        **recipe.options,
        callbacks=[Clock(arguments.seconds, on_cpu)],
        max_steps=10**6,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        per_device_train_batch_size=TOKENS_IN_A_STEP // recipe.length,
        gradient_accumulation_steps=1,
        eval_strategy="no",
        save_strategy="no",
        logging_steps=100,
        disable_tqdm=True,
        use_cpu=on_cpu,
        bf16=arguments.bf16,
    )
    facts = {"recipe": name} | {
        key: report[key] for key in ("examples", "steps", "batch_size", "train_loss", "seconds")
    }
    with (arguments.output / "training.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(facts) + "\n")


def score(name: str, arguments: argparse.Namespace) -> None:
    words = ["qa", arguments.output / name, arguments.validation, "--part", "all", "--examples", arguments.examples]
    words += ["--results", arguments.output / "scores.jsonl", "--label", f"{name}, ", "--length", arguments.length]
    words += ["--precision", arguments.precision, "--systems"]
    words += [system for system in RECIPES[name].systems if system not in arguments.without]
    if arguments.chunk_tokens:
        words += ["--chunk-tokens", arguments.chunk_tokens]
    if arguments.device:
        words += ["--device", arguments.device]
    quality.Benchmark(quality.parse([str(word) for word in words])).run()


def best_baseline(rows: list[quality.Row]) -> str | None:
    """Of the systems that read no more at once than the source can, the one that scores highest."""
    totals: dict[str, float] = {}
    for row in rows:
        _, _, reading = row["system"].partition(", ")
        if reading.startswith(quality.BASELINES):
            totals[row["system"]] = totals.get(row["system"], 0) + row["total"]
    return max(totals, key=totals.__getitem__, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="an unconverted QA checkpoint")
    parser.add_argument("training", help="the questions to train on")
    parser.add_argument("validation", help="the questions to score")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, required=True, help="how long each recipe trains")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--without", nargs="+", default=[], help="ways of reading that are not to be scored")
    parser.add_argument("--chunk-tokens", type=int, help="by default both usual sizes are scored")
    parser.add_argument("--bf16", action="store_true", help="train in mixed precision")
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--examples", type=int, default=10**6, help="how many to score; by default all")
    parser.add_argument("--precision", default="fp32", help="of the scoring")
    parser.add_argument("--device", help="by default an accelerator, if there is one")
    arguments = parser.parse_args()

    arguments.output.mkdir(parents=True, exist_ok=True)
    trained = {run["recipe"] for run in quality.read_rows(arguments.output / "training.jsonl")}
    for name in arguments.recipes:
        if name not in trained:
            tune(name, arguments)
        score(name, arguments)
    rows = quality.read_rows(arguments.output / "scores.jsonl")
    print("\n".join(quality.summary(rows, best_baseline(rows))))


if __name__ == "__main__":
    main()
