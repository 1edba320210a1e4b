"""`answer`, `ask`, `predict`, `evaluate` and the pipeline, which must all give the same answers."""

import json

import numpy as np
import pytest
import tiny
import transformers
from examples import loosely_answered

import longconvert
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.conversion import abstaining
from longconvert.modeling.answering.decoding import AnswerDecoder, AnswerSpan, Decoded
from longconvert.modeling.answering.finder import AnswerFinder
from longconvert.modeling.answering.pipeline import LongQuestionAnsweringPipeline
from longconvert.tasks.answers.official_scores import score
from longconvert.tasks.core.predicting import predictor_of
from longconvert.tasks.core.scoring import scorer_of
from longconvert.tasks.core.task import Task
from longconvert.tasks.table import TASKS

QUESTION = "where is the river?"
TEXT = tiny.text(1100)


def load(folder):
    return transformers.AutoModelForQuestionAnswering.from_pretrained(folder)


def essentials(record):
    return record["found"], record["answer"], record["start"], record["end"], pytest.approx(record["score"], rel=1e-4)


def evaluated_answer(model, folder, **options):
    rows = [{"id": "a", "question": QUESTION, "context": TEXT, "answer": tiny.WORDS[1]}]
    longconvert.evaluate_qa(model, rows, predictions=folder / "answers.json", **options)
    return json.loads((folder / "answers.json").read_text())["a"]


@pytest.mark.parametrize("options", [{}, {"reread": 0}, {"skim": 400}], ids=str)
def test_every_command_gives_the_same_answer(options, rereading_model, tmp_path):
    file = tmp_path / "text.txt"
    file.write_text(TEXT, encoding="utf-8")
    model = load(rereading_model)
    expected = longconvert.answer(model, tiny.tokenizer(), QUESTION, TEXT, **options)
    assert TEXT[expected.start : expected.end] == expected.answer != ""
    if options:
        assert expected.score != longconvert.answer(model, tiny.tokenizer(), QUESTION, TEXT).score

    assert essentials(longconvert.ask(rereading_model, QUESTION, file, **options)) == essentials(expected)
    (record,) = longconvert.predict(rereading_model, file, questions=[QUESTION], **options).records
    assert essentials(record) == essentials(expected)
    assert evaluated_answer(rereading_model, tmp_path, **options) == expected.answer
    if "skim" not in options:
        pipeline = LongQuestionAnsweringPipeline(model, tiny.tokenizer())
        assert essentials(pipeline(question=QUESTION, context=TEXT, **options)) == essentials(expected)


def test_the_cards_snippet_answers_without_longconvert(rereading_model, python):
    ask_again = "import json; print(json.dumps(answer(question=sys.argv[1], context=sys.argv[2])))"
    snippet = tiny.snippet(rereading_model).replace("'long'", repr(str(rereading_model)))
    printed = python(snippet + ask_again, QUESTION, TEXT).stdout
    expected = longconvert.answer(load(rereading_model), tiny.tokenizer(), QUESTION, TEXT)
    assert essentials(json.loads(printed.splitlines()[-1])) == essentials(expected)


def test_the_pipeline_takes_lists_and_refuses_what_it_does_not_know(qa_model):
    pipeline = LongQuestionAnsweringPipeline(load(qa_model), tiny.tokenizer())
    examples = [{"question": question, "context": tiny.text(300)} for question in ("who?", "where?")]
    alone = [pipeline(example) for example in examples]
    assert pipeline(examples, batch_size=2) == pipeline(question=["who?", "where?"], context=tiny.text(300)) == alone
    best, second = pipeline(examples[0], top_k=2)
    assert best == alone[0] != second
    with pytest.raises(TypeError, match="no option max_question_len"):
        pipeline(examples[0], max_question_len=64)
    with pytest.raises(ValueError, match="both"):
        pipeline(question="who?")


@pytest.fixture
def sure_of_no_answer(monkeypatch):
    """Every model gives "no answer" a logit above any span's."""
    forward = AnswerFinder._forward

    def raised(finder, batch):
        for start, end in forward(finder, batch):
            start[0] = 30
            yield start, end

    monkeypatch.setattr(AnswerFinder, "_forward", raised)


@pytest.mark.usefixtures("sure_of_no_answer")
@pytest.mark.parametrize("knows", [False, True])
def test_the_checkpoint_and_never_the_labels_decides_whether_to_abstain(knows, qa_model, tmp_path, cli):
    model = load(qa_model)
    model.config.longconvert["knows_no_answer"] = knows
    folder = tiny.save(model, tmp_path / "model")
    rows = [*tiny.qa_rows(1), {"question": "who?", "context": "hill", "answer": "", "is_impossible": True}]
    answerable, unanswerable = longconvert.evaluate_qa(folder, rows).by_answerability
    assert (answerable["examples"], unanswerable["exact_match"]) == (1, 100 * knows)

    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    (record,) = longconvert.predict(folder, tmp_path / "text.txt", questions=[QUESTION]).records
    assert (record["found"], record["answer"] == "", len(record["candidates"])) == (not knows, knows, 3 * knows)
    assert all(TEXT[span["start"] : span["end"]] == span["answer"] for span in record["candidates"])
    assert longconvert.answer(model, tiny.tokenizer(), QUESTION, TEXT).found != knows


@pytest.mark.parametrize(
    ("abstains", "answers", "expected"), [(True, True, True), (False, True, False), (True, False, False)]
)
def test_a_source_that_answers_and_abstains_rightly_may_abstain(abstains, answers, expected, monkeypatch):
    replies = [answer if answers else "bridge" for answer in abstaining.ANSWERABLE.values()]
    results = [Decoded([AnswerSpan(reply, 1, 0, 1)], True) for reply in replies]
    results += [Decoded([AnswerSpan("bridge", 1, 0, 1)], not abstains)] * len(abstaining.UNANSWERABLE)
    monkeypatch.setattr(AnswerDecoder, "__call__", lambda *_: results.pop(0))
    converted = tiny.convert(tiny.source("bert", "QuestionAnswering", max_position_embeddings=256), max_length=512)
    assert converted.config.longconvert.get("knows_no_answer", False) == expected


@pytest.mark.real
def test_a_squad_2_source_finds_no_answer_to_what_a_contract_lacks():
    name = "deepset/tinyroberta-squad2"
    source = load(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    contract = "The supplier delivers the goods each Monday. Call 555-0134 with any complaint. " * 35
    contract += "This agreement is governed by the law of Ontario."
    assert not longconvert.answer(source, tokenizer, "What is the late fee?", contract[-200:]).found
    model = longconvert.convert_model(source, tokenizer)
    assert not longconvert.answer(model, tokenizer, "What is the late fee?", contract).found
    assert "Ontario" in longconvert.answer(model, tokenizer, "Which law governs the agreement?", contract).answer


def test_a_long_question_is_read_whole_or_refused(rereading_model, qa_model, tmp_path):
    model = load(rereading_model)
    opening = "hill " * 150
    first, second = [longconvert.answer(model, tiny.tokenizer(), opening + end, TEXT) for end in ("river", "stone")]
    assert first.score != second.score
    (tmp_path / "text.txt").write_text("hill")
    with pytest.raises(ValueError, match="has 150 tokens"):
        longconvert.predict(qa_model, tmp_path / "text.txt", questions=[opening])
    rows = [{"question": question, "context": "hill", "answer": "hill"} for question in (opening, "who?")]
    assert longconvert.evaluate_qa(qa_model, rows).f1 == 50


def test_odd_texts_are_answered(qa_model):
    model = load(qa_model)
    empty = longconvert.answer(model, tiny.tokenizer(), "where?", "")
    assert (empty.found, empty.answer, empty.start, empty.candidates) == (False, "", None, [])
    text = "the \ud83d hill " * 70
    for skim in (None, 128):
        answer = longconvert.answer(model, tiny.tokenizer(), "which \udc00 hill?", text, skim=skim)
        assert text[answer.start : answer.end] == answer.answer != ""


def test_evaluate_compares_with_truncation_chunks_and_retrieval(qa_model, tmp_path, cli):
    absent = {"id": "x", "question": "who?", "context": "hill", "answer": "absent"}
    rows = [*loosely_answered(tiny.qa_rows(4, words=300)), absent]
    flags = ["--data", tiny.write_lines(tmp_path / "data.jsonl", rows), "--baseline", qa_model.with_name("source")]
    report = cli("evaluate", "qa", qa_model, *flags, "--predictions", tmp_path / "out.json", "--json").json
    predictions = json.loads((tmp_path / "out.json").read_text())
    scores = [score(predictions[item["id"]], item["answers"])["f1"] for item in longconvert.read_qa(rows)]
    assert 5 < report["f1"] == pytest.approx(np.mean(scores))
    assert report["examples"] == sum(group["examples"] for group in report["by_position"]) == 5
    assert {name: baseline["examples"] for name, baseline in report["baseline"].items()} == {
        "truncated": 5,
        "chunks": 5,
        "retrieval": 5,
    }


@pytest.fixture(scope="module")
def source_task(rereading_model):
    return Task(TASKS["qa"], Checkpoint(rereading_model.with_name("source")), TASKS["qa"].options())


def test_chunks_and_retrieval_try_the_same_sizes(source_task):
    for asked, sizes in ((None, [320, 256]), (300, [300])):
        baselines = scorer_of(source_task).baselines(asked)
        for system in ("chunks", "retrieval"):
            assert [windowing.length for windowing in baselines[system]] == sizes


def test_retrieval_reads_the_three_chunks_that_match_best(source_task):
    text = "hill " * 1000 + "copper lantern " + "hill " * 1000
    (windowing,) = scorer_of(source_task).baselines(100)["retrieval"]
    predictor = predictor_of(source_task, windowing)
    windows = predictor.answerer(predictor.load("cpu")).retriever.windows(text, "which lantern?")
    assert len(windows) == 3
    assert any(window["first"] <= 1000 < window["first"] + window["size"] for window in windows)


def test_a_checkpoint_without_a_qa_head_is_refused(mlm_model):
    with pytest.raises(ValueError, match="no trained question-answering head"):
        longconvert.evaluate_qa(mlm_model, tiny.qa_rows(1))


def test_ask_gives_offsets_into_the_file_as_it_is(tmp_path, cli):
    model = tiny.checkpoint(tmp_path, "roberta", "QuestionAnswering")
    text = "\n".join(tiny.text(9, seed) for seed in range(30))
    file = tmp_path / "paper.txt"
    answers = []
    for saved in (text, text.replace("\n", "\r\n")):
        file.write_bytes(saved.encode("utf-8-sig"))
        first, _ = cli("ask", model, QUESTION, "why?", "--file", file, "--json").json["answers"]
        spans = [first, *first["candidates"]]
        assert all(saved[span["start"] : span["end"]] == span["answer"] != "" for span in spans)
        answers.append([(span["answer"].split(), span["score"]) for span in spans])
    assert answers[0] == answers[1]
    assert len(answers[0]) == 5


def test_a_stock_longformer_with_two_separators_answers():
    model = tiny.source("longformer", "QuestionAnswering", attention_window=8, sep_token_id=2, type_vocab_size=2)
    assert longconvert.answer(model, tiny.tokenizer(), "where?", "river hill").found
