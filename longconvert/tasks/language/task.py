"""The language-modelling tasks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import datasets
import torch
from transformers import PreTrainedModel, TrainingArguments

from ...checkpoints import Checkpoint
from ...data.documents import Document
from ...data.tally import Tally
from ...families.family import Kind
from ...families.table import find_family
from ..batching import IGNORED
from ..outcomes import EvaluationReport, Outcome, mean
from ..task import CALIBRATION_EXAMPLES, Reading, Record, Task
from .corpus import pack
from .objectives import Objective, summed_loss
from .spec import LanguageOptions
from .trainer import LanguageTrainer, TellEpoch

FEWEST_TO_SPLIT = 10
MOST_HELD_OUT = 64


@dataclass(frozen=True)
class PackedText:
    examples: datasets.Dataset
    notes: Tally = field(default_factory=Tally)


class LanguageReport(EvaluationReport):
    """`rows` counts the sequences, of `length` tokens, and `tokens` those that were predicted. `loss` is in nats."""

    length: int
    rows: int
    tokens: int
    loss: float
    bits_per_token: float
    perplexity: float


class MaskedLanguage(Task):
    options: LanguageOptions
    causal: ClassVar[bool] = False
    report_class, trainer_class = LanguageReport, LanguageTrainer
    head_trains_under_lora = False
    loss_name = "token_loss"
    columns = ("tokens", "loss", "bits_per_token", "perplexity")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        name, family = self.checkpoint.name, find_family(self.checkpoint.config.model_type)
        if self.checkpoint.config.is_encoder_decoder:
            raise ValueError(f"{name} is an encoder-decoder; use `summarize`.")
        if family and self.causal != (family.kind is Kind.CAUSAL):
            raise ValueError(f"{name} is not causal; use `mlm`." if self.causal else f"{name} is causal; use `lm`.")
        self.objective = Objective(self.tokenizer, self.causal)

    def read(self, source: Any, splits: Sequence[str], training: bool = False, most: int | None = None) -> PackedText:
        most = None if training else most or self.options.max_rows
        return PackedText(pack(source, self.tokenizer, self.max_length, max_rows=most, **self.reader_options(splits)))

    def sample(self, data: PackedText) -> PackedText:
        return data

    def split(self, data: PackedText) -> tuple[PackedText, PackedText | None]:
        """The last twentieth is held out."""
        count = self.count(data)
        if count < FEWEST_TO_SPLIT:
            return data, None
        first = count - min(self.options.max_rows or MOST_HELD_OUT, max(2, count // 20))
        return PackedText(data.examples.select(range(first))), PackedText(data.examples.select(range(first, count)))

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        super().check_training(arguments)
        if arguments.get("label_smoothing_factor"):
            raise ValueError("label_smoothing_factor is not supported in language-model training.")
        return {"label_names": ["labels"]}

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        objective = Objective(self.tokenizer, self.causal, arguments.seed if arguments else 0)
        parts = {"train_dataset": training.examples, "data_collator": objective, "callbacks": [TellEpoch(objective)]}
        if held_out is None:
            return parts
        return parts | {
            "eval_dataset": held_out.examples.add_column("held_out", [True] * self.count(held_out)),
            "compute_metrics": lambda result: loss_metrics(float(result.predictions.sum() / result.label_ids.sum())),
        }

    def loss_trials(self, source: Any, splits: Sequence[str]) -> list[tuple[int, Callable[[PreTrainedModel], float]]]:
        def loss(tokens: list[int], model: PreTrainedModel) -> float:
            return mean([self._outcome(model, tokens, self.max_length)])

        sequences = self.read(source, splits, most=CALIBRATION_EXAMPLES).examples["tokens"]
        return [(len(own) + self.tokenizer.num_special_tokens_to_add(), partial(loss, own)) for own in sequences]

    def for_source(self, source: Checkpoint) -> Self:
        if source.require_tokenizer().get_vocab() != self.tokenizer.get_vocab():
            raise ValueError(
                f"{source.name} has another vocabulary than {self.checkpoint.name}, so their losses cannot be compared."
            )
        return super().for_source(source)

    def baselines(self, chunk_tokens: int | None) -> dict[str, list[Reading]]:
        """A truncated model would predict other tokens."""
        return {"chunks": super().baselines(chunk_tokens)["chunks"]}

    def score(self, model: PreTrainedModel, data: PackedText, reading: Reading) -> Iterator[Outcome]:
        return (self._outcome(model, tokens, reading.length) for tokens in data.examples["tokens"])

    @torch.no_grad()
    def _outcome(self, model: PreTrainedModel, tokens: Sequence[int], length: int) -> Outcome:
        """The summed loss and the count of predicted tokens. A shorter model reads the sequence in chunks."""
        chunks = self.objective.chunks(self.objective.example(tokens), length)
        batch = {name: tensor.to(model.device) for name, tensor in self.objective.batch(chunks).items()}
        total = float(summed_loss(model, model.get_output_embeddings(), batch))
        return Outcome(total, int((batch["labels"] != IGNORED).sum()))

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        tokens = sum(outcome.weight for outcome in outcomes)
        return {"length": self.max_length, "rows": len(outcomes), "tokens": tokens, **loss_metrics(mean(outcomes))}

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """How well the model predicts each document."""
        windower = self.windower(Reading(self.max_length, overlap=0))
        for document in documents:
            tokens = windower.tokenize(document.text)
            pieces = (tokens.ids[first : first + windower.room()].tolist() for first in windower.firsts(tokens))
            outcomes = [self._outcome(model, piece, self.max_length) for piece in pieces if piece]
            yield [{"tokens": sum(outcome.weight for outcome in outcomes), **loss_metrics(mean(outcomes))}]


class CausalLanguage(MaskedLanguage):
    causal = True


def loss_metrics(loss: float) -> dict[str, float]:
    return {"loss": loss, "bits_per_token": loss / math.log(2), "perplexity": math.exp(min(loss, 700))}
