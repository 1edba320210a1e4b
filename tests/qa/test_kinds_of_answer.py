"""Several spans, yes and no, and no answer: from the labels, through training, to every route."""

import json
import random
from types import SimpleNamespace

import lxml.html
import numpy as np
import pytest
import tiny
import torch
import transformers
from examples import NO_DROPOUT, QUICK, THOROUGH, filler

import longconvert
from longconvert import qa_features, qa_metrics, read_qa
from longconvert.modeling.answering.pipeline import LongQuestionAnsweringPipeline
from longconvert.modeling.heads import span_loss

NAMES = ["copper", "silver", "forest", "castle", "meadow", "bridge"]
WHO = "which engine?"
WHETHER = "is winter?"


def document(seed, words=60):
    """Longer than the source reads. Two to four names or none, and words that say yes or no."""
    chance = random.Random(seed)
    parts = filler(chance, words).split()
    names = chance.sample(NAMES, (0, 2, 3, 4)[seed % 4])
    is_winter = chance.random() < 0.5
    planted = [*names, *["candle" if is_winter else "garden"] * (words // 5)]
    for place, word in zip(chance.sample(range(words), len(planted)), planted, strict=True):
        parts[place] = word
    return " ".join(parts), sorted(names), "yes" if is_winter else "no"


def rows_of(seeds):
    rows = []
    for text, names, verdict in map(document, seeds):
        rows.append({"question": WHO, "context": text, "answers": names})
        rows.append({"question": WHETHER, "context": text, "answers": [verdict]})
    return rows


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    model = tiny.checkpoint(folder, "bert", "QuestionAnswering", NO_DROPOUT | {"initializer_range": 0.15})
    (folder / "names.csv").write_text(f"name,question\nEngines,{WHO}\n")
    options = {"answers": "all", "eval_data": rows_of(range(200, 208)), "questions_file": folder / "names.csv"}
    report = longconvert.train_qa(
        model, folder / "tuned", rows_of(range(120)), **THOROUGH | {"max_steps": 80, "learning_rate": 1e-2}, **options
    )
    return SimpleNamespace(folder=folder / "tuned", report=report, questions=folder / "names.csv")


def spans(record):
    return [(span["answer"], span["start"], pytest.approx(span["score"], abs=1e-3)) for span in record["answers"]]


def test_a_model_lists_every_name_says_yes_and_no_and_abstains_by_every_route(tuned, tmp_path, python):
    documents = [document(seed) for seed in range(300, 306)]
    assert {verdict for *_, verdict in documents} == {"yes", "no"}
    files = [tmp_path / f"{number}.txt" for number in range(len(documents))]
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tuned.folder)
    expected = []
    for file, (text, names, verdict) in zip(files, documents, strict=True):
        file.write_text(text)
        who, whether = (longconvert.answer(model, tiny.tokenizer(), question, text) for question in (WHO, WHETHER))
        assert (sorted(span["answer"] for span in who.answers), who.found) == (names, bool(names))
        assert all(text[span["start"] : span["end"]] == span["answer"] for span in who.answers)
        assert (whether.answer, whether.start, len(whether.answers)) == (verdict, None, 1)
        expected += [spans(who), spans(whether)]

    assert list(map(spans, longconvert.predict(tuned.folder, files, questions=[WHO, WHETHER]).records)) == expected
    assert list(map(spans, longconvert.ask(tuned.folder, [WHO, WHETHER], files[3]).answers)) == expected[6:8]
    longconvert.evaluate_qa(tuned.folder, rows_of(range(300, 306)), answers="all", output=tmp_path / "scored.jsonl")
    assert [spans(json.loads(line)) for line in (tmp_path / "scored.jsonl").read_text().splitlines()] == expected

    examples = [{"question": question, "context": text} for text, *_ in documents for question in (WHO, WHETHER)]
    snippet = tiny.snippet(tuned.folder).replace("'tuned'", repr(str(tuned.folder)))
    printed = python(snippet + "import json; print(json.dumps(answer(json.loads(sys.argv[1]))))", json.dumps(examples))
    assert list(map(spans, json.loads(printed.stdout.splitlines()[-1]))) == expected


def test_windows_and_skimming_change_no_kind_of_answer(tuned):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tuned.folder)
    text, names, _ = document(303, words=400)
    found = longconvert.answer(model, tiny.tokenizer(), WHO, text, max_length=68).answers
    assert sorted(span["answer"] for span in found) == names
    for word, verdict in (("candle", "yes"), ("garden", "no")):
        text = ". ".join([f"{word} {filler(random.Random(0), 4)} " * 3 + "winter"] * 20)
        assert longconvert.answer(model, tiny.tokenizer(), WHETHER, text, skim=128).answer == verdict
    with pytest.raises(ValueError, match="Rereading chooses one span"):
        longconvert.answer(model, tiny.tokenizer(), WHO, text, reread=3)


def test_the_checkpoint_keeps_its_threshold_and_the_user_overrules_it(tuned):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tuned.folder)
    saved = model.config.longconvert
    assert (saved["format_version"], saved["answers"], saved["knows_yes_no"]) == (4, "all", True)
    assert 0.01 < saved["min_score"] < 0.99
    text, names, _ = document(302)
    pipeline = LongQuestionAnsweringPipeline(model, tiny.tokenizer())
    assert len(pipeline(question=WHO, context=text)["answers"]) == len(names)
    assert len(pipeline(question=WHO, context=text, min_score=0)["answers"]) > len(names)
    assert not longconvert.answer(model, tiny.tokenizer(), WHO, text, min_score=1).found
    assert len(longconvert.answer(model, tiny.tokenizer(), WHO, text, min_score=1, allow_no_answer=False).answers) == 1


def test_training_and_the_card_show_the_answerable_questions_and_each_named_one(tuned):
    metrics = tuned.report.metrics
    assert (metrics["recall"], metrics["answerable_f1"]) == (100, 100)
    (engines,) = metrics["by_question"]
    assert (engines["question"], engines["examples"], engines["answerable"], engines["f1"]) == ("Engines", 8, 6, 100)
    card = (tuned.folder / "README.md").read_text()
    assert "| `Engines` | 8 | 6 | 100.0 |" in card
    assert "| `answerable_f1` | 100.0 |" in card


def test_a_report_heads_a_column_with_the_name_and_links_every_span(tuned, tmp_path):
    text, names, _ = document(303)
    (tmp_path / "a.txt").write_text(text)
    options = {"questions": [WHETHER], "questions_file": tuned.questions, "output": tmp_path / "out.csv"}
    longconvert.predict(tuned.folder, tmp_path / "a.txt", **options)
    longconvert.predict(tuned.folder, tmp_path / "a.txt", report=tmp_path / "review.html", resume=True, **options)
    page = lxml.html.parse(tmp_path / "review.html").getroot()
    headings, (_, whether, who) = page.get_element_by_id("grid").iter("tr")
    assert [heading.text for heading in headings] == ["document", WHETHER, "Engines"]
    marks = {link.text: page.get_element_by_id(link.get("href")[1:]).getnext().text for link in who.iter("a")}
    assert marks == {name: name for name in names}
    assert page.get_element_by_id(next(whether.iter("a")).get("href")[1:]).tag == "tr"


def test_an_export_is_decoded_as_its_model(tuned, tmp_path):
    longconvert.export(tuned.folder, tmp_path / "stock", to="transformers")
    text, names, verdict = document(302)
    (tmp_path / "a.txt").write_text(text)
    who, whether = longconvert.ask(tmp_path / "stock", [WHO, WHETHER], tmp_path / "a.txt").answers
    assert (sorted(span["answer"] for span in who.answers), whether.answer) == (names, verdict)


def test_ask_prints_every_answer(tuned, tmp_path, cli):
    text, names, _ = document(302)
    (tmp_path / "a.txt").write_text(text)
    accepted, _ = cli("ask", tuned.folder, WHO, "--file", tmp_path / "a.txt").out.split("Runners-up:")
    assert all(f"  {name}  [" in accepted for name in names)


def test_each_required_span_has_to_be_found_and_none_competes_with_another():
    def loss(*logits):
        real = torch.ones(1, 5).bool()
        return float(span_loss(torch.tensor([logits]), torch.tensor([[2, 3, -100]]), real, torch.tensor([True])))

    assert loss(0, -9, 9, 9, -9) < 0.01
    assert loss(0, -9, 9, 20, -9) < 0.01
    assert loss(0, -9, 9, -9, -9) == loss(0, -9, -9, 9, -9) > 8
    assert loss(0, 5, 20, 20, -9) > 4  # A wrong span that beats "no answer" would be accepted.


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_a_loop_of_ones_own_teaches_the_kinds_of_its_data(family):
    model = tiny.convert(tiny.source(family, "QuestionAnswering"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    losses = []
    for answers, expected in (("all", "all"), ("any", None)):
        features = qa_features(read_qa(rows_of([3]), answers=answers), tiny.tokenizer(), max_length=99, training=True)
        loss = model.train()(**longconvert.QACollator(tiny.tokenizer())(list(features))).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        saved = model.eval().config.longconvert
        assert (saved.get("answers"), saved["knows_yes_no"]) == (expected, True)
    assert losses[0] > 2 * losses[1]  # Four names have to be found, and then any one of them.


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
@pytest.mark.parametrize("answers", ["all", "any"])
def test_logits_that_point_at_the_labels_give_the_answers_back(answers, kind):
    """The spans are neighbours, so a start could be paired with the wrong end, and windows cut through some."""
    text = "hill " * 40 + "copper bridge silver lantern castle " + "stone " * 90 + "harbour market"
    gold = ["copper bridge", "silver lantern", "castle", "harbour market"]
    rows = [{"question": "which?", "context": text, "answers": gold}]
    rows += [{"question": f"is {answer}?", "context": text, "answers": answer} for answer in ("yes", "no", [])]
    data = read_qa(rows, answers=answers)
    tokenizer = tiny.tokenizer(kind)
    features = qa_features(data, tokenizer, max_length=49)
    logits = np.full((2, len(features), 49), -20, dtype=np.float32)
    logits[:, :, 0] = 0
    for side, name in zip(logits, ("start_positions", "end_positions"), strict=True):
        for row, positions in zip(side, features[name], strict=True):
            row[positions] = 20 - np.array(positions) / 100
    scores = qa_metrics(data, features, tokenizer, max_answer_tokens=256 if answers == "all" else 2)(
        SimpleNamespace(predictions=logits)
    )
    assert (scores["exact_match"], scores["f1"]) == (100, 100)


def test_yes_is_taught_in_the_windows_that_hold_its_evidence():
    context = [["hill", ["stone " * 100]], ["river", ["cloud " * 60, "candle candle."]]]
    record = {"question": "is it?", "answer": "yes", "context": context, "supporting_facts": [["river", 1]]}
    tokenizer = tiny.tokenizer()
    for feature in qa_features(read_qa([record]), tokenizer, max_length=64, training=True):
        has_evidence = tokenizer.convert_tokens_to_ids("candle") in feature["input_ids"]
        assert (feature["start_positions"], feature["end_positions"]) == ([int(has_evidence)], [0])


@pytest.mark.parametrize("answer", [[], ["copper"]])
def test_the_share_of_empty_windows_applies_to_unanswerable_questions_too(answer):
    rows = [
        {"question": "which?", "context": "hill " * 6000 + "copper", "answers": answer, "is_impossible": not answer}
    ]
    counts = [
        len(qa_features(read_qa(rows), tiny.tokenizer(), max_length=32, training=True, empty_windows=share))
        for share in (1, 0.1)
    ]
    assert 0.05 < counts[1] / counts[0] < 0.15


def test_a_short_run_prints_its_windows_and_its_card_gives_their_length(qa_model, tmp_path, cli):
    rows = [{"question": "which?", "context": "copper " + "hill " * 70, "answers": answer} for answer in ("copper", [])]
    flags = ["--max-length", 48, "--max-steps", 1, "--eval-strategy", "no"]
    run = cli("train", "qa", qa_model, tmp_path / "out", "--data", tiny.write_lines(tmp_path / "a.jsonl", rows), *flags)
    assert "1 windows that hold an answer, and 5 that hold none" in run.err
    assert "Its training inputs had at most 48 tokens." in (tmp_path / "out/README.md").read_text()


def test_an_unconverted_model_learns_the_same_kinds_and_keeps_them_when_converted(qa_model, tmp_path):
    source = qa_model.with_name("source")
    longconvert.train_qa(source, tmp_path / "short", rows_of(range(2)), answers="all", eval_data=rows_of([5]), **QUICK)
    longconvert.convert(tmp_path / "short", tmp_path / "long", max_length=128, window=16)
    answers = []
    for name in ("short", "long"):
        model = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / name)
        answers.append(spans(longconvert.answer(model, tiny.tokenizer(), WHO, "copper hill silver", min_score=0)))
    assert [(text, start, score.expected) for text, start, score in answers[0]] == answers[1]
    assert model.config.longconvert.keys() >= {"answers", "min_score", "knows_yes_no", "knows_no_answer"}
    assert "reread" not in model.config.longconvert


@pytest.mark.parametrize(("answers", "expected"), [("all", 50), ("any", 100)])
def test_evaluate_prints_how_many_answers_skimming_keeps(answers, expected, qa_model, tmp_path, cli):
    sentences = "The stone of the hill is in the cloud of the winter in the forest of the meadow. " * 30
    text = f"{sentences}The lantern is silver. {sentences}A copper bridge. {sentences}"
    rows = [{"question": "which lantern?", "context": text, "answers": ["silver", "copper bridge"]}]
    data = tiny.write_lines(tmp_path / "data.jsonl", rows)
    printed = cli("evaluate", "qa", qa_model, "--data", data, "--answers", answers, "--skim", 128).out
    assert f"Skimming kept {expected}.0% of the gold answers" in printed
