"""Reports: what the public functions return, and `--json` prints."""

import shlex
from typing import Any, ClassVar, dataclass_transform, get_origin, get_type_hints

from huggingface_hub.dataclasses import type_validator


@dataclass_transform(kw_only_default=True)
class Report(dict[str, Any]):
    """A dict with declared keys, which can also be read as attributes. Making one checks its names and types.

    A subclass declares its fields as a dataclass does. One whose default is None is left out until it has a value.
    """

    _types: ClassVar[dict[str, Any]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._types = {name: hint for name, hint in get_type_hints(cls).items() if get_origin(hint) is not ClassVar}
        cls._defaults = dict(cls._defaults)
        for name in cls._types:
            if name in vars(cls):
                cls._defaults[name] = vars(cls)[name]
                delattr(cls, name)  # Or else it would hide the dict's value.

    def __init__(self, **values: Any) -> None:
        values = self._defaults | values
        wrong = values.keys() ^ self._types.keys()
        if wrong:
            raise TypeError(f"{type(self).__name__} has missing or unknown fields: {', '.join(sorted(wrong))}.")
        for name in self._types:
            setattr(self, name, values[name])

    @classmethod
    def names(cls) -> list[str]:
        return list(cls._types)

    def __getattr__(self, name: str) -> Any:
        if name not in self._types:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        type_validator(name, value, self._types[name])
        if value is not None or name in self or name not in self._defaults:
            self[name] = value


def command(*words: Any) -> str:
    """A longconvert command that a shell reads back as these words."""
    return shlex.join(["longconvert", *map(str, words)])
