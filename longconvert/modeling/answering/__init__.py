"""From logits to answers, and the pipeline. Only a checkpoint with a QA head carries it."""
