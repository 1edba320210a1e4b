"""How a short QA model's documents are cut. The baselines of `evaluate` and of `benchmark` share these sizes."""

# The windows that SQuAD checkpoints are tuned on, and usually run on.
CHUNK_LENGTH = 384
CHUNK_OVERLAP = 128
SHORT_CHUNK_LENGTH = 256
