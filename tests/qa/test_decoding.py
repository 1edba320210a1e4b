"""From logits to answers, and from answers to scores."""

import numpy as np
import pytest
import tiny
import torch

from longconvert.modeling.answering.decoding import AnswerDecoder, WindowLogits
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.answers.official_scores import score
from longconvert.tasks.qa.choices import choose

WINDOWER = Windower(tiny.tokenizer(), 64)


def logits_of(tokens, starts, ends, no_answer=0.0):
    """One window, with these logits for some of the text's tokens and 0 for the others."""
    window = WINDOWER.window(tokens, 0, WINDOWER.question("what is"))
    sides = torch.zeros(2, len(window["input_ids"]) + 2)  # With padding.
    for side, given in zip(sides, (starts, ends), strict=True):
        for token, logit in given.items():
            side[window["column"] + token] = logit
    sides[0, 0] = no_answer
    return [WindowLogits(window, *sides)]


def places(spans):
    return [(span.answer, span.start, span.end) for span in spans]


def test_only_valid_spans_are_decoded():
    tokens = WINDOWER.tokenize("river hill stone cloud")
    outside = {-3: 50, 4: 50, 6: 50}  # The question, the last separator and padding.
    logits = logits_of(tokens, outside | {2: 9}, outside | {1: 5, 3: 3})
    decoded = AnswerDecoder(top_k=3)(tokens, logits)
    assert places(decoded.spans) == [("stone cloud", 11, 22), ("river hill", 0, 10)]
    assert 0.5 < sum(span.score for span in decoded.spans) <= 1
    assert AnswerDecoder(max_answer_tokens=1)(tokens, logits).best.answer == "stone"
    assert choose(["river", "Stone", "sea"], tokens, logits, 1).best.answer == "Stone"


def test_a_question_without_an_answer_keeps_the_rejected_spans():
    tokens = WINDOWER.tokenize("river hill stone cloud")
    logits = logits_of(tokens, {2: 6, 0: 4}, {2: 6, 0: 4}, no_answer=20)
    assert AnswerDecoder()(tokens, logits).found
    decoded = AnswerDecoder(allow_no_answer=True, top_k=2)(tokens, logits)
    assert not decoded.found
    assert decoded.best == ("", decoded.candidates[0].score, None, None)
    assert decoded.best.score < 0.001 < 0.999 < decoded.no_answer_probability
    assert [span.answer for span in decoded.candidates] == ["stone", "river"]
    assert AnswerDecoder(min_score=0.99)(tokens, logits).candidates[0].answer == "stone"


def test_runners_up_are_other_answers():
    tokens = WINDOWER.tokenize("Copper, the copper; copper. silver")
    logits = logits_of(tokens, {0: 9, 2: 8, 5: 7, 1: 6, 7: 5}, {0: 9, 3: 8, 5: 7, 1: 6, 7: 5})
    spans = AnswerDecoder(top_k=2, max_answer_tokens=2)(tokens, logits).spans
    assert [span.answer for span in spans] == ["Copper", "silver"]


def test_no_answer_spans_a_gap_and_offsets_are_the_whole_documents():
    tokens = WINDOWER.tokenize("river hill stone cloud lantern market").select(np.array([0, 1, 4, 5]))
    decoded = AnswerDecoder(top_k=2)(tokens, logits_of(tokens, {1: 9, 2: 1}, {1: 3, 3: 9}))
    assert places(decoded.spans) == [("hill", 6, 10), ("lantern market", 23, 37)]


@pytest.mark.parametrize(
    ("prediction", "answers", "scorer", "expected"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], "squad", (100, 100)),
        ("tower of Paris", ["x", "Eiffel Tower"], "squad", (0, 40)),
        ("b b b", ["b"], "squad", (0, 50)),
        ("", [], "squad", (100, 100)),
        ("x", [], "squad", (0, 0)),
        ("", ["x"], "squad", (0, 0)),
        ("Jay-Z", ["jay z"], "squad", (0, 0)),
        ("Jay-Z", ["jay z"], "triviaqa", (100, 100)),
        ("yes no", ["yes"], "hotpotqa", (0, 0)),
        ("the hague", ["hague"], "wikihop", (0, 100)),
    ],
)
def test_scores_are_the_official_scripts(prediction, answers, scorer, expected):
    assert tuple(score(prediction, answers, scorer).values()) == pytest.approx(expected)
