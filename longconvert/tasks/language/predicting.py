"""How well a language model predicts each document."""

import math
from collections.abc import Iterator, Sequence

import torch
from transformers import PreTrainedModel

from ...data.documents import Document
from ...families.family import Kind
from ...families.table import find_family
from ...modeling.windowing.batching import IGNORED
from ..core.outcomes import Outcome, mean
from ..core.predicting import Predictor, Record
from ..core.task import Task, Windowing
from .objectives import Objective, summed_loss


def objective_of(task: Task, seed: int = 0) -> Objective:
    """Masked or causal, as the task is. A checkpoint of the other kind is refused."""
    name = task.checkpoint.name
    config = task.checkpoint.config
    family = find_family(config.model_type)
    causal = task.spec.name == "lm"
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder; use `summarize`.")
    if family and causal != (family.kind is Kind.CAUSAL):
        raise ValueError(f"{name} is not causal; use `mlm`." if causal else f"{name} is causal; use `lm`.")
    return Objective(task.tokenizer, causal, seed)


def loss_metrics(loss: float) -> dict[str, float]:
    return {"loss": loss, "bits_per_token": loss / math.log(2), "perplexity": math.exp(min(loss, 700))}


class LanguagePredictor(Predictor):
    columns = ("tokens", "loss", "bits_per_token", "perplexity")

    def __init__(self, task: Task, windowing: Windowing) -> None:
        super().__init__(task, windowing)
        self.objective = objective_of(task)

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        windower = self.task.windower(Windowing(self.windowing.length, overlap=0))
        room = windower.room()
        for document in documents:
            ids = windower.tokenize(document.text).ids.tolist()
            outcomes = [self.loss_on(model, ids[first : first + room]) for first in range(0, len(ids), room)]
            predicted = sum(outcome.weight for outcome in outcomes)
            yield [{"tokens": predicted, **loss_metrics(mean(outcomes))}]

    @torch.no_grad()
    def loss_on(self, model: PreTrainedModel, ids: Sequence[int]) -> Outcome:
        """The summed loss and the count of predicted tokens. A shorter model reads the sequence in chunks."""
        chunks = self.objective.chunks(self.objective.example(ids), self.windowing.length)
        batch = {name: tensor.to(model.device) for name, tensor in self.objective.batch(chunks).items()}
        total = float(summed_loss(model, model.get_output_embeddings(), batch))
        return Outcome(total, int((batch["labels"] != IGNORED).sum()))
