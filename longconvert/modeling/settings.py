"""The settings of a converted model, as its config saves them under `longconvert`."""

import math
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any

FORMAT_VERSION = 4
TRAINING_FACTS = ("needs_training", "knows_no_answer", "reread")
DECODING_FACTS = ("answers", "min_score", "knows_yes_no", "questions")  # They came with format version 4.
# What else the config keeps beside the settings.
FACTS = ("format_version", "source_length", "separator_id", "calibration", *TRAINING_FACTS, *DECODING_FACTS)
TABLE_SETTINGS = ("positions", "cycle_rows", "cycle_fade", "cycle_contrast")  # How the position table was made.
BY_LAYER = ("window", "dilation", "global_sharpness")  # These take one value, or one for each layer.
LENGTH_LIMIT = 262_144
DILATION_LIMIT = 256
FACTOR_LIMIT = 4


def setting(default: Any, *, since: int = 1, **rules: Any) -> Any:
    """A field with the format version that brought it, and its `choices` or its `limits`.

    `later_choices` gives the version of each choice that came after the setting.
    """
    return field(default=default, metadata={"since": since, **rules})


@dataclass(frozen=True)
class Settings:
    """How a model attends and how its position embeddings were extended. Validates itself.

    The defaults here are those of a config that lacks a setting, and so never change. `convert` chooses its own.
    `longconvert convert --help` explains each.
    """

    max_length: int = setting(4096, limits=(1, LENGTH_LIMIT))
    attention: str = setting("longformer", choices=("longformer", "bigbird", "full", "linear"))
    window: int | list[int] = setting(512)
    dilation: int | list[int | list[int]] = setting(1)
    window_shape: str = setting("sliding", choices=("sliding", "blocks", "sliding+dilated"))
    causal: bool = setting(False)
    sink_tokens: int = setting(0, limits=(0, 4096))
    block_size: int = setting(64, limits=(1, 4096))
    random_blocks: int = setting(3, limits=(0, 64))
    random_bias: float = setting(0.0)
    pattern_seed: int = setting(0, limits=(0, 2**31 - 1))
    linear_window: int = setting(0, since=2, limits=(0, 512))
    global_tokens: str = setting(
        "auto", choices=("auto", "none", "first", "ends", "question", "stock", "blocks"), later_choices={"blocks": 3}
    )
    global_pairs: bool = setting(False, since=2)
    global_prefix: int = setting(0, since=2, limits=(0, 4096))
    global_sharpness: float | list[float] = setting(1.0, since=2)
    global_projections: bool = setting(True)
    positions: str = setting(
        "cycle",
        choices=("cycle", "copy", "interpolate", "hierarchical", "sinusoidal", "restart", "rotary"),
        later_choices={"restart": 3, "rotary": 3},
    )
    cycle_rows: list[int] | None = setting(None)
    cycle_fade: int = setting(0, limits=(0, LENGTH_LIMIT))
    cycle_contrast: float = setting(1.0)
    skip_late_rows: bool = setting(False)
    far_distance: int = setting(0, since=3, limits=(0, LENGTH_LIMIT))
    dense_up_to: int = setting(0, limits=(0, LENGTH_LIMIT))

    def __post_init__(self) -> None:
        for name in (*BY_LAYER, "cycle_rows"):
            object.__setattr__(self, name, _as_lists(getattr(self, name)))
        for declared in fields(self):
            _check_declared(declared, getattr(self, declared.name))
        if not isinstance(self.random_bias, int | float) or not math.isfinite(self.random_bias):
            raise ValueError(f"random_bias must be a finite number; got {self.random_bias!r}.")
        _check_factor("cycle_contrast", self.cycle_contrast)
        for sharpness in _each(self.global_sharpness):
            _check_factor("global_sharpness", sharpness)
        for window in _each(self.window):
            if type(window) is not int or window % 2 or not 2 <= window <= 2 * LENGTH_LIMIT:
                raise ValueError(
                    f"window counts both sides, so it must be an even number from 2 to {2 * LENGTH_LIMIT}; "
                    f"got {window!r}."
                )
        for step in self.dilations:
            _check_integer("dilation", step, 1, DILATION_LIMIT)
        self._check_cycle()
        self._check_combination(dilated=max(self.dilations, default=1) > 1)

    @property
    def dilations(self) -> list[int]:
        """Those of every layer and head."""
        dilations = []
        for layer in _each(self.dilation):
            dilations += _each(layer)
        return dilations

    def _check_cycle(self) -> None:
        cycle = self.cycle_rows
        if cycle is not None and not (
            isinstance(cycle, list) and [type(end) for end in cycle] == [int, int] and 0 <= cycle[0] <= cycle[1]
        ):
            raise ValueError(f"cycle_rows must be a first and a last position, such as 64,383; got {cycle!r}.")

    def _check_combination(self, dilated: bool) -> None:
        if self.attention != "longformer" and (dilated or self.window_shape != "sliding"):
            raise ValueError(f"dilation and window_shape apply to longformer attention, not to {self.attention}.")
        if self.window_shape == "blocks" and dilated:
            raise ValueError("A block-aligned window cannot be dilated; use window_shape=sliding.")
        if self.causal and self.attention in ("bigbird", "linear"):
            raise ValueError(f"{self.attention} attention cannot be causal; use longformer or full.")
        if self.causal and (self.dense_up_to or self.global_tokens not in ("auto", "none", "first")):
            raise ValueError(
                "A causal model's outputs cannot depend on what follows: use dense_up_to=0 and "
                "global_tokens=none or first."
            )
        if self.skip_late_rows and (self.causal or not self.cycle_rows):
            raise ValueError("skip_late_rows needs cycle_rows, and a model that is not causal.")
        if self.attention == "linear" and (self.dense_up_to or self.sink_tokens):
            raise ValueError("linear attention reads every input the same way: use dense_up_to=0 and sink_tokens=0.")
        if self.linear_window and self.attention != "linear":
            raise ValueError(f"linear_window applies to linear attention, not to {self.attention}.")
        if self.linear_window % 2:
            raise ValueError(f"linear_window counts both sides, so it must be even; got {self.linear_window}.")

    def check_shape(self, layers: int, heads: int) -> None:
        """Check the values that are given by layer or by head against a model's size."""
        for name in BY_LAYER:
            value = getattr(self, name)
            if isinstance(value, list) and len(value) != layers:
                raise ValueError(f"{name} has {len(value)} values for {layers} layers; give one, or one a layer.")
        for steps in _each(self.dilation):
            if isinstance(steps, list) and len(steps) != heads:
                raise ValueError(f"dilation has {len(steps)} values for {heads} heads; give one, or one a head.")

    def check_required(self, required: Mapping[str, Any], model_type: str) -> None:
        """Refuse another value for a setting that a type of model cannot do without."""
        for name, value in required.items():
            if getattr(self, name) != value:
                raise ValueError(f"A {model_type} model always has {name}={value}.")

    def check_edit(self, edited: "Settings") -> None:
        """Refuse edits that the weights of a model with these settings cannot follow."""
        for name in TABLE_SETTINGS:
            if getattr(edited, name) != getattr(self, name):
                raise ValueError(f"{name} tells how the position embeddings were made. Convert again to change it.")
        if edited.global_projections and not self.global_projections:
            raise ValueError("This model was made without global projections. Convert it again to add them.")

    @property
    def widest_window(self) -> int:
        return max(_each(self.window))

    def window_of(self, layer: int) -> int:
        return self.window[layer] if isinstance(self.window, list) else self.window

    def sharpness_of(self, layer: int) -> float:
        return self.global_sharpness[layer] if isinstance(self.global_sharpness, list) else self.global_sharpness

    def dilation_of(self, layer: int, head: int) -> int:
        steps = self.dilation[layer] if isinstance(self.dilation, list) else self.dilation
        return steps[head] if isinstance(steps, list) else steps

    @property
    def format_version(self) -> int:
        """The oldest format that holds these settings."""
        version = 1
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value != declared.default:
                version = max(version, declared.metadata["since"])
            if "later_choices" in declared.metadata:
                version = max(version, declared.metadata["later_choices"].get(value, 1))
        return version

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def names(cls) -> list[str]:
        return [declared.name for declared in fields(cls)]

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that a caller set. A misspelt name is refused."""
        unknown = sorted(set(options) - set(cls.names()))
        if unknown:
            raise ValueError(f"Unknown setting {', '.join(unknown)}; the settings are {', '.join(cls.names())}.")
        return {name: value for name, value in options.items() if value is not None}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Settings":
        """Read the `longconvert` entry of a config, which also holds facts that are not settings."""
        version = saved.get("format_version", FORMAT_VERSION)
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"This checkpoint has format version {version!r} and this code reads up to version {FORMAT_VERSION}; "
                "upgrade longconvert."
            )
        unknown = sorted(saved.keys() - {*cls.names(), *FACTS})
        if unknown:
            raise ValueError(
                f"The config's `longconvert` has the unknown setting {', '.join(unknown)}; correct it, or upgrade "
                "longconvert if a later release wrote it."
            )
        return cls(**{name: saved[name] for name in cls.names() if name in saved})


def completed(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A config's `longconvert` entry, checked, with every setting and the format version that they need."""
    settings = Settings.from_saved(saved)
    version = 4 if saved.keys() & DECODING_FACTS else settings.format_version
    return {**saved, **settings.to_dict(), "format_version": version}


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_declared(declared: Field[Any], value: object) -> None:
    """Check a value against its field's choices, limits or type."""
    name = declared.name
    choices = declared.metadata.get("choices")
    if choices and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    if "limits" in declared.metadata:
        _check_integer(name, value, *declared.metadata["limits"])
    if declared.type is bool and not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false; got {value!r}.")


def _check_factor(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 < value <= FACTOR_LIMIT:
        raise ValueError(f"{name} must be above 0, and {FACTOR_LIMIT} at most; got {value!r}.")


def _check_integer(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
