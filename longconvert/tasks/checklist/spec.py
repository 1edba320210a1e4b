"""Checklists, as the commands and the cards know them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...common.folders import PathLike
from ...common.options import option
from ..answers.options import AnswerOptions
from ..core.options import WITH_DATA
from ..core.spec import TaskSpec

if TYPE_CHECKING:
    from ...checkpoints.checkpoint import Checkpoint

PIECE_LENGTH = 128  # The tokens in one training input.


@dataclass(frozen=True, kw_only=True)
class ChecklistOptions(AnswerOptions):
    answers: str | None = option("all", "Every gold span is required.", commands=())
    overlap: int | None = option(
        None,
        "How many tokens are shared by the windows in which a longer text is read. By default a third; at most 128.",
        least=0,
    )
    max_examples: int | None = option(
        None, "Evaluate on a random sample of this many documents, the same each time.", commands=WITH_DATA, least=1
    )
    predictions: PathLike | None = option(
        None,
        "A JSON file to write the answers to, as the data set's official script reads them.",
        commands=("evaluate",),
        metavar="FILE",
    )


def _is_checklist(checkpoint: "Checkpoint") -> bool:
    from .questions import saved_questions

    return bool(saved_questions(checkpoint.config))


def _chunk_length(checkpoint: "Checkpoint") -> int | None:
    """An unconverted model reads chunks as long as the pieces that it is trained on."""
    from ...checkpoints.checkpoint import usable_length
    from ...families.table import is_converted

    config = checkpoint.config
    return None if is_converted(config.model_type) else min(PIECE_LENGTH, usable_length(config))


CHECKLIST = TaskSpec(
    name="checklist",
    predictor="checklist.predicting.ChecklistPredictor",
    reader="checklist.reading.ChecklistReader",
    scorer="checklist.scoring.ChecklistScorer",
    recipe="checklist.training.ChecklistRecipe",
    options=ChecklistOptions,
    head="checklist",
    auto_name="AutoModelForTokenClassification",
    architectures=("ForTokenClassification",),
    recognises=_is_checklist,
    default_length=_chunk_length,
    pipeline_tag="token-classification",
    snippet="checklist/snippet.jinja",
    metrics=("aupr", "precision_at_80_recall", "f1", "precision", "recall"),
    train_help="Fine-tune to answer the same questions about every document, all in one pass.",
    evaluate_help="Score a checklist: AUPR, precision, recall and F1 over spans, overall and by question.",
    data_help="Documents that are asked the same questions, with the answers: in any layout that `train qa` reads.",
)
