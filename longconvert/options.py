"""Options declared once, as the fields of a dataclass, and offered as keywords, flags and documentation."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, field, fields
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Options = TypeVar("Options")


def option(default: Any, help: str, **details: Any) -> Any:
    """A field with its help.

    `details` may give its `choices`, its `least` value, and for the command line its `flag`, its `metavar`, and
    `many=True` if the flag may be repeated.
    """
    return field(default=default, metadata={"help": help, **details})


def fields_of(classes: Iterable[Any]) -> list[Field[Any]]:
    return list({own.name: own for cls in classes for own in fields(cls)}.values())


def check_options(options: Any) -> None:
    for own in fields(options):
        value, choices, least = getattr(options, own.name), own.metadata.get("choices"), own.metadata.get("least")
        if value is not None and choices and value not in choices:
            raise ValueError(f"{own.name} must be one of {', '.join(choices)}; got {value!r}.")
        if value is not None and least is not None and not value >= least:
            raise ValueError(f"{own.name} must be at least {least}; got {value!r}.")


def take(cls: type[Options], keywords: dict[str, Any]) -> Options:
    """Make options from the keywords that are their fields, and remove those."""
    names = [own.name for own in fields_of([cls])]
    return cls(**{name: keywords.pop(name) for name in names if name in keywords})


def refuse_others(keywords: Mapping[str, Any], function: str) -> None:
    if keywords:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(keywords)!r}")


def with_keywords(*classes: Any, unset: bool = False, rest: bool = False) -> Callable[[Function], Function]:
    """List the fields of dataclasses in a function's signature and docstring, in the place of its `**keywords`.

    Args:
        classes: The dataclasses.
        unset: Show None as every default, for options whose value is chosen when they are not given.
        rest: Keep `**keywords` too, for a function that takes still others.
    """

    def decorate(function: Function) -> Function:
        signature, own = inspect.signature(function), fields_of(classes)
        *named, keywords = signature.parameters.values()
        added = [
            inspect.Parameter(
                item.name, inspect.Parameter.KEYWORD_ONLY, default=None if unset else item.default, annotation=item.type
            )
            for item in own
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*named, *added, *[keywords] * rest])
        lines = [_documented(item.name, item.metadata["help"]) for item in own]
        for line in inspect.cleandoc(function.__doc__ or "").splitlines():
            if line.lstrip().startswith(f"**{keywords.name}:"):
                function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace(
                    line, "\n".join(lines + [line] * rest)
                )
        return function

    return decorate


def _documented(name: str, help: str) -> str:
    return textwrap.fill(f"{name}: {help}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
