"""The caches of keys and values that `generate` passes around."""

from typing import Any


def given_cache(kwargs: dict[str, Any]) -> Any:
    """Transformers is renaming `past_key_values` to `cache`, and the supported versions use either."""
    cache = kwargs.get("cache")
    return kwargs.get("past_key_values") if cache is None else cache
