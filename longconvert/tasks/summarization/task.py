"""The summarization task."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

import datasets
import numpy as np
import pyarrow
from torch import Tensor, nn
from transformers import (
    GenerationConfig,
    PreTrainedModel,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainingArguments,
)

from ...data.arrow import to_dataset
from ...data.documents import Document
from ...data.tally import Tally
from ...extras import require
from ..batching import IGNORED, Collator, run_windows
from ..outcomes import EvaluationReport, Outcome
from ..task import Reading, Record, Task
from .reading import SummaryData, read_summaries
from .spec import SummarizeOptions

METRICS = ("rouge1", "rouge2", "rougeL")
DEFAULT_SUMMARY_TOKENS, LONGEST_SUMMARY = 256, 1024
UNSET_MAX_LENGTH = 20  # What older versions of Transformers saved where nobody had chosen.


class SummarizationReport(EvaluationReport):
    """Each score is rouge-score's F-measure with stemming, as a mean over the examples."""

    examples: int
    rouge1: float
    rouge2: float
    rougeL: float


class Summarization(Task):
    options: SummarizeOptions
    report_class, trainer_class, arguments_class = SummarizationReport, Seq2SeqTrainer, Seq2SeqTrainingArguments
    head_trains_under_lora = False
    columns = ("summary",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.checkpoint.config
        if not config.is_encoder_decoder:
            raise ValueError(f"{self.checkpoint.name} is no encoder-decoder, and cannot summarize; use BART or T5.")
        self.saved = dict((getattr(config, "task_specific_params", None) or {}).get("summarization", {}))
        saved_prefix = self.saved.pop("prefix", None) or getattr(config, "prefix", None) or ""
        self.prefix = (saved_prefix if self.options.prefix is None else self.options.prefix).strip()
        self.decoder_limit = min(getattr(config, "max_position_embeddings", LONGEST_SUMMARY) - 1, LONGEST_SUMMARY)
        self.longest_label: int | None = None

    def read(self, source: Any, splits: Sequence[str], training: bool = False) -> SummaryData:
        require("summarize")
        return read_summaries(source, summary_column=self.options.summary_column, **self.reader_options(splits))

    def _generation_config(self, model: PreTrainedModel) -> GenerationConfig:
        """The checkpoint's, under its settings for summarization, under the options."""
        config = copy.deepcopy(model.generation_config)
        for name, value in self.saved.items():
            setattr(config, name, value)
        own = config.max_new_tokens or ((config.max_length or 0) > UNSET_MAX_LENGTH and config.max_length - 1)
        longest = min(
            self.options.max_new_tokens or self.longest_label or own or DEFAULT_SUMMARY_TOKENS, self.decoder_limit
        )
        config.max_length, config.max_new_tokens = longest + 1, None  # The decoder's start token counts.
        config.min_length = config.min_length and min(config.min_length, longest)
        config.num_beams = self.options.num_beams or config.num_beams
        if (config.num_beams or 1) == 1:
            config.early_stopping = config.length_penalty = None
        return config

    def check_training(self, arguments: dict[str, Any]) -> dict[str, Any]:
        super().check_training(arguments)
        # Generating is slow, and float16 overflows in some encoder-decoders.
        return {"label_names": ["labels"], "predict_with_generate": True, "eval_strategy": "no", "fp16": False}

    def trainer_parts(self, training: Any, held_out: Any | None, arguments: TrainingArguments | None) -> dict[str, Any]:
        features = self._features(training)
        self.longest_label = max(map(len, features["labels"]))
        parts = {"train_dataset": features, "data_collator": Collator(self.tokenizer, label_names=("labels",))}
        if held_out is None:
            return parts

        def compute_metrics(prediction: Any) -> dict[str, Any]:
            ids = np.where(prediction.predictions == IGNORED, self.tokenizer.pad_token_id, prediction.predictions)
            return self.metrics(list(_outcomes(self._decoded(ids), held_out.examples["summary"])))

        return parts | {"eval_dataset": self._features(held_out), "compute_metrics": compute_metrics}

    def _features(self, data: SummaryData) -> datasets.Dataset:
        """A summary belongs to its whole document, so training cannot read that in windows. Cuts are counted."""
        windower, limit = self.windower(), min(self.options.max_new_tokens or self.decoder_limit, self.decoder_limit)
        prefix, notes = windower.prefix(self.prefix and f"{self.prefix} "), Tally()

        def features() -> Iterator[dict[str, Any]]:
            for number, example in enumerate(data.examples, 1):
                tokens = windower.tokenize(example["text"])
                window = windower.window(tokens, 0, prefix)
                labels = self.tokenizer(
                    text_target=example["summary"], split_special_tokens=True, verbose=False
                ).input_ids
                if window["size"] < len(tokens):
                    notes.add("documents_truncated", f"example {number}, to {self.max_length} tokens")
                if len(labels) > limit:
                    notes.add("summaries_truncated", f"example {number}, to {limit} tokens")
                yield {"input_ids": window["input_ids"], "labels": labels[:limit], "length": len(window["input_ids"])}

        lists = dict.fromkeys(("input_ids", "labels"), pyarrow.list_(pyarrow.int32()))
        dataset = to_dataset(features(), lists | {"length": pyarrow.int64()})
        notes.log()
        data.notes.update(notes)
        return dataset

    def load_for_training(self, training: Any) -> tuple[nn.Module, set[str]]:
        """The prefix and the generation settings are saved with the model, which is then used as it was evaluated."""
        model, new = super().load_for_training(training)
        transformer = self.transformer(model)
        transformer.generation_config = self._generation_config(transformer)
        others = getattr(transformer.config, "task_specific_params", None) or {}
        transformer.config.task_specific_params = others | {
            "summarization": {"prefix": self.prefix and f"{self.prefix} "}
        }
        return model, new

    def chunk_readings(self, size: int) -> list[Reading]:
        return [Reading(size, 0, merge="join"), Reading(size, 0, merge="summarize again")]

    def _decoded(self, ids: Any) -> list[str]:
        return [text.strip() for text in self.tokenizer.batch_decode(ids, skip_special_tokens=True)]

    def _summaries(self, model: PreTrainedModel, texts: Iterable[str], reading: Reading) -> Iterator[str]:
        """The windows of a longer document are summarized apart, and then their summaries together."""
        windower, config = self.windower(reading), self._generation_config(model)
        prefix = windower.prefix(self.prefix and f"{self.prefix} ")

        def forward(batch: dict[str, Tensor]) -> list[str]:
            inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
            return self._decoded(model.generate(**inputs, generation_config=config))

        items = ((len(text), windower.windows(windower.tokenize(text), prefix)) for text in texts)
        for length, results in run_windows(forward, self.tokenizer, model.device, items):
            parts = [summary for _, summary in results]
            joined = "\n".join(parts)
            again = len(parts) > 1 and reading.merge != "join" and len(joined) < 0.9 * length
            yield next(self._summaries(model, [joined], reading)) if again else joined

    def score(self, model: PreTrainedModel, data: SummaryData, reading: Reading) -> Iterator[Outcome]:
        return _outcomes(self._summaries(model, data.examples["text"], reading), data.examples["summary"])

    def metrics(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        return {"examples": len(outcomes), **{name: fmean(own.details[name] for own in outcomes) for name in METRICS}}

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        texts = (document.text for document in documents)
        return ([{"summary": summary}] for summary in self._summaries(model, texts, self.reading))


def _outcomes(summaries: Iterable[str], references: Iterable[str]) -> Iterator[Outcome]:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(METRICS, use_stemmer=True)
    for summary, reference in zip(summaries, references, strict=True):
        scores = {name: 100.0 * score.fmeasure for name, score in scorer.score(reference, summary).items()}
        yield Outcome(scores["rouge1"], details=scores)
