"""Choosing, for each document, among the texts given as questions."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...data.documents import Document
from ...modeling.windowing.batching import run_windows
from ..core.predicting import Predictor, Record, require_questions
from ..labels.heads import likeliest


class ChoicePredictor(Predictor):
    columns = ("label", "score", "scores")

    def read(self, files: Sequence[str]) -> Iterator[Document]:
        require_questions(self.task, "chooses among texts")
        return super().read(files)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """A choice comes before the document, and has the logit of its best window."""

        def forward(batch: dict[str, Tensor]) -> list[float]:
            return model(**{name: tensor[None] for name, tensor in batch.items()}).logits[0].tolist()

        choices = self.task.questions
        windower = self.task.windower(self.windowing)
        for document in documents:
            tokens = windower.tokenize(document.text)
            items = ((choice, windower.windows(tokens, windower.question(choice))) for choice in choices)
            logits = []
            for _, results in run_windows(forward, self.task.tokenizer, model.device, items):
                logits.append(max(logit for _, logit in results))
            yield [likeliest(choices, torch.tensor(logits).softmax(0))]
