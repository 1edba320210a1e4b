"""Training an embedding model, with sentence-transformers' trainer, loss and evaluator."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import datasets
import pyarrow
from torch import nn

from ...checkpoints.checkpoint import usable_length
from ...common.extras import require
from ...data.arrow import to_dataset
from ..core.recipe import Prepared, Recipe, check_lengths
from .predicting import load_embedder
from .reading import RetrievalData
from .scoring import DEPTH, METRICS, evaluator
from .vectors import prompt_for

require("embed")

from sentence_transformers import (  # noqa: E402
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.evaluation import SequentialEvaluator  # noqa: E402
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss  # noqa: E402

MOST_DISTRACTORS = 100  # Documents that no held-out query wants, which evaluation during training searches too.


class EmbedTrainer(SentenceTransformerTrainer):
    def add_model_card_callback(self, default_args_dict: dict[str, Any]) -> None:
        """Adds none, since that callback copies training texts into the card."""


class EmbedRecipe(Recipe):
    trainer_class = EmbedTrainer
    arguments_class = SentenceTransformerTrainingArguments

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        checkpoint = self.task.checkpoint
        if self.task.spec.name == "rerank":
            raise ValueError(
                f"{checkpoint.name} is a reranker. Fine-tune it with sentence-transformers' CrossEncoderTrainer, or "
                "with `train classify` on scored pairs."
            )
        if checkpoint.config.is_encoder_decoder:
            raise ValueError(f"{checkpoint.name} is an encoder-decoder; `train embed` takes an encoder.")
        defaults = {
            # The other documents of a batch are each query's negatives, so accumulating gradients would not do.
            "per_device_train_batch_size": 8,
            "gradient_accumulation_steps": 1,
            "batch_sampler": "no_duplicates",
            "learning_rate": 2e-5,
        }
        if given.get("load_best_model_at_end"):
            defaults["metric_for_best_model"] = self.task.spec.metrics[0]
        return defaults

    def prepare(
        self, training: RetrievalData, held_out: RetrievalData | None, arguments: SentenceTransformerTrainingArguments
    ) -> Prepared:
        if len(training.documents) < 2:
            raise ValueError("Training needs at least two documents, since each is a negative for the other's queries.")
        keywords: dict[str, Any] = {
            "train_dataset": _pairs(training),
            # It embeds one text at a time, so that memory does not grow with the batch.
            "loss": lambda model: CachedMultipleNegativesRankingLoss(model, mini_batch_size=1),
        }
        if held_out is not None:
            keywords["evaluator"] = _Evaluator(held_out)
        model = load_embedder(self.task, "cpu")
        model.model_card_data.local_files_only = True
        model.model_card_data.generate_widget_examples = False
        model.save_pretrained = partial(model.save_pretrained, create_model_card=False)  # The run writes its own.
        model.register_load_state_dict_pre_hook(_under_peft_names)
        prompt = prompt_for(model, "document")
        self._check_lengths(training, prompt)
        prompts = {"query": prompt_for(model, "query"), "document": prompt, "negative": prompt}
        arguments.prompts = arguments.prompts or prompts
        return Prepared(model, set(), keywords)

    def finish(self, model: SentenceTransformer) -> None:
        """`max_length` limits this run, not the model."""
        model.max_seq_length = usable_length(self.task.checkpoint.config)

    def _check_lengths(self, data: RetrievalData, prompt: str) -> None:
        """The passage that answers a query may lie anywhere in its document, so training reads that whole."""
        used = {index for column in ("relevant", "irrelevant") for indices in data.queries[column] for index in indices}
        lengths = []
        for index in sorted(used):
            lengths.append(len(self.task.tokenizer(prompt + data.documents[index]["text"], verbose=False).input_ids))
        check_lengths(self.task, lengths, data.notes)


def _pairs(data: RetrievalData) -> datasets.Dataset:
    """Each query with each relevant document and, if the data has hard negatives, with one of those.

    A query that has none takes another training query's document, so that no held-out document is trained on.
    """
    generator = random.Random(0)
    has_negatives = any(data.queries["irrelevant"])
    wanted = sorted({index for relevant in data.queries["relevant"] for index in relevant})

    def negative_for(example: dict[str, Any]) -> int:
        if example["irrelevant"]:
            return generator.choice(example["irrelevant"])
        drawn = generator.sample(wanted, min(len(wanted), len(example["relevant"]) + 1))
        return next((index for index in drawn if index not in example["relevant"]), drawn[0])

    def pairs() -> Iterator[dict[str, str]]:
        for example in data.queries:
            for index in example["relevant"]:
                pair = {"query": example["query"], "document": data.documents[index]["text"]}
                if has_negatives:
                    pair["negative"] = data.documents[negative_for(example)]["text"]
                yield pair

    columns = ["query", "document", "negative"] if has_negatives else ["query", "document"]
    return to_dataset(pairs(), dict.fromkeys(columns, pyarrow.string()))


def _under_peft_names(model: nn.Sequential, state: dict[str, Any], *_: Any) -> None:
    """To resume, sentence-transformers loads LoRA adapters without the `PeftModel` around them."""
    if not hasattr(model[0].model, "merge_and_unload"):
        return
    for name in list(state):
        if name.startswith("0.model.") and ".base_model." not in name:
            state[name.replace("0.model.", "0.model.base_model.model.", 1)] = state.pop(name)


class _Evaluator(SequentialEvaluator):
    """The library's, with the metrics under the names and on the scale of `evaluate embed`."""

    def __init__(self, data: RetrievalData) -> None:
        relevant = dict(enumerate(map(set, data.queries["relevant"])))
        count = len(data.documents)
        searched = set().union(*relevant.values(), random.Random(0).sample(range(count), min(count, MOST_DISTRACTORS)))
        corpus = {index: data.documents[index]["text"] for index in sorted(searched)}
        super().__init__([evaluator(dict(enumerate(data.queries["query"])), corpus, relevant, batch_size=1)])

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = {}
        for key, value in super().__call__(*args, **kwargs).items():
            for name, ending in METRICS.items():
                if key.endswith(ending.replace("@k", f"@{DEPTH}")):
                    metrics[name] = 100 * float(value)
        return metrics
