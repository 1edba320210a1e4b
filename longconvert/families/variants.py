"""The encoders and causal models that need more than a row in the table of families."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..modeling.settings import Settings
from .family import Family, Kind
from .stock_layouts import longformer_settings

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


class Bert(Family):
    """BERT, RoBERTa and their kin. A config with an `attention_window` is a Longformer in one of two older layouts.

    In allenai's own, which also has `attention_dilation`, the window counts one side. In that of their conversion
    notebook, which runs on Transformers' attention, it counts both.
    """

    def stock_settings(self, config: "PreTrainedConfig") -> dict[str, Any]:
        window = getattr(config, "attention_window", None)
        if not window:
            return {}
        if not _is_allenai(config):
            return longformer_settings(self.length_of(config), window)
        both_sides = [2 * side for side in window] if isinstance(window, list) else 2 * window
        settings = longformer_settings(self.length_of(config), both_sides)
        mode = getattr(config, "attention_mode", "sliding_chunks")
        if mode == "n2":
            return settings | {"attention": "full", "global_projections": False}
        if mode == "sliding_chunks_no_overlap":
            return settings | {"window_shape": "blocks"}
        dilation = getattr(config, "attention_dilation", None) or 1
        is_dilated = dilation not in (1, [1] * config.num_hidden_layers)
        return settings | {"dilation": dilation} if is_dilated else settings

    def loads_as_saved(self, config: "PreTrainedConfig") -> bool:
        return not self.stock_settings(config)

    def variants(self, config: "PreTrainedConfig") -> dict[str, Any]:
        return super().variants(config) | {"autoregressive": getattr(config, "autoregressive", False)}

    def adapt_tensors(self, tensors: Mapping[str, "Tensor"], config: "PreTrainedConfig") -> dict[str, "Tensor"]:
        if self.stock_settings(config).get("global_projections") and not any("_global." in name for name in tensors):
            raise ValueError(
                "The config has an attention_window, but the weights have no global projections. A dense class drops "
                "them when it loads a Longformer; give the checkpoint's folder to `convert`."
            )
        return dict(tensors)

    def caveats(self, config: "PreTrainedConfig", tensor_names: Collection[str]) -> list[str]:
        if not self.stock_settings(config):
            return []
        if _is_allenai(config):
            return ["The source was read as allenai's own Longformer, whose attention_window counts one side."]
        return ["The source has no attention_dilation, so its attention_window was taken to count both sides."]


def _is_allenai(config: "PreTrainedConfig") -> bool:
    return hasattr(config, "attention_dilation") or hasattr(config, "attention_mode")


class Deberta(Family):
    has_far_distance = True

    def variants(self, config: "PreTrainedConfig") -> dict[str, Any]:
        head_size = config.hidden_size // config.num_attention_heads
        has_other_size = getattr(config, "attention_head_size", head_size) != head_size
        return super().variants(config) | {"attention_head_size": has_other_size}

    def check_settings(self, config: "PreTrainedConfig", settings: Settings) -> None:
        super().check_settings(config, settings)
        if settings.causal and getattr(config, "conv_kernel_size", 0) > 1:
            raise ValueError("This model cannot be causal: its convolution (conv_kernel_size) sees later tokens.")

    def config_values(self, config: "PreTrainedConfig", settings: Settings) -> dict[str, Any]:
        values = super().config_values(config, settings)
        if config.max_relative_positions < 1:  # It would follow the new length.
            values["max_relative_positions"] = config.max_position_embeddings
        return values

    def caveats(self, config: "PreTrainedConfig", tensor_names: Collection[str]) -> list[str]:
        if not (config.legacy and any(name.startswith("lm_predictions.") for name in tensor_names)):
            return []
        return [
            "The source's masked-LM head is saved as lm_predictions, which Transformers reads only if the config has "
            '"legacy": false. As it is, masked-LM training starts from a new head; other tasks are not affected.'
        ]


class Rotary(Family):
    def variants(self, config: "PreTrainedConfig") -> dict[str, Any]:
        # ModernBERT has parameters for each type of layer.
        parameters = config.rope_parameters
        rope_types = [layer.get("rope_type") for layer in (parameters, *parameters.values()) if isinstance(layer, dict)]
        return super().variants(config) | {
            "position_embedding_type": False,  # Some configs have this key, and these models never read it.
            "rope_parameters": "longrope" in rope_types,  # Its angles follow the longest sequence of a batch.
        }


class BigBird(Family):
    keeps_long_outputs = False

    def variants(self, config: "PreTrainedConfig") -> dict[str, Any]:
        return super().variants(config) | {"use_bias": not config.use_bias}

    def stock_settings(self, config: "PreTrainedConfig") -> dict[str, Any]:
        if config.attention_type != "block_sparse":
            return {}
        block = config.block_size
        drawn = config.num_random_blocks
        length = self.length_of(config)
        return {
            "max_length": length,
            "positions": "copy",
            "attention": "bigbird",
            "window": 2 * block,
            "block_size": block,
            "random_blocks": drawn,
            "random_bias": 0.0,
            "global_projections": False,
            # The stock class gives full attention to inputs of up to this many tokens.
            "dense_up_to": min((5 + 2 * drawn) * block, length),
        }

    def caveats(self, config: "PreTrainedConfig", tensor_names: Collection[str]) -> list[str]:
        if not self.stock_settings(config):
            return []
        return [
            "The pattern differs from stock BigBird's on long inputs. There the whole first and last blocks are "
            "global, and every random block is block 0 in evaluation; here global_tokens decides what is global, "
            "and random blocks are drawn from the whole text, the same in training and evaluation."
        ]


class StockLongformer(Family):
    """Transformers' Longformer is RoBERTa with another attention, and becomes a `long-roberta`."""

    needs_global_mask = True  # Its own rule for QA demands exactly three separators.

    @property
    def long_type(self) -> str:
        return "long-roberta"

    def stock_settings(self, config: "PreTrainedConfig") -> dict[str, Any]:
        return longformer_settings(self.length_of(config), config.attention_window)

    def config_values(self, config: "PreTrainedConfig", settings: Settings) -> dict[str, Any]:
        values = super().config_values(config, settings)
        return {name: value for name, value in values.items() if name not in ("ignore_attention_mask", "onnx_export")}

    def tensor_name(self, name: str) -> str:
        return re.sub(r"^longformer\.", "roberta.", name)

    def separator_id(self, config: "PreTrainedConfig", tokenizer: "PreTrainedTokenizerBase | None") -> int | None:
        return config.sep_token_id


class Gpt2(Family):
    kind = Kind.CAUSAL
