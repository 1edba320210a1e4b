"""The second look at a long document's likeliest passages."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import transformers
from examples import QUICK
from tiny import close

import longconvert
from longconvert.modeling.answering.decoding import WindowLogits
from longconvert.modeling.answering.finder import AnswerFinder
from longconvert.modeling.answering.rereading import blend_logits, likeliest_passages
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.qa import answering, training

QUESTION = "where is the river?"
TEXT = " ".join(tiny.WORDS[index * index % 17] for index in range(900))


def load(folder):
    return transformers.AutoModelForQuestionAnswering.from_pretrained(folder)


def flat_logits(first, size, value=0.0, no_answer=0.0):
    logits = torch.tensor([no_answer, 0, *[value] * size, 0])
    return WindowLogits({"first": first, "column": 2, "size": size}, logits, logits.clone())


def mark_span(logits, first, last, logit):
    shift = logits.window["column"] - logits.window["first"]
    logits.start[first + shift] = logits.end[last + shift] = logit


def hills(count):
    return Windower(tiny.tokenizer(), 64).tokenize("hill " * count)


def ranges(numbers):
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return [(run[0], run[-1] + 1) for run in runs if len(run)]


@pytest.mark.parametrize(
    ("count", "room", "expected"),
    [
        (1, 500, [(661, 741)]),
        (3, 500, [(0, 80), (661, 741), (920, 1000)]),
        (3, 200, [(0, 80), (661, 741)]),
        (3, 79, []),
    ],
)
def test_passages_are_centred_on_the_best_spans_and_stay_within_the_text_and_the_room(count, room, expected):
    early = flat_logits(0, 600, -9.0)
    late = flat_logits(400, 600, -9.0)
    for logits, token, peak in ((late, 700, 9), (late, 710, 8), (early, 5, 7), (late, 990, 6)):
        mark_span(logits, token, token, peak)
    assert ranges(likeliest_passages(hills(1000), [early, late], count, room)) == expected


def test_a_text_that_is_shorter_than_a_passage_is_chosen_once():
    assert ranges(likeliest_passages(hills(50), [flat_logits(0, 50)], 3, 500)) == [(0, 50)]


def test_a_long_answer_is_read_again_whole_or_not_at_all():
    logits = flat_logits(0, 1000)
    mark_span(logits, 300, 499, 9)
    assert ranges(likeliest_passages(hills(1000), [logits], 1, 500)) == [(292, 508)]
    assert ranges(likeliest_passages(hills(1000), [logits], 3, 200)) == []


@pytest.mark.parametrize(("lead", "expected"), [(1, (661, 741)), (4, (61, 141))])
def test_after_skimming_a_matching_sentence_wins_a_close_choice_of_passage(lead, expected):
    logits = flat_logits(0, 1000)
    mark_span(logits, 100, 100, 9 + lead)
    mark_span(logits, 700, 700, 9)
    skimmed = replace(hills(1000), matches=(np.arange(1000) > 600).astype(np.float32))
    assert ranges(likeliest_passages(skimmed, [logits], 1, 500)) == [expected]


def test_logits_are_mixed_in_every_window_that_holds_a_passage_and_nowhere_else():
    short = flat_logits(0, 3, no_answer=20)
    short.start[2:5] = short.end[2:5] = torch.tensor([10.0, 5, -10])
    expected = {0: [18, 0, 0, 8, 0, 0, 4, 0, 0], 4: [18, 0, 4, 0, 0, -8, 0, 0, 0], 8: [10, 0, 0, 0, 0, 0, 0, 0, 0]}
    for first, logits in expected.items():
        blended = blend_logits(flat_logits(first, 6, no_answer=10), short, np.array([1, 4, 7]))
        close(blended.start, torch.tensor(logits).float())
        close(blended.end, torch.tensor(logits).float())


def test_the_passages_are_read_together_as_the_source_reads_them(rereading_model):
    model = load(rereading_model)
    windower = Windower(tiny.tokenizer(), 1024)
    question = windower.question(QUESTION)
    tokens = windower.tokenize(TEXT)

    def start_logits(reread):
        (logits,) = AnswerFinder(model, windower, reread).read(question, tokens)
        return logits.start[logits.window["column"] :]

    once = start_logits(0)
    twice = start_logits(9)
    changed = (once != twice).nonzero()[:, 0]
    assert 80 < len(changed) < 384
    passages = windower.window(tokens.select(changed.numpy()), 0, question)
    inputs = {name: torch.tensor(passages[name])[None].long() for name in ("input_ids", "token_type_ids")}
    together = load(rereading_model.with_name("source"))(**inputs).start_logits[0, passages["column"] : -1]
    close(twice[changed], 0.2 * once[changed] + 0.8 * together)


def test_what_is_read_with_full_attention_is_not_read_again(rereading_model):
    models = [load(rereading_model), load(rereading_model.with_name("source"))]
    for words, max_length in [(0, None), (290, None), (900, 320)]:
        text = " ".join(TEXT.split()[:words])
        ours, theirs = [
            longconvert.answer(model, tiny.tokenizer(), QUESTION, text, max_length=max_length) for model in models
        ]
        assert (ours.start, ours.end, ours.score) == (theirs.start, theirs.end, pytest.approx(theirs.score, rel=1e-3))


def test_after_skimming_only_an_unsure_answer_is_read_again(rereading_model, monkeypatch):
    given = load(rereading_model), tiny.tokenizer(), QUESTION, TEXT
    one_pass = longconvert.answer(*given, skim=512, reread=0)
    monkeypatch.setattr(answering, "UNSURE_BELOW", one_pass.score * 0.99)
    assert longconvert.answer(*given, skim=512) == one_pass
    monkeypatch.setattr(answering, "UNSURE_BELOW", one_pass.score * 1.01)
    assert longconvert.answer(*given, skim=512).score != one_pass.score


def saved_reread(folder):
    return transformers.AutoConfig.from_pretrained(folder).longconvert.get("reread", 0)


def test_a_little_training_keeps_rereading(rereading_model, tmp_path):
    longconvert.train_qa(rereading_model, tmp_path / "tuned", tiny.qa_rows(2), **QUICK)
    assert saved_reread(tmp_path / "tuned") == 3


@pytest.mark.parametrize(("better", "before"), [(0, 3), (3, 0)])
def test_training_keeps_the_reading_that_scores_better(better, before, rereading_model, tmp_path, monkeypatch):
    model = load(rereading_model)
    model.config.longconvert["reread"] = before
    tiny.save(model, tmp_path / "long")
    held_out = []
    for seed in range(4):
        text = tiny.text(500, seed)
        answer = longconvert.answer(model, tiny.tokenizer(), QUESTION, text, reread=better)
        held_out.append({"question": QUESTION, "context": text, "answer": answer.answer, "answer_start": answer.start})
    monkeypatch.setattr(training, "FEWEST_TO_COMPARE", 4)
    options = QUICK | {"max_steps": 1, "learning_rate": 1e-12, "eval_data": held_out}
    report = longconvert.train_qa(tmp_path / "long", tmp_path / "tuned", tiny.qa_rows(2), **options)
    assert saved_reread(tmp_path / "tuned") == better
    assert report.metrics["f1"] == 100
