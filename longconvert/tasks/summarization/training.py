"""Training an encoder-decoder to summarize."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow
from torch import Tensor, nn
from torch.nn import functional
from transformers import EvalPrediction, PreTrainedModel, Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainingArguments

from ...data.arrow import to_dataset
from ...modeling.windowing.batching import IGNORED
from ...modeling.windowing.tokens import tokenize
from ..core.caching import cached_features
from ..core.predicting import unknown_characters
from ..core.reader import Examples
from ..core.recipe import Prepared, Recipe, check_lengths, load_to_train
from ..core.scoring import scorer_of
from ..core.trainer import LabelMeanTrainer
from ..labels.collator import Collator
from .predicting import decode, decoder_limit, generation_config, prefix_of, require_encoder_decoder
from .scoring import rouge_outcomes

logger = logging.getLogger("longconvert")

LOST = "summary_characters_lost"
LENGTH_MARGIN = 1.25  # A new document's summary may be somewhat longer than any in the data.


class SummaryTrainer(LabelMeanTrainer, Seq2SeqTrainer):
    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        outputs = model(**inputs)
        logits = outputs["logits"].flatten(0, 1).float()
        smoothing = self.args.label_smoothing_factor
        loss = functional.cross_entropy(logits, inputs["labels"].flatten(), reduction="sum", label_smoothing=smoothing)
        return loss, outputs


class SummarizeRecipe(Recipe):
    trainer_class = SummaryTrainer
    arguments_class = Seq2SeqTrainingArguments
    head_trains_under_lora = False
    smooths_labels = True

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        require_encoder_decoder(self.task)
        # Generating is slow, and float16 overflows in some encoder-decoders.
        return super().defaults(given) | {"predict_with_generate": True, "eval_strategy": "no", "fp16": False}

    def prepare(self, training: Examples, held_out: Examples | None, arguments: TrainingArguments) -> Prepared:
        """The prefix and the generation settings are saved with the model, which is then used as it was evaluated."""
        tokenizer = self.task.tokenizer
        features = self._features(training)
        self._check_lengths(features, training)
        self._count_lost_characters(training)
        keywords = {"train_dataset": features, "data_collator": Collator(tokenizer, label_names=("labels",))}
        if held_out is not None:

            def compute_metrics(prediction: EvalPrediction) -> dict[str, Any]:
                ids = np.where(prediction.predictions == IGNORED, tokenizer.pad_token_id, prediction.predictions)
                outcomes = rouge_outcomes(decode(tokenizer, ids), held_out.examples["summary"])
                return scorer_of(self.task).metrics(list(outcomes))

            keywords["eval_dataset"] = self._features(held_out)
            keywords["compute_metrics"] = compute_metrics

        model, new_tensors = load_to_train(self.task)
        longest = max(features["summary_tokens"])
        model.generation_config = generation_config(self.task, model, math.ceil(LENGTH_MARGIN * longest))
        # The source's least length is for other summaries. The model learns from these where one ends.
        model.generation_config.min_length = None
        model.generation_config.min_new_tokens = None
        saved = getattr(model.config, "task_specific_params", None) or {}
        model.config.task_specific_params = saved | {"summarization": {"prefix": prefix_of(self.task)}}
        return Prepared(model, new_tensors, keywords)

    def finish(self, model: PreTrainedModel) -> None:
        """Save the limit as `max_new_tokens`, since a small `max_length` is taken for Transformers' old default."""
        config = model.generation_config
        config.max_new_tokens = config.max_length - 1
        config.max_length = None

    def _features(self, data: Examples) -> datasets.Dataset:
        """Each document's first window, with its summary, and how many tokens the two would take whole."""
        windower = self.task.windower()
        instruction = prefix_of(self.task)
        prefix = windower.prefix(instruction)
        limit = decoder_limit(self.task)

        def features() -> Iterator[dict[str, Any]]:
            for example in data.examples:
                tokens = windower.tokenize(example["text"])
                window = windower.window(tokens, 0, prefix)
                length = len(window["input_ids"])
                summary = self.task.tokenizer(text_target=example["summary"], split_special_tokens=True, verbose=False)
                yield {
                    "input_ids": window["input_ids"],
                    "labels": summary.input_ids[:limit],
                    "length": length,
                    "document_tokens": length + len(tokens) - window["size"],
                    "summary_tokens": len(summary.input_ids),
                }

        columns = dict.fromkeys(("input_ids", "labels"), pyarrow.list_(pyarrow.int32()))
        columns |= dict.fromkeys(("length", "document_tokens", "summary_tokens"), pyarrow.int64())
        return cached_features(self.task, lambda: to_dataset(features(), columns), data.examples, instruction, limit)

    def _check_lengths(self, features: datasets.Dataset, data: Examples) -> None:
        """A summary belongs to its whole document, so training can read neither in windows."""
        check_lengths(self.task, features["document_tokens"], data.notes)
        limit = decoder_limit(self.task)
        for number, length in enumerate(features["summary_tokens"], 1):
            if length <= limit:
                continue
            if not self.task.options.truncate:
                raise ValueError(
                    f"Summary {number} has {length} tokens, and this model writes at most {limit}. Leave it out, or "
                    "pass --truncate to train on its beginning."
                )
            data.notes.add("summaries_truncated", f"example {number}, to {limit} tokens")

    def _count_lost_characters(self, data: Examples) -> None:
        """A model learns to leave out the characters of a summary that its tokenizer lacks, as T5's does `<`."""
        for number, summary in enumerate(data.examples["summary"], 1):
            for character in unknown_characters(self.task, tokenize(self.task.tokenizer, summary)):
                data.notes.add(LOST, f"{character!r} in summary {number}")
        if LOST in data.notes:
            logger.warning(
                "The summaries lose %(count)d characters that the tokenizer lacks, such as %(example)s, so the model "
                "cannot learn to write them. Add them to the tokenizer, or use another model.",
                data.notes[LOST],
            )
