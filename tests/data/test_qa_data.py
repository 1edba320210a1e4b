"""The layouts of QA data, and where its answers stand."""

import json

import pytest
import tiny
from samples import CONTEXT, ROWS, counts, essentials, squad, write

from longconvert import read_qa
from longconvert.tasks.answers.official_scores import score
from longconvert.tasks.answers.reading import holds_questions


def test_what_is_mended_or_left_out_is_counted():
    row = {"id": 7, "question": "Which?", "context": CONTEXT, "answer": "café"}
    rows = [row | {"answer_start": 50}, row, row | {"id": 8, "answer": "Bern"}, row | {"id": 9, "question": " "}]
    data = read_qa(rows)
    assert [item["spans"] for item in data] == [[[52, 56]], [[4, 8], [52, 56]], []]
    kinds = ("offsets_mended", "repeated_ids_renamed", "answers_not_in_context", "empty_questions_left_out")
    assert {kind: entry["count"] for kind, entry in data.notes.items()} == dict.fromkeys(kinds, 1)
    assert "Bern" in data.notes["answers_not_in_context"]["example"]


def test_paragraphs_are_joined_up_to_a_length(tmp_path):
    (tmp_path / "squad.json").write_text(json.dumps(squad(tiny.qa_rows(12))))
    tokenizer = tiny.tokenizer("bpe")
    data = read_qa(tmp_path / "squad.json", join_paragraphs=400, tokenizer=tokenizer)
    assert 1 < len(data.documents) < 6
    assert max(map(len, tokenizer(list(data.documents["context"]), add_special_tokens=False).input_ids)) <= 400
    assert [item["context"][slice(*item["spans"][0])] for item in data] == [f"copper {i}" for i in range(12)]
    assert not data.notes


def test_a_split_shares_no_document():
    training, held_out = read_qa(tiny.qa_rows(20) * 2).split()
    assert (len(training), len(held_out)) == (36, 4)
    assert not {item["context"] for item in training} & {item["context"] for item in held_out}
    assert read_qa(ROWS).split()[1] is None


def test_triviaqa_hotpotqa_and_wikihop(tmp_path):
    (tmp_path / "evidence/wikipedia").mkdir(parents=True)
    (tmp_path / "qa").mkdir()
    (tmp_path / "evidence/wikipedia/York.txt").write_text("Yorkshire holds YORK, once Eboracum.")
    trivia = {"Question": "Where?", "QuestionId": "t", "Answer": {"Value": "York", "Aliases": ["Eboracum", "Jorvik"]}}
    path = tmp_path / "qa/dev.json"
    path.write_text(json.dumps({"Data": [trivia | {"EntityPages": [{"Filename": "York.txt"}]}]}))
    assert read_qa(path)[0]["spans"] == [[16, 20], [27, 35]]
    path.write_text(json.dumps({"Data": [trivia | {"EntityPages": [{"Filename": "Hull.txt"}]}]}))
    with pytest.raises(FileNotFoundError, match=r"Hull\.txt"):
        read_qa(path)

    hotpot = {"_id": "h", "question": "Is it?", "answer": "no", "context": [["York", ["It is no", " village."]]]}
    hub_hotpot = hotpot | {"context": {"title": ["York"], "sentences": [["It is no", " village."]]}}
    for record in (hotpot, hub_hotpot):
        assert essentials(read_qa([record])) == [("h", "Is it?", "York. It is no village.", ["no"], [])]
    hop = read_qa([{"query": "located_in york", "answer": "uk", "candidates": ["uk", "us"], "supports": ["The UK."]}])[
        0
    ]
    assert (hop["question"], hop["candidates"], len(hop["spans"])) == ("located in york", ["uk", "us"], 2)


@pytest.mark.parametrize(
    ("name", "count", "located"),
    [
        ("covidqa/covidqa.json", 1016, 1016),
        ("hotpotqa/hotpot_dev_distractor_v1_100.json", 103, 91),
        ("wikihop/qangaroo.json", 2, 2),
        ("triviaqa/qa/web-dev.json", 5, 5),
    ],
)
def test_real_data_sets(data, name, count, located):
    read = read_qa(data / name)
    assert len(read) == count
    assert sum(map(bool, read.questions["spans"])) >= located


@pytest.mark.parametrize(
    ("answer", "offset", "context", "spans"),
    [
        ("NA", None, "Nothing in the national park", []),
        ("na", 0, "Nothing in the national park", []),
        ("-", None, "A well-known park - in Bern", []),
        ("19", None, "In 1999", []),
        ("кот", None, "который час", []),
        ("भार", None, "भारत की राजधानी", []),
        ("park", None, "parking by the Park.", [[15, 19]]),
        ("东京", None, "首都是东京市", [[3, 5]]),
        ("서울", None, "수도는 서울이다", [[4, 6]]),
        ("nation", 15, "Nothing in the national park", [[15, 21]]),
        ("nation", 14, "Nothing in the national park", [[15, 21]]),
    ],
)
def test_spans_respect_the_edges_of_words(answer, offset, context, spans):
    data = read_qa([{"question": "Which?", "context": context, "answer": answer, "answer_start": offset}])
    assert data[0]["spans"] == spans
    assert ("answers_not_in_context" in data.notes) == (not spans)


@pytest.mark.parametrize(
    ("typed", "context", "answer"),
    [
        ("1.50", "It is 1.50 m, not 1.5", "1.50"),
        ("[2.0]", "Version 2.0", "2.0"),
        ("1e3", "About 1e3 of them", "1e3"),
        ("1999.0", "In 1999", "1999"),
        ('"[1.50]"', "It is 1.50 m", "1.50"),
    ],
)
def test_a_number_in_json_is_as_typed(typed, context, answer, tmp_path):
    (tmp_path / "data.json").write_text(f'{{"question": "Which?", "context": "{context}", "answer": {typed}}}')
    item = read_qa(tmp_path / "data.json")[0]
    assert item["answers"] == [context[slice(*item["spans"][0])]] == [answer]


def test_two_columns_that_could_hold_the_context(tmp_path):
    (tmp_path / "data.csv").write_text("question,document,text,answer\nWhich?,r.pdf,It is red,red\n")
    with pytest.raises(ValueError, match=r"`document` and `text`.*--text-column"):
        read_qa(tmp_path / "data.csv")
    assert read_qa(tmp_path / "data.csv", text_column="Text")[0]["context"] == "It is red"
    assert read_qa([{"question": "a", "document": "r.pdf", "context": "red", "answer": "red"}])[0]["context"] == "red"


def trivia(value, *pages):
    entity_pages = {"filename": ["page.txt"] * len(pages), "wiki_context": list(pages)}
    return {"question": "Who?", "answer": {"value": value, "aliases": []}, "entity_pages": entity_pages}


def test_empty_pages_of_triviaqa_are_passed_over():
    data = read_qa([trivia("Spider-Man", "", "It is Spider-Man."), trivia("Hull", "")])
    assert [item["context"] for item in data] == ["It is Spider-Man."]
    assert counts(data.notes) == {"empty_pages_left_out": 2, "questions_without_a_context_left_out": 1}


@pytest.mark.parametrize(
    "record",
    [
        ROWS[0] | {"answers": {"text": [], "answer_start": []}},
        trivia("<unk>", "A page."),
        {"question": "Is it?", "answer": None, "context": [["York", ["It is."]]]},
    ],
)
def test_a_test_split_without_answers_is_refused(record):
    with pytest.raises(ValueError, match=r"no labels.*--split"):
        read_qa([record])
    assert [item["answers"] for item in read_qa([record], labelled=False)] == [[]]


@pytest.mark.parametrize(
    ("record", "scorer"),
    [
        ({"id": "q", "question": "Who?", "context": "Ann"}, "squad"),
        ({"paragraphs": [{"context": "Ann", "qas": [{"id": "q", "question": "Who?"}]}]}, "squad"),
        ({"_id": "q", "question": "Who?", "context": [["York", ["Ann"]]]}, "hotpotqa"),
        ({"id": "q", "query": "Who?", "candidates": ["Ann"], "supports": ["Ann"]}, "wikihop"),
        ({"id": "q", "question": {"text": "Who?"}, "document": {"tokens": {"token": ["Ann"]}}}, "squad"),
        ({"full_text": [{"paragraphs": ["Ann"]}], "qas": [{"question_id": "q", "question": "Who?"}]}, "qasper"),
    ],
)
def test_every_layout_is_read_without_answers(record, scorer, tmp_path):
    path = write(tmp_path, {"test.json": json.dumps([record])}) / "test.json"
    (item,) = read_qa(path, labelled=False)
    assert (item["id"], item["question"], item["answers"], item["scorer"]) == ("q", "Who?", [], scorer)
    assert item["context"].endswith("Ann")
    assert holds_questions(path)


def test_documents_hold_no_questions(tmp_path):
    write(tmp_path, {"a.csv": "id,text\n1,Ann\n", "b.txt": "question,context\nWho?,Ann\n"})
    assert not any(map(holds_questions, tmp_path.iterdir()))


@pytest.mark.parametrize(("blank", "blanks", "kept"), [("", 1, 11), (None, 2, 10), (" ", 4, 12)])
def test_a_rare_blank_answer_is_left_out(blank, blanks, kept):
    rows = [{"question": "Who?", "context": "Ann", "answer": blank if row < blanks else "Ann"} for row in range(12)]
    data = read_qa(rows)
    assert (len(data), data.has_unanswerable) == (kept, kept == 12)
    assert list(counts(data.notes).values()) == [blanks]
    assert read_qa([row | {"is_impossible": row["answer"] != "Ann"} for row in rows]).has_unanswerable


def test_triviaqa_as_it_unpacks(tmp_path):
    question = {"Question": "Where?", "QuestionId": "t", "EntityPages": [{"Filename": "York.txt"}]}
    answered = question | {"Answer": {"Value": "York"}}
    files = {
        "qa/wikipedia-dev.json": [answered],
        "qa/wikipedia-test-without-answers.json": [question],
        "qa/web-dev.json": [answered | {"SearchResults": [{"Filename": "1/1_2.txt"}]}],
        "qa/verified-web-dev.json": [answered | {"SearchResults": [{"Filename": "1/1_2.txt"}]}],
    }
    write(tmp_path, {name: json.dumps({"Data": records}) for name, records in files.items()})
    write(tmp_path, {"evidence/wikipedia/York.txt": "York.", "evidence/web/1/1_2.txt": "In York.", "README": "About"})
    for folder in (tmp_path, tmp_path / "qa"):
        with pytest.raises(ValueError, match="web and wikipedia; choose one with --subset"):
            read_qa(folder, split="dev")
        web = read_qa(folder, split="dev", subset="web")
        assert [(item["id"], item["context"]) for item in web] == [
            ("t--York.txt", "York."),
            ("t--1/1_2.txt", "In York."),
        ]
    assert [item["id"] for item in read_qa(tmp_path, split="test", subset="wikipedia", labelled=False)] == ["t"]
    (tmp_path / "qa/both.json").write_text(json.dumps(files["qa/web-dev.json"] + [answered]))
    with pytest.raises(ValueError, match="Web and Wikipedia are mixed"):
        read_qa(tmp_path / "qa/both.json")


def test_each_data_set_names_its_scorer():
    hotpot = {"question": "Is it?", "answer": "yes", "context": [["York", ["It is."]]]}
    data = read_qa([ROWS[0], trivia("York", "York"), hotpot])
    assert [item["scorer"] for item in data] == ["squad", "triviaqa", "hotpotqa"]


@pytest.mark.parametrize(
    ("scorer", "prediction", "answers", "expected"),
    [
        ("squad", "Spider Man", ["Spider-Man"], (0, 0)),
        ("triviaqa", "Spider Man", ["Spider-Man"], (100, 100)),
        ("triviaqa", "o\u2019neill_jr", ["x", "O'Neill, Jr."], (100, 100)),
        ("triviaqa", "man", ["Spider-Man"], (0, 200 / 3)),
        ("triviaqa", "the", ["The The"], (100, 0)),
        ("squad", "yes no", ["yes"], (0, 200 / 3)),
        ("hotpotqa", "yes no", ["yes"], (0, 0)),
        ("hotpotqa", "no", ["No Doubt"], (0, 0)),
        ("hotpotqa", "Yes.", ["yes"], (100, 100)),
        ("hotpotqa", "New York", ["York"], (0, 200 / 3)),
    ],
)
def test_scores_are_the_official_scripts(scorer, prediction, answers, expected):
    assert tuple(score(prediction, answers, scorer).values()) == pytest.approx(expected)


def test_natural_questions():
    words = ["<P>", "Bern", "is", "<B>", "the", "capital", "</B>", ".", "</P>"]

    def record(long, starts, ends):
        return {
            "id": f"{long} {starts}",
            "document": {"title": "Bern", "tokens": {"token": words, "is_html": ["<" in word for word in words]}},
            "question": {"text": "what is bern", "tokens": ["what", "is", "bern"]},
            "annotations": {
                "long_answer": [{"start_token": long}],
                "short_answers": [{"start_token": starts, "end_token": ends}],
                "yes_no_answer": [-1],
            },
        }

    data = read_qa([record(0, [4], [6]), record(0, [], []), record(-1, [], [])])
    assert [item[1:] for item in essentials(data)] == [
        ("what is bern", "Bern is the capital .", ["the capital"], [[8, 19]]),
        ("what is bern", "Bern is the capital .", [], []),
    ]
    assert counts(data.notes) == {"questions_without_an_extractive_answer_left_out": 1}


def test_qasper():
    def answers(*spans, unanswerable=False):
        answer = {"unanswerable": unanswerable, "extractive_spans": list(spans), "yes_no": None if spans else False}
        return {"answer": [answer], "worker_id": ["w"]}

    paper = {
        "title": "Hills",
        "abstract": "We climb.",
        "full_text": {"section_name": ["Method"], "paragraphs": [["On foot.", "By day."]]},
        "qas": {
            "question": ["How?", "Is it hard?", "Why?"],
            "question_id": ["a", "b", "c"],
            "answers": [answers("On foot"), answers(), answers(unanswerable=True)],
        },
    }
    data = read_qa([paper])
    text = "Hills\n\nWe climb.\n\nMethod\n\nOn foot.\n\nBy day."
    assert essentials(data) == [
        ("a", "How?", text, ["On foot"], [[26, 33]]),
        ("b", "Is it hard?", text, ["No"], []),
        ("c", "Why?", text, [], []),
    ]
    assert list(data.questions["verdict"]) == ["", "no", ""]
