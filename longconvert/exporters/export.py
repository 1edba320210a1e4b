"""The `export` command."""

from typing import Any

from ..checkpoints import Checkpoint
from ..conversion.side_files import write_side_files
from ..conversion.verify import conclude
from ..folders import PathLike, check_output, staged
from ..hub.cards import write_export_card
from .onnx import export_onnx
from .stock import export_stock

EXPORTERS = {"transformers": export_stock, "onnx": export_onnx}


def export(model: PathLike, output: PathLike, to: str, *, overwrite: bool = False) -> dict[str, Any]:
    """Write a converted checkpoint in another form, check it against the original, and return a report.

    Args:
        model: A converted checkpoint.
        output: The folder to write. It appears only once it is complete and has passed its check.
        to: `transformers` for a stock `longformer`, `big_bird` or `led` checkpoint, or `onnx` for `model.onnx`.
        overwrite: Replace a folder that holds anything.

    The report's `notes` state each way in which the export behaves differently.
    """
    if to not in EXPORTERS:
        raise ValueError(f"A model is exported to {' or '.join(EXPORTERS)}; got {to!r}.")
    target, source = check_output(output, overwrite, [model]), Checkpoint(model)
    source.require_converted()
    with staged(target, overwrite) as folder:
        write_side_files(source, folder, source.config.longconvert["max_length"])
        report = EXPORTERS[to](source, folder)
        conclude(f"The export of {model}", report["checks"])
        write_export_card(folder, target.name, source, report)
    return {"model": str(model), "output": str(output), "to": to, **report}
