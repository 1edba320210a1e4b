"""Padding features, with their labels, into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ...modeling.windowing.batching import IGNORED, pad_column, pad_inputs


@dataclass
class Collator:
    """Pads features on the right to the batch's longest, and leaves out the columns that a model does not take."""

    tokenizer: PreTrainedTokenizerBase
    label_names: tuple[str, ...] = ()  # Those that are padded.
    target_names: tuple[str, ...] = ()  # Those that are the same size in every feature.

    def __call__(self, features: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        batch = pad_inputs(features, self.tokenizer)
        padding = {"attention_mask": 0, "global_attention_mask": 0} | dict.fromkeys(self.label_names, IGNORED)
        for name, value in padding.items():
            if name in features[0]:
                batch[name] = pad_column(features, name, value)
        for name in self.target_names:
            batch[name] = torch.tensor([feature[name] for feature in features])
        return batch
