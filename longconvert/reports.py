"""Wording for the parts of reports that errors, cards and the command line all show."""

from typing import Any


def describe(check: dict[str, Any]) -> str:
    """One check of a verification, as a phrase."""
    if "tolerance" not in check:
        return check["detail"]
    value = "not finite" if check["difference"] is None else f"{check['difference']:.1e}"
    return f"{check['detail']}: difference {value} (limit {check['tolerance']:.0e})"


def verdict(check: dict[str, Any]) -> str:
    return {True: "passed", False: "FAILED", None: "skipped"}[check["passed"]]
