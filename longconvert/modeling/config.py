"""What every family's config adds to the stock one. A family lists it before its stock class."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar

from transformers import PreTrainedConfig

from .arguments import PORTED_NAMES
from .settings import Settings, completed

QA_PIPELINE = "LongQuestionAnsweringPipeline"
ENCODER_HEADS = ("MaskedLM", "QuestionAnswering", "SequenceClassification", "TokenClassification", "MultipleChoice")
# Saved as the config's `attn_implementation`. A stock class would load the checkpoint as a dense model, without its
# global weights; it refuses this value instead, and shows it. Our own configs leave it out when they are read.
DENSE_CLASS_GUARD = (
    "sparse. This is a converted checkpoint, and a dense class cannot run it. Load it with an Auto class, or derive "
    "your own class from longconvert's, such as LongRobertaPreTrainedModel"
)


class LongConfig:
    """Adds `longconvert`: the settings, the format version and a few facts about the source.

    It is a dict, and may be edited. Settings that are assigned to it are merged over those that it holds.
    """

    heads: ClassVar[tuple[str, ...]] = ENCODER_HEADS
    renamed_heads: ClassVar[dict[str, str]] = {}
    required_settings: ClassVar[dict[str, Any]] = {}
    takes_cache: ClassVar[bool] = False
    has_position_table: ClassVar[bool] = True  # Without one, no size in the config limits the length.
    longconvert: dict[str, Any]

    def __post_init__(self, **kwargs: Any) -> None:
        saved = kwargs.pop("longconvert", None) or {}
        if kwargs.get("attn_implementation") == DENSE_CLASS_GUARD:
            del kwargs["attn_implementation"]
        super().__post_init__(**kwargs)  # type: ignore[misc]
        self.longconvert = {"max_length": self.table_length(), **self.required_settings, **saved}
        self.auto_map = self.standard_auto_map() | self.custom_auto_map()

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_ported(name)
        if name == "longconvert":
            value = completed(vars(self).get(name, {}) | value)
        super().__setattr__(name, value)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """`kwargs` are those of `from_pretrained`. An override that the saved weights cannot follow is refused."""
        for name in kwargs:
            _refuse_ported(name)
        if kwargs.get("longconvert") and config_dict.get("longconvert"):
            edited = Settings.from_saved(config_dict["longconvert"] | kwargs["longconvert"])
            Settings.from_saved(config_dict["longconvert"]).check_edit(edited)
        # Earlier releases saved such names, to no effect.
        values = {name: value for name, value in config_dict.items() if name not in PORTED_NAMES}
        return super().from_dict(values, **kwargs)  # type: ignore[misc]

    def current_settings(self: Any) -> Settings:
        """The settings as they stand, checked against the model. Every forward pass reads them."""
        settings = Settings.from_saved(self.longconvert)
        settings.check_shape(self.num_hidden_layers, self.num_attention_heads)
        if self.has_position_table and not self.is_encoder_decoder and settings.max_length > self.table_length():
            raise ValueError(
                f"max_length is {settings.max_length}, but the sizes in the config allow {self.table_length()}. "
                "Convert the model again to make it longer."
            )
        settings.check_required(self.required_settings, self.model_type)
        return settings

    def save_pretrained(self: Any, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        """Also saves the model code."""
        self.current_settings()
        self.longconvert = self.longconvert  # An edit may have raised the format version.
        if type(self) is not self.family_config():
            self.register_for_auto_class()  # So that Transformers copies the file of the user's config.
        self.declare_pipeline()
        super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]
        self.save_code(Path(save_directory))

    def shipped_code(self) -> str:
        """The text of the one file that holds the model's code. In a checkpoint that is this file."""
        return Path(__file__).read_text(encoding="utf-8")

    def save_code(self, folder: Path) -> None:
        (folder / f"{self.module_name()}.py").write_text(self.shipped_code(), encoding="utf-8", newline="\n")

    def has_qa_head(self: Any) -> bool:
        return self.architectures == [self.auto_map.get("AutoModelForQuestionAnswering", "").rpartition(".")[2]]

    def declare_pipeline(self) -> None:
        """Name the question-answering pipeline, where it is shipped. A pipeline that the user named stays."""
        ours = {"impl": f"{self.module_name()}.{QA_PIPELINE}", "pt": ["AutoModelForQuestionAnswering"]}
        pipelines = {name: value for name, value in vars(self).pop("custom_pipelines", {}).items() if value != ours}
        if self.has_qa_head() and f"class {QA_PIPELINE}" in self.shipped_code():
            pipelines.setdefault("question-answering", ours)
        if pipelines:
            self.custom_pipelines = pipelines

    def to_json_file(self: Any, json_file_path: str | os.PathLike, use_diff: bool = True) -> None:
        values = json.loads(self.to_json_string(use_diff)) | {"attn_implementation": DENSE_CLASS_GUARD}
        Path(json_file_path).write_text(json.dumps(values, indent=2, sort_keys=True) + "\n", encoding="utf-8")

    @classmethod
    def family_config(cls) -> Any:
        """The family's config class, from which a user's may derive."""
        configs = [base for base in cls.__mro__ if issubclass(base, LongConfig) and issubclass(base, PreTrainedConfig)]
        return configs[-1]

    @classmethod
    def class_names(cls) -> dict[str, str]:
        """The name of this family's class for each Auto class."""
        config_name = cls.family_config().__name__
        stem = config_name.removesuffix("Config")
        names = {"AutoConfig": config_name, "AutoModel": f"{stem}Model"}
        for head in cls.heads:
            names[f"AutoModelFor{head}"] = stem + cls.renamed_heads.get(head, f"For{head}")
        return names

    @classmethod
    def module_name(cls) -> str:
        return cls.family_config().__module__.rpartition(".")[2]

    @classmethod
    def standard_auto_map(cls) -> dict[str, str]:
        return {auto_name: f"{cls.module_name()}.{name}" for auto_name, name in cls.class_names().items()}

    def custom_auto_map(self) -> dict[str, str]:
        """The entries of `auto_map` that name a user's own classes."""
        standard = self.class_names().values()
        entries = getattr(self, "auto_map", None) or {}
        return {auto_name: path for auto_name, path in entries.items() if path.rpartition(".")[2] not in standard}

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


def _refuse_ported(name: str) -> None:
    if name in PORTED_NAMES:
        raise ValueError(f"A converted model has no {name}; use {PORTED_NAMES[name]}.")
