"""From a text of any length to batches of model inputs."""
