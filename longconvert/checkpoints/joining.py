"""Joins the modules that one family needs into the single Python file that its checkpoints ship.

The modules are pasted one after another, each after those that it imports, with all outside imports at the top. So
their top-level names must differ, and they import each other only as `from .module import name`, at the top level.
"""

import ast
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..modeling.config import LongConfig

MODELING = Path(__file__).parents[1] / "modeling"
QA_MODULE = "answering.pipeline"
LINE_LENGTH = 120
INTRODUCTION = """\
This is all the code that the checkpoint runs. It needs torch and transformers, and not longconvert, whose modules it
was joined from (Apache License 2.0). `longconvert verify` tells whether it is exactly the code of a release.
"""


@dataclass(frozen=True)
class Module:
    """One file of `modeling/`, taken apart."""

    name: str
    docstring: str
    siblings: list[str]  # The modules of `modeling/` that it imports.
    imports: list[ast.Import | ast.ImportFrom]  # Its other imports.
    body: str  # Its text without the docstring and the imports.


def family_code(config_class: type[LongConfig], with_pipeline: bool) -> str:
    """The text of the file that a family's checkpoints ship. Only those with a QA head have the pipeline."""
    module = f"models.{config_class.module_name()}"
    return join(module, QA_MODULE) if with_pipeline else join(module)


@cache
def join(*names: str) -> str:
    """The text of one file that holds these modules and all that they import. The first one gives it its title."""
    modules = with_imports(names)
    title = read_module(names[0]).docstring.splitlines()[0]
    parts = [f'"""{title}\n\n{INTRODUCTION}"""\n\n{_import_block(modules)}']
    for module in modules:
        heading = [f" {module.name} ".center(LINE_LENGTH - 2, "="), *module.docstring.splitlines()]
        comment = "\n".join(f"# {line}".rstrip() for line in heading)
        parts.append(f"{comment}\n\n{module.body}")
    return "\n\n\n".join(parts) + "\n"


def with_imports(names: Iterable[str]) -> list[Module]:
    """These modules and all that they import, each after the ones that it needs."""
    ordered: dict[str, Module] = {}
    for name in names:
        _add_module(name, ordered)
    return list(ordered.values())


def _add_module(name: str, ordered: dict[str, Module]) -> None:
    if name not in ordered:
        module = read_module(name)
        for sibling in module.siblings:
            _add_module(sibling, ordered)
        ordered[name] = module


@cache
def read_module(name: str) -> Module:
    text = MODELING.joinpath(*name.split(".")).with_suffix(".py").read_text(encoding="utf-8")
    tree = ast.parse(text)
    docstring = ast.get_docstring(tree) or ""
    removed = tree.body[:1] if docstring else []
    siblings = []
    imports = []
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            folder = name.split(".")[: -statement.level]
            siblings.append(".".join([*folder, str(statement.module)]))
            removed.append(statement)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            imports.append(statement)
            removed.append(statement)

    lines = text.split("\n")
    for statement in reversed(removed):
        del lines[statement.lineno - 1 : statement.end_lineno]
    return Module(name, docstring, siblings, imports, body="\n".join(lines).strip())


def _import_block(modules: list[Module]) -> str:
    """Every outside import once: those of the standard library, a blank line, and the rest."""
    packages = set()
    members = defaultdict(set)
    for module in modules:
        for statement in module.imports:
            names = [ast.unparse(alias) for alias in statement.names]
            if isinstance(statement, ast.Import):
                packages.update(names)
            else:
                members[str(statement.module)].update(names)

    lines = [f"import {name}" for name in sorted(packages)]
    lines += [_from_import(source, sorted(members[source])) for source in sorted(members)]
    standard = [line for line in lines if _is_standard(line)]
    others = [line for line in lines if not _is_standard(line)]
    return "\n".join([*standard, "", *others])


def _from_import(source: str, names: list[str]) -> str:
    line = f"from {source} import {', '.join(names)}"
    if len(line) <= LINE_LENGTH:
        return line
    return "\n".join([f"from {source} import (", *(f"    {name}," for name in names), ")"])


def _is_standard(import_line: str) -> bool:
    package = import_line.split()[1].partition(".")[0]
    return package in sys.stdlib_module_names


def add_fallback_imports(path: Path, module: str, code: str) -> None:
    """Let the saved copy of a user's file take what it imports from longconvert from `module`, where that is absent.

    Args:
        path: The copy. Nothing is done if it does not exist.
        module: The name of the joined file beside it.
        code: That file's text.
    """
    if not path.is_file():
        return
    text = path.read_text(encoding="utf-8-sig")
    lines = text.split("\n")
    shipped_names = symtable.symtable(code, module, "exec").get_identifiers()
    for statement in reversed(ast.parse(text).body):
        if not isinstance(statement, ast.ImportFrom) or statement.level or statement.module != "longconvert":
            continue
        if all(alias.name in shipped_names for alias in statement.names):
            names = ", ".join(ast.unparse(alias) for alias in statement.names)
            lines[statement.lineno - 1 : statement.end_lineno] = [
                "try:",
                f"    from longconvert import {names}",
                "except ImportError:",
                f"    from .{module} import {names}",
            ]
    path.write_text("\n".join(lines), encoding="utf-8")
