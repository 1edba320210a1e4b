"""Embedding, late chunking and reranking."""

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
    encoder = modules.Transformer(str(tiny.save(tiny.source("bert", **LEARNS), folder / "base")), max_seq_length=24)
    parts = [encoder, modules.Pooling(32), modules.Dense(32, 16), modules.Normalize()]
    library.SentenceTransformer(modules=parts, prompts={"query": "what is "}).save(str(folder / "source"))
    longconvert.convert(folder / "source", folder / "long", max_length=128, window=16)
    return folder / "long"


def test_scores_equal_sentence_transformers_evaluator(embedder):
    rows = examples.searches(20)
    queries, corpus = ({at: row[name] for at, row in enumerate(rows)} for name in ("query", "document"))
    evaluator = InformationRetrievalEvaluator(queries, corpus, {at: {at} for at in queries})
    report = longconvert.evaluate_embed(embedder, rows, baseline=embedder.with_name("source"))
    for folder, ours in ((embedder, report), (embedder.with_name("source"), report.baseline["truncated"])):
        assert ours.ndcg_at_10 == pytest.approx(
            100 * evaluator(library.SentenceTransformer(str(folder)))["cosine_ndcg@10"]
        )
    assert report.baseline["chunks"].chunk_tokens == 24


@pytest.mark.parametrize("lora", [False, True])
def test_training_improves_search_and_saves_every_module(embedder, lora, tmp_path):
    rows, options = examples.searches(), THOROUGH | {"max_steps": 8, "learning_rate": 1e-2 if lora else 2e-3}
    report = longconvert.train_embed(
        embedder, tmp_path / "tuned", rows, eval_data=rows, lora=lora, max_length=100, **options
    )
    before, after = (longconvert.evaluate_embed(folder, rows).ndcg_at_10 for folder in (embedder, tmp_path / "tuned"))
    assert report.metrics["ndcg_at_10"] == pytest.approx(after)
    assert after > before + 5
    old, new = (library.SentenceTransformer(str(folder)) for folder in (embedder, tmp_path / "tuned"))
    assert (new.max_seq_length, new.prompts["query"]) == (128, "what is ")
    assert not torch.equal(old[2].linear.weight, new[2].linear.weight)


def test_a_documents_vector_is_sentence_transformers_and_passages_see_their_context(embedder, tmp_path):
    model, text = library.SentenceTransformer(str(embedder)), ". ".join(tiny.text(8, seed) for seed in range(8))
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    (whole,) = longconvert.predict(embedder, tmp_path / "a.txt").records
    close(torch.tensor(whole["embedding"]), model.encode(text, convert_to_tensor=True))

    passages = longconvert.predict(embedder, tmp_path / "a.txt", passage_tokens=20).records
    assert " ".join(text[own["start"] : own["end"]] for own in passages) == text
    offsets = np.array(model.tokenizer(text, return_offsets_mapping=True).offset_mapping)
    states = model.encode(text, output_value="token_embeddings")
    for passage in passages:
        inside = (offsets[:, 0] >= passage["start"]) & (offsets[:, 1] <= passage["end"]) & (offsets[:, 1] > 0)
        assert 0 < inside.sum() <= 20
        expected = model[3](model[2]({"sentence_embedding": states[inside].mean(0)[None]}))["sentence_embedding"][0]
        close(torch.tensor(passage["embedding"]), expected.detach())


def test_passages_cover_a_document_that_is_longer_than_the_model(embedder, tmp_path):
    (tmp_path / "a.txt").write_text(text := tiny.text(700), encoding="utf-8")
    passages = longconvert.predict(embedder, tmp_path / "a.txt", passage_tokens=50).records
    assert " ".join(text[own["start"] : own["end"]] for own in passages) == text


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_documents_are_ranked_as_sentence_transformers_ranks_them(kind, embedder, tmp_path):
    rows = examples.searches(6)
    texts, query = [row["document"] for row in rows], rows[2]["query"]
    if kind == "embedder":
        folder, model = embedder, library.SentenceTransformer(str(embedder))
        expected = model.similarity(model.encode_query(query), model.encode_document(texts))[0]
    else:
        folder = tiny.checkpoint(tmp_path, "bert", "SequenceClassification", {"num_labels": 1})
        pairs = [(query, text) for text in texts]
        expected = library.CrossEncoder(str(folder)).predict(
            pairs, activation_fn=torch.nn.Identity(), convert_to_tensor=True
        )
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
    rows, options = examples.searches(4), examples.QUICK | {"max_length": 20, "load_best_model_at_end": True}
    hard = [row | {"negative": f"{row['query']} of the hill"} for row in rows]
    reports = [
        longconvert.train_embed(embedder, tmp_path / name, own, eval_data=rows, **options)
        for name, own in (("a", rows), ("b", hard))
    ]
    assert reports[1].train_loss > reports[0].train_loss + 0.1
    assert reports[0].notes["documents_truncated"]["count"] == 4


def test_a_prompt_is_tokenized_with_its_text(tmp_path):
    base = tiny.save(tiny.source("roberta"), tmp_path / "base")
    source = library.SentenceTransformer(str(base), prompts={"document": "the letter: "})
    source.save(str(tmp_path / "source"))
    (tmp_path / "a.txt").write_text("river hill")
    (record,) = longconvert.predict(tmp_path / "source", tmp_path / "a.txt").records
    close(torch.tensor(record["embedding"]), source.encode_document("river hill", convert_to_tensor=True))
