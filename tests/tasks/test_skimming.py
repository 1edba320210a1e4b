"""Choosing the passages of a document that match a query."""

import itertools

import numpy as np
import pytest
import tiny

import longconvert
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.passages import skimming
from longconvert.tasks.passages.evidence import sentence_around
from longconvert.tasks.passages.skimming import Skimmer

FILLER = "The stone of the hill is in the cloud of the winter in the forest of the meadow. "


def passages(tokens):
    edges = [0, *tokens.gaps, len(tokens)]
    spans = [tokens.span_of(first, stop - 1) for first, stop in itertools.pairwise(edges)]
    return [tokens.text[start:end] for start, end in spans]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_the_matching_sentences_are_kept_whole_and_in_order(kind):
    windower = Windower(tiny.tokenizer(kind), 512)
    text = FILLER * 40 + "The lantern is copper. " + FILLER * 40 + "The HARBOURS hold silver. " + FILLER * 40
    query = "which harbour, which lantern?"
    tokens = Skimmer(windower, 200).tokens(text, query)
    kept = "|".join(passages(tokens))
    assert kept.index("The lantern is copper.") < kept.rindex("|", 0, kept.index("The HARBOURS hold silver."))
    (window,) = windower.windows(tokens, windower.question(query))
    assert 150 < len(window["input_ids"]) <= 200
    whole = windower.tokenize(text)
    assert np.array_equal(whole.ids[np.isin(whole.ends, tokens.ends)][-20:], tokens.ids[-20:])


def test_each_kept_token_knows_how_well_its_sentence_matches():
    text = FILLER * 40 + "The lantern is copper. " + FILLER * 40
    skimmer = Skimmer(Windower(tiny.tokenizer(), 512), 200)
    tokens = skimmer.tokens(text, "which lantern?")
    first, _ = tokens.tokens_of((text.index("copper"), len(text)))
    assert len(tokens.matches) == len(tokens)
    assert (tokens.matches[0], tokens.matches[first]) == (0, 1)
    assert not skimmer.tokens(text, "zz").matches.any()
    assert skimmer.tokens(FILLER, "which lantern?").matches is None


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_a_script_without_spaces_is_matched_by_its_tokens(kind):
    text = "北是中国的首都。" * 100 + "东京是日本的首都。" + "北是中国的首都。" * 100
    tokens = Skimmer(Windower(tiny.tokenizer(kind), 512), 128).tokens(text, "日本的首都是")
    assert any("东京是日本的首都" in passage for passage in passages(tokens))
    assert len(tokens) < 128


@pytest.mark.parametrize(
    ("text", "query"), [("... " * 400, "hill"), (FILLER * 40, "?"), ("- " * 99 + FILLER * 40, "zz")]
)
def test_without_any_match_the_start_is_read(text, query):
    tokens = Skimmer(Windower(tiny.tokenizer(), 512), 128).tokens(text, query)
    assert (tokens.starts[0], tokens.gaps) == (0, ())
    assert 0 < len(tokens) < 128


def test_a_document_is_indexed_once_and_a_short_one_not_at_all(monkeypatch):
    indexed = []
    index = skimming.SentenceIndex
    monkeypatch.setattr(skimming, "SentenceIndex", lambda tokens: indexed.append(tokens.text) or index(tokens))
    skimmer = Skimmer(Windower(tiny.tokenizer(), 512), 128)
    for query in ("hill", "stone"):
        assert len(skimmer.tokens(FILLER, query)) == len(skimmer.windower.tokenize(FILLER))
        skimmer.tokens(FILLER * 40, query)
    assert indexed == [FILLER * 40]


def test_calls_of_answer_about_one_text_share_its_index(monkeypatch):
    indexed = []
    index = skimming.SentenceIndex
    monkeypatch.setattr(skimming, "SentenceIndex", lambda tokens: indexed.append(tokens.text) or index(tokens))
    model = tiny.convert(tiny.source("bert", "QuestionAnswering"))
    tokenizer = tiny.tokenizer()
    for question in ("which hill?", "which stone?"):
        assert longconvert.answer(model, tokenizer, question, FILLER * 40, skim=128).found
    assert indexed == [FILLER * 40]


def test_the_sentence_around_a_span_is_not_ended_by_a_title_or_an_initial():
    text = "It rained. Mr. J. Smith paid 4.5 pounds. He left.\n\nThe end"
    start = text.index("paid")
    assert sentence_around(text, start, start + 4) == "Mr. J. Smith paid 4.5 pounds."
    assert sentence_around(text, len(text) - 3, len(text)) == "The end"
