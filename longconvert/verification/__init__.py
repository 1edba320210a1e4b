"""The checks of a checkpoint."""
