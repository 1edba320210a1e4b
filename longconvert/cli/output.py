"""Reports as text or as JSON. Standard output carries nothing else."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import longconvert

from ..common.reports import command
from ..tasks.table import TASKS

Report = dict[str, Any]


CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def run(
    function: str,
    arguments: dict[str, Any],
    as_json: bool,
    lines: Callable[[Report], Iterable[str]],
    to_stderr: bool = False,
) -> Report:
    """Call a public function, and print its report. Of several processes, the first prints."""
    try:
        with redirect_stdout(sys.stderr):
            report = getattr(longconvert, function)(**arguments)
    except ValueError as error:
        failed = getattr(error, "report", None)  # A failed verification still has figures to show.
        if failed:
            print(_shown(failed, as_json, checks))
        raise
    if not function.startswith(("train", "predict")) or int(os.environ.get("RANK", 0)) == 0:
        print(_shown(report, as_json, lines), file=sys.stderr if to_stderr else sys.stdout)
    return report


def _shown(report: Report, as_json: bool, lines: Callable[[Report], Iterable[str]]) -> str:
    if as_json:  # JSON has no NaN.
        return json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None))
    return printable("\n".join(lines(report)))


def printable(text: str) -> str:
    """Users' text with the characters that would command a terminal spelt out."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    cells = [[f"{value:,.2f}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def checks(report: Report) -> Iterator[str]:
    yield from (f"  {check.verdict:7} {check.description}" for check in report["checks"])
    yield from (f"Note: {note}" for note in report.get("notes", []))


def converted(report: Report) -> Iterator[str]:
    settings = report["settings"]
    output = report["output"]
    yield f"Converted {report['source']} to {output}, a {report['architecture']} of {settings['max_length']:,} tokens."
    shown = ("attention", "window", "positions", "global_tokens", "dense_up_to")
    yield "  " + ", ".join(f"{name} {settings[name]}" for name in shown)
    trusted = report.get("trusted_positions")
    if trusted:
        yield f"  The source's first {trusted} positions are sound; long inputs repeat {settings['cycle_rows']}."
    yield from checks(report)
    yield "Next:"
    yield f"  {command('verify', output)}"
    spec = TASKS[report["task"]]
    if spec.predicts:
        yield f"  {command('predict', output, 'DOCUMENTS', *spec.predict_flags)}"
    if spec.train_help or spec.variant_of:
        name = spec.variant_of or spec.name
        yield f"  {command('evaluate', name, output, '--data', 'DATA', '--baseline', report['source'])}"
    if spec.train_help:
        yield f"  {command('train', spec.name, output, 'OUTPUT', '--data', 'DATA')}"
    if not spec.predicts:
        yield "  longconvert train --help"


def verified(report: Report) -> Iterator[str]:
    yield from checks(report)
    sweep = report.get("sweep")
    if sweep:
        stretches = [f"{first}" if first == last else f"{first} to {last}" for first, last in sweep["blind"][:6]]
        if stretches:
            yield f"Warning: a sentence is read badly where it ends at tokens {', '.join(stretches)}."
        else:
            yield "No stretch is blind."
        if sweep["jump"] is not None:
            yield f"Where attention turns sparse, one more token changes the output by {sweep['jump']:.0%}."
    yield f"{report['model']} passed."


def exported(report: Report) -> Iterator[str]:
    yield f"Exported {report['model']} to {report['output']}, as {report.get('architecture', 'model.onnx')}."
    yield from checks(report)


def pushed(report: Report) -> Iterator[str]:
    yield from table([(name, f"{size:,} bytes") for name, size in report["files"].items()])
    if report["left_out"]:
        yield f"Left out: {', '.join(report['left_out'])}"
    if report["removed"]:
        yield f"Removed from the repository, as outdated: {', '.join(report['removed'])}"
    if report["dry_run"]:
        yield f"Dry run: nothing was sent to {report['repo_id']}."
    else:
        yield f"Pushed to {report['repo_id']}, which is {report['visibility']}: {report['url']}"


def trained(report: Report) -> Iterator[str]:
    steps = counted(report["steps"], "step")
    yield f"Trained {report['updated']} for {steps}, and saved the model in {report['output']}."
    if report["kept_step"] != report["steps"]:
        yield f"It has the weights of step {report['kept_step']:,}, which scored best."
    yield from _lengths(report)
    if report["metrics"]:
        yield f"On {report['evaluation_data']}:"
        metrics = dict(report["metrics"])
        by_question = metrics.pop("by_question", None)
        yield from table([(f"  {name}", value) for name, value in metrics.items()])
        if by_question:
            yield from _by_question(by_question)
    else:
        yield "It was not evaluated; pass --eval-data for that."
    if "push" in report:
        yield from pushed(report["push"])


def _lengths(report: Report) -> Iterator[str]:
    lengths = report.get("lengths")
    if lengths is None:
        return
    yield (
        f"The {counted(lengths['documents'], 'document')} measured: {lengths['shortest']:,} to {lengths['longest']:,} "
        f"tokens, median {lengths['median']:,}; {lengths['over_source_length']:,} longer than the source's "
        f"{lengths['source_length']:,}, and {lengths['over_max_length']:,} than a window's {lengths['max_length']:,}."
    )


def scored(report: Report, metrics: Sequence[str]) -> Iterator[str]:
    """A table of the systems, the model against each baseline, and a table for each breakdown."""
    baselines = {f"source, {name}": baseline for name, baseline in report.get("baseline", {}).items()}
    systems = {"model": report} | baselines
    left_out = report.get("trained_on_left_out")
    if left_out:
        yield f"Left out {counted(left_out, 'example')} that the model was trained on."
    yield from _lengths(report)
    if "split" in report:
        yield f"On the {report['split']} split:"

    columns = [name for name, value in report.items() if type(value) is int or name in metrics]
    columns = [name for name in (*columns, "seconds") if name != "trained_on_left_out"]
    rows: list[Sequence[Any]] = [("", *columns)]
    for name, system in systems.items():
        rows.append((name, *(system.get(column, "") for column in columns)))
    yield from table(rows)
    for name, baseline in baselines.items():
        yield _against(name.removeprefix("source, "), baseline, report["metric"])
    if "skim_recall" in report:
        yield f"Skimming kept {report['skim_recall']:.1f}% of the gold answers; the others cannot be found."
    for key, groups in report.items():
        if key == "by_question" and not baselines:
            yield from _by_question(groups)
        elif key.startswith("by_") and groups:
            yield from _breakdown(key, systems, report["metric"])


def _by_question(groups: Sequence[Report]) -> Iterator[str]:
    left_out = ("exact_match", "precision_at_80_recall")
    columns = [name for name in groups[0] if name not in left_out]
    yield "\nBy question:"
    yield from table([columns, *([group[name] for name in columns] for group in groups)])


def _against(name: str, baseline: Report, metric: str) -> str:
    method = f"{baseline['chunk_tokens']} tokens"
    if "merge" in baseline:
        method += f", {baseline['merge']}"
    interval = "too few examples for an interval"
    if "interval" in baseline:
        low, high = baseline["interval"]
        interval = f"95% interval {low:+.2f} to {high:+.2f}"
    return f"Against {name} ({method}): {metric} {baseline['difference']:+.2f}, {interval}."


def _breakdown(key: str, systems: dict[str, Report], metric: str) -> Iterator[str]:
    """Each system's score in each group of the list under `key`. A group begins with its name and its size."""
    groups = systems["model"][key]
    name_key, size_key, *_ = groups[0]
    if metric not in groups[0]:
        metric = "f1"
    rows = {group[name_key]: [group[name_key], group[size_key]] for group in groups}
    for system in systems.values():
        scores = {group[name_key]: group[metric] for group in system[key]}
        for name, row in rows.items():
            row.append(scores.get(name, 0.0))
    yield f"\n{metric} by {key.removeprefix('by_')}:"
    yield from table([(name_key, size_key, *systems), *rows.values()])


def predicted(report: Report) -> Iterator[str]:
    line = f"Read {counted(report['documents'] - report['failed'], 'document')}"
    if report["kept"]:
        line += f", {report['kept']:,} of them from the earlier run"
    written = [report[name] for name in ("output", "report") if name in report]
    if written:
        line += f". Wrote {' and '.join(written)}"
    yield f"{line}."
    if report["failed"]:
        yield f"{report['failed']:,} could not be read; their records have an `error`."


def answered(report: Report) -> Iterator[str]:
    for result in [report] if "question" in report else report["answers"]:
        yield result["question"]
        for span in result["answers"]:
            yield from _span(span)
        if not result["found"]:
            yield "  not found"
        if result["candidates"]:
            yield "  Runners-up:" if result["found"] else "  Rejected:"
        for candidate in result["candidates"]:
            yield from _span(candidate)


def _span(span: Report) -> Iterator[str]:
    answer = " ".join(span["answer"].split()) or "(no answer)"
    place = "" if span["start"] is None else f"  [{span['start']}:{span['end']}]"
    yield f"  {span['score']:.3f}  {answer}{place}"
    if span.get("sentence"):
        page = f"Page {span['page']}: " if span["page"] else ""
        yield f"         {page}{' '.join(span['sentence'].split())}"


def plotted(report: Report) -> Iterator[str]:
    rows = [(row["title"], f"{row['connections']:,}", f"{row['sparsity']:.2%}") for row in report["patterns"]]
    yield from table([(f"{report['length']:,} tokens", "connections", "sparsity"), *rows])
    yield f"Wrote {report['output']}."


def measured(report: Report) -> Iterator[str]:
    facts = report["machine"] | report["setup"]
    yield ", ".join(f"{name} {value}" for name, value in facts.items() if value is not None)
    rows = [("", "mode", "length", "precision", "back end", "seconds", "range", "tokens/s", "added MB", "time / first")]
    first: dict[tuple[str, int], float] = {}
    for row in report["results"]:
        case = (row["system"], row["mode"], f"{row['length']:,}")
        if "error" in row:
            rows.append((*case, "", "", row["error"], "", "", "", ""))
            continue
        ratio = row["seconds"] / first.setdefault((row["mode"], row["length"]), row["seconds"])
        memory = "" if row["added_mb"] is None else f"{row['added_mb']:,.0f}"
        times = (f"{row['seconds']:.3f}", f"{row['fastest']:.3f}-{row['slowest']:.3f}")
        ran = (row["precision"], row["backend"] or "")
        rows.append((*case, *ran, *times, f"{row['tokens_per_second']:,.0f}", memory, f"{ratio:.2f}"))
    yield from table(rows)
