"""Exact match and F1, as each data set's official script defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(WITHOUT_PUNCTUATION)).split()


def score(prediction: str, answers: Sequence[str]) -> dict[str, float]:
    """Against the best of the accepted answers, from 0 to 100. Only an empty prediction matches no answer."""
    predicted, accepted = words(prediction), [gold for gold in map(words, answers) if gold] or [[]]

    def f1(gold: list[str]) -> float:
        shared = (Counter(predicted) & Counter(gold)).total()
        return 2 * shared / (len(predicted) + len(gold)) if predicted and gold else float(predicted == gold)

    return {"exact_match": 100.0 * (predicted in accepted), "f1": 100 * max(map(f1, accepted))}
