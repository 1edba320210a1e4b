"""The code that ships inside a checkpoint: flat files that import only torch, transformers and each other."""
