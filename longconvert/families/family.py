"""A family: the models that share an architecture. This class suits a BERT-like encoder; the others subclass it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from ..modeling.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


class Kind(StrEnum):
    ENCODER = "encoder"
    ENCODER_DECODER = "encoder-decoder"
    CAUSAL = "causal"


@dataclass(frozen=True)
class StockLayout:
    """How a family fits one of Transformers' own long classes."""

    heads: tuple[str, ...]  # Those whose arithmetic is the same in both. The empty name is the base model.
    renames: Mapping[str, str] = field(default_factory=dict)  # Of tensors, as regular expressions.
    head_renames: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # Further ones, under some heads.
    fields: Mapping[str, str] = field(default_factory=dict)  # The family's names for the stock config's fields.
    constants: Mapping[str, Any] = field(default_factory=dict)  # Stock fields that the family's config lacks.
    needs_gelu: bool = False  # Whether the two masked-LM heads agree only if the activation is GELU.


@dataclass(frozen=True)
class Family:
    model_type: str  # The source's.
    stem: str  # How Transformers' class names begin.
    exports: Mapping[str, StockLayout] = field(default_factory=dict)  # By the stock class's model type.
    lora_targets: tuple[str, ...] = ("query", "key", "value")  # Their global twins are adapted too.
    position_table: str = "embeddings.position_embeddings.weight"  # Within the base model.
    relative_bias: bool = False
    pretraining_head: str = "AutoModelForMaskedLM"  # What a `...ForPreTraining` checkpoint is converted as.

    kind: ClassVar[Kind] = Kind.ENCODER
    # Whether a source that is already sparse gives the same outputs on long inputs once it is converted.
    keeps_long_outputs: ClassVar[bool] = True
    # Whether the unconverted class must be told which tokens are global.
    needs_global_mask: ClassVar[bool] = False
    # Whether the position table follows a formula, which `positions=sinusoidal` continues.
    sinusoidal: ClassVar[bool] = False
    # Whether its attention follows the setting `far_distance`.
    has_far_distance: ClassVar[bool] = False

    def narrowed(self, architectures: list[str] | None) -> "Family":
        """The family that converts a source with this head: another, where the head leaves out half the model."""
        return self

    def architectures(self, named: list[str] | None, tensor_names: Collection[str]) -> list[str] | None:
        """The classes that a config names, corrected by what the weights hold."""
        return named

    def stock_auto_name(self, auto_name: str) -> str:
        """The Auto class that loads the source of what `auto_name` loads once it is converted."""
        return auto_name

    # The converted classes

    @property
    def long_type(self) -> str:
        """The model type of a converted model."""
        return f"long-{self.model_type}"

    @property
    def long_stem(self) -> str:
        """How the converted classes' names begin."""
        return f"Long{self.stem}"

    @property
    def module_name(self) -> str:
        return f"longconvert.modeling.models.modeling_{self.long_type.replace('-', '_')}"

    @property
    def config_class(self) -> Any:
        return getattr(import_module(self.module_name), f"{self.long_stem}Config")

    def model_class(self, auto_name: str) -> Any:
        """This family's counterpart of an Auto class, such as `AutoModelForMaskedLM`."""
        names = self.config_class.class_names()
        if auto_name not in names:
            raise ValueError(f"A {self.model_type} model has no {auto_name.removeprefix('AutoModelFor')} head.")
        return getattr(import_module(self.module_name), names[auto_name])

    def auto_name(self, architectures: list[str] | None) -> str:
        """The Auto class for the head that a config names: `AutoModel` if it names none that this family has."""
        for name in architectures or []:
            for auto_name, class_name in self.config_class.class_names().items():
                head = class_name.removeprefix(self.long_stem)
                if head not in ("Config", "Model") and name.endswith(head):
                    return auto_name
            if name.endswith("ForPreTraining"):
                return self.pretraining_head
        return "AutoModel"

    # Positions

    def length_of(self, config: "PreTrainedConfig") -> int:
        """The most tokens that an unconverted model takes."""
        return config.max_position_embeddings - self.config_class.position_offset(config)

    def has_position_table(self, config: "PreTrainedConfig") -> bool:
        """Whether the model adds an embedding to each token for its position."""
        return self.config_class.has_position_table and getattr(config, "position_biased_input", True)

    def table_offset(self, config: "PreTrainedConfig") -> int:
        """The index of the first position's embedding in `position_table`."""
        return self.config_class.position_offset(config)

    # Settings

    @property
    def required_settings(self) -> dict[str, Any]:
        """Those that the converted classes cannot do without."""
        return self.config_class.required_settings

    @property
    def is_rotary(self) -> bool:
        return self.required_settings.get("positions") == "rotary"

    def stock_settings(self, config: "PreTrainedConfig") -> dict[str, Any]:
        """The settings that describe an unconverted model which is already sparse; none for a dense one."""
        return {}

    def loads_as_saved(self, config: "PreTrainedConfig") -> bool:
        """Whether Transformers' class for this source has its attention, and so can check a conversion."""
        return True

    def check_source(self, config: "PreTrainedConfig") -> None:
        """Refuse a variant of the architecture that the converted classes would not reproduce."""
        import transformers

        names = config.architectures or []
        has_causal_head = any(name.endswith(("CausalLM", "LMHeadModel")) for name in names)
        is_decoder = getattr(config, "is_decoder", False) or (has_causal_head and not config.is_encoder_decoder)
        if is_decoder and self.kind is not Kind.CAUSAL:
            raise ValueError(f"This {config.model_type} model is set up as a decoder. Supported: its {self.kind} form.")
        if getattr(config, "attention_window", None) and not self.stock_settings(config):
            raise ValueError(
                f"This {config.model_type} model has an attention_window, so another tool has converted it. That "
                "layout can be read only for BERT and RoBERTa; convert the original."
            )
        for name in names:
            # A class that Transformers lacks is a user's own, whose tensors are kept.
            is_stock = name.startswith(self.stem) and hasattr(transformers, name)
            is_head = name.endswith(("Classification", "QuestionAnswering"))
            if is_stock and is_head and self.auto_name(names) == "AutoModel":
                raise ValueError(f"{name} is not supported; docs/families.md lists the heads of {self.model_type}.")
        for name, unsupported in self.variants(config).items():
            if unsupported:
                raise ValueError(f"{config.model_type} models with {name}={getattr(config, name)!r} are not supported.")

    def variants(self, config: "PreTrainedConfig") -> dict[str, Any]:
        """Fields of a config, each with whether its value is one that is not supported."""
        return {
            "position_embedding_type": getattr(config, "position_embedding_type", "absolute") != "absolute",
            "add_cross_attention": getattr(config, "add_cross_attention", False),
            "quantization_config": getattr(config, "quantization_config", None),
            "pruned_heads": getattr(config, "pruned_heads", None),
        }

    def check_settings(self, config: "PreTrainedConfig", settings: Settings) -> None:
        """Refuse settings that this family cannot follow."""
        if settings.attention == "linear" and self.relative_bias:
            raise ValueError(f"linear attention cannot hold the relative position bias of {self.model_type}.")
        if settings.positions == "sinusoidal" and not self.sinusoidal:
            raise ValueError(f"positions=sinusoidal is for Pegasus; the positions of {self.model_type} are learnt.")
        if settings.positions == "restart" and self.kind is not Kind.CAUSAL:
            raise ValueError(f"positions=restart is for GPT-2, not for this {self.kind} model.")
        if settings.positions == "rotary" and not self.is_rotary:
            raise ValueError(f"positions=rotary is for a source with rotary positions, which {self.model_type} lacks.")
        settings.check_required(self.required_settings, self.model_type)
        if settings.far_distance and not self.has_far_distance:
            raise ValueError(f"far_distance is for DeBERTa, not for {self.model_type}.")
        if settings.global_prefix and self.kind is not Kind.ENCODER_DECODER:
            raise ValueError(f"global_prefix applies to encoder-decoders, not to this {self.kind} model.")

    # Conversion

    def config_values(self, config: "PreTrainedConfig", settings: Settings) -> dict[str, Any]:
        """The fields of the converted config, from the source's."""
        name = config.attribute_map.get("max_position_embeddings", "max_position_embeddings")
        return config.to_dict() | {name: settings.max_length + self.config_class.position_offset(config)}

    def tensor_name(self, name: str) -> str:
        """What a tensor of the source is called in the converted model."""
        return name

    def adapt_tensors(self, tensors: Mapping[str, "Tensor"], config: "PreTrainedConfig") -> dict[str, "Tensor"]:
        """The source's tensors, already renamed, in the shapes that the converted model has before it grows."""
        return dict(tensors)

    def separator_id(self, config: "PreTrainedConfig", tokenizer: "PreTrainedTokenizerBase | None") -> int | None:
        """The token that ends the first segment of a pair. RoBERTa's kin also name it in their config."""
        if tokenizer is not None or self.kind is not Kind.ENCODER or hasattr(config, "longconvert"):
            return getattr(tokenizer, "sep_token_id", None)
        return getattr(config, "sep_token_id", None) or getattr(config, "eos_token_id", None)

    def caveats(self, config: "PreTrainedConfig", tensor_names: Collection[str]) -> list[str]:
        """What the user has to know about converting this source."""
        return []
