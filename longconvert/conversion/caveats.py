"""What a conversion changes in its source's outputs, and whether the result needs training."""

from collections.abc import Mapping

from torch import Tensor
from transformers import PreTrainedConfig

from ..checkpoints.checkpoint import usable_length
from ..families.family import Kind
from ..families.table import family_of, is_converted
from ..modeling.settings import TABLE_SETTINGS, Settings
from .cycles import fits_window
from .settings import previous_settings, source_length_of

GLOBAL_TOKEN_SETTINGS = {"global_tokens", "global_pairs", "global_prefix"}


def caveats(source: PreTrainedConfig, settings: Settings, tensors: Mapping[str, Tensor]) -> list[str]:
    """Notes on a conversion with these settings, whose result is `tensors`. Default settings give none of their own."""
    notes = []
    reason = why_training_is_needed(source, settings)
    exact = exact_length(source, settings)
    if reason:
        notes.append(f"{reason}, so the model needs training before it can predict.")
    elif not previous_settings(source) and exact < usable_length(source):
        inputs = f"inputs of over {exact} tokens" if exact else "short inputs"
        notes.append(f"With these settings, {inputs} no longer match the source.")
    if _window_spans_a_cycle(settings):
        notes.append(
            "The window reaches tokens that are nearly a whole cycle of positions away, which an untrained model takes "
            "for neighbours. Train it before use, or give a narrower window."
        )
    return notes + family_of(source.model_type).caveats(source, tensors)


def why_training_is_needed(source: PreTrainedConfig, settings: Settings) -> str | None:
    """What these settings ask of a source that it has not learnt; None if the result can be used as it is."""
    before = previous_settings(source)
    # What a long source has been trained with, it has learnt.
    learnt = {} if getattr(source, "longconvert", {}).get("needs_training") else before
    is_causal_source = family_of(source.model_type).kind is Kind.CAUSAL
    adds_positions = settings.max_length > (usable_length(source) if learnt else source_length_of(source))

    if settings.attention == "linear" and learnt.get("attention") != "linear":
        return "Linear attention is no drop-in for softmax"
    if settings.causal and not is_causal_source and not learnt.get("causal"):
        return "The source has not learnt to read without what follows"
    has_moved_positions = before.get("positions") == "interpolate" and not learnt
    if _moves_positions(source, settings) or (has_moved_positions and adds_positions):
        return "Interpolation moves every position, and short inputs no longer match the source"
    if settings.positions == "hierarchical" and adds_positions:
        return "Hierarchical positions are new to the source"
    if is_causal_source and settings.positions != "restart" and adds_positions:
        return "A causal model cannot read across the place where its positions repeat"
    return None


def _window_spans_a_cycle(settings: Settings) -> bool:
    """Whether a window that is wider than the usual one reaches the next repeat of the positions."""
    window = settings.widest_window
    if not settings.cycle_rows or window <= Settings().widest_window or settings.attention in ("full", "linear"):
        return False
    if settings.attention == "bigbird":  # Its window reaches up to a block further on each side.
        window += 2 * settings.block_size
    return not fits_window(settings.cycle_rows, window)


def _moves_positions(source: PreTrainedConfig, settings: Settings) -> bool:
    """Whether the conversion stretches the source's position embeddings."""
    was_interpolated = previous_settings(source).get("positions") == "interpolate"
    length = usable_length(source) if was_interpolated else source_length_of(source)
    return settings.positions == "interpolate" and settings.max_length > length


def exact_length(source: PreTrainedConfig, settings: Settings) -> int:
    """Up to how many tokens the converted model must give its source's outputs."""
    if _moves_positions(source, settings) or not family_of(source.model_type).loads_as_saved(source):
        return 0
    if previous_settings(source):
        return _exact_length_of_long_source(source, settings)

    limit = usable_length(source)
    is_causal_source = family_of(source.model_type).kind is Kind.CAUSAL
    if settings.attention == "linear" or settings.causal != is_causal_source:
        return 0
    if settings.attention == "full" and not settings.skip_late_rows:
        return limit
    if is_causal_source and settings.dilation == 1:  # Its short inputs have a window too.
        narrowest = min(settings.window_of(layer) for layer in range(source.num_hidden_layers))
        return min(limit, narrowest // 2 + 1)
    return min(limit, settings.dense_up_to)


def _exact_length_of_long_source(source: PreTrainedConfig, settings: Settings) -> int:
    family = family_of(source.model_type)
    old = Settings(**previous_settings(source))
    changed = {name for name in Settings.names() if getattr(settings, name) != getattr(old, name)}
    source_length = source_length_of(source)
    limit = usable_length(source)
    if old.skip_late_rows and old.cycle_rows and "cycle_rows" in changed:  # Trained positions are put in their order.
        limit = min(limit, old.cycle_rows[1] + 1)

    # With skip_late_rows, the table's settings and length also decide which embedding a token reads.
    table_only = set() if settings.skip_late_rows else {"max_length", *TABLE_SETTINGS}
    if changed <= table_only and (is_converted(source.model_type) or family.keeps_long_outputs):
        return limit if changed <= {"max_length"} else min(limit, source_length)
    if changed & GLOBAL_TOKEN_SETTINGS and settings.global_projections:
        return 0
    return min(limit, old.dense_up_to, settings.dense_up_to, source_length)
