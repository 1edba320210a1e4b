"""Giving a document, or a pair of texts, one label, several labels or a number."""

from collections.abc import Iterable, Iterator, Sequence

from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.tokens import Tokens, TooLongError
from ...modeling.windowing.windows import RepeatedText, Window, Windower
from ..core.predicting import Record
from ..core.spec import is_reranker
from ..labels.heads import HeadPredictor, window_logits
from .classes import classes_of


def windows_of(windower: Windower, text: str, pair: str | None, cut: bool = False) -> tuple[Tokens, Iterable[Window]]:
    """Of a pair, the longer text is read in windows, and the shorter stands in each.

    The shorter is refused if it leaves too little room or, with `cut`, is cut at half a window as a tokenizer would.
    """
    if pair is None:
        tokens = windower.tokenize(text)
        return tokens, windower.windows(tokens)
    first = windower.tokenize(text)
    second = windower.tokenize(pair)
    longer, shorter, place = (second, first, "first") if len(second) > len(first) else (first, second, "second")
    if cut:
        repeated = RepeatedText(shorter.ids[: windower.room(RepeatedText(place=place)) // 2].tolist(), place)
    else:
        repeated = windower.repeated(shorter.text, place)
    return longer, windower.windows(longer, repeated)


class ClassifyPredictor(HeadPredictor):
    columns = ("label", "score", "scores")

    def error_in(self, document: Document) -> str | None:
        saved = getattr(self.task.checkpoint.config, "task_specific_params", None) or {}
        if document.pair is not None:
            try:
                windows_of(self.task.windower(self.windowing), document.text, document.pair)
            except TooLongError as error:
                return f"{document.file}: {error}"
        elif saved.get("text-classification", {}).get("pairs"):  # `train classify` saw nothing else.
            return f"{document.file}: this model takes pairs of texts; give --pair-column or --question."
        elif is_reranker(self.task.checkpoint) and not self.task.options.problem:
            return (
                f"{document.file}: this model has one output, as a reranker does; give --question or --pair-column, "
                "or --problem regression to score each text by itself."
            )
        return super().error_in(document)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        for _, record in self.classify(model, ((document.text, document.pair) for document in documents)):
            yield [record]

    def classify(
        self, model: PreTrainedModel, texts: Iterable[tuple[str, str | None]]
    ) -> Iterator[tuple[Tokens, Record]]:
        """For each text and its pair, if it has one: the tokens of the longer, and the record."""
        classes = classes_of(self.task)
        windower = self.task.windower(self.windowing)
        items = (windows_of(windower, text, pair, cut=self.windowing.is_baseline) for text, pair in texts)
        for tokens, windows in window_logits(model, self.task.tokenizer, items):
            yield tokens, classes.record(windows)
