"""Choosing, for each document, among the texts given as questions."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...data.documents import Document
from ..batching import run_windows
from ..task import Record, Task


class MultipleChoice(Task):
    columns = ("label", "score", "scores")

    def check_prediction(self) -> None:
        self.choices = self.questions(needed_for="chooses among texts")

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """A choice comes before the document, and has the logit of its best window."""

        def forward(batch: dict[str, Tensor]) -> list[float]:
            return model(**{name: tensor[None] for name, tensor in batch.items()}).logits[0].tolist()

        windower = self.windower()
        for document in documents:
            tokens = windower.tokenize(document.text)
            items = ((choice, windower.windows(tokens, windower.question(choice))) for choice in self.choices)
            results = run_windows(forward, self.tokenizer, model.device, items)
            logits = torch.tensor([max(logit for _, logit in scored) for _, scored in results])
            scores = dict(zip(self.choices, logits.softmax(0).tolist(), strict=True))
            yield [{"label": self.choices[int(logits.argmax())], "score": max(scores.values()), "scores": scores}]
