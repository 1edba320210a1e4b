"""The quality benchmark: converted models, untrained, beside what a user would do otherwise. See docs/quality.md.

Every example's result is cached, so a run can be stopped, continued, or widened to more examples and systems.
"""

import argparse
import hashlib
import json
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

import longconvert
from longconvert.checkpoints import Checkpoint, usable_length
from longconvert.cli.output import table
from longconvert.conversion.settings import resolve_settings
from longconvert.modeling.settings import Settings
from longconvert.tasks.language.corpus import pack
from longconvert.tasks.language.evaluation import load_language_model, row_losses
from longconvert.tasks.language.objectives import Objective
from longconvert.tasks.qa.answering import load_qa_model
from longconvert.tasks.qa.decoding import Decoder
from longconvert.tasks.qa.evaluation import baseline_readers, predict
from longconvert.tasks.qa.metrics import by_position
from longconvert.tasks.qa.windows import Windower

Result = dict[str, Any]

QUESTION_ROOM = 64
DENSE = ("truncated", "chunks")
# The paper's global tokens are the question under a QA head and none in masked-LM training: the `stock` rules.
CONVERTED: dict[str, dict[str, Any]] = {
    "paper": {"positions": "copy", "global_tokens": "stock"},
    "longformer": {},
    "bigbird": {"attention": "bigbird"},
}


def part_of(items: list[Any], part: str) -> list[Any]:
    """Settings are chosen on the first third, and reported on the rest."""
    return {"tuning": items[: len(items) // 3], "report": items[len(items) // 3 :], "all": items}[part]


class Task:
    """Some examples, and a way to score each with a system."""

    metric: str
    examples: list[Any]

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.source = options, Checkpoint(options.model)
        self.tokenizer = self.source.require_tokenizer()
        options.cache.mkdir(parents=True, exist_ok=True)

    def settings(self, system: str) -> dict[str, Any]:
        """A system is a name, or a JSON object of settings."""
        return {"max_length": self.options.length} | (CONVERTED[system] if system in CONVERTED else json.loads(system))

    def converted(self, model: Any, system: str) -> Any:
        return model if system in DENSE else longconvert.convert_model(model, self.tokenizer, **self.settings(system))

    def scorer(self, system: str) -> Callable[[Any], Result]:
        raise NotImplementedError

    def results(self, system: str) -> Iterator[Result]:
        recipe: Any = system
        if system not in DENSE:
            settings = resolve_settings(self.source.config, self.settings(system), self.source.tensors()).to_dict()
            recipe = {name: value for name, value in settings.items() if value != getattr(Settings, name)}
        scorer = cache(partial(self.scorer, system))
        for example in self.examples:
            key = json.dumps([longconvert.__version__, self.options.task, self.options.model, recipe, example])
            path = self.options.cache / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
            if not path.exists():
                path.with_suffix(".partial").write_text(json.dumps(scorer()(example)))
                path.with_suffix(".partial").replace(path)
            yield json.loads(path.read_text())


class QuestionAnswering(Task):
    metric = "f1"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        join = options.length - QUESTION_ROOM
        data = longconvert.read_qa(options.data, join_paragraphs=join, tokenizer=self.tokenizer)
        self.decoder = Decoder(allow_no_answer=data.has_unanswerable)
        articles = list(data.questions["article"])
        order = list(dict.fromkeys(articles))
        wanted = set(part_of(order, options.part))
        sizes = [len(self.tokenizer(text, verbose=False).input_ids) for text in data.documents["context"]]
        usable = [
            index
            for index, document in enumerate(data.questions["document"])
            if articles[index] in wanted and options.shortest < sizes[document] <= (options.longest or options.length)
        ]
        random.Random(0).shuffle(usable)
        fields = ("id", "question", "context", "answers", "spans", "candidates")
        self.examples = [{name: data[index][name] for name in fields} for index in usable[: options.examples]]

    def scorer(self, system: str) -> Callable[[Any], Result]:
        model = self.converted(load_qa_model(self.source, None), system)
        windower, truncate = baseline_readers(self.source).get(
            system, (Windower(self.tokenizer, self.options.length), False)
        )
        return lambda example: next(predict(model, windower, self.decoder, [example], truncate))


class MaskedLanguage(Task):
    metric = "loss"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        rows = part_of(list(pack(options.data, self.tokenizer, options.length)["tokens"])[:-1], options.part)
        random.Random(0).shuffle(rows)
        self.examples = rows[: options.examples]

    def scorer(self, system: str) -> Callable[[Any], Result]:
        if system == "truncated":
            raise SystemExit("A truncated model predicts too few of the masked tokens to be compared.")
        model = self.converted(load_language_model(self.source, False, None), system)

        def score(tokens: list[int]) -> Result:
            result = next(row_losses(model, Objective(self.tokenizer, causal=False), [tokens]))
            return result | {"loss": result["summed_loss"] / result["tokens"]}

        return score


class Retrieval(Task):
    """QMSum: each specific query's answer must find its meeting."""

    metric = "ndcg@10"

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        meetings = [json.loads(line) for line in Path(options.data).read_text("utf-8-sig").splitlines() if line.strip()]
        self.documents = [
            "\n".join(f"{turn['speaker']}: {turn['content']}" for turn in meeting["meeting_transcripts"])
            for meeting in meetings
        ]
        digest = hashlib.sha256("".join(self.documents).encode()).hexdigest()
        queries = [(index, query) for index, meeting in enumerate(meetings) for query in meeting["specific_query_list"]]
        self.examples = [[query["answer"], index, options.length, digest] for index, query in queries][
            : options.examples
        ]

    def scorer(self, system: str) -> Callable[[Any], Result]:
        from sentence_transformers import SentenceTransformer

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if system not in DENSE:
                longconvert.convert(self.options.model, Path(folder, "long"), **self.settings(system))
            model = SentenceTransformer(self.options.model if system in DENSE else f"{folder}/long")
        began, size = time.perf_counter(), min(model.max_seq_length, usable_length(self.source.config)) - 2
        if system == "chunks":  # Of the same tokens that a converted model reads.
            rows = [self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids for text in self.documents]
            rows = [ids[: self.options.length - 2] for ids in rows]
            pieces = [[self.tokenizer.decode(ids[at : at + size]) for at in range(0, len(ids), size)] for ids in rows]
            documents = np.stack([model.encode(own).mean(0) for own in pieces])
        else:
            documents = model.encode(self.documents, batch_size=1)
        documents /= np.linalg.norm(documents, axis=1, keepdims=True)
        seconds = (time.perf_counter() - began) / len(self.examples)

        def score(example: list[Any]) -> Result:
            similarity = documents @ model.encode(example[0])
            rank = int((similarity > similarity[example[1]]).sum())
            return {self.metric: 100 / math.log2(rank + 2) if rank < 10 else 0.0, "seconds": seconds}

        return score


def paired_interval(differences: list[float]) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean, over examples."""
    means = np.random.default_rng(0).choice(differences, (10_000, len(differences))).mean(1)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def summary(results: dict[str, list[Result]], metric: str) -> Iterator[str]:
    reference = "chunks" if "chunks" in results else next(iter(results))
    digits = 3 if metric == "loss" else 1
    rows: list[tuple[Any, ...]] = [("system", "examples", metric, f"against {reference}", "95% interval", "median s")]
    for system, own in results.items():
        differences = [ours[metric] - theirs[metric] for ours, theirs in zip(own, results[reference], strict=True)]
        low, high = paired_interval(differences)
        mean, gain = statistics.fmean(result[metric] for result in own), statistics.fmean(differences)
        figures = (f"{mean:.{digits}f}", f"{gain:+.{digits}f}", f"{low:+.{digits}f} to {high:+.{digits}f}")
        rows.append((system, len(own), *figures, f"{statistics.median(result['seconds'] for result in own):.1f}"))
    return table(rows)


def plot_by_position(results: dict[str, list[Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel="the token at which the answer starts (questions)", ylabel="F1", ylim=(0, 100))
    for system, own in results.items():
        groups = by_position(own)
        labels = [f"{group['tokens']}\n({group['questions']})" for group in groups]
        axes.plot(labels, [group["f1"] for group in groups], marker="o", label=system)
    axes.legend()
    figure.savefig(path)


TASKS = {"qa": QuestionAnswering, "mlm": MaskedLanguage, "retrieval": Retrieval}


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("model", help="the source: a dense checkpoint")
    parser.add_argument("data", help="QA data, a text file, or QMSum's JSON Lines")
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--examples", type=int, default=300)
    parser.add_argument(
        "--systems", nargs="+", help=f"of {', '.join([*DENSE, *CONVERTED])}, or JSON objects of settings"
    )
    parser.add_argument("--part", choices=("tuning", "report", "all"), default="report")
    parser.add_argument("--shortest", type=int, default=512, help="QA documents must have more tokens than this")
    parser.add_argument("--longest", type=int, help="and at most this many; by default --length")
    parser.add_argument("--cache", type=Path, default=Path(".quality-cache"))
    parser.add_argument("--plot", type=Path, help="for QA, a picture of F1 against the answer's position")
    return parser.parse_args(arguments)


@torch.no_grad()
def main() -> None:
    options = parse()
    task = TASKS[options.task](options)
    systems = options.systems or [*DENSE[options.task == "mlm" :], *CONVERTED]
    # The systems take turns, so that a stopped run leaves pairs, and a machine's drift falls on all alike.
    rounds = list(tqdm(zip(*map(task.results, systems), strict=True), total=len(task.examples), disable=None))
    results = {system: [own[index] for own in rounds] for index, system in enumerate(systems)}
    print("\n".join(summary(results, task.metric)))
    if options.plot:
        plot_by_position(results, options.plot)


if __name__ == "__main__":
    main()
