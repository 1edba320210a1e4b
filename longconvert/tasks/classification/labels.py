"""Matching the labels in some data with those of a head."""

import re
from collections.abc import Sequence


def is_unnamed(labels: Sequence[str]) -> bool:
    return all(re.fullmatch(r"LABEL_\d+", name) for name in labels)


def match_labels(names: Sequence[str], head: Sequence[str]) -> dict[str, int] | None:
    """Each label's output in a head, or None if they do not all have one.

    A label matches by name; by the number that a name starts with, as `4` does `4 stars`; by its output's number; or as
    the start of just one name, as `pos` does `POSITIVE`. A head without names takes as many labels in their order.
    """
    folded = [_folded(name) for name in head]
    numbers = [match and match[0] for match in (re.match(r"\d+\b", name) for name in head)]
    rules = (
        lambda name, at: name == head[at],
        lambda name, at: _folded(name) == folded[at],
        lambda name, at: name == numbers[at],
        lambda name, at: name == str(at) and not any(numbers),
        lambda name, at: len(name) > 2 and folded[at].startswith(_folded(name)),
    )
    for rule in rules:
        found = {name: [at for at in range(len(head)) if rule(name, at)] for name in names}
        if all(len(own) == 1 for own in found.values()) and len({own[0] for own in found.values()}) == len(names):
            return {name: own[0] for name, own in found.items()}
    return {name: at for at, name in enumerate(names)} if is_unnamed(head) and len(head) == len(names) else None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())
