"""Texts as windows, and windows as batches."""

import numpy as np
import pytest
import tiny
import torch

from longconvert.tasks import batching, windows
from longconvert.tasks.windows import Windower, best_placed

KINDS = ["wordpiece", "bpe", "sentencepiece"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_reaches_the_tokenizer_in_blocks_that_change_nothing(kind, monkeypatch):
    tokenizer, text = tiny.tokenizer(kind), "\r\n".join(tiny.text(17, seed) for seed in range(60))
    whole, sizes, call = Windower(tokenizer, 64).tokenize(text), [], type(tokenizer).__call__
    monkeypatch.setattr("longconvert.data.blocks.BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(
        type(tokenizer), "__call__", lambda *given, **named: sizes.append(len(given[1])) or call(*given, **named)
    )
    in_blocks = Windower(tokenizer, 64).tokenize(text)
    assert max(sizes) <= 200
    assert all(np.array_equal(getattr(whole, name), getattr(in_blocks, name)) for name in ("ids", "starts", "ends"))


def test_a_text_past_the_limit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(windows, "MOST_CHARACTERS", 1000)
    with pytest.raises(ValueError, match="limit is 1,000"):
        Windower(tiny.tokenizer(), 64).tokenize("hill " * 201)


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_is_laid_out_as_the_tokenizer_would(kind):
    tokenizer = tiny.tokenizer(kind)
    windower, text, other = Windower(tokenizer, 64), "river hill", "which stone"
    tokens = windower.tokenize(text)
    for place, texts in (("first", (other, text)), ("second", (text, other))):
        window = windower.window(tokens, 0, windower.companion(other, place))
        assert window["input_ids"].tolist() == tokenizer(*texts).input_ids
        assert window["input_ids"][window["column"] :][: window["size"]].tolist() == tokens.ids.tolist()
    assert windower.window(tokens, 0)["input_ids"].tolist() == tokenizer(text).input_ids


def test_each_token_is_taken_from_one_window_and_away_from_its_edges():
    windower = Windower(tiny.tokenizer(), 22, overlap=8)
    own = list(windower.windows(windower.tokenize("hill " * 50)))
    assert [(part.start, part.stop) for part in best_placed(own, 50)] == [(0, 16), (16, 28), (28, 40), (40, 50)]


def test_batches_hold_similar_lengths_and_results_keep_their_order():
    shapes, lengths = [], [5, 300, 6, 290, 5, 310, 3000]

    def forward(batch):
        shapes.append(tuple(batch["input_ids"].shape))
        return batch["attention_mask"].sum(1).tolist()

    items = [(length, [{"input_ids": [7] * length}]) for length in lengths]
    results = batching.run_windows(forward, tiny.tokenizer(), torch.device("cpu"), items)
    assert [(item, [result for _, result in own]) for item, own in results] == [(own, [own]) for own in lengths]
    assert shapes == [(1, 3000), (3, 310), (3, 6)]
