"""A checklist: learning it, decoding it, and every command that takes it."""

import csv
import itertools
import json
import shutil

import examples
import numpy as np
import openpyxl
import pytest
import tiny
import torch
import transformers

import longconvert
from longconvert.modeling.windowing.batching import IGNORED
from longconvert.modeling.windowing.tokens import tokenize
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.answers.reading import read_qa
from longconvert.tasks.checklist import pieces
from longconvert.tasks.checklist.decoding import SpanDecoder
from longconvert.tasks.checklist.features import PieceCollator, describe_questions, labelled_documents, piece_features
from longconvert.tasks.checklist.questions import END, INSIDE, START, Question
from longconvert.tasks.checklist.sentences import sentence_edges

QUESTIONS = ["who signs?", "when?", "what is owed?"]
PHRASE = Question("who?", "", 2, whole_sentences=False)
CLAUSE = Question("what?", "", 8, whole_sentences=True)
LEARNS = {"max_steps": 90, "learning_rate": 3e-3, "save_strategy": "no", "disable_tqdm": True}


@pytest.fixture(autouse=True)
def few_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "MOST_ROUNDS", 2)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with `source`, `long`, `tuned`, and `test.jsonl`, whose documents take several windows."""
    folder = tmp_path_factory.mktemp("checklist")
    long = tiny.checkpoint(folder, "bert", "", examples.LEARNS, max_length=160)
    names = folder / "names.csv"
    names.write_text("question,name\nwho signs?,Parties <b>\nwhen?,Date\n")
    tiny.write_lines(folder / "test.jsonl", examples.checklists(6, seed=1, sentences=50))
    data = tiny.write_lines(folder / "data.jsonl", examples.checklists(40, sentences=20))
    longconvert.train_checklist(long, folder / "tuned", data, questions_file=names, **LEARNS)
    return folder


@pytest.fixture
def contract(tmp_path):
    rows = examples.checklists(2, seed=2, sentences=50)[3:]
    (tmp_path / "contract.txt").write_text(rows[0]["context"])
    return tmp_path / "contract.txt", rows


def test_it_learns_phrases_and_sentences_in_documents_longer_than_its_windows(trained, tmp_path):
    report = longconvert.evaluate_checklist(trained / "tuned", trained / "test.jsonl", output=tmp_path / "each.jsonl")
    assert report.lengths["shortest"] > 2 * 160
    assert report.metric == "aupr" and report.aupr > 95 and report.f1 > 90
    assert [row["question"] for row in report.by_question] == ["Parties <b>", "Date", "what is owed?"]
    records = [json.loads(line) for line in (tmp_path / "each.jsonl").read_text().splitlines()]
    assert [record["found"] for record in records[2::3]] == [False, True, True] * 2


def test_predict_needs_no_question_and_reads_a_document_once(trained, contract, tmp_path):
    file, rows = contract
    read = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, _: (
            read.append(inputs[0].numel()) if getattr(module, "num_embeddings", 0) == 400 else None
        )
    )
    with hook:
        keywords = {"overlap": 16, "min_score": 0.5, "report": tmp_path / "review.xlsx"}
        records = longconvert.predict(trained / "tuned", file, **keywords).records
    assert sum(read) < 1.3 * len(tokenize(tiny.tokenizer(), file.read_text()))
    for record, row in zip(records, rows, strict=True):
        assert record["question"] == row["question"]
        spans = {(span["answer"], span["start"]) for span in record["answers"]}
        assert spans == set(zip(*row["answers"].values(), strict=True))
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "review.xlsx").worksheets[0].values for cell in row]
    assert {"Parties <b>", "Date", "what is owed?"} <= set(cells)


def test_questions_are_chosen_by_name_or_text_and_an_unknown_one_is_refused(trained, contract, cli):
    file, _ = contract
    records = longconvert.predict(trained / "tuned", file, questions=["date", "Who  signs?"]).records
    assert [record["name"] for record in records] == ["Date", "Parties <b>"]
    error = cli("predict", trained / "tuned", file, "--question", "why?", status=1).err
    assert "did not learn the question 'why?'" in error and "'Date', 'what is owed?'" in error
    with pytest.raises(ValueError, match="did not learn the question 'where is river"):
        longconvert.evaluate_checklist(trained / "tuned", tiny.qa_rows())
    with pytest.raises(ValueError, match=r"has not learnt a checklist.*train checklist"):
        longconvert.evaluate_checklist(trained / "long", trained / "test.jsonl")


def test_the_saved_threshold_applies_until_it_is_overruled(trained, contract, tmp_path):
    file, _ = contract
    strict = shutil.copytree(trained / "tuned", tmp_path / "strict")
    facts = json.loads((strict / "config.json").read_text())["longconvert"]
    assert 0 < facts["min_score"] < 1
    assert [question["whole_sentences"] for question in facts["questions"]] == [False, False, True]
    tiny.edit_config(strict, longconvert=facts | {"min_score": 1.0})
    assert not any(record["found"] for record in longconvert.predict(strict, file).records)
    assert all(record["found"] for record in longconvert.predict(strict, file, min_score=0.3).records)


def test_the_card_has_scores_by_question_and_its_snippet_runs_alone(trained, python):
    card = (trained / "tuned/README.md").read_text()
    assert "| `Parties <b>` |" in card and "all weights but the embeddings" in card
    lines = tiny.snippet(trained / "tuned").replace("'tuned'", repr(str(trained / "tuned"))).splitlines()
    _, date, clause = examples.checklists(2, seed=7)[3:]
    text = date["context"]
    code = "\n".join(f"text = {text!r}" if line.startswith("text =") else line for line in lines)
    printed = python(code).stdout.splitlines()
    assert printed[1].startswith("Date [") and repr(date["answers"]["text"][0]) in printed[1]
    assert printed[2].startswith("what is owed? [") and repr(clause["answers"]["text"][0]) in printed[2]


def test_the_baseline_is_the_source_over_chunks_with_an_interval_over_documents(trained, tmp_path):
    longconvert.train_checklist(trained / "source", tmp_path / "short", trained / "data.jsonl", **examples.QUICK)
    few, enough = (examples.checklists(count, seed=3, sentences=2) for count in (10, 20))
    report = longconvert.evaluate_checklist(trained / "tuned", enough, baseline=tmp_path / "short")
    chunks = report.baseline["chunks"]
    assert chunks["chunk_tokens"] == tiny.LENGTH
    assert chunks["difference"] == pytest.approx(report.aupr - chunks["aupr"])
    assert 0 < chunks["interval"][0] <= chunks["difference"] <= chunks["interval"][1]
    report = longconvert.evaluate_checklist(trained / "tuned", few, baseline=tmp_path / "short")
    assert report.examples == 30 and report.baseline["chunks"].interval is None


def test_rows_in_any_order_are_scored_in_that_order_and_sampled_by_document(trained, tmp_path):
    rows = sorted(examples.checklists(4, seed=4), key=lambda row: row["question"])
    longconvert.evaluate_checklist(trained / "tuned", rows, output=tmp_path / "each.jsonl")
    records = [json.loads(line) for line in (tmp_path / "each.jsonl").read_text().splitlines()]
    assert [record["id"] for record in records] == [row["id"] for row in rows]
    assert longconvert.evaluate_checklist(trained / "tuned", rows, max_examples=2).examples == 6


def test_a_spreadsheet_has_a_row_for_each_span_and_a_blank_for_none(trained, tmp_path):
    rows = [row for row in examples.checklists(7, seed=6) if row["id"][0] in "0136"]
    del rows[1::3]
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8-sig") as file:
        cells = [(row["question"], row["context"], text) for row in rows for text in row["answers"]["text"] or [""]]
        csv.writer(file).writerows([("Question", "Context", "Answer"), *cells])
    from_table = longconvert.evaluate_checklist(trained / "tuned", tmp_path / "labels.csv")
    assert from_table.by_question == longconvert.evaluate_checklist(trained / "tuned", rows).by_question
    assert [(row["examples"], row["answerable"]) for row in from_table.by_question] == [(4, 4), (4, 1)]


def test_further_training_keeps_the_head_unless_the_questions_or_the_task_change(trained, contract, tmp_path):
    rows = examples.checklists(6, seed=5)
    gently = examples.QUICK | {"learning_rate": 1e-6}
    report = longconvert.train_checklist(trained / "tuned", tmp_path / "more", rows[1::3], eval_steps=2, **gently)
    assert report.metrics["aupr"] > 95 and "loss" in report.metrics
    assert len(longconvert.predict(tmp_path / "more", contract[0]).records) == 3
    other = [row | {"question": "which season?"} for row in rows[1::3]]
    longconvert.train_checklist(trained / "tuned", tmp_path / "other", other, **gently)
    assert [record["name"] for record in longconvert.predict(tmp_path / "other", contract[0]).records] == [
        "which season?"
    ]
    longconvert.train_tag(trained / "tuned", tmp_path / "tagger", examples.tagged(4), **gently)
    assert longconvert.predict(tmp_path / "tagger", contract[0]).task == "tag"


def test_it_exports_as_it_is_and_is_not_distilled(trained, contract, tmp_path):
    longconvert.export(trained / "tuned", tmp_path / "stock", to="transformers")
    (record,) = longconvert.predict(tmp_path / "stock", contract[0], questions=["Date"]).records
    assert [record["answer"]] == contract[1][1]["answers"]["text"]
    with pytest.raises(ValueError, match="is a checklist model"):
        longconvert.train_distill(trained / "tuned", tmp_path / "distilled", examples.texts())


def test_data_that_is_no_checklist_is_refused(trained, tmp_path):
    rows = examples.checklists(4)
    refused = {
        "asked of only one.*train qa": tiny.qa_rows(9),
        "finds only spans.*train qa": [
            {"question": "is it?", "context": row["context"], "answer": "yes"} for row in rows
        ],
        "nothing to learn": [
            row | {"answers": {"text": [], "answer_start": []}, "is_impossible": True} for row in rows
        ],
    }
    for message, data in refused.items():
        with pytest.raises(ValueError, match=message):
            longconvert.train_checklist(trained / "long", tmp_path / "tuned", data)
    stray = [*rows, rows[0] | {"id": "stray", "question": "who signs it?"}]
    report = longconvert.train_checklist(trained / "long", tmp_path / "tuned", stray, **examples.QUICK)
    assert report.notes["questions_about_only_one_document_left_out"]["count"] == 1


@pytest.mark.parametrize("family", ["roberta", "distilbert", "deberta-v2/v3", "modernbert"])
def test_other_families_train_with_their_own_positions(family, tmp_path):
    long = tiny.checkpoint(tmp_path, family, "TokenClassification", max_length=200, window=160)
    report = longconvert.train_checklist(long, tmp_path / "tuned", examples.checklists(5), **examples.QUICK)
    assert "aupr" in report.metrics
    assert not any("embeddings.weight" in name for name in examples.changed(long, tmp_path / "tuned"))
    model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "tuned")
    assert model.config.num_labels == 9 and model.config.longconvert["window"] < 160


def test_pieces_are_labelled_where_they_stand_and_unasked_questions_teach_nothing():
    rows = examples.checklists(6)
    del rows[1]
    windower = Windower(tiny.tokenizer(), 24)
    documents = labelled_documents(read_qa(rows, answers="all"), windower, QUESTIONS)
    questions = describe_questions(dict.fromkeys(QUESTIONS, ""), documents)
    assert [question.answer_tokens for question in questions] == [3, 2, 7]
    drawn = pieces.draw_pieces(documents, windower.room())
    batch = PieceCollator(tiny.tokenizer(), 3, torch.arange(64) + 2)(
        list(piece_features(documents, drawn, windower, 64))
    )

    ids, labels = batch["input_ids"], batch["labels"]
    copper, castle, winter = tiny.tokenizer().convert_tokens_to_ids(["copper", "castle", "winter"])
    assert torch.equal(labels[..., START, 0] == 1, ids == copper)
    assert (labels[..., INSIDE, 0][ids == castle] == 1).all() and (labels[..., END, 0][ids == castle] == 0).all()
    assert (labels[..., END, 0][ids == winter] == IGNORED).all() and (labels[:, [0, -1]] == IGNORED).all()
    is_first_document = torch.tensor([piece.document == 0 for piece in drawn])
    assert torch.equal((labels[..., INSIDE, 1] == IGNORED).all(1), is_first_document)
    positions = batch["position_ids"]
    assert (positions[:, 0] == 2).all() and (positions[:, 1:].diff() == 1).all() and 60 < positions.max() < 66
    assert all(positions[row, 1] == 3 + piece.first for row, piece in enumerate(drawn) if piece.first <= 40)


def test_look_alikes_have_an_answers_words_and_are_no_answer():
    tokens = tokenize(tiny.tokenizer(), "copper castle " + "hill " * 150 + "castle of copper " + "hill " * 150)
    document = pieces.LabelledDocument(tokens, sentence_edges(tokens), [pieces.GoldSpan(0, 0, 2)], [0])
    assert pieces.look_alikes([document]) == [(0, 144, 192)]


def decode(text, question, inside, starts=(), ends=(), min_score=0.5):
    """`inside` has the logits of some tokens, and `starts` and `ends` are the tokens that are likely ones."""
    tokens = tokenize(tiny.tokenizer(), text)
    logits = np.full((3, len(tokens)), -9.0, dtype=np.float32)
    logits[INSIDE, list(inside)] = list(inside.values())
    logits[START, list(starts)] = logits[END, list(ends)] = 5
    return SpanDecoder(tokens).spans(question, logits, min_score)


def test_starts_and_ends_part_neighbours_and_no_span_cuts_a_word_or_comes_twice():
    spans = decode("the copper castle silver meadow of", PHRASE, {1: 4, 2: 4, 3: 3, 4: 3}, [1, 3], [2, 4])
    assert [(span.answer, span.start) for span in spans] == [("copper castle", 4), ("silver meadow", 18)]
    assert spans[0].score == pytest.approx(0.98, abs=0.001)
    assert [span.answer for span in decode("the acme of", PHRASE, {2: 3, 3: 3}, [2], [3])] == ["acme"]
    assert [span.start for span in decode("winter of winter", PHRASE, {0: 1, 2: 2}, [0, 2], [0, 2])] == [10]
    assert decode("winter of winter", PHRASE, {}) == decode("", PHRASE, {}) == []


def test_a_heading_and_a_weaker_rival_score_less_than_their_logits_say():
    text = "Copper.\n\nThe hill of the stone is in winter. The river is the cloud of a market."
    inside = dict.fromkeys(range(2, 11), 9)
    spans = decode(text, CLAUSE, {0: 9, 1: 9}, [0], [1]) + decode(text, CLAUSE, inside, [2], [10])
    assert [round(span.score, 2) for span in spans] == [0.5, 1]
    rival = dict.fromkeys(range(11, 20), 0)
    assert decode(text, CLAUSE, rival, [11], [19])[0].score == pytest.approx(0.5, abs=0.01)
    assert decode(text, CLAUSE, inside | rival, [2, 11], [10, 19])[1].score == pytest.approx(0.35, abs=0.01)


def test_every_span_above_the_threshold_is_given_however_many():
    inside = dict.fromkeys(range(30), 2.0)
    text = " ".join("abcdefghijklmnopqrstuvwxyz0123")
    assert len(decode(text, PHRASE, inside, inside, inside)) == 30
    assert len(decode(text, PHRASE, inside, inside, inside, min_score=0.95)) == 20


def test_a_clause_is_its_sentence_across_a_page_break_and_an_abbreviation():
    text = "The hill. The U.S. Market of Acme Inc. Is in\n\nthe river. The stone:\nThe cloud\n\nThe 首都。东京"
    tokens = tokenize(tiny.tokenizer(), text)
    edges = sentence_edges(tokens)
    sentences = [text[slice(*tokens.span_of(first, stop - 1))] for first, stop in itertools.pairwise(edges)]
    assert sentences == ["The hill.", text[10:56], "The stone:", "The cloud", "The 首都。", "东京"]
    inside = {token: 9 if token % 2 else -3 for token in range(edges[1], edges[2])}
    assert [span.answer for span in decode(text, CLAUSE, inside)] == [sentences[1]]
