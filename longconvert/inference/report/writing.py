"""Which kind of report a path asks for, and what it says of the run."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...common import extras
from ...common.folders import PathLike, check_output_file, staged_file
from ...data.documents import Document
from ...data.records import label
from ...tasks.core.predicting import Predictor, Record
from .grid import Grid, shown
from .html import html_report

SHOWN_IN_GRID = ("questions", "statements")


def check_report(output: PathLike, inputs: Sequence[PathLike], overwrite: bool) -> Path:
    suffix = Path(output).suffix.lower()
    if suffix not in (".html", ".htm", ".xlsx"):
        raise ValueError(
            f"The report is a web page or a workbook, so its name must end in .html or .xlsx; got {output}."
        )
    if suffix == ".xlsx":
        extras.require("documents")
    return check_output_file(output, inputs, overwrite=overwrite)


def is_earlier_report(output: PathLike) -> bool:
    """Whether a file is a report that `predict` wrote."""
    path = Path(output).expanduser()
    if not path.is_file():
        return False
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as workbook:
        return b"<dc:creator>longconvert<" in workbook.read("docProps/core.xml")
    with path.open("rb") as file:
        return b'<meta name="generator" content="longconvert">' in file.read(1000)


@contextmanager
def write_report(
    path: Path | None, predictor: Predictor, precision: str
) -> Iterator[Callable[[Document, list[Record]], None]]:
    """A function that adds a document and its records to the report, which takes its name once it is complete."""
    if path is None:
        yield lambda document, records: None
        return
    writer = html_report
    if path.suffix.lower() == ".xlsx":
        from .excel import excel_report

        writer = excel_report
    grid = Grid(has_questions=bool(predictor.task.questions))
    with staged_file(path) as stage, writer(stage, grid, predictor.columns, _facts(predictor, precision)) as add:
        yield add


def _facts(predictor: Predictor, precision: str) -> dict[str, str]:
    """The model and its settings. A local model is named without its path, since a report is passed on."""
    task = predictor.task
    facts = {"task": task.spec.head, "model": label(task.checkpoint.name), "precision": precision}
    for name, value in (predictor.settings() | {"max_length": task.max_length}).items():
        if value not in (None, False, []) and name not in SHOWN_IN_GRID:
            facts[name.replace("_", " ")] = shown(value)
    return facts
