"""Writes docs/api.md from the docstrings of the public names. A test checks that the page is up to date."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import longconvert

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# Python API

```python
import longconvert

report = longconvert.convert("FacebookAI/roberta-base", "roberta-4096", max_length=4096)
print(report.architecture, report["settings"]["window"])
```

These are all the public names. Each command is a call of the function of the same name, with dashes in flags for
underscores in keywords: `train qa` calls `train_qa`. A command's function returns a report: a dict whose keys are also
attributes, and which `--json` prints. A mistake raises `ValueError` or `OSError`. `scripts/api_reference.py` generates
this page from the docstrings.

These keywords have flags of other names:

| Keyword | Flag |
|---|---|
| `questions`, `statements`, `labels` | `--question`, `--statement`, `--label`, once for each |
| `questions_file`, `statements_file` | `--questions`, `--statements` |
| `allow_no_answer=False` | `--always-answer` |
"""


def signature(name: str, value: Any) -> str:
    parameters = inspect.signature(value).parameters.values()
    positional = [str(own.replace(annotation=own.empty)) for own in parameters if own.kind is own.POSITIONAL_OR_KEYWORD]
    has_keywords = len(positional) < len(parameters)
    return f"{name}({', '.join(positional + ['*, ...'] * has_keywords)})"


def section(name: str, value: Any, described: dict[tuple[str, str], str]) -> Iterator[str]:
    """`described` has the function under which each argument was first described in the same words."""
    text, *blocks = re.split(r"^(Args|Returns):\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    yield f"\n## {name}\n\n`{signature(name, value)}`\n\n{text.strip()}"
    for title, block in zip(blocks[::2], blocks[1::2], strict=True):
        body, _, after = block.partition("\n\n")
        if title == "Returns":
            yield f"\nReturns: {' '.join(body.split())}"
        else:
            yield from arguments(name, re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", body, re.MULTILINE), described)
        if after.strip():
            yield f"\n{after.strip()}"


def arguments(name: str, entries: list[tuple[str, str]], described: dict[tuple[str, str], str]) -> Iterator[str]:
    lines, shared = [], dict[str, list[str]]()
    for argument, text in entries:
        text = " ".join(text.split()).replace("|", "\\|")
        if (first := described.setdefault((argument, text), name)) == name:
            lines.append(f"| `{argument}` | {text} |")
        else:
            shared.setdefault(first, []).append(f"`{argument}`")
    if lines:
        yield "\n".join(["\n| Argument | Meaning |\n|---|---|", *lines])
    if shared:
        yield "\n" + "\n".join(
            f"- As for [{first}](#{first.lower()}): {', '.join(own)}." for first, own in shared.items()
        )


def page() -> str:
    described: dict[tuple[str, str], str] = {}
    parts = (part for name in longconvert.__all__ for part in section(name, getattr(longconvert, name), described))
    return "\n".join([INTRODUCTION.rstrip(), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
