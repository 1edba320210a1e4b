"""The `export` command."""

from ..checkpoints.checkpoint import Checkpoint
from ..common.folders import PathLike, check_output, staged
from ..common.reports import Report
from ..conversion.side_files import write_side_files
from ..hub.cards import write_export_card
from ..verification.checks import Check, conclude
from .onnx import export_onnx
from .stock import export_stock

PRECISIONS = {"transformers": ("fp32",), "onnx": ("fp32", "int8")}  # Of each form.


class ExportReport(Report):
    """`architecture` is that of a stock export; `inputs` and `outputs` are those of an ONNX graph."""

    model: str
    output: str
    to: str
    precision: str
    architecture: str | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    checks: list[Check]
    notes: list[str]


def export(
    model: PathLike,
    output: PathLike,
    to: str,
    *,
    precision: str = "fp32",
    overwrite: bool = False,
    revision: str | None = None,
) -> ExportReport:
    """Write a converted checkpoint in another form, check it against the original, and return a report.

    Args:
        model: A converted checkpoint.
        output: The folder to write. It appears only once it is complete and has passed its check.
        to: `transformers` for a stock `longformer`, `big_bird`, `led` or `longt5` checkpoint, or `onnx` for a folder
            with `onnx/model.onnx`.
        precision: `fp32`, or for ONNX `int8`, which is smaller and faster and differs a little.
        overwrite: Replace an earlier output.
        revision: The revision of `model` on the Hub.

    The report's `notes` state each way in which the export behaves differently.
    """
    if to not in PRECISIONS:
        raise ValueError(f"A model is exported to {' or '.join(PRECISIONS)}; got {to!r}.")
    if precision not in PRECISIONS[to]:
        raise ValueError(f"An export to {to} is in {' or '.join(PRECISIONS[to])}; got {precision!r}.")
    target = check_output(output, overwrite, [model])
    source = Checkpoint(model, revision)
    source.require_converted()
    custom = set(source.config.architectures or []) - set(source.config.class_names().values())
    if custom:
        raise ValueError(f"{model} is a {min(custom)}, and an export would leave out what that class adds to ours.")
    with staged(target, overwrite) as folder:
        write_side_files(source, folder, source.config.longconvert["max_length"])
        report = export_onnx(source, folder, precision) if to == "onnx" else export_stock(source, folder)
        conclude(f"The export of {model}", report["checks"])
        write_export_card(folder, target.name, source, report)
    return ExportReport(model=str(model), output=str(output), to=to, precision=precision, **report)
