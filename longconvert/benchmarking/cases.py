"""What the benchmark can measure, and the inputs of each case."""

import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ..tasks.qa.chunks import CHUNK_LENGTH, CHUNK_OVERLAP
from ..verification.probes import probe

PATTERNS: dict[str, dict[str, Any]] = {
    "longformer": {},
    "bigbird": {"attention": "bigbird", "window": 128},
    "dilated": {"dilation": 2},
    "sliding+dilated": {"window_shape": "sliding+dilated", "dilation": 4},
    "blocks": {"window_shape": "blocks"},
    "token-random": {"attention": "bigbird", "block_size": 1},
    "causal": {"causal": True},
    "linear": {"attention": "linear"},
}
BACKEND_NAMES = ("sdpa", "cpu", "triton", "flex_attention")
# Our model too: in fp32 whatever the precision; and on four sequences of unequal length, together and apart.
VARIANTS = ("fp32", "padded-batch", "one-by-one")
OURS = ("model", *PATTERNS, *BACKEND_NAMES, *VARIANTS)
PEERS = ("stock-longformer", "stock-bigbird", "dense", "chunks", "floor")
SYSTEMS = (*OURS, *PEERS, "dense-flash", "modernbert")
MODES = ("forward", "training", "update")

UNEQUAL_LENGTHS = (1, 4, 8, 16)  # The length is divided by these.
CHUNKS_A_BATCH = 8
BIGBIRD_GLOBAL_TOKENS = 128  # Stock BigBird's first and last blocks.
SHORT = 512  # Up to this length, models choose their own global tokens.

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Case:
    system: str
    length: int
    mode: str
    config: dict[str, Any]
    global_tokens: int = 32
    batch_size: int = 1
    mixed_lengths: bool = False
    device: str = "cpu"
    backend: str | None = None
    precision: str = "fp32"

    def lengths(self, step: int) -> list[int]:
        """The sequences of one step. Every system gets the same."""
        if self.system in ("padded-batch", "one-by-one"):
            return [max(1, self.length // divisor) for divisor in UNEQUAL_LENGTHS]
        if not self.mixed_lengths:
            return [self.length] * self.batch_size
        generator = random.Random(step)
        return [generator.randint(max(1, self.length // 4), self.length) for _ in range(self.batch_size)]


def batches_of(case: Case, config: PreTrainedConfig, step: int) -> list[Batch]:
    """The model's calls in one step."""
    lengths = case.lengths(step)
    if case.system == "chunks":
        return _chunks(case, config, lengths)
    if case.system == "dense-flash":
        return [_one_row(config, lengths)]
    if case.system == "one-by-one":
        return [_padded_batch(case, config, [length]) for length in lengths]
    return [_padded_batch(case, config, lengths)]


def _padded_batch(case: Case, config: PreTrainedConfig, lengths: list[int]) -> Batch:
    batch = probe(config, lengths)
    if len(set(lengths)) == 1:
        del batch["attention_mask"]
    has_globals = case.system in (*OURS, "stock-longformer") and not getattr(config, "longconvert", {}).get("causal")
    if has_globals and case.length > SHORT:
        count = BIGBIRD_GLOBAL_TOKENS if case.system == "bigbird" else case.global_tokens
        batch["global_attention_mask"] = (torch.arange(max(lengths)) < count).long().expand(len(lengths), -1)
    return batch


def _one_row(config: PreTrainedConfig, lengths: list[int]) -> Batch:
    """The sequences without padding, as FlashAttention takes them."""
    return {
        "input_ids": probe(config, [sum(lengths)])["input_ids"],
        "position_ids": torch.cat([torch.arange(length) for length in lengths])[None],
        "token_type_ids": torch.zeros(1, sum(lengths), dtype=torch.long),
        "cu_seq_lens_q": torch.tensor([0, *lengths]).cumsum(0).int(),
    }


def _chunks(case: Case, config: PreTrainedConfig, lengths: list[int]) -> list[Batch]:
    """Overlapping chunks that each repeat the question, here the global tokens. No batch has padding."""
    repeated = min(case.global_tokens, CHUNK_OVERLAP) + CHUNK_OVERLAP
    whole_chunks = 0
    batch_lengths = []
    for length in lengths:
        if length <= SHORT:
            batch_lengths.append([length])
            continue
        whole, rest = divmod(length - repeated, CHUNK_LENGTH - repeated)
        whole_chunks += whole
        if rest:
            batch_lengths.append([repeated + rest])
    at_once = CHUNKS_A_BATCH if case.device == "cpu" else max(1, whole_chunks)
    for first in range(0, whole_chunks, at_once):
        batch_lengths.append([CHUNK_LENGTH] * min(at_once, whole_chunks - first))
    return [{"input_ids": probe(config, chunk_lengths)["input_ids"]} for chunk_lengths in batch_lengths]
