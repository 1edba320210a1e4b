"""What every family's config adds to the stock one. A family lists it before its stock class."""

from typing import Any, ClassVar

from transformers import PreTrainedConfig

from .peft_targets import register_with_peft
from .settings import Settings, completed

ENCODER_HEADS = ("MaskedLM", "QuestionAnswering", "SequenceClassification", "TokenClassification", "MultipleChoice")


class LongConfig:
    """Adds `longconvert`: the settings, the format version and a few facts about the source.

    It is a dict, and may be edited. Settings that are assigned to it are merged over those that it holds.
    """

    heads: ClassVar[tuple[str, ...]] = ENCODER_HEADS
    renamed_heads: ClassVar[dict[str, str]] = {}
    required_settings: ClassVar[dict[str, Any]] = {}
    has_position_table: ClassVar[bool] = True  # Without one, no size in the config limits the length.
    # Saving a config with this set copies its file, which also holds the models, and all that the file imports.
    _auto_class = "AutoConfig"
    longconvert: dict[str, Any]

    def __post_init__(self, **kwargs: Any) -> None:
        saved = kwargs.pop("longconvert", None) or {}
        super().__post_init__(**kwargs)  # type: ignore[misc]
        self.longconvert = {"max_length": self.table_length(), **self.required_settings, **saved}
        module = type(self).__module__.rpartition(".")[2]
        self.auto_map = {auto: f"{module}.{name}" for auto, name in self.class_names().items()}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "longconvert":
            value = completed(vars(self).get(name, {}) | value)
        super().__setattr__(name, value)

    def current_settings(self: Any) -> Settings:
        """The settings as they stand, checked against the model. Every forward pass reads them."""
        settings = Settings.from_saved(self.longconvert)
        settings.check_shape(self.num_hidden_layers, self.num_attention_heads)
        if self.has_position_table and not self.is_encoder_decoder and settings.max_length > self.table_length():
            raise ValueError(
                f"max_length is {settings.max_length}, but the sizes in the config allow {self.table_length()}. "
                "Convert the model again to make it longer."
            )
        for name, value in self.required_settings.items():
            if getattr(settings, name) != value:
                raise ValueError(f"A {self.model_type} model always has {name}={value}.")
        return settings

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        self.current_settings()
        self.longconvert = self.longconvert  # An edit may have raised the format version.
        super().save_pretrained(*args, **kwargs)  # type: ignore[misc]

    def to_dict(self: Any) -> dict[str, Any]:
        register_with_peft(self.model_type)  # PEFT calls this just before it looks the model type up.
        return super().to_dict()  # type: ignore[misc]

    @classmethod
    def class_names(cls) -> dict[str, str]:
        """The name of this family's class for each Auto class."""
        stem = cls.__name__.removesuffix("Config")
        heads = {f"AutoModelFor{head}": stem + cls.renamed_heads.get(head, f"For{head}") for head in cls.heads}
        return {"AutoConfig": cls.__name__, "AutoModel": f"{stem}Model", **heads}

    @classmethod
    def position_offset(cls, config: PreTrainedConfig) -> int:
        """The index of the first position's embedding, where `max_position_embeddings` counts those before it too."""
        return 0

    def table_length(self: Any) -> int:
        return self.max_position_embeddings - self.position_offset(self)


class PaddingPositionConfig(LongConfig):
    """RoBERTa and its kin keep a position embedding for padding, and count from the next."""

    @classmethod
    def position_offset(cls, config: PreTrainedConfig) -> int:
        return config.pad_token_id + 1
