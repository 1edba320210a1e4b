"""Data whose spans are all required, and its scores on cases worked out by hand from the official scripts."""

import json

import pytest
import tiny

import longconvert
from longconvert import qa_features, read_qa
from longconvert.checkpoints.checkpoint import Checkpoint
from longconvert.modeling.answering.decoding import AnswerSpan
from longconvert.tasks.answers.outcomes import outcome_of, summarize
from longconvert.tasks.answers.thresholds import accept, best_threshold
from longconvert.tasks.core.task import Task
from longconvert.tasks.table import TASKS

CONTRACT = "Between Acme Corp, Beta LLC and Gamma Inc. The law of Ontario governs. No party may assign it."
PARTIES = ["Acme Corp", "Beta LLC", "Gamma Inc"]


def marked(*texts):
    return [{"text": text, "answer_start": CONTRACT.index(text)} for text in texts]


def cuad(separate=False):
    qas = []
    for name, texts in {"Parties": PARTIES, "Governing Law": ["The law of Ontario governs."], "Insurance": []}.items():
        question = {"id": f"Deal__{name}", "question": f"What of {name}?", "is_impossible": not texts}
        if separate:
            parts = [marked(text) for text in texts] or [[]]
            qas += [question | {"id": f"Deal__{name}_{n}", "answers": part} for n, part in enumerate(parts)]
        else:
            qas.append(question | {"answers": marked(*texts)})
    return [{"title": "Deal", "paragraphs": [{"context": CONTRACT, "qas": qas}]}]


def outcomes_of(data, *ranked, min_score=0.5):
    """For each question, a dict from a span's text to its probability."""
    outcomes = []
    for example, scores in zip(data, ranked, strict=True):
        spans = [AnswerSpan(text, score, place, place + 1) for place, (text, score) in enumerate(scores.items())]
        outcomes.append(outcome_of(example, accept(spans, min_score), data.all_required))
    return outcomes


def test_one_of_three_required_spans_is_a_recall_of_one_third():
    rows = [{"question": "Who?", "context": CONTRACT, "answers": PARTIES}]
    metrics = summarize(outcomes_of(read_qa(rows, answers="all"), {"Acme Corp": 0.9}))
    assert [metrics[name] for name in ("exact_match", "precision", "recall", "f1")] == [0, 100, 100 / 3, 50]
    assert summarize(outcomes_of(read_qa(rows, answers="any"), {"Acme Corp": 0.9}))["f1"] == 100


def test_cuad_is_scored_as_its_script_does():
    parties = {"Between Acme Corp, and so on": 0.905, "beta llc.": 0.805, "Beta": 0.705, "Gamma Inc": 0.205}
    law = {"Between us The law of Ontario governs. and no other at all": 0.605, "law of Ontario": 0.405}
    outcomes = outcomes_of(read_qa(cuad()), parties, law, {"assign it": 0.305})
    metrics = summarize(outcomes)
    # Holding the gold text is enough for the parties alone, and a second match of one gold span counts for nothing.
    assert (metrics["precision"], metrics["recall"]) == pytest.approx((200 / 3, 50))
    # Recall rises to 1/4 and 2/4 at a precision of 1, to 3/4 at 3/4, and to 1 at 4/6; the curve falls before each.
    assert metrics["aupr"] == pytest.approx(100 * (1 / 2 + 3 / 4 / 4 + 4 / 6 / 4))
    assert metrics["precision_at_80_recall"] == pytest.approx(400 / 6)
    assert [(row["question"], row["recall"]) for row in metrics["by_question"]] == [
        ("Parties", pytest.approx(200 / 3)),
        ("Governing Law", 0),
        ("Insurance", 0),
    ]
    assert 0 < best_threshold(outcomes) < 0.205  # An F1 of 80, against 75 above 0.305.


def test_a_recall_that_is_never_reached_has_no_precision():
    outcomes = outcomes_of(read_qa(cuad()), {"Acme Corp": 0.505, "Ontario": 0.305}, {}, {})
    metrics = summarize(outcomes)
    assert (metrics["aupr"], metrics["precision_at_80_recall"]) == (25, 0)
    assert 0.31 <= best_threshold(outcomes) <= 0.5


def test_a_model_that_never_answers_scores_nothing_on_the_answerable_questions():
    rows = [{"question": f"{n}?", "context": CONTRACT, "answers": [] if n else ["Ontario"]} for n in range(4)]
    metrics = summarize(outcomes_of(read_qa(rows), {}, {}, {}, {}))
    assert (metrics["f1"], metrics["answerable_f1"]) == (75, 0)


def test_the_repeats_of_a_question_are_one_question():
    whole = read_qa(cuad())
    assert list(read_qa(cuad(separate=True))) == list(whole)
    assert (whole.answers, list(whole.questions["name"])) == ("all", ["Parties", "Governing Law", "Insurance"])
    one_row_each = [{"question": "Who?", "context": CONTRACT, "answer": text} for text in PARTIES]
    for data in (read_qa(cuad(separate=True)), read_qa(one_row_each, answers="all")):
        feature = qa_features(data, tiny.tokenizer(), max_length=200, training=True)[0]
        assert len(feature["start_positions"]) == len(feature["end_positions"]) == 3


@pytest.mark.parametrize(
    "rows",
    [
        [{"question": "Who?", "context": CONTRACT, "answers": PARTIES}],
        [{"question": "Who?", "context": CONTRACT, "answer": text} for text in PARTIES],
        [{"paragraphs": [{"context": CONTRACT, "qas": [{"question": "Who?", "answers": marked(*PARTIES[:2])}]}]}],
    ],
)
def test_answers_that_stand_apart_need_the_flag(rows):
    with pytest.raises(ValueError, match=r"'Who\?' with 'Acme Corp', 'Beta LLC'.*--answers all"):
        read_qa(rows)
    assert [read_qa(rows, answers=meaning).all_required for meaning in ("any", "all")] == [False, True]
    assert len(read_qa(rows, labelled=False))


@pytest.mark.parametrize(
    "texts", [["Ontario", "law of Ontario"], ["Ontario", "Ontario", "Gamma Inc"], ["Ontario", "ON"]]
)
def test_annotators_who_mostly_agree_give_alternatives(texts):
    assert not read_qa([{"question": "Which law?", "context": CONTRACT, "answers": texts}]).all_required


@pytest.mark.parametrize(
    ("answer", "offset", "verdict"),
    [
        ("yes", None, "yes"),
        ("No.", -1, "no"),
        (True, None, "yes"),
        ("FALSE", 0, "no"),
        ("No", CONTRACT.index("No"), ""),
    ],
)
def test_yes_and_no_in_a_flat_table_are_no_words_of_the_text(answer, offset, verdict):
    data = read_qa([{"question": "May it?", "passage": CONTRACT, "answer": answer, "answer_start": offset}])
    assert (data[0]["verdict"], data[0]["answers"], bool(data[0]["spans"])) == (verdict, [verdict or "No"], not verdict)
    assert not data.notes


@pytest.mark.parametrize("facts", [[["Hull", 1]], {"title": ["Hull"], "sent_id": [1]}])
def test_hotpotqa_trains_on_the_supporting_facts(facts):
    context = [["York", ["Ann left."]], ["Hull", ["Ann came.", " Ann won."]]]
    (item,) = read_qa([{"question": "Who won?", "answer": "Ann", "context": context, "supporting_facts": facts}])
    assert [item["context"][start:] for start, _ in item["spans"]] == ["Ann won."]


def qasper():
    def answer(spans=(), free="", yes_no=None, unanswerable=False, evidence=()):
        fields = {"extractive_spans": list(spans), "free_form_answer": free, "yes_no": yes_no}
        return {"answer": fields | {"unanswerable": unanswerable, "evidence": list(evidence)}}

    annotations = {
        "spans": [answer(["copper", "silver"], evidence=["We use copper and silver."]), answer(["hill"])],
        "free": [answer(free="a river of stone")],
        "yes": [answer(yes_no=True)],
        "none": [answer(unanswerable=True)],
        "split": [answer(unanswerable=True), answer(["hill"])],
    }
    qas = [{"question_id": key, "question": f"{key}?", "answers": given} for key, given in annotations.items()]
    sections = [{"section_name": "Method", "paragraphs": ["We use copper and silver."]}]
    return {"1912.1": {"title": "On copper", "abstract": "A hill.", "full_text": sections, "qas": qas}}


def multispanqa():
    words = ["copper", "bridge", "silver", "lantern", "in", "hill"]
    tags = {"two": "BIBIOO", "loose": "OIOOOB", "none": "OOOOOO"}
    records = [{"id": key, "question": ["which", "?"], "context": words, "label": [*tags[key]]} for key in tags]
    return {"version": "1.0", "data": records}


def saved(folder, value):
    (folder / "data.json").write_text(json.dumps(value))
    return folder / "data.json"


def test_qasper_is_scored_on_every_question_and_trained_on_its_evidence(tmp_path):
    data = read_qa(saved(tmp_path, qasper()))
    assert [data[0]["context"][start - 4 : end] for start, end in data[0]["spans"]] == ["use copper", "and silver"]
    outcomes = outcomes_of(data, {"silver": 0.9, "copper and": 0.8}, {"stone": 0.9}, {"yes": 0.9}, {"hill": 0.9}, {})
    assert [outcome.details["f1"] for outcome in outcomes] == pytest.approx([80, 50, 100, 0, 100])
    assert summarize(outcomes)["f1"] == pytest.approx(66)
    assert set(qa_features(data, tiny.tokenizer(), max_length=99, training=True)["question"]) == {0, 2, 3, 4}


def test_multispanqa_is_scored_as_its_script_does(tmp_path):
    data = read_qa(saved(tmp_path, multispanqa()))
    assert list(data.questions["answers"]) == [["copper bridge", "silver lantern"], ["bridge", "hill"], []]
    assert (data[0]["question"], data[0]["spans"]) == ("which ?", [[0, 13], [14, 28]])
    metrics = summarize(outcomes_of(data, {"Copper bridge.": 0.9, "lantern": 0.8}, {}, {}))
    # No answer counts as one span: 2 are right of 4 given and 5 required. By overlap, 3 of 4 and 2.5 of 5.
    assert (metrics["precision"], metrics["recall"], metrics["overlap_f1"]) == pytest.approx((50, 40, 60))


def test_mrqa_is_read_from_its_files_and_from_the_hub(tmp_path):
    question = {"id": "other", "qid": "q", "question": "Which?", "answers": ["hill", "the mount"]}
    detected = {"detected_answers": [{"text": "hill", "char_spans": [[9, 12]]}]}
    lines = [{"header": {"dataset": "SQuAD"}}, {"context": "hill and hill", "qas": [question | detected]}]
    on_hub = {"detected_answers": {"text": ["hill"], "char_spans": [{"start": [9], "end": [12]}]}}
    for source in (tiny.write_lines(tmp_path / "dev.jsonl", lines), [question | on_hub | {"context": "hill and hill"}]):
        (item,) = read_qa(source)
        assert (item["id"], item["answers"], item["spans"]) == ("q", ["hill", "the mount"], [[9, 13]])


@pytest.mark.parametrize("layout", ["cuad", "qasper", "multispanqa"])
def test_predictions_are_what_the_official_script_reads(layout, qa_model, tmp_path):
    data = saved(tmp_path, {"cuad": {"data": cuad()}, "qasper": qasper(), "multispanqa": multispanqa()}[layout])
    longconvert.evaluate_qa(qa_model, data, predictions=tmp_path / "scored.json")
    records = longconvert.predict(qa_model, data, predictions=tmp_path / "answered.json").records
    written = (tmp_path / "scored.json").read_text()
    assert written == (tmp_path / "answered.json").read_text()
    assert [record["id"] for record in records] == list(read_qa(data).questions["id"])
    if layout == "qasper":
        assert [json.loads(line) for line in written.splitlines()] == [
            {"question_id": record["id"], "predicted_answer": record["answer"], "predicted_evidence": []}
            for record in records
        ]
    elif layout == "multispanqa":
        assert json.loads(written) == {record["id"]: [record["answer"]] for record in records}
    else:
        best, *rejected = json.loads(written)["Deal__Parties"]
        assert best == {"text": records[0]["answer"], "probability": records[0]["score"]}
        assert (records[0]["name"], len(rejected) > 1) == ("Parties", True)


def asked(qa_model, file, content):
    file.write_bytes(content.encode())
    task = Task(TASKS["qa"], Checkpoint(qa_model), TASKS["qa"].options(questions_file=file))
    return task.questions, task.question_names


@pytest.mark.parametrize("inside", ["\f", "\v", "\u2028"])
def test_only_a_line_end_ends_a_question(inside, qa_model, tmp_path):
    assert asked(qa_model, tmp_path / "q.txt", f"Who{inside}pays?\r\n\r\nWhen?\r") == (
        [f"Who{inside}pays?", "When?"],
        {},
    )


def test_a_csv_file_without_a_header_has_a_question_on_each_line(qa_model, tmp_path):
    assert asked(qa_model, tmp_path / "q.csv", "Which law, if any?\nWhen?\n") == (["Which law, if any?", "When?"], {})


def test_a_table_gives_questions_their_names(qa_model, tmp_path):
    table = "\ufeffName;Question\r\nLaw;Which law, if any?\r\n;When?\r\n"
    assert asked(qa_model, tmp_path / "q.csv", table) == (
        ["Which law, if any?", "When?"],
        {"Which law, if any?": "Law"},
    )
    with pytest.raises(ValueError, match="has the name 'Law' too"):
        asked(qa_model, tmp_path / "q.csv", "name,question\nLaw,Which?\nLaw,When?\n")
    for table in ("Law,Which?\nDate,When?\n", "Topic,Wording\nLaw,Which law?\n"):
        with pytest.raises(ValueError, match="no `question` column"):
            asked(qa_model, tmp_path / "q.csv", table)
