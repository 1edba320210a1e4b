"""The code that ships inside a checkpoint: flat files that import only torch, transformers and each other."""

# Importing transformers registers this package's models, so it has to finish before any of them starts to load.
import transformers  # noqa: F401
