"""Summarizing documents of any length."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from ...data.documents import Document
from ...modeling.windowing.batching import run_windows
from ..core.predicting import Predictor, Record
from ..core.task import Task

DEFAULT_SUMMARY_TOKENS = 256
LONGEST_SUMMARY = 1024
UNSET_MAX_LENGTH = 20  # What older versions of Transformers saved where nobody had chosen.


def require_encoder_decoder(task: Task) -> None:
    if not task.checkpoint.config.is_encoder_decoder:
        raise ValueError(f"{task.checkpoint.name} is no encoder-decoder, and cannot summarize; use BART or T5.")


def _saved_settings(task: Task) -> dict[str, Any]:
    saved = getattr(task.checkpoint.config, "task_specific_params", None) or {}
    return saved.get("summarization", {})


def prefix_of(task: Task) -> str:
    """The instruction before each document, with a space after it: the option, or else the checkpoint's."""
    prefix = task.options.prefix
    if prefix is None:
        prefix = _saved_settings(task).get("prefix") or getattr(task.checkpoint.config, "prefix", None) or ""
    return f"{prefix.strip()} " if prefix.strip() else ""


def decoder_limit(task: Task) -> int:
    """The most tokens that the decoder can write."""
    positions = getattr(task.checkpoint.config, "max_position_embeddings", LONGEST_SUMMARY)
    return min(positions - 1, LONGEST_SUMMARY)


def generation_config(task: Task, model: PreTrainedModel, default_length: int | None = None) -> GenerationConfig:
    """The checkpoint's, under its settings for summarization, under the options."""
    config = copy.deepcopy(model.generation_config)
    for name, value in _saved_settings(task).items():
        if name != "prefix":
            setattr(config, name, value)
    saved_length = config.max_new_tokens
    if not saved_length and (config.max_length or 0) > UNSET_MAX_LENGTH:
        saved_length = config.max_length - 1
    longest = task.options.max_new_tokens or default_length or saved_length or DEFAULT_SUMMARY_TOKENS
    longest = min(longest, decoder_limit(task))
    config.max_length = longest + 1  # The decoder's start token counts.
    config.max_new_tokens = None
    config.min_length = config.min_length and min(config.min_length, longest)
    config.min_new_tokens = config.min_new_tokens and min(config.min_new_tokens, longest)
    config.num_return_sequences = 1
    config.return_dict_in_generate = False
    config.num_beams = task.options.num_beams or config.num_beams
    if (config.num_beams or 1) == 1:
        config.early_stopping = None
        config.length_penalty = None
    return config


def decode(tokenizer: PreTrainedTokenizerBase, ids: Tensor | np.ndarray) -> list[str]:
    return [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]


class SummarizePredictor(Predictor):
    columns = ("summary", "truncated")

    def load(self, device: str | None) -> PreTrainedModel:
        require_encoder_decoder(self.task)
        model = super().load(device)
        # Passing it to `generate` would not do, since that fills in whatever it leaves unset from the model's.
        model.generation_config = generation_config(self.task, model)
        return model

    def predict(self, model: PreTrainedModel, documents: Sequence[Document]) -> Iterator[list[Record]]:
        for record in self.summarize(model, (document.text for document in documents)):
            yield [record]

    def summarize(self, model: PreTrainedModel, texts: Iterable[str]) -> Iterator[Record]:
        """The windows of a longer document are summarized apart, and then their summaries together."""
        tokenizer = self.task.tokenizer
        windower = self.task.windower(self.windowing)
        prefix = windower.prefix(prefix_of(self.task))

        def forward(batch: dict[str, Tensor]) -> Iterator[tuple[str, bool]]:
            sequences = model.generate(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"])
            truncated = [_is_truncated(ids, model.generation_config) for ids in sequences.tolist()]
            return zip(decode(tokenizer, sequences), truncated, strict=True)

        items = ((text, windower.windows(windower.tokenize(text), prefix)) for text in texts)
        for text, results in run_windows(forward, tokenizer, model.device, items):
            summaries, truncated = zip(*(result for _, result in results), strict=True)
            joined = "\n".join(summaries)
            has_shrunk = len(joined) < 0.9 * len(text)  # Or else summarizing again might never end.
            if len(summaries) > 1 and has_shrunk and self.windowing.merge != "join":
                yield next(self.summarize(model, [joined]))
            else:
                yield {"summary": joined, "truncated": any(truncated)}


def _is_truncated(ids: list[int], config: GenerationConfig) -> bool:
    """Whether the length limit ended a summary, and not the model. `ids` begin with the decoder's start token."""
    ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    last_free = config.max_length if config.forced_eos_token_id is None else config.max_length - 1
    return not any(token in ends for token in ids[1:last_free])
