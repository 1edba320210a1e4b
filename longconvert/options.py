"""Options declared once, as the fields of a dataclass, and offered as keywords, flags and documentation."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def option(default: Any, help: str, **details: Any) -> Any:
    """A field with its help.

    `details` may give the `commands` that offer it, if not all do; its `choices`, or its `least` and `most` values;
    and for the command line its `flag`, its `metavar`, and `many=True` if the flag may be repeated.
    """
    return field(default=default, metadata={"help": help, **details})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks its fields against what `option` was told of them."""

    def __post_init__(self) -> None:
        for own in fields(self):
            value, rules = getattr(self, own.name), own.metadata
            if value is None:
                continue
            if "choices" in rules and value not in rules["choices"]:
                raise ValueError(f"{own.name} must be one of {', '.join(rules['choices'])}; got {value!r}.")
            if "least" in rules and not value >= rules["least"]:
                raise ValueError(f"{own.name} must be at least {rules['least']}; got {value!r}.")
            if "most" in rules and not value <= rules["most"]:
                raise ValueError(f"{own.name} must be at most {rules['most']}; got {value!r}.")


def offered(command: str, *classes: Any) -> list[Field[Any]]:
    """The fields of some dataclasses that a command offers. Of two with one name, the first counts."""
    found: dict[str, Field[Any]] = {}
    for own in (own for cls in classes for own in fields(cls)):
        if command in own.metadata.get("commands", (command,)):
            found.setdefault(own.name, own)
    return list(found.values())


def take(command: str, cls: Any, keywords: dict[str, Any]) -> Any:
    """Make options from the keywords that are theirs, and remove those."""
    return cls(**{own.name: keywords.pop(own.name) for own in offered(command, cls) if own.name in keywords})


def refuse_others(function: str, keywords: Iterable[str]) -> None:
    if keywords:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(keywords)!r}")


def with_keywords(
    options: type | Iterable[Field[Any]], unset: bool = False, rest: bool = False
) -> Callable[[Function], Function]:
    """List options in a function's signature and docstring, in the place of its `**keywords`.

    Args:
        options: A dataclass, or some fields.
        unset: Show None as every default, for options whose value is chosen when they are not given.
        rest: Keep `**keywords` too, for a function that takes still others.
    """
    own = list(fields(options) if isinstance(options, type) else options)

    def decorate(function: Function) -> Function:
        signature, doc = inspect.signature(function), inspect.cleandoc(function.__doc__ or "")
        *named, keywords = signature.parameters.values()
        added = [
            inspect.Parameter(
                item.name, inspect.Parameter.KEYWORD_ONLY, default=None if unset else item.default, annotation=item.type
            )
            for item in own
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*named, *added, *[keywords] * rest])
        lines = [documented(item.name, item.metadata["help"]) for item in own]
        for line in doc.splitlines():
            if line.lstrip().startswith(f"**{keywords.name}:"):
                function.__doc__ = doc.replace(line, "\n".join(lines + [line] * rest))
        return function

    return decorate


def documented(name: str, help: str) -> str:
    """An entry under `Args:` in a docstring."""
    return textwrap.fill(f"{name}: {help}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
