"""Exact match and F1, as each data set's official script defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence

# Most scripts drop punctuation. TriviaQA's puts a space in its place, and knows a few marks more.
DROPPED = str.maketrans("", "", string.punctuation)
SPACED = str.maketrans(dict.fromkeys(string.punctuation + "\u2018\u2019\u00b4", " "))
VERDICTS = (["yes"], ["no"], ["noanswer"])  # HotpotQA gives no partial credit for these.


def words(text: str, scorer: str = "squad") -> list[str]:
    """The words that are compared: in lower case, without punctuation and articles."""
    text = text.lower().translate(SPACED if scorer == "triviaqa" else DROPPED)
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def score(prediction: str, answers: Sequence[str], scorer: str = "squad") -> dict[str, float]:
    """Against the best of the accepted answers, from 0 to 100. Only an empty prediction matches no answer.

    `scorer` names the script: `squad` (version 2.0), `triviaqa`, `hotpotqa` or `wikihop`; any other scores as SQuAD 1.1
    does. WikiHop has only an accuracy, for which a choice must be spelt exactly; that is its exact match.
    """
    predicted = words(prediction, scorer)
    accepted = [words(answer, scorer) for answer in answers]
    if scorer == "squad":
        accepted = [gold for gold in accepted if gold]
    if not accepted:
        abstained = 0.0 if predicted else 100.0
        return {"exact_match": abstained, "f1": abstained}

    is_exact = prediction in answers if scorer == "wikihop" else predicted in accepted
    f1 = max(_f1(predicted, gold, scorer) for gold in accepted)
    return {"exact_match": 100.0 * is_exact, "f1": 100 * f1}


def _f1(predicted: list[str], gold: list[str], scorer: str) -> float:
    if scorer == "hotpotqa" and (predicted in VERDICTS or gold in VERDICTS):
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0
