"""The result of one check, and of a verification."""

import math
from typing import Any

from ..common.folders import PathLike
from ..common.reports import Report

TOLERANCE = 1e-4


class Check(Report):
    """One check. `passed` is None if it was skipped."""

    name: str
    passed: bool | None
    detail: str

    @property
    def verdict(self) -> str:
        return {True: "passed", False: "FAILED", None: "skipped"}[self.passed]

    @property
    def description(self) -> str:
        return self.detail


class Comparison(Check):
    """A check that two outputs agree. `difference` is None if it is not finite."""

    difference: float | None
    tolerance: float

    @property
    def description(self) -> str:
        value = "not finite" if self.difference is None else f"{self.difference:.1e}"
        return f"{self.detail}: difference {value} (limit {self.tolerance:.0e})"


class VerificationReport(Report):
    model: str
    passed: bool
    checks: list[Check]
    sweep: dict[str, Any] | None = None


class VerificationError(ValueError):
    """A checkpoint or an export failed its check. `report` holds every figure."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


def measured(name: str, detail: str, value: float, tolerance: float = TOLERANCE) -> Comparison:
    shown = value if math.isfinite(value) else None
    return Comparison(name=name, passed=value <= tolerance, detail=detail, difference=shown, tolerance=tolerance)


def conclude(subject: PathLike, checks: list[Check]) -> VerificationReport:
    """The report of some checks. Raises `VerificationError` if one failed."""
    failed = [check.description for check in checks if check.passed is False]
    report = VerificationReport(model=str(subject), passed=not failed, checks=checks)
    if failed:
        raise VerificationError(f"{subject} failed verification: {'; '.join(failed)}.", report)
    return report
