"""Options declared once, as the fields of a dataclass, and offered as keywords, flags and documentation."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from inspect import Parameter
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
        for declared in fields(self):
            name = declared.name
            value = getattr(self, name)
            rules = declared.metadata
            if value is None:
                continue
            if "choices" in rules and value not in rules["choices"]:
                raise ValueError(f"{name} must be one of {', '.join(rules['choices'])}; got {value!r}.")
            # Written with `not`, so that NaN is refused too.
            if "least" in rules and not value >= rules["least"]:
                raise ValueError(f"{name} must be at least {rules['least']}; got {value!r}.")
            if "most" in rules and not value <= rules["most"]:
                raise ValueError(f"{name} must be at most {rules['most']}; got {value!r}.")


def offered(command: str, *classes: Any) -> list[Field[Any]]:
    """The fields of some dataclasses that a command offers. Of two with one name, the first counts."""
    by_name: dict[str, Field[Any]] = {}
    for cls in classes:
        for declared in fields(cls):
            if "commands" not in declared.metadata or command in declared.metadata["commands"]:
                by_name.setdefault(declared.name, declared)
    return list(by_name.values())


def take(command: str, cls: Any, keywords: dict[str, Any]) -> Any:
    """Make options from the keywords that are theirs, and remove those."""
    values = {}
    for declared in offered(command, cls):
        if declared.name in keywords:
            values[declared.name] = keywords.pop(declared.name)
    return cls(**values)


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
    listed = list(fields(options) if isinstance(options, type) else options)

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, keywords = signature.parameters.values()
        for declared in listed:
            default = None if unset else declared.default
            parameters.append(
                Parameter(declared.name, Parameter.KEYWORD_ONLY, default=default, annotation=declared.type)
            )
        if rest:
            parameters.append(keywords)
        vars(function)["__signature__"] = signature.replace(parameters=parameters)

        lines = []
        for line in inspect.cleandoc(function.__doc__ or "").splitlines():
            is_keywords_entry = line.lstrip().startswith(f"**{keywords.name}:")
            if is_keywords_entry:
                lines += [documented(declared.name, declared.metadata["help"]) for declared in listed]
            if rest or not is_keywords_entry:
                lines.append(line)
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def documented(name: str, help: str) -> str:
    """An entry under `Args:` in a docstring."""
    return textwrap.fill(f"{name}: {help}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
