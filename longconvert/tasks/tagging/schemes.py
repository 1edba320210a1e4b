"""From tags to entities, in IOB1, IOB2 and BIOES alike."""

from collections.abc import Sequence

OUTSIDE = "O"
# Pairs of prefixes between which an entity ends, or starts, even though the type stays the same.
ENDS = {before + after for before in "BI" for after in "BSO"}
STARTS = {before + after for before in "ESO" for after in "EI"}


def entities_of(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each entity's type, first word and last word, as conlleval and seqeval find them.

    They are lenient: `I-PER` after `O` or after another type starts an entity.
    """
    entities, first = [], 0
    before, kind_before = OUTSIDE, ""
    for index, tag in enumerate([*tags, OUTSIDE]):
        prefix, kind = tag[0], tag[1:].split("-", 1)[-1] or "_"
        changed = kind != kind_before
        if before in "ES" or before + prefix in ENDS or (changed and before not in "O."):
            entities.append((kind_before, first, index - 1))
        if prefix in "BS" or before + prefix in STARTS or (changed and prefix not in "O."):
            first = index
        before, kind_before = prefix, kind
    return entities
