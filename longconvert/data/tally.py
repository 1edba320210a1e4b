"""Counts of what was mended or left out."""

import logging
from typing import Any

logger = logging.getLogger("longconvert")


class Tally(dict[str, dict[str, Any]]):
    """For each kind of event: its `count`, and the first as an `example`."""

    def add(self, kind: str, example: str) -> None:
        self.setdefault(kind, {"count": 0, "example": example[:200]})["count"] += 1

    def log(self) -> None:
        for kind, entry in self.items():
            logger.warning("%s: %d (for example %s)", kind.replace("_", " "), entry["count"], entry["example"])

    def summary(self) -> str:
        """The counts in brackets, to end a message about data of which nothing is left."""
        counts = "; ".join(f"{kind.replace('_', ' ')}: {entry['count']}" for kind, entry in self.items())
        return counts and f" ({counts})"
