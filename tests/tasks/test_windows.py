"""Texts as tokens, tokens as windows, and windows as batches."""

import numpy as np
import pytest
import tiny
import torch

from longconvert.modeling.windowing.batching import run_windows
from longconvert.modeling.windowing.tokens import TooLongError, tokenize
from longconvert.modeling.windowing.windows import Windower, columns_of, tokens_in
from longconvert.tasks.passages.windows import best_placed

KINDS = ["wordpiece", "bpe", "sentencepiece"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_reaches_the_tokenizer_in_blocks_that_change_nothing(kind, monkeypatch):
    tokenizer = tiny.tokenizer(kind)
    text = "\r\n".join(tiny.text(17, seed) for seed in range(60))
    sizes = []

    def measuring_tokenizer(block, **options):
        sizes.append(len(block))
        return tokenizer(block, **options)

    whole = tokenize(tokenizer, text)
    monkeypatch.setattr("longconvert.modeling.windowing.tokens.BLOCK_CHARACTERS", 200)
    in_blocks = tokenize(measuring_tokenizer, text)
    assert max(sizes) <= 200
    for name in ("ids", "starts", "ends"):
        assert np.array_equal(getattr(whole, name), getattr(in_blocks, name))


def test_a_text_past_the_limit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("longconvert.modeling.windowing.tokens.MOST_CHARACTERS", 1000)
    with pytest.raises(TooLongError, match="limit is 1,000"):
        tokenize(tiny.tokenizer(), "hill " * 201)


def test_a_separator_in_the_users_text_stays_text():
    ids = tokenize(tiny.tokenizer("bpe"), "a </s> <pad> hill").ids
    assert not {1, 2} & set(ids)


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_is_laid_out_as_the_tokenizer_would(kind):
    tokenizer = tiny.tokenizer(kind)
    windower = Windower(tokenizer, 64)
    text = "river hill"
    other = "which stone"
    tokens = windower.tokenize(text)
    for place, texts in (("first", (other, text)), ("second", (text, other))):
        window = windower.window(tokens, 0, windower.repeated(other, place))
        assert window["input_ids"].tolist() == tokenizer(*texts).input_ids
        assert window["input_ids"][columns_of(window, tokens_in(window))].tolist() == tokens.ids.tolist()
    assert windower.window(tokens, 0)["input_ids"].tolist() == tokenizer(text).input_ids
    prefix = windower.prefix("which stone ")
    window = windower.window(windower.tokenize(text), 0, prefix)
    assert window["input_ids"].tolist() == tokenizer("which stone river hill").input_ids


def test_a_repeated_text_is_whole_in_every_window_or_refused():
    windower = Windower(tiny.tokenizer(), 43)
    windows = list(windower.windows(windower.tokenize("hill " * 25), windower.question("river " * 30)))
    assert [(window["column"], window["first"]) for window in windows] == [(32, 0), (32, 5), (32, 10), (32, 15)]
    with pytest.raises(TooLongError, match=r"has 31 tokens.* room for 30"):
        windower.question("river " * 31)


def test_each_token_is_taken_from_one_window_and_away_from_its_edges():
    windower = Windower(tiny.tokenizer(), 22, overlap=8)
    windows = list(windower.windows(windower.tokenize("hill " * 50)))
    assert [(part.start, part.stop) for part in best_placed(windows, 50)] == [(0, 16), (16, 28), (28, 40), (40, 50)]


def test_batches_hold_similar_lengths_and_results_keep_their_order():
    lengths = [5, 300, 6, 290, 5, 310, 3000]
    shapes = []

    def forward(batch):
        shapes.append(tuple(batch["input_ids"].shape))
        return batch["attention_mask"].sum(1).tolist()

    items = [(length, [{"input_ids": [7] * length}]) for length in lengths]
    seen = []
    for item, results in run_windows(forward, tiny.tokenizer(), torch.device("cpu"), items):
        seen.append((item, [result for _, result in results]))
    assert seen == [(length, [length]) for length in lengths]
    assert shapes == [(1, 3000), (3, 310), (3, 6)]
