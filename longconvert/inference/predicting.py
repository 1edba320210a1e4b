"""The `predict` command: any head, over any number of documents."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..backends.registry import backend_label, recording_backends
from ..checkpoints.checkpoint import Checkpoint
from ..common.folders import PathLike, check_output_file
from ..common.options import offered, refuse_others, take, with_keywords
from ..common.reports import Report
from ..data.documents import Document
from ..data.listing import find_inputs
from ..modeling.windowing.batching import buffered
from ..tasks.core.options import PredictOptions
from ..tasks.core.predicting import Predictor, Record, predictor_of
from ..tasks.core.task import Task
from ..tasks.table import predict_options, predicting_task
from .loading import load_model
from .processes import Processes
from .progress import is_earlier_output
from .report.writing import check_report, is_earlier_report, write_report
from .results import ResultFile, ResultList

logger = logging.getLogger("longconvert")

BATCH_CHARACTERS = 100_000  # How much text a process predicts before the results are written.
LEAST_CHARACTERS = 400  # A shorter document counts as this long, so that a batch holds few documents too.

Results = ResultFile | ResultList


class PredictionReport(Report):
    """`documents` includes the `failed` ones and those `kept` from an earlier run. Without `output`, has `records`."""

    task: str
    precision_used: str
    backend_used: str | None = None
    documents: int = 0
    failed: int = 0
    kept: int = 0
    output: str | None = None
    report: str | None = None
    records: list[dict[str, Any]] | None = None


@with_keywords(predict_options())
def predict(model: PathLike, inputs: PathLike | Sequence[PathLike], **keywords: Any) -> PredictionReport:
    """Run a checkpoint over documents. Its head decides the task, and so what a record holds.

    A document that cannot be read gets a record with `file` and `error`, and stops nothing.

    Args:
        model: A converted or an unconverted checkpoint: a folder or a Hub id.
        inputs: Files, folders, globs or tables; `-` is standard input.
        **keywords: Where to write, and each task's options.

    Returns:
        Counts of the documents and, if there is no `output`, the `records`.
    """
    refuse_others("predict", keywords.keys() - {option.name for option in predict_options()})
    options = take("predict", PredictOptions, keywords)
    files = _find_files(inputs, options)
    predictor = predictor_of(_choose_task(Checkpoint(model, options.revision), keywords))
    documents = predictor.read(files)
    processes = Processes(options.device)
    if processes.count > 1 and "-" in files:
        raise ValueError("Several processes cannot share standard input; give files.")
    page = _check_outputs(predictor.task, files, options)
    results = _results_for(predictor, files, options)
    loaded, precision = load_model(predictor, replace(options, device=processes.device))
    processes.wait_for_all()  # None writes before all have looked at the output.

    report = PredictionReport(task=predictor.task.spec.name, precision_used=precision)
    predictions = _predictions(predictor, loaded, documents, results, processes)
    with recording_backends(loaded, options.backend) as backends:
        if processes.is_main:
            _write(predictor, predictions, results, page, report)
        else:
            for document, records in predictions:
                _count(report, document, was_kept=records is None)
    report.backend_used = backend_label(backends)

    if isinstance(results, ResultFile):
        report.output = str(options.output)
    elif options.output is None:
        report.records = results.records
    if page:
        report.report = str(options.report)
    return report


def _find_files(inputs: PathLike | Sequence[PathLike], options: PredictOptions) -> list[str]:
    """The input files. What an earlier run of this command wrote into an input folder is not one."""
    written: list[PathLike] = []
    if isinstance(options.output, PathLike) and is_earlier_output(Path(options.output).expanduser()):
        written.append(options.output)
    if options.report and is_earlier_report(options.report):
        written.append(options.report)
    return find_inputs([inputs] if isinstance(inputs, PathLike) else list(inputs), written)


def _choose_task(checkpoint: Checkpoint, keywords: dict[str, Any]) -> Task:
    given = {name: value for name, value in keywords.items() if value is not None}
    spec = predicting_task(checkpoint, given)
    foreign = given.keys() - {option.name for option in offered("predict", spec.options)}
    if foreign:
        raise ValueError(f"{checkpoint.name} has a {spec.head} head, to which {min(foreign)} does not apply.")
    return Task(spec, checkpoint, spec.options(**given))


def _check_outputs(task: Task, files: list[str], options: PredictOptions) -> Path | None:
    """Refuse to write over an input, or over anything else unasked. Return the report's path, if one is wanted."""
    question_files = [value for name, value in vars(task.options).items() if name.endswith("_file") and value]
    inputs = [*files, *question_files, task.checkpoint.folder]
    if isinstance(options.output, PathLike):
        path = check_output_file(options.output, inputs, overwrite=True)
        if path.exists() and not (options.resume or options.overwrite):
            raise FileExistsError(f"{path} exists; pass --resume to go on with it, or --overwrite to replace it.")
    elif options.resume:
        raise ValueError("resume goes on with an output file; name it with --output.")
    if getattr(task.options, "predictions", None):
        check_output_file(task.options.predictions, inputs, overwrite=options.overwrite)
    if not options.report:
        return None
    overwrite = options.overwrite or (options.resume and is_earlier_report(options.report))
    return check_report(options.report, inputs, overwrite)


def _results_for(predictor: Predictor, files: list[str], options: PredictOptions) -> Results:
    """Where the records go: a file that can be resumed, or else a stream or memory."""
    if not isinstance(options.output, PathLike):
        hold_in_memory = options.output is None or bool(getattr(predictor.task.options, "predictions", None))
        return ResultList(predictor.ranks, options.output, hold_in_memory)
    settings = {"model": predictor.task.checkpoint.digest(), "precision": options.precision, **predictor.settings()}
    results = ResultFile(Path(options.output).expanduser(), predictor, settings)
    if options.resume:
        results.resume(files)
    return results


def _predictions(
    predictor: Predictor, model: Any, documents: Iterable[Document], results: Results, processes: Processes
) -> Iterator[tuple[Document, list[Record] | None]]:
    """Each document in order, with its records, or with None if an earlier run finished it."""

    def characters(document: Document) -> int:
        return max(len(document.text), LEAST_CHARACTERS)

    for batch in buffered(documents, characters, BATCH_CHARACTERS * processes.count):
        to_do = [document for document in batch if not document.error and not results.is_finished(document)]
        predicted = iter(processes.share(partial(predictor.predict, model), to_do))
        for document in batch:
            if results.is_finished(document):
                yield document, None
                continue
            records = [{"error": document.error}] if document.error else next(predicted)
            yield document, [_origin(document) | record for record in records]


def _origin(document: Document) -> Record:
    origin = {"file": document.file, "row": document.row, "id": document.id}
    return {name: value for name, value in origin.items() if value is not None}


def _write(
    predictor: Predictor,
    predictions: Iterable[tuple[Document, list[Record] | None]],
    results: Results,
    page: Path | None,
    report: PredictionReport,
) -> None:
    """Write each document's records to the output and to the page for review, and count it in `report`.

    Then write the task's `--predictions` file, if one was asked for.
    """
    with results.writing(), write_report(page, predictor, report.precision_used) as add_to_page:
        for document, records in tqdm(predictions, unit=" documents", disable=None):
            _count(report, document, was_kept=records is None)
            if document.error:
                logger.warning("%s", document.error)
            if records is None:
                assert isinstance(results, ResultFile)
                records = results.keep(document)
            else:
                results.add(document, records)
            add_to_page(document, records)
    if getattr(predictor.task.options, "predictions", None):
        predictor.write_predictions(results.all_records())


def _count(report: PredictionReport, document: Document, was_kept: bool) -> None:
    report.documents += 1
    if document.error:
        report.failed += 1
    if was_kept:
        report.kept += 1
