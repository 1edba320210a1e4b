"""Matching the labels in some data with those of a head, by what they say and never by their order."""

import re
from collections.abc import Callable, Mapping, Sequence

# The names, in lower case and without separators, under which a head with two labels says yes.
POSITIVE = {
    *("1", "label1", "true", "yes", "pos", "positive"),
    *("relevant", "related", "match", "similar", "duplicate", "equivalent", "paraphrase", "entailment"),
}
# When a name in the data means a label of a head, the strictest first.
RULES: tuple[Callable[[str, str], bool], ...] = (
    lambda name, label: name == label,
    lambda name, label: _folded(name) == _folded(label),
    lambda name, label: name.isdigit() and label.startswith(f"{name} "),  # `4` and `4 stars`
    lambda name, label: len(name) > 2 and _folded(label).startswith(_folded(name)),  # `pos` and `POSITIVE`
)


def is_unnamed(labels: Sequence[str]) -> bool:
    return all(re.fullmatch(r"LABEL_\d+", name) for name in labels)


def positive_output(head: Sequence[str]) -> int | None:
    """Of a head with two labels, the output that says yes, if its name tells."""
    outputs = [output for output, label in enumerate(head) if _folded(label) in POSITIVE]
    return outputs[0] if len(head) == 2 and len(outputs) == 1 else None


def parse_label_map(given: Mapping[str, str] | Sequence[str] | None) -> dict[str, str]:
    """From a label of the data to one of a head. It is given as that, or as texts of the form `DATA=HEAD`."""
    if isinstance(given, Mapping):
        return {str(name): str(label) for name, label in given.items()}
    label_map = {}
    for entry in [given] if isinstance(given, str) else given or []:
        name, equals, label = entry.rpartition("=")
        if not equals:
            raise ValueError(f"--label-map takes DATA_LABEL=MODEL_LABEL; got {entry!r}.")
        label_map[name] = label
    return label_map


def match_labels(
    names: Sequence[str], head: Sequence[str], label_map: Mapping[str, str] | None = None
) -> dict[str, int] | None:
    """The output in a head for each of the data's `names`, or None if they do not all have one.

    A `label_map` into this head's labels comes first. Otherwise one rule must match every name.
    """
    if label_map:
        renamed = {name: label_map.get(name, name) for name in names}
        if all(label in head for label in renamed.values()):
            return {name: head.index(label) for name, label in renamed.items()}
    for rule in RULES:
        outputs = _match_by(rule, names, head)
        if outputs is not None:
            return outputs
    return _match_numbers(names, head)


def _match_by(rule: Callable[[str, str], bool], names: Sequence[str], head: Sequence[str]) -> dict[str, int] | None:
    outputs: dict[str, int] = {}
    for name in names:
        matches = [output for output, label in enumerate(head) if rule(name, label)]
        if len(matches) != 1 or matches[0] in outputs.values():
            return None
        outputs[name] = matches[0]
    return outputs


def _match_numbers(names: Sequence[str], head: Sequence[str]) -> dict[str, int] | None:
    """Numbers for all the outputs of a head without names; or 0 and 1 for the labels that say no and yes."""
    numbers = {str(output) for output in range(len(head))}
    if is_unnamed(head) and set(names) == numbers:
        return {name: head.index(f"LABEL_{name}") for name in names}
    positive = positive_output(head)
    if positive is not None and set(names) <= numbers:
        return {name: positive if name == "1" else 1 - positive for name in names}
    return None


def _folded(name: str) -> str:
    """Without case, and without the separators between words. A minus sign stays."""
    return re.sub(r"(?<=\w)[\s_-]+", "", name.casefold())
