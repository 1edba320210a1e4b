"""What several families share: encoder-decoders, rotary positions and the caches of `generate`."""
