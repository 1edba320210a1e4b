"""The caches of keys and values that `generate` passes around."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from ..attention.layout import real_span
from ..settings import Settings


def given_cache(kwargs: dict[str, Any]) -> Any:
    """Transformers is renaming `past_key_values` to `cache`, and the supported versions use either."""
    cache = kwargs.get("cache")
    return kwargs.get("past_key_values") if cache is None else cache


class WindowLayer(DynamicLayer):
    """Counts the tokens that it has dropped too, so that positions and masks go on from the true length."""

    is_croppable = False
    dropped = 0
    keys: Tensor
    values: Tensor

    def get_seq_length(self) -> int:
        return super().get_seq_length() + self.dropped

    def keep(self, columns: Tensor) -> None:
        """Drop all but these (batch, kept) columns."""
        index = columns.to(self.keys.device)[:, None, :, None].expand(-1, self.keys.shape[1], -1, self.keys.shape[3])
        self.dropped += self.keys.shape[2] - columns.shape[1]
        self.keys = self.keys.gather(2, index)
        self.values = self.values.gather(2, index)

    def crop(self, *args: Any, **kwargs: Any) -> None:
        if self.dropped:
            raise ValueError("This cache has dropped what left the window; to go back, generate with a DynamicCache.")
        super().crop(*args, **kwargs)

    def reset(self) -> None:
        self.dropped = 0
        super().reset()


class WindowCache(Cache):
    """For a causal model: keeps only the sink tokens, the global tokens and the window, and so stops growing.

    Those are laid out as one shorter sequence, in which a sliding window finds the same keys as in the whole.
    """

    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=WindowLayer)

    @staticmethod
    def suits(settings: Settings) -> bool:
        """Blocks are counted from the first token, so a gap would move them. A new span needs every embedding."""
        if settings.positions == "restart":
            return False
        return settings.attention == "longformer" and settings.window_shape != "blocks"

    def shortened(self, mask: Tensor, settings: Settings) -> Tensor:
        """From the (batch, tokens) signed mask of the whole text, that of the kept tokens and the new ones."""
        past = self.get_seq_length()
        dropped = self.layers[0].dropped if self.layers else 0
        if not dropped:
            return mask
        _, kept = _in_view(mask[:, :past], settings)
        if kept.shape[1] != past - dropped or (mask[..., past:] > 0).any():
            raise ValueError(
                "This cache has dropped tokens that a new global token, or changed settings, would need; generate "
                "with a DynamicCache."
            )
        return torch.cat([kept, mask[..., past:]], dim=-1)

    def drop_unseen(self, mask: Tensor, settings: Settings) -> None:
        """Drop what no later token can see. `mask` is the shortened one."""
        columns, _ = _in_view(mask, settings)
        if columns.shape[1] < mask.shape[-1]:
            for layer in self.layers:
                layer.keep(columns)


def _in_view(mask: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The columns of a (batch, tokens) signed mask that a later token can see, and their own signed mask.

    Where one sequence keeps fewer than another, padding goes in front.
    """
    columns = torch.arange(mask.shape[1], device=mask.device)
    place = columns - real_span(mask >= 0)[0][:, None]
    reach = settings.widest_window // 2 * max(settings.dilations)
    kept = (columns >= mask.shape[1] - reach) | (mask > 0)
    kept |= (place >= 0) & (place < settings.sink_tokens)
    order = kept.long().argsort(dim=1, stable=True)[:, -int(kept.sum(1).max()) :]
    return order, torch.where(kept, mask, -1).gather(1, order)
