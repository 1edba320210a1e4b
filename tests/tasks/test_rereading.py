"""The second look at a long document's likeliest passages."""

import json

import pytest
import tiny
import torch
import transformers
from examples import QUICK
from tiny import close

import longconvert
from longconvert.tasks.qa.answering import read_questions
from longconvert.tasks.qa.rereading import blended, likeliest_passages
from longconvert.tasks.windows import Windower

QUESTION, TEXT = "where is the river?", " ".join(tiny.WORDS[index * index % 17] for index in range(900))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("reread"), {"max_position_embeddings": 320}
    return tiny.checkpoint(folder, "bert", "QuestionAnswering", config, max_length=1024)


def load(folder):
    return transformers.AutoModelForQuestionAnswering.from_pretrained(folder)


def scored(first, size, value=0.0, null=0.0):
    logits = torch.tensor([null, 0, *[value] * size, 0])
    return {"first": first, "column": 2, "size": size}, logits, logits.clone()


def test_passages_are_centred_on_the_best_spans_and_stay_within_the_text():
    windows = [scored(0, 600), scored(400, 600)]
    for window, token, logit in ((1, 700, 9), (1, 710, 8), (0, 5, 7), (1, 990, 6), (1, 738, 5)):
        for side in windows[window][1:]:
            side[2 + token - windows[window][0]["first"]] = logit
    assert list(likeliest_passages(windows, 1000, 80, 4)) == [660, 0, 920, 698]
    assert list(likeliest_passages([scored(0, 50)], 50, 80, 4)) == [0]


def test_logits_are_mixed_in_every_window_that_holds_a_passage_and_nowhere_else():
    windows = [scored(0, 6, null=10), scored(4, 6, null=10), scored(8, 6, null=10)]
    result = list(blended(windows, [scored(3, 2, 10.0, null=20), scored(4, 3, -10.0, null=0)]))
    expected = [[3, 0, 0, 0, 0, 7, 7, -7, 0], [3, 0, 7, -7, -7, 0, 0, 0, 0], [10, *[0] * 8]]
    for side in (1, 2):
        close(torch.stack([own[side] for own in result]), torch.tensor(expected).float())


def test_a_passage_is_read_as_the_source_reads_it(checkpoint):
    model, source, tokenizer = load(checkpoint), load(checkpoint.with_name("source")), tiny.tokenizer()

    def starts(reread):
        _, question, tokens, results = next(
            read_questions(model, Windower(tokenizer, 1024), [(0, QUESTION, TEXT)], reread)
        )
        ((window, logits, _),) = results
        return question, tokens, logits[window["column"] :]

    question, tokens, once = starts(0)
    twice = starts(1)[2]
    changed = (once != twice).nonzero()[:, 0]
    passage = Windower(tokenizer, 256).window(tokens, int(changed[0]), question)
    assert len(changed) == passage["size"] == changed[-1] + 1 - changed[0]
    inputs = {name: torch.tensor(passage[name])[None].long() for name in ("input_ids", "token_type_ids")}
    alone = source(**inputs).start_logits[0, passage["column"] : -1]
    close(twice[changed], 0.3 * once[changed] + 0.7 * alone)


def test_every_command_rereads_long_texts_by_default(checkpoint, tmp_path, cli):
    (file := tmp_path / "text.txt").write_text(TEXT)
    rows = [{"id": "a", "question": QUESTION, "context": TEXT, "answer": tiny.WORDS[1]}]
    scores = {}
    for reread in (None, 3, 0):
        found = longconvert.answer(load(checkpoint), tiny.tokenizer(), QUESTION, TEXT, reread=reread)
        flags = [] if reread is None else ["--reread", reread]
        asked = cli("ask", checkpoint, QUESTION, "--file", file, "--json", *flags).json
        (record,) = longconvert.predict(checkpoint, file, questions=[QUESTION], reread=reread).records
        assert [asked["score"], record["score"]] == pytest.approx([found.score] * 2, rel=1e-4)
        longconvert.evaluate_qa(checkpoint, rows, predictions=tmp_path / f"{reread}.json", reread=reread)
        assert json.loads((tmp_path / f"{reread}.json").read_text()) == {"a": found.answer}
        scores[reread] = found.score
    assert scores[None] == scores[3] != pytest.approx(scores[0], rel=1e-2)


@pytest.mark.parametrize(("words", "max_length"), [(0, None), (290, None), (900, 320)])
def test_what_is_read_with_full_attention_is_not_read_again(words, max_length, checkpoint):
    given = tiny.tokenizer(), QUESTION, " ".join(TEXT.split()[:words])
    ours, theirs = (
        longconvert.answer(load(folder), *given, max_length=max_length)
        for folder in (checkpoint, checkpoint.with_name("source"))
    )
    assert (ours.start, ours.end, ours.score) == (theirs.start, theirs.end, pytest.approx(theirs.score, rel=1e-3))


def test_a_tuned_model_answers_in_the_one_pass_that_training_evaluated(checkpoint, tmp_path):
    longconvert.train_qa(checkpoint, tmp_path / "tuned", tiny.qa_rows(2), **QUICK)
    longconvert.convert(tmp_path / "tuned", tmp_path / "longer", max_length=2048)
    for folder in (tmp_path / "tuned", tmp_path / "longer"):
        given = load(folder), tiny.tokenizer(), QUESTION, TEXT
        assert (
            longconvert.answer(*given) == longconvert.answer(*given, reread=0) != longconvert.answer(*given, reread=3)
        )
