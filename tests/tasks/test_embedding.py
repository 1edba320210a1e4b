"""Embedding, late chunking and reranking."""

import json
import random

import examples
import numpy as np
import pytest
import sentence_transformers as library
import tiny
import torch
from examples import LEARNS, THOROUGH
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from tiny import close

import longconvert


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    encoder = modules.Transformer(
        str(tiny.save(tiny.source("bert", num_hidden_layers=1, **LEARNS), folder / "base")), max_seq_length=24
    )
    parts = [encoder, modules.Pooling(32), modules.Dense(32, 16), modules.Normalize()]
    library.SentenceTransformer(modules=parts, prompts={"query": "what is "}).save(str(folder / "source"))
    longconvert.convert(folder / "source", folder / "long", max_length=128, window=16)
    return folder / "long"


def test_scores_equal_sentence_transformers_evaluator(embedder):
    rows = examples.searches(20)
    queries = {index: row["query"] for index, row in enumerate(rows)}
    corpus = {index: row["document"] for index, row in enumerate(rows)}
    evaluator = InformationRetrievalEvaluator(queries, corpus, {index: {index} for index in queries})
    report = longconvert.evaluate_embed(embedder, rows, baseline=embedder.with_name("source"))
    for folder, ours in ((embedder, report), (embedder.with_name("source"), report.baseline["truncated"])):
        assert ours.ndcg_at_10 == pytest.approx(
            100 * evaluator(library.SentenceTransformer(str(folder)))["cosine_ndcg@10"]
        )
    assert report.baseline["chunks"].chunk_tokens == 24


@pytest.mark.parametrize("lora", [False, True])
def test_training_improves_search_and_saves_every_module(embedder, lora, tmp_path):
    rows = examples.searches(8)
    options = THOROUGH | {"max_steps": 5, "learning_rate": 1e-2 if lora else 2e-3}
    report = longconvert.train_embed(
        embedder, tmp_path / "tuned", rows, eval_data=rows, lora=lora, max_length=100, **options
    )
    before, after = (
        longconvert.evaluate_embed(folder, rows, split="train").ndcg_at_10 for folder in (embedder, tmp_path / "tuned")
    )
    assert report.metrics["ndcg_at_10"] == pytest.approx(after)
    assert after > before + 5
    old, new = (library.SentenceTransformer(str(folder)) for folder in (embedder, tmp_path / "tuned"))
    assert (new.max_seq_length, new.prompts["query"]) == (128, "what is ")
    assert not torch.equal(old[2].linear.weight, new[2].linear.weight)


def test_a_documents_vector_is_sentence_transformers_and_passages_see_their_context(embedder, tmp_path):
    model = library.SentenceTransformer(str(embedder))
    text = ". ".join(tiny.text(8, seed) for seed in range(8))
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    (whole,) = longconvert.predict(embedder, tmp_path / "a.txt").records
    close(torch.tensor(whole["embedding"]), model.encode(text, convert_to_tensor=True))

    passages = longconvert.predict(embedder, tmp_path / "a.txt", passage_tokens=20).records
    assert " ".join(text[passage["start"] : passage["end"]] for passage in passages) == text
    offsets = np.array(model.tokenizer(text, return_offsets_mapping=True).offset_mapping)
    states = model.encode(text, output_value="token_embeddings")
    for passage in passages:
        inside = (offsets[:, 0] >= passage["start"]) & (offsets[:, 1] <= passage["end"]) & (offsets[:, 1] > 0)
        assert 0 < inside.sum() <= 20
        expected = model[3](model[2]({"sentence_embedding": states[inside].mean(0)[None]}))["sentence_embedding"][0]
        close(torch.tensor(passage["embedding"]), expected.detach())


def test_passages_cover_a_document_that_is_longer_than_the_model(embedder, tmp_path):
    text = tiny.text(300)
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    passages = longconvert.predict(embedder, tmp_path / "a.txt", passage_tokens=50).records
    assert " ".join(text[passage["start"] : passage["end"]] for passage in passages) == text


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_documents_are_ranked_as_sentence_transformers_ranks_them(kind, embedder, reranker, tmp_path):
    rows = examples.searches(6)
    texts = [row["document"] for row in rows]
    query = rows[2]["query"]
    if kind == "embedder":
        folder = embedder
        model = library.SentenceTransformer(str(embedder))
        expected = model.similarity(model.encode_query(query), model.encode_document(texts))[0]
    else:
        folder = reranker
        pairs = [(query, text) for text in texts]
        expected = library.CrossEncoder(str(folder)).predict(pairs, convert_to_tensor=True)
    inputs = tiny.write_lines(tmp_path / "inputs.jsonl", [{"text": text} for text in texts])
    records = longconvert.predict(folder, inputs, questions=[query]).records
    close(torch.tensor([record["score"] for record in records]), expected)
    assert [record["rank"] for record in records] == (expected.argsort(descending=True).argsort() + 1).tolist()
    single = [row if at == 2 else row | {"query": "river"} for at, row in enumerate(rows)]
    both = longconvert.evaluate_embed(folder, single)
    assert both.queries == 2
    assert 2 * both.mrr_at_10 - 100 / records[2]["rank"] in (pytest.approx(100), pytest.approx(50))


def test_every_length_limit_of_an_embedder_is_raised(tmp_path):
    encoder = modules.Transformer(
        str(tiny.save(tiny.source("bert"), tmp_path / "base")), document_length=20, query_length=9
    )
    library.SentenceTransformer(modules=[encoder, modules.Pooling(32)]).save(str(tmp_path / "source"))
    longconvert.convert(tmp_path / "source", tmp_path / "long", max_length=128)
    model = library.SentenceTransformer(str(tmp_path / "long"))
    for encode in (model.encode_document, model.encode_query):
        assert len(encode(tiny.text(300), output_value="token_embeddings")) == 128


def test_hard_negatives_train_cuts_are_counted_and_the_best_model_is_kept(embedder, tmp_path):
    rows, options = (
        examples.searches(4),
        examples.QUICK | {"max_length": 20, "truncate": True, "load_best_model_at_end": True},
    )
    hard = [row | {"negative": f"{row['query']} of the hill"} for row in rows]
    reports = [
        longconvert.train_embed(embedder, tmp_path / name, data, eval_data=rows, **options)
        for name, data in (("a", rows), ("b", hard))
    ]
    assert reports[1].train_loss > reports[0].train_loss + 0.1
    assert reports[0].notes["documents_truncated"]["count"] == 4


@pytest.mark.parametrize(
    ("keywords", "include_prompt"),
    [
        ({"prompts": {"document": "the letter: ", "query": "which "}}, True),
        ({"prompts": {"document": "the letter: ", "query": "which "}}, False),
        ({"prompts": {"passage": "the letter: "}}, True),
        ({"prompts": {"any": "the letter: "}, "default_prompt_name": "any"}, True),
        ({"truncate_dim": 8}, True),
    ],
)
def test_vectors_and_scores_are_the_librarys(keywords, include_prompt, tmp_path):
    encoder = modules.Transformer(str(tiny.save(tiny.source("roberta"), tmp_path / "base")))
    parts = [encoder, modules.Pooling(32, include_prompt=include_prompt)]
    library.SentenceTransformer(modules=parts, **keywords).save(str(tmp_path / "source"))
    model = library.SentenceTransformer(str(tmp_path / "source"))
    (tmp_path / "a.txt").write_text("river hill")
    expected = model.encode_document("river hill", convert_to_tensor=True)
    (record,) = longconvert.predict(tmp_path / "source", tmp_path / "a.txt").records
    close(torch.tensor(record["embedding"]), expected)
    (record,) = longconvert.predict(tmp_path / "source", tmp_path / "a.txt", questions="stone").records
    query = model.encode_query("stone", convert_to_tensor=True)
    assert record["score"] == pytest.approx(float(model.similarity(query, expected)), abs=1e-5)
    (passage,) = longconvert.predict(tmp_path / "source", tmp_path / "a.txt", passage_tokens=9).records
    assert len(passage["embedding"]) == len(expected)


def test_prompts_are_given_to_any_command_and_saved_by_training(embedder, tmp_path):
    prompts = {"query_prompt": "which: ", "document_prompt": "letter: "}
    rows = examples.searches(6)
    spelt_out = [{"query": f"which: {row['query']}", "document": f"letter: {row['document']}"} for row in rows]
    expected = longconvert.evaluate_embed(embedder, spelt_out, query_prompt="").mrr_at_10
    assert longconvert.evaluate_embed(embedder, rows, **prompts).mrr_at_10 == expected
    (tmp_path / "a.txt").write_text("river hill")
    (record,) = longconvert.predict(embedder, tmp_path / "a.txt", **prompts).records
    model = library.SentenceTransformer(str(embedder))
    close(torch.tensor(record["embedding"]), model.encode("letter: river hill", convert_to_tensor=True))
    longconvert.train_embed(embedder, tmp_path / "tuned", rows, **prompts, **examples.QUICK)
    assert library.SentenceTransformer(str(tmp_path / "tuned")).prompts == {"query": "which: ", "document": "letter: "}


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_long_document_ranks_by_its_best_passage(pooling, tmp_path):
    encoder = modules.Transformer(str(tiny.checkpoint(tmp_path, "bert", "", LEARNS, max_length=512)))
    library.SentenceTransformer(modules=[encoder, modules.Pooling(32, pooling)]).save(str(tmp_path / "embedder"))
    text = "hill " * 1016 + "copper " * 254 + "stone " * 1000
    (tmp_path / "a.txt").write_text(text)
    arguments = (tmp_path / "embedder", tmp_path / "a.txt")
    (by_passage,) = longconvert.predict(*arguments, questions="copper " * 200).records
    (whole,) = longconvert.predict(*arguments, questions="copper " * 200, passage_tokens=0).records
    assert text[by_passage["start"] : by_passage["end"]].count("copper") > 240
    assert by_passage["score"] > whole["score"]


def test_a_cross_encoders_prompt_and_activation_are_applied(reranker, tmp_path):
    keywords = {"prompts": {"ask": "which is "}, "default_prompt_name": "ask", "activation_fn": torch.nn.Tanh()}
    model = library.CrossEncoder(str(reranker), **keywords)
    model.save(str(tmp_path / "saved"))
    (tmp_path / "a.txt").write_text(tiny.text(50), encoding="utf-8")
    for prompt in (None, "where "):
        (record,) = longconvert.predict(
            tmp_path / "saved", tmp_path / "a.txt", questions="a", query_prompt=prompt
        ).records
        assert record["score"] == pytest.approx(model.predict(("a", tiny.text(50)), prompt=prompt), abs=1e-5)


def test_a_reranker_with_two_labels_ranks_by_their_meaning(tmp_path):
    folder = tiny.checkpoint(tmp_path, "bert", "SequenceClassification")
    (tmp_path / "a.txt").write_text("river hill")
    logits = library.CrossEncoder(str(folder)).predict(("stone", "river hill"))

    def score(labels, **options):
        tiny.edit_config(folder, id2label=dict(enumerate(labels)), label2id=None)
        return longconvert.predict(folder, tmp_path / "a.txt", questions="stone", **options).records[0]["score"]

    for labels in (["match", "no_match"], ["Relevant", "Irrelevant"]):
        assert score(labels) == pytest.approx(logits[0] - logits[1], abs=1e-5)
        assert score(labels[::-1]) == pytest.approx(logits[1] - logits[0], abs=1e-5)
    with pytest.raises(ValueError, match="--relevant-label"):
        score(["keep", "drop"])
    assert score(["keep", "drop"], relevant_label="keep") == pytest.approx(logits[0] - logits[1], abs=1e-5)


def test_a_reranker_that_skims_reads_the_matching_passages_in_one_pass(reranker, tmp_path, monkeypatch):
    sentences = [examples.filler(random.Random(seed), 19) + "." for seed in range(100)]
    sentences[20] = "copper " * 19 + "."
    sentences[80] = "silver " * 19 + "."
    (tmp_path / "a.txt").write_text("\n\n".join(sentences))
    read = []
    predict = library.CrossEncoder.predict

    def recording(model, pairs, **keywords):
        read.extend(text for _, text in pairs)
        return predict(model, pairs, **keywords)

    monkeypatch.setattr(library.CrossEncoder, "predict", recording)
    longconvert.predict(reranker, tmp_path / "a.txt", questions="silver copper", skim=128)
    (text,) = read
    assert text.index(sentences[20]) < text.index(sentences[80])
    assert len(text.split()) < 128
    longconvert.predict(reranker, tmp_path / "a.txt", questions="silver copper")
    assert all(any(sentence in text for text in read) for sentence in sentences)


@pytest.mark.parametrize("family", ["bart", "pegasus", "t5"])
def test_an_encoder_decoder_without_a_head_embeds_with_its_long_encoder(family, tmp_path):
    folder = tiny.checkpoint(tmp_path, family)
    (tmp_path / "a.txt").write_text(tiny.text(80), encoding="utf-8")
    inputs = tiny.tokenizer("bpe")(tiny.text(80), return_tensors="pt")
    expected = tiny.auto("").from_pretrained(folder).encoder(**inputs).last_hidden_state[0].mean(0)
    (record,) = longconvert.predict(folder, tmp_path / "a.txt").records
    close(torch.tensor(record["embedding"]), expected.detach())


@pytest.mark.parametrize(("family", "pooling"), [("modernbert", "cls"), ("bert", "mean")])
def test_a_cross_encoder_whose_head_is_in_its_modules_ranks_with_that_head(family, pooling, tmp_path):
    parts = [modules.Transformer(str(tiny.save(tiny.source(family), tmp_path / "base"))), modules.Pooling(32, pooling)]
    parts += [modules.Dense(32, 32), modules.Dense(32, 1, activation_function=None, module_output_name="scores")]
    library.CrossEncoder(modules=parts).save(str(tmp_path / "source"))
    longconvert.convert(tmp_path / "source", tmp_path / "long", max_length=128, window=16)
    assert "CrossEncoder" in tiny.snippet(tmp_path / "long")
    for name, words in (("source", 6), ("long", 45)):
        texts = [tiny.text(words, seed) for seed in range(3)]
        inputs = tiny.write_lines(tmp_path / "inputs.jsonl", [{"text": text} for text in texts])
        model = library.CrossEncoder(str(tmp_path / name))
        expected = model.predict([("river", text) for text in texts], convert_to_tensor=True)
        records = longconvert.predict(tmp_path / name, inputs, questions="river").records
        close(torch.tensor([record["score"] for record in records]), expected, 1e-5)
    assert (
        longconvert.evaluate_embed(tmp_path / "long", examples.searches(3), baseline=tmp_path / "source").queries == 3
    )
    with pytest.raises(ValueError, match="--question"):
        longconvert.predict(tmp_path / "long", inputs)


@pytest.mark.parametrize("expands", [False, True])
def test_a_pylate_colbert_reads_the_new_length_and_is_not_taken_for_an_embedder(expands, tmp_path):
    encoder = modules.Transformer(str(tiny.save(tiny.source("bert"), tmp_path / "base")))
    dense = modules.Dense(32, 8, module_input_name="token_embeddings")
    library.SentenceTransformer(modules=[encoder, dense]).save(str(tmp_path / "source"))
    saved = {"model_type": "ColBERT", "document_length": 20, "query_length": 9, "skiplist_words": []}
    saved |= {"do_query_expansion": expands, "attend_to_expansion_tokens": True}
    (tmp_path / "source/config_sentence_transformers.json").write_text(json.dumps(saved))
    longconvert.convert(tmp_path / "source", tmp_path / "long", max_length=128)
    source, long = (library.MultiVectorEncoder(str(tmp_path / name)) for name in ("source", "long"))
    assert [len(model.encode_document(tiny.text(300))) for model in (source, long)] == [20, 128]
    close(long.encode_query("river hill"), source.encode_query("river hill"))
    with pytest.raises(ValueError, match="is a ColBERT"):
        longconvert.evaluate_embed(tmp_path / "long", examples.searches(2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("embedder", {}), ("classifier", {}), ("reranker", {"questions": "river"}), ("qa_model", {"questions": "where?"})],
)
def test_a_document_that_is_mostly_unknown_tokens_gets_an_error(kind, options, request, tmp_path):
    model = request.getfixturevalue(kind)
    texts = ["แมวนอนอยู่บนเสื่อ 2024, ราคาหุ้น 15.", "Река течёт на север", "the river hill Река"]
    inputs = tiny.write_lines(tmp_path / "inputs.jsonl", [{"text": text} for text in texts])
    report = longconvert.predict(model, inputs, **options)
    assert ["mostly unknown" in record.get("error", "") for record in report.records] == [True, True, False]
    if kind != "classifier":
        with pytest.raises(ValueError, match=r"The question .* is mostly unknown"):
            longconvert.predict(model, inputs, questions=texts[1])
