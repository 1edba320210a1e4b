"""Exact match and F1, as each data set's official script defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

# SQuAD and HotpotQA drop punctuation. TriviaQA puts a space in its place, and knows a few marks more.
DROPPED = str.maketrans("", "", string.punctuation)
SPACED = str.maketrans(dict.fromkeys(string.punctuation + "\u2018\u2019\u00b4", " "))
PUNCTUATION: dict[str, dict[int, Any]] = {"squad": DROPPED, "triviaqa": SPACED, "hotpotqa": DROPPED}
VERDICTS = (["yes"], ["no"], ["noanswer"])  # HotpotQA gives no partial credit for these.


def words(text: str, scorer: str = "squad") -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(PUNCTUATION[scorer])).split()


def score(prediction: str, answers: Sequence[str], scorer: str = "squad") -> dict[str, float]:
    """Against the best of the accepted answers, from 0 to 100. Only an empty prediction matches no answer.

    `scorer` names the script: `squad` (version 2.0), `triviaqa` or `hotpotqa`.
    """
    if scorer not in PUNCTUATION:
        raise ValueError(f"The scorer is one of {', '.join(PUNCTUATION)}; got {scorer!r}.")
    predicted, accepted = words(prediction, scorer), [words(answer, scorer) for answer in answers]
    accepted = [gold for gold in accepted if gold or scorer != "squad"] or [[]]

    def f1(gold: list[str]) -> float:
        if not (predicted and gold):
            return float(predicted == gold and (scorer == "squad" or not answers))
        if scorer == "hotpotqa" and (predicted in VERDICTS or gold in VERDICTS):
            return float(predicted == gold)
        return 2 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))

    return {"exact_match": 100.0 * (predicted in accepted), "f1": 100 * max(map(f1, accepted))}
