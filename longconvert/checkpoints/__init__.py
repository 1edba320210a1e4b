"""Opening a checkpoint: a folder, LoRA adapters, or a name on the Hub."""
