"""Choosing the examples to evaluate on and to hold out, in the same way for every task."""

import random
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

FEWEST_TO_SPLIT = 5
MOST_HELD_OUT = 1000


def sample_indices(count: int, most: int) -> list[int]:
    """At most `most` of `count` examples, in order, and the same ones each time."""
    return sorted(random.Random(0).sample(range(count), min(most, count)))


def split_indices(groups: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The examples to train on, and about a tenth to hold out, given each example's group.

    No group is on both sides. With too few groups, nothing is held out.
    """
    sizes = Counter(groups)
    held_out_groups = set()
    if len(sizes) >= FEWEST_TO_SPLIT:
        missing = min(max(1, len(groups) // 10), MOST_HELD_OUT)
        for group in random.Random(0).sample(list(sizes), len(sizes)):
            if missing > 0 and sizes[group] <= len(groups) // 2:
                held_out_groups.add(group)
                missing -= sizes[group]
    training = [index for index, group in enumerate(groups) if group not in held_out_groups]
    held_out = [index for index, group in enumerate(groups) if group in held_out_groups]
    return training, held_out


def connected_groups(keys_by_example: Iterable[Sequence[Hashable]]) -> list[Hashable]:
    """For each example, its group. Examples that share a key, directly or through others, are in one group."""
    groups = DisjointSet()
    first_keys = []
    for keys in keys_by_example:
        first_keys.append(keys[0])
        for key in keys:
            groups.add(key)
            groups.merge(keys[0], key)
    return [groups[key] for key in first_keys]
