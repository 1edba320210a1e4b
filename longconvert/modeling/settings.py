"""The settings of a converted model, as its config saves them under `longconvert`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

FORMAT_VERSION = 1
LENGTH_LIMIT = 262_144

CHOICES = {
    "attention": ("longformer", "bigbird", "full", "linear"),
    "window_shape": ("sliding", "blocks", "sliding+dilated"),
    "global_tokens": ("auto", "none", "first", "ends", "question", "stock"),
    "positions": ("cycle", "copy", "interpolate", "hierarchical"),
}
RANGES = {
    "max_length": (1, LENGTH_LIMIT),
    "block_size": (1, 4096),
    "random_blocks": (0, 64),
    "pattern_seed": (0, 2**31 - 1),
    "sink_tokens": (0, 4096),
    "cycle_fade": (0, LENGTH_LIMIT),
    "dense_up_to": (0, LENGTH_LIMIT),
}
DILATION_LIMIT = 256
CONTRAST_LIMIT = 4


@dataclass(frozen=True)
class Settings:
    """How a model attends and how its position table grew. Validates itself."""

    max_length: int = 4096
    attention: str = "longformer"
    window: int | list[int] = 512
    dilation: int | list[int | list[int]] = 1
    window_shape: str = "sliding"
    causal: bool = False
    sink_tokens: int = 0
    block_size: int = 64
    random_blocks: int = 3
    random_bias: float = 0.0
    pattern_seed: int = 0
    global_tokens: str = "auto"
    global_projections: bool = True
    positions: str = "cycle"
    cycle_rows: list[int] | None = None
    cycle_fade: int = 0
    cycle_contrast: float = 1.0
    skip_late_rows: bool = False
    dense_up_to: int = 0

    def __post_init__(self) -> None:
        for name in ("window", "dilation", "cycle_rows"):
            object.__setattr__(self, name, _as_lists(getattr(self, name)))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}; got {getattr(self, name)!r}.")
        for name, (low, high) in RANGES.items():
            _check_integer(name, getattr(self, name), low, high)
        for name in ("causal", "global_projections", "skip_late_rows"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false; got {getattr(self, name)!r}.")
        if not isinstance(self.random_bias, int | float) or not math.isfinite(self.random_bias):
            raise ValueError(f"random_bias must be a finite number; got {self.random_bias!r}.")
        if not isinstance(self.cycle_contrast, int | float) or not 0 < self.cycle_contrast <= CONTRAST_LIMIT:
            raise ValueError(
                f"cycle_contrast must be above 0, and {CONTRAST_LIMIT} at most; got {self.cycle_contrast!r}."
            )
        for window in _each(self.window):
            if type(window) is not int or window % 2 or not 2 <= window <= 2 * LENGTH_LIMIT:
                raise ValueError(
                    f"window counts both sides, so it must be an even number from 2 to {2 * LENGTH_LIMIT}; "
                    f"got {window!r}."
                )
        dilations = [step for layer in _each(self.dilation) for step in _each(layer)]
        for step in dilations:
            _check_integer("dilation", step, 1, DILATION_LIMIT)
        rows = self.cycle_rows
        if rows is not None and not (
            isinstance(rows, list) and [type(row) for row in rows] == [int, int] and 0 <= rows[0] <= rows[1]
        ):
            raise ValueError(f"cycle_rows must be a first and a last row, such as 64,383; got {rows!r}.")
        if self.cycle_fade and not (rows and self.cycle_fade <= min(rows[0], rows[1] + 1 - rows[0])):
            raise ValueError(
                f"cycle_fade={self.cycle_fade} needs as many rows both before and within cycle_rows, which is {rows}."
            )
        self._check_combination(dilated=any(step > 1 for step in dilations))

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
            raise ValueError("linear attention reads every row the same way: use dense_up_to=0 and sink_tokens=0.")

    def check_shape(self, layers: int, heads: int) -> None:
        """Check the values that are given by layer or by head against a model's size."""
        for name in ("window", "dilation"):
            value = getattr(self, name)
            if isinstance(value, list) and len(value) != layers:
                raise ValueError(f"{name} has {len(value)} values for {layers} layers; give one, or one a layer.")
        for steps in _each(self.dilation):
            if isinstance(steps, list) and len(steps) != heads:
                raise ValueError(f"dilation has {len(steps)} values for {heads} heads; give one, or one a head.")

    @property
    def widest_window(self) -> int:
        return max(_each(self.window))

    def window_of(self, layer: int) -> int:
        return self.window[layer] if isinstance(self.window, list) else self.window

    def dilation_of(self, layer: int, head: int) -> int:
        steps = self.dilation[layer] if isinstance(self.dilation, list) else self.dilation
        return steps[head] if isinstance(steps, list) else steps

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def given(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options that a caller set. A misspelt name is refused."""
        if unknown := sorted(set(options) - set(cls.names())):
            raise ValueError(f"Unknown setting {', '.join(unknown)}; the settings are {', '.join(cls.names())}.")
        return {name: value for name, value in options.items() if value is not None}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Settings":
        """Read the `longconvert` entry of a config, which also holds facts that are not settings."""
        version = saved.get("format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format version {version!r} and this code reads version {FORMAT_VERSION}; "
                "upgrade longconvert."
            )
        return cls(**{name: saved[name] for name in cls.names() if name in saved})


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_integer(name: str, value: Any, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
