"""Reports as text or as JSON. Standard output carries nothing else."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import longconvert

from ..reports import command

Report = dict[str, Any]


def run(function: str, arguments: dict[str, Any], as_json: bool, lines: Callable[[Report], Iterable[str]]) -> None:
    """Call a public function, and print its report."""
    try:
        with redirect_stdout(sys.stderr):
            report = getattr(longconvert, function)(**arguments)
    except ValueError as error:
        if failed := getattr(error, "report", None):  # A failed verification still has figures to show.
            _print(failed, as_json, checks)
        raise
    if not function.startswith("train") or int(os.environ.get("RANK", 0)) == 0:
        _print(report, as_json, lines)


def _print(report: Report, as_json: bool, lines: Callable[[Report], Iterable[str]]) -> None:
    print(json.dumps(report) if as_json else "\n".join(lines(report)))


def table(rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    cells = [[f"{value:,.2f}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])


def checks(report: Report) -> Iterator[str]:
    yield from (f"  {check.verdict:7} {check.description}" for check in report["checks"])
    yield from (f"Note: {note}" for note in report.get("notes", []))


def converted(report: Report) -> Iterator[str]:
    settings, output = report["settings"], report["output"]
    yield f"Converted {report['source']} to {output}, a {report['architecture']} of {settings['max_length']:,} tokens."
    shown = ("attention", "window", "positions", "global_tokens", "dense_up_to")
    yield "  " + ", ".join(f"{name} {settings[name]}" for name in shown)
    if calibration := report.get("calibration"):
        yield f"Calibrated on {calibration['examples']} examples of {calibration['data']}:"
        for candidate in calibration["candidates"]:
            mark = " (chosen)" if candidate["settings"] == calibration["chosen"] else ""
            yield f"  loss {candidate['loss']:.4f}  {candidate['settings'] or 'defaults'}{mark}"
    yield from checks(report)
    yield "Next:"
    yield f"  {command('verify', output)}"
    if report["architecture"].endswith("QuestionAnswering"):
        yield f"  {command('ask', output, 'QUESTION', '--file', 'FILE')}"
    if not report["architecture"].startswith(("LongBart", "LongMBart")):
        task = "lm" if report["architecture"].startswith("LongGPT2") else "qa"
        yield f"  {command('train', task, output, 'OUTPUT', '--data', 'FILE')}"


def verified(report: Report) -> Iterator[str]:
    yield from checks(report)
    yield f"{report['model']} passed."


def exported(report: Report) -> Iterator[str]:
    yield f"Exported {report['model']} to {report['output']}, as {report.get('architecture', 'model.onnx')}."
    yield from checks(report)


def pushed(report: Report) -> Iterator[str]:
    yield from table([(name, f"{size:,} bytes") for name, size in report["files"].items()])
    if report["left_out"]:
        yield f"Left out: {', '.join(report['left_out'])}"
    yield f"Dry run: nothing was sent to {report['repo_id']}." if report["dry_run"] else f"Pushed: {report['url']}"


def trained(report: Report) -> Iterator[str]:
    yield f"Trained {report['updated']} for {report['steps']} steps, and saved the model in {report['output']}."
    if report["metrics"]:
        yield f"On the {report['evaluation_data']}:" if "held-out" in report["evaluation_data"] else "Evaluation:"
        yield from table([(f"  {name}", value) for name, value in report["metrics"].items()])
    else:
        yield "It was not evaluated; pass --eval-data for that."


def _with_baselines(report: Report) -> dict[str, Report]:
    return {"model": report} | {f"source, {name}": own for name, own in report.get("baseline", {}).items()}


def scored_qa(report: Report) -> Iterator[str]:
    systems, keys = _with_baselines(report), ("questions", "exact_match", "f1", "seconds")
    yield from table([("", *keys), *((name, *(own[key] for key in keys)) for name, own in systems.items())])
    yield "\nF1 by the token at which the answer starts:"
    groups = zip(*(own["by_position"] for own in systems.values()), strict=True)
    rows = [(group[0]["tokens"], group[0]["questions"], *(part["f1"] for part in group)) for group in groups]
    yield from table([("", "questions", *systems), *rows])


def scored_text(report: Report) -> Iterator[str]:
    keys = ("loss", "bits_per_token", "perplexity", "seconds")
    rows = [
        (name, own["tokens"], *(f"{own[key]:.3f}" for key in keys)) for name, own in _with_baselines(report).items()
    ]
    return table([("", "tokens", *keys), *rows])


def answered(report: Report) -> Iterator[str]:
    for result in report.get("answers", [report]):
        yield result["question"]
        for found in (result, *result["candidates"]):
            place = "" if found["start"] is None else f"  [{found['start']}:{found['end']}]"
            yield f"  {found['score']:.3f}  {' '.join(found['answer'].split()) or '(no answer)'}{place}"


def plotted(report: Report) -> Iterator[str]:
    rows = [(row["title"], f"{row['connections']:,}", f"{row['sparsity']:.2%}") for row in report["patterns"]]
    yield from table([(f"{report['length']:,} tokens", "connections", "sparsity"), *rows])
    yield f"Wrote {report['output']}."


def measured(report: Report) -> Iterator[str]:
    yield ", ".join(f"{name} {value}" for name, value in (report["machine"] | report["setup"]).items())
    rows = [("", "mode", "length", "seconds", "range", "tokens/s", "added MB", "time / first")]
    first: dict[tuple[str, int], float] = {}
    for row in report["results"]:
        case = (row["system"], row["mode"], f"{row['length']:,}")
        if "error" in row:
            rows.append((*case, row["error"], "", "", "", ""))
            continue
        ratio = row["seconds"] / first.setdefault((row["mode"], row["length"]), row["seconds"])
        memory = "" if row["added_mb"] is None else f"{row['added_mb']:,.0f}"
        spread = f"{row['fastest']:.3f}-{row['slowest']:.3f}"
        rows.append(
            (*case, f"{row['seconds']:.3f}", spread, f"{row['tokens_per_second']:,.0f}", memory, f"{ratio:.2f}")
        )
    yield from table(rows)
