"""The embedding task, on sentence-transformers' own model, trainer, loss and evaluator."""

import logging
import random
from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import pyarrow
import torch
from torch import nn
from transformers import PreTrainedModel, TrainingArguments

from ...checkpoints import choose_device, quiet
from ...data.arrow import to_dataset
from ...data.documents import Document
from ...data.tally import Tally
from ...extras import require
from ..outcomes import Outcome
from ..task import Reading, Record
from .reading import RetrievalData
from .search import DEPTH, METRICS, SearchTask, evaluator, ranking_outcome
from .vectors import embed, prompt_for

require("embed")

import sentence_transformers as library  # noqa: E402
from sentence_transformers.sentence_transformer.evaluation import SequentialEvaluator  # noqa: E402
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss  # noqa: E402

logger = logging.getLogger("longconvert")

MOST_DISTRACTORS = 100  # Documents that no held-out query wants, which evaluation during training searches too.


class Embedding(SearchTask):
    trainer_class = library.SentenceTransformerTrainer
    arguments_class = library.SentenceTransformerTrainingArguments

    def _model(self, device: str | None) -> Any:
        _ = self.checkpoint.weight_files  # Fetches them, or says what is wrong.
        if not (name := (self.checkpoint.config.architectures or ["Model"])[0]).endswith(("Model", "MaskedLM")):
            logger.warning("The head of %s, a %s, is not used for embedding.", self.checkpoint.name, name)
        with quiet():
            model = library.SentenceTransformer(
                str(self.checkpoint.folder), device=str(choose_device(device)), model_kwargs={"dtype": torch.float32}
            )
        self.checkpoint.require_finite(model.state_dict())
        # An unconverted model may have been trained on, and be used at, less than its positions allow.
        self.max_length = model.max_seq_length = self.options.max_length or min(self.max_length, model.max_seq_length)
        self.reading, self.tokenizer = Reading(self.max_length, self.options.overlap), model.tokenizer
        return model

    def transformer(self, model: Any) -> PreTrainedModel:
        return model[0].model

    def with_transformer(self, model: Any, transformer: nn.Module) -> Any:
        model[0].model = transformer
        if hasattr(transformer, "merge_and_unload"):
            model.register_load_state_dict_pre_hook(_under_peft_names)
        return model

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The other documents of a batch are each query's negatives, so accumulating gradients would not do."""
        if self.checkpoint.config.is_encoder_decoder:
            raise ValueError(f"{self.checkpoint.name} is an encoder-decoder; `train embed` takes an encoder.")
        defaults: dict[str, Any] = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
        if arguments.get("load_best_model_at_end"):
            defaults["metric_for_best_model"] = self.main_metric
        return defaults | {"batch_sampler": "no_duplicates", "learning_rate": 2e-5}

    def load_for_training(self, training: RetrievalData) -> tuple[nn.Module, set[str]]:
        model = self._model("cpu")
        model.model_card_data.local_files_only, model.model_card_data.generate_widget_examples = True, False
        return model, set()

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        if len(training.documents) < 2:
            raise ValueError("Training needs at least two documents, since each is a negative for the other's queries.")
        parts: dict[str, Any] = {
            "train_dataset": self._pairs(training),
            # It embeds one text at a time, so that memory does not grow with the batch.
            "loss": lambda model: CachedMultipleNegativesRankingLoss(model, mini_batch_size=1),
        }
        return parts if held_out is None else parts | {"evaluator": _Evaluator(held_out)}

    def _pairs(self, data: RetrievalData) -> datasets.Dataset:
        """Each query with each relevant document and, if the data has hard negatives, with one of those."""
        chance, windower, notes = random.Random(0), self.windower(), Tally()
        names = ("query", "document", *["negative"] * any(data.queries["irrelevant"]))
        for at in sorted({at for relevant in data.queries["relevant"] for at in relevant}):
            if len(windower.tokenize(data.documents[at]["text"])) > windower.room():
                notes.add("documents_truncated", f"document {at + 1}, to {self.max_length} tokens")
        notes.log()
        data.notes.update(notes)

        def pairs() -> Iterator[dict[str, str]]:
            for example in data.queries:
                drawn = chance.sample(
                    range(len(data.documents)), min(len(data.documents), len(example["relevant"]) + 1)
                )
                others = example["irrelevant"] or [at for at in drawn if at not in example["relevant"]] or drawn
                for at in example["relevant"]:
                    texts = (example["query"], *(data.documents[own]["text"] for own in (at, chance.choice(others))))
                    yield dict(zip(names, texts, strict=False))

        return to_dataset(pairs(), dict.fromkeys(names, pyarrow.string()))

    def before_training(self, model: Any, arguments: Any) -> None:
        arguments.prompts = arguments.prompts or {role: prompt_for(model, role) for role in ("query", "document")}

    def before_saving(self, model: Any) -> None:
        """`max_length` limits this run, not the model."""
        model.max_seq_length = self.checkpoint.config.longconvert["max_length"]

    def load(self, device: str | None) -> Any:
        return self._model(device).eval()

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size, 0, merge="mean"), Reading(size, 0, merge="best chunk")]

    def score(self, model: Any, data: RetrievalData, reading: Reading) -> Iterator[Outcome]:
        windower, by_window = self.windower(reading), reading.merge == "best chunk"
        passage_tokens = self.options.passage_tokens if reading == self.reading else None
        queries = torch.cat([own.vectors for own in embed(model, windower, data.queries["query"], "query")])
        # Only each query's best documents so far are kept, so that memory does not grow with the corpus.
        best, places = torch.empty(len(queries), 0), torch.empty(len(queries), 0, dtype=torch.long)
        for at, own in enumerate(embed(model, windower, data.documents["text"], "document", passage_tokens, by_window)):
            scores = torch.cat([best, model.similarity(queries, own.vectors).amax(1, keepdim=True)], dim=1)
            best, kept = scores.topk(min(DEPTH, scores.shape[1]))
            places = nn.functional.pad(places, (0, 1), value=at).gather(1, kept)
        for documents, values, relevant in zip(places.tolist(), best.tolist(), data.queries["relevant"], strict=True):
            yield ranking_outcome(dict(zip(documents, values, strict=True)), relevant)

    def check_prediction(self) -> None:
        self.queries = self.questions()
        place = ("start", "end", "page") if self.options.passage_tokens else ()
        self.ranks = bool(self.queries)
        self.columns = ("question", "score", "rank", *place) if self.ranks else (*place, "embedding")

    def predict(self, model: Any, documents: Sequence[Document]) -> Iterator[list[Record]]:
        """Each document's vectors or, for each query, its similarity: that of its best passage, if it has passages."""
        windower, texts = self.windower(), (document.text for document in documents)
        queries = [own.vectors for own in embed(model, windower, self.queries, "query")]
        results = embed(model, windower, texts, "document", self.options.passage_tokens)
        for document, own in zip(documents, results, strict=True):
            places = [{"start": start, "end": end, "page": document.page_of(start)} for start, end in own.spans] or [{}]
            if not queries:
                yield [
                    place | {"embedding": vector} for place, vector in zip(places, own.vectors.tolist(), strict=True)
                ]
                continue
            scores, best = model.similarity(torch.cat(queries), own.vectors).max(1)
            yield [
                {"question": query, "score": score, **places[at]}
                for query, score, at in zip(self.queries, scores.tolist(), best.tolist(), strict=True)
            ]


class SparseEmbedding(Embedding):
    def _model(self, device: str | None) -> Any:
        raise ValueError(
            f"{self.checkpoint.name} is a SparseEncoder; use it with sentence-transformers, as its card shows."
        )


def _under_peft_names(_: nn.Module, state: dict[str, Any], *__: Any) -> None:
    """To resume, sentence-transformers loads the adapters without the `PeftModel` around them."""
    for name in [name for name in state if name.startswith("0.model.") and ".base_model." not in name]:
        state[name.replace("0.model.", "0.model.base_model.model.", 1)] = state.pop(name)


class _Evaluator(SequentialEvaluator):
    """The library's, with the metrics under the names and on the scale of `evaluate embed`."""

    def __init__(self, data: RetrievalData) -> None:
        relevant, count = dict(enumerate(map(set, data.queries["relevant"]))), len(data.documents)
        searched = set().union(*relevant.values(), random.Random(0).sample(range(count), min(count, MOST_DISTRACTORS)))
        corpus = {at: data.documents[at]["text"] for at in sorted(searched)}
        super().__init__([evaluator(dict(enumerate(data.queries["query"])), corpus, relevant, batch_size=1)])

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        scores, endings = (
            super().__call__(*args, **kwargs),
            {name: own.replace("@k", f"@{DEPTH}") for name, own in METRICS.items()},
        )
        return {
            name: 100 * float(own) for name, end in endings.items() for key, own in scores.items() if key.endswith(end)
        }
