"""Pictures of patterns and of real attention weights."""
