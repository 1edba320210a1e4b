"""Transformers' own long classes, as targets of an export: what each can hold, and how it then behaves."""

from typing import Any

from transformers import PreTrainedConfig

from ..families.table import family_of
from ..modeling.settings import Settings


class Target:
    """One stock class, for one converted model. This class is stock Longformer; the others say how they differ."""

    model_type = "longformer"
    prefix = "longformer."  # Of the base model's tensors.
    takes_global_mask = True
    compared_with = "the same global tokens"

    def __init__(self, config: PreTrainedConfig) -> None:
        self.config = config
        self.settings: Settings = config.current_settings()
        self.windows = [self.settings.window_of(layer) for layer in range(config.num_hidden_layers)]

    def obstacles(self) -> dict[str, Any]:
        """What the class cannot hold, each with whether this model has it."""
        config, settings = self.config, self.settings
        layers, heads = range(config.num_hidden_layers), range(config.num_attention_heads)
        dilated = any(settings.dilation_of(layer, head) > 1 for layer in layers for head in heads)
        narrow = getattr(config, "embedding_size", config.hidden_size) != config.hidden_size
        return {
            f"{settings.attention} attention": settings.attention in ("full", "linear"),
            "dilated or block-aligned windows": dilated or settings.window_shape == "blocks",
            "causal attention or sink tokens": settings.causal or settings.sink_tokens,
            "embeddings narrower than the layers": narrow,
            "scaled embeddings": getattr(config, "scale_embedding", False),
        }

    @property
    def position_offset(self) -> int:
        return (self.config.pad_token_id or 0) + 1

    def config_values(self) -> dict[str, Any]:
        positions = {"max_position_embeddings": self.settings.max_length + self.position_offset}
        return self._window_values() | self._separator_values() | positions

    def comparable(self) -> tuple[int, dict[str, Any]]:
        """A length at which to compare the two models, and the settings under which ours has the same arithmetic."""
        return min(self.settings.max_length, max(self.windows) + 137, 2048), {"dense_up_to": 0}

    def differences(self, head: str) -> list[str]:
        settings, notes = self.settings, self._short_input_differences()
        if settings.global_tokens != "stock":
            rule = {
                "QuestionAnswering": "what precedes the first separator, and demands exactly three separators",
                "MultipleChoice": "the second segment, and demands exactly three separators",
                "SequenceClassification": "only the first token",
            }.get(head, "no token")
            notes.append(
                f"Default global tokens: the stock class makes global {rule}. Pass global_attention_mask to get this "
                f"model's outputs (global_tokens={settings.global_tokens}); a 2 in attention_mask marks nothing."
            )
        return notes

    def _short_input_differences(self) -> list[str]:
        if not self.settings.dense_up_to:
            return []
        return [
            f"Short inputs: the stock class has no full attention for inputs of up to {self.settings.dense_up_to} "
            "tokens, so those longer than half the window no longer give the source's outputs."
        ]

    def _window_values(self) -> dict[str, Any]:
        if any(max(self.windows) % window for window in self.windows):
            raise ValueError(
                f"Stock {self.model_type} needs each layer's window to divide the largest; these are {self.windows}."
            )
        return {"attention_window": self.windows}

    def _separator_values(self) -> dict[str, Any]:
        separator = self.config.longconvert.get("separator_id")
        return {} if separator is None else {"sep_token_id": separator}

    def _padded_length(self, step: int) -> int:
        """Stock LED and BigBird pad an input to a whole window or block, and look up a position for the padding too."""
        return -(-self.settings.max_length // step) * step


PAD_ON_THE_RIGHT = "Positions count from the first column, so pad on the right."


class Led(Target):
    model_type, prefix, position_offset = "led", "led.", 0

    def config_values(self) -> dict[str, Any]:
        return self._window_values() | {
            "max_encoder_position_embeddings": self._padded_length(max(self.windows)),
            "max_decoder_position_embeddings": self.config.max_position_embeddings,
        }

    def differences(self, head: str) -> list[str]:
        return [*super().differences(head), PAD_ON_THE_RIGHT]


class LongT5(Target):
    """Its `local` attention is a sliding window and nothing else."""

    model_type, prefix = "longt5", ""
    takes_global_mask, compared_with = False, "no global tokens"

    def obstacles(self) -> dict[str, Any]:
        return super().obstacles() | {"a different window in each layer": len(set(self.windows)) > 1}

    def config_values(self) -> dict[str, Any]:
        kept = {name: getattr(self.config, name) for name in ("decoder_start_token_id", "scale_decoder_outputs")}
        return kept | {"encoder_attention_type": "local", "local_radius": self.windows[0] // 2}

    def comparable(self) -> tuple[int, dict[str, Any]]:
        length, settings = super().comparable()
        return length, settings | {"global_tokens": "none"}

    def differences(self, head: str) -> list[str]:
        if self.settings.global_tokens in ("none", "stock"):
            return self._short_input_differences()
        return [
            *self._short_input_differences(),
            "Global tokens: the stock class has none, so a token sees the instruction only from within its window. "
            "For equal outputs on long inputs, train a model that was converted with --global-tokens none.",
        ]


class BigBird(Target):
    model_type, prefix, position_offset = "big_bird", "bert.", 0
    takes_global_mask, compared_with = False, "full attention"

    def config_values(self) -> dict[str, Any]:
        return self._separator_values() | {
            "attention_type": "block_sparse",
            "block_size": self.settings.block_size,
            "num_random_blocks": self.settings.random_blocks,
            "max_position_embeddings": self._padded_length(self.settings.block_size),
        }

    def comparable(self) -> tuple[int, dict[str, Any]]:
        """The two agree only where both have full attention."""
        settings = self.settings
        return min(settings.max_length, 3 * settings.block_size), {
            "attention": "full",
            "dense_up_to": 0,
            "global_sharpness": 1,
        }

    def differences(self, head: str) -> list[str]:
        settings, block = self.settings, self.settings.block_size
        return [
            f"Long inputs give other outputs, since stock BigBird has its own pattern: three blocks of {block} tokens "
            f"(the window here is {settings.window}), the whole first and last blocks global, no "
            "global_attention_mask, and random blocks at full weight that are all block 0 in evaluation.",
            f"Short inputs: one input of up to {(5 + 2 * settings.random_blocks) * block} tokens switches a loaded "
            "stock model to full attention for good.",
            PAD_ON_THE_RIGHT,
        ]


def target_for(config: PreTrainedConfig) -> Target:
    if config.current_settings().attention == "bigbird":
        return BigBird(config)
    if LongT5.model_type in family_of(config.model_type).exports:
        return LongT5(config)
    return Led(config) if config.is_encoder_decoder else Target(config)
