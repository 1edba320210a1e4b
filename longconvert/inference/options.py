"""The options of `predict` that are no task's own. This imports nothing heavy."""

from dataclasses import Field, dataclass
from typing import Any

from ..folders import PathLike
from ..options import offered, option
from ..tasks.options import InferenceOptions
from ..tasks.table import TASKS


@dataclass(frozen=True, kw_only=True)
class PredictOptions(InferenceOptions):
    output: Any = option(None, "The file to write: JSON Lines, or CSV if its name ends in .csv.", metavar="FILE")
    report: PathLike | None = option(
        None, "Also write an HTML page that shows each result in its document.", metavar="FILE"
    )
    resume: bool = option(False, "Keep what the output file already holds, and do the remaining documents.")
    overwrite: bool = option(False, "Replace an output file that exists.")


def predict_options() -> list[Field[Any]]:
    return offered("predict", PredictOptions, *(spec.options for spec in TASKS.values()))
