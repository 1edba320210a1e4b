"""Wording for the parts of reports that errors, cards and the command line all show."""

import shlex
from typing import Any


def command(*words: Any) -> str:
    """A longconvert command that a shell reads back as these words."""
    return shlex.join(["longconvert", *map(str, words)])


def describe(check: dict[str, Any]) -> str:
    """One check of a verification, as a phrase."""
    if "tolerance" not in check:
        return check["detail"]
    value = "not finite" if check["difference"] is None else f"{check['difference']:.1e}"
    return f"{check['detail']}: difference {value} (limit {check['tolerance']:.0e})"


def verdict(check: dict[str, Any]) -> str:
    return {True: "passed", False: "FAILED", None: "skipped"}[check["passed"]]
