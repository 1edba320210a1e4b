"""The public functions that draw on several parts: `convert`, and `train` and `evaluate` for each task."""
