"""The `triton` back end, for NVIDIA GPUs."""
