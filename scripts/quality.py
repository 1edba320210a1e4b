"""Compares ways of reading long documents, on question answering or masked language modelling. See docs/quality.md.

The examples' results are appended to a JSON Lines file as they come, so a run can be stopped, continued, or widened to
more examples and systems. The summary covers every data set in that file.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.cli.output import table
from longconvert.families.table import is_converted
from longconvert.inference.loading import load_model
from longconvert.tasks.core.options import InferenceOptions
from longconvert.tasks.core.outcomes import Outcome, mean, paired_interval
from longconvert.tasks.core.predicting import Model, predictor_of
from longconvert.tasks.core.reader import checksum, reader_of
from longconvert.tasks.core.scoring import scorer_of, timed_outcomes
from longconvert.tasks.core.task import Task, Windowing
from longconvert.tasks.table import TASKS

Row = dict[str, Any]  # One system's result on one example.

QUESTION_ROOM = 64  # Paragraphs are joined into documents that leave this many tokens for the question.
BLOCK = 32  # How many examples are scored and written together.
BASELINES = ("truncated", "chunks", "retrieval")
# For each way of reading with a converted model: the conversion's settings, and the task's options.
CONVERTED: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "converted": ({}, {}),
    "one-pass": ({}, {"reread": 0}),
    "skim": ({}, {"skim": 1024}),
    "bigbird": ({"attention": "bigbird"}, {}),
    # The Longformer paper's global tokens are the question under a QA head, and none in masked-LM training.
    "paper": ({"positions": "copy", "global_tokens": "stock"}, {}),
}
USUAL_SYSTEMS = {"qa": ["retrieval", "chunks", "converted", "skim"], "mlm": ["chunks", "converted", "paper"]}


@dataclass(frozen=True)
class System:
    name: str
    task: Task
    windowing: Windowing


class Benchmark:
    """A sample of one data set, and the systems that are scored on it, each as `evaluate` scores a model."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.checkpoint = Checkpoint(arguments.model)
        self.conversions = tempfile.TemporaryDirectory()
        self.task = self._task({}, {})
        self.reader = reader_of(self.task)
        self.data = self.reader.read(arguments.data, ["train"])
        self.name = arguments.name or Path(arguments.data).parent.name or arguments.data
        self.models: dict[Path, Model] = {}

        if arguments.task == "qa":
            groups = self.reader.groups(self.data)
            wanted = set(part_of(list(dict.fromkeys(groups)), arguments.part))
            indices = [index for index, group in enumerate(groups) if group in wanted]
        else:
            indices = part_of(range(self.reader.count(self.data) - 1), arguments.part)  # The last text is short.
        random.Random(0).shuffle(indices)
        self.indices = indices[: arguments.examples]

    def _task(self, settings: dict[str, Any], options: dict[str, Any]) -> Task:
        """The task on a conversion with these settings, or on the checkpoint itself if that is converted."""
        length = self.arguments.length
        checkpoint = self.checkpoint
        if not is_converted(checkpoint.config.model_type):
            folder = Path(self.conversions.name, checksum(json.dumps(settings)))
            if not folder.exists():
                longconvert.convert(checkpoint.name, folder, **{"max_length": length} | settings)
            checkpoint = Checkpoint(folder)
        spec = TASKS[self.arguments.task]
        if spec.name == "qa":
            options = options | {"join_paragraphs": length - QUESTION_ROOM}
        return Task(spec, checkpoint, spec.options(max_length=length, **options))

    def systems(self, name: str) -> list[System]:
        """The system of that name or with those settings. A baseline is one system for each size of chunk."""
        if name in BASELINES:
            task = scorer_of(self.task).baseline_task(self.checkpoint)
            windowings = scorer_of(task).baselines(self.arguments.chunk_tokens)[name]
            return [System(f"{name} {windowing.length}", task, windowing) for windowing in windowings]
        task = self._task(*CONVERTED.get(name) or (json.loads(name), {}))
        return [System(name, task, task.windowing)]

    def run(self) -> None:
        """Score what the results lack. The systems take turns, so that a stopped run leaves pairs."""
        arguments = self.arguments
        names = arguments.systems or USUAL_SYSTEMS[arguments.task]
        systems = [system for name in names for system in self.systems(name)]
        setup = {name: getattr(arguments, name) for name in ("task", "model", "length", "precision")}
        setup["data"] = self.name
        done = {(row["system"], row["example"]) for row in read_rows(arguments.results) if setup.items() <= row.items()}

        for first, system in itertools.product(range(0, len(self.indices), BLOCK), systems):
            label = arguments.label + system.name
            missing = sorted(index for index in self.indices[first : first + BLOCK] if (label, index) not in done)
            if missing:
                rows = [setup | {"system": label} | row for row in self._score(system, missing)]
                with arguments.results.open("a", encoding="utf-8") as file:
                    file.writelines(json.dumps(row) + "\n" for row in rows)

    def _score(self, system: System, indices: list[int]) -> Iterator[Row]:
        folder = system.task.checkpoint.folder
        if folder not in self.models:
            options = InferenceOptions(device=self.arguments.device, precision=self.arguments.precision)
            self.models[folder], _ = load_model(predictor_of(system.task), options)
        examples = self.reader.select(self.data, indices)
        outcomes, seconds = timed_outcomes(system.task, self.models[folder], examples, system.name, system.windowing)
        for index, outcome in zip(indices, outcomes, strict=True):
            yield {
                "example": index,
                "total": outcome.total,
                "weight": outcome.weight,
                "seconds": seconds / len(indices),
            }


def part_of(items: Sequence[Any], part: str) -> list[Any]:
    """Settings are chosen on the first third, and reported on the rest."""
    third = len(items) // 3
    parts = {"tuning": items[:third], "report": items[third:], "all": items}
    return list(parts[part])


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def summary(rows: list[Row], against: str | None = None) -> Iterator[str]:
    """A table for each data set, and one of their mean. Each system is set against one on the examples of both."""
    by_data: dict[str, dict[str, dict[int, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        by_data[row["data"]][row["system"]][row["example"]] = row
    is_qa = rows[0]["task"] == "qa"
    reference = against or rows[0]["system"]
    if reference in BASELINES:
        for systems in by_data.values():
            systems[reference] = _better_size(systems, reference)
    samples = {name: [systems] for name, systems in by_data.items()}
    if len(by_data) > 1:
        samples["mean of the data sets"] = list(by_data.values())

    for name, data_sets in samples.items():
        lines: list[Sequence[Any]] = [
            (name, "examples", "F1" if is_qa else "loss", f"against {reference}", "95% interval", "seconds each")
        ]
        for system in data_sets[0]:
            if all(system in systems and reference in systems for systems in data_sets):
                lines.append((system, *_compare(data_sets, system, reference, digits=1 if is_qa else 3)))
        yield from table(lines)
        yield ""


def _better_size(systems: dict[str, dict[int, Row]], baseline: str) -> dict[int, Row]:
    """A baseline's results with the size of chunk that scores higher on this data set."""
    sizes = [rows for name, rows in systems.items() if name.startswith(f"{baseline} ")]
    if not sizes:
        raise SystemExit(f"The results lack {baseline} on some data set; add it to --systems.")
    return max(sizes, key=lambda rows: statistics.fmean(row["total"] for row in rows.values()))


def _compare(data_sets: list[dict[str, dict[int, Row]]], system: str, reference: str, digits: int) -> Sequence[Any]:
    """The cells of a system's line. Every data set weighs the same."""
    ours: list[Outcome] = []
    theirs: list[Outcome] = []
    seconds = []
    for systems in data_sets:
        shared = sorted(systems[system].keys() & systems[reference].keys())
        share = max(len(rows) for other in data_sets for rows in other.values()) / len(shared)
        for outcomes, rows in ((ours, systems[system]), (theirs, systems[reference])):
            outcomes += [Outcome(rows[index]["total"] * share, rows[index]["weight"] * share) for index in shared]
        seconds.append(statistics.fmean(systems[system][index]["seconds"] for index in shared))

    ends = paired_interval(ours, theirs)
    interval = " to ".join(f"{end:+.{digits}f}" for end in ends) if ends else ""
    gain = mean(ours) - mean(theirs)
    return len(ours), f"{mean(ours):.{digits}f}", f"{gain:+.{digits}f}", interval, f"{statistics.fmean(seconds):.2f}"


def parse(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("qa", "mlm"))
    parser.add_argument("model", help="the source, or a converted checkpoint")
    parser.add_argument("data", help="QA data, or a text file")
    parser.add_argument("--results", type=Path, required=True, help="the JSON Lines file, one for each comparison")
    names = ", ".join([*BASELINES, *CONVERTED])
    parser.add_argument("--systems", nargs="+", help=f"of {names}, or JSON objects of a conversion's settings")
    parser.add_argument(
        "--against", help="the system to compare with, or a baseline at its better size; by default the first"
    )
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--examples", type=int, default=300)
    parser.add_argument("--part", choices=("tuning", "report", "all"), default="report")
    parser.add_argument("--chunk-tokens", type=int, help="by default the task's usual sizes")
    parser.add_argument("--precision", default="fp32", help="of every system")
    parser.add_argument("--device", help="by default an accelerator, if there is one")
    parser.add_argument("--name", help="of the data in the results; by default its folder's")
    parser.add_argument("--label", default="", help="put before the systems' names in the results")
    return parser.parse_args(words)


def main() -> None:
    arguments = parse()
    Benchmark(arguments).run()
    print("\n".join(summary(read_rows(arguments.results), arguments.against)))


if __name__ == "__main__":
    main()
