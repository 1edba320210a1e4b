"""What a language model is asked to predict, and its loss there."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from ...modeling.windowing.batching import IGNORED

MASKED_SHARE = 0.15
LOGITS_AT_ONCE = 1024

Example = tuple[Tensor, Tensor]  # The input tokens, and the token to predict at each place or IGNORED.


@dataclass
class Objective:
    """Makes batches for masked or causal language modelling from packed sequences.

    A sequence's mask follows from its tokens, the seed and the epoch alone, so it is the same in a resumed run, under
    any batch size, and for every model that is compared.
    """

    tokenizer: PreTrainedTokenizerBase
    causal: bool
    seed: int = 0
    epoch: int = 0
    training_share: float = MASKED_SHARE

    def __post_init__(self) -> None:
        if not self.causal and self.tokenizer.mask_token_id is None:
            raise ValueError("This tokenizer has no mask token; for a causal model, use `lm` in the place of `mlm`.")
        sample = self.tokenizer("a", return_special_tokens_mask=True)
        ordinary = [index for index, is_special in enumerate(sample.special_tokens_mask) if not is_special]
        self._before = sample.input_ids[: ordinary[0]]  # The special tokens around a text.
        self._after = sample.input_ids[ordinary[-1] + 1 :]

    def example(self, tokens: Sequence[int], training: bool = False) -> Example:
        """In evaluation every chosen token is masked; in training a tenth are random and a tenth stay, as in BERT."""
        ids = torch.tensor(tokens)
        if self.causal:
            return ids, functional.pad(ids[1:], (0, 1), value=IGNORED)
        seeds = [zlib.crc32(ids.numpy().tobytes())]
        if training:
            seeds += [self.seed, self.epoch + 1]
        generator = np.random.default_rng(seeds)
        ordinary = np.flatnonzero(~np.isin(tokens, self._before + self._after))
        share = self.training_share if training else MASKED_SHARE
        count = max(1, round(share * len(ordinary)))
        chosen = torch.from_numpy(generator.permutation(ordinary)[:count])
        labels = torch.full_like(ids, IGNORED)
        labels[chosen] = ids[chosen]
        tenth = len(chosen) // 10 if training else 0
        ids[chosen[:tenth]] = torch.from_numpy(generator.integers(len(self.tokenizer), size=tenth))
        ids[chosen[2 * tenth :]] = self.tokenizer.mask_token_id
        return ids, labels

    def chunks(self, example: Example, length: int) -> list[Example]:
        """An example cut up for a model of `length` tokens, with the same tokens to predict."""
        ids, labels = example
        room = length - len(self._before) - len(self._after)
        pieces = math.ceil(len(ids) / room)
        return list(zip(ids.tensor_split(pieces), labels.tensor_split(pieces), strict=True))

    def batch(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        before = torch.tensor(self._before, dtype=torch.long)
        after = torch.tensor(self._after, dtype=torch.long)
        ids = [torch.cat([before, tokens, after]) for tokens, _ in examples]
        labels = [functional.pad(labels, (len(before), len(after)), value=IGNORED) for _, labels in examples]
        return {
            "input_ids": pad_sequence(ids, True, self.tokenizer.pad_token_id or 0),
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], True),
            "labels": pad_sequence(labels, True, IGNORED),
        }

    def __call__(self, sequences: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        """The collator. Sequences that are `held_out` get their evaluation masks."""
        return self.batch([self.example(row["tokens"], training=not row.get("held_out")) for row in sequences])


def summed_loss(model: nn.Module, decoder: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """The cross-entropy summed over the labelled places.

    `decoder`, the model's output embedding, is shown only those places: logits for every token of a long input would
    take more memory than all the layers.
    """
    labelled = batch["labels"] != IGNORED
    inputs = {"input_ids": batch["input_ids"], "attention_mask": batch["attention_mask"], "return_dict": True}
    if isinstance(model, nn.DataParallel):  # Its replicas each see a part of the batch, and would share the hook.
        logits = model(**inputs).logits[labelled]
    else:
        with decoder.register_forward_pre_hook(lambda _, args: args[0][labelled]):
            logits = model(**inputs).logits
    parts = zip(logits.split(LOGITS_AT_ONCE), batch["labels"][labelled].split(LOGITS_AT_ONCE), strict=True)
    losses = [functional.cross_entropy(part.float(), labels, reduction="sum") for part, labels in parts]
    return torch.stack(losses).sum()
