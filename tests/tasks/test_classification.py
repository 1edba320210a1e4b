"""Classification: one label, several, a number, and pairs."""

import random

import examples
import pytest
import tiny
import torch
import transformers
from examples import LEARNS, QUICK, THOROUGH
from sklearn import metrics as reference

import longconvert
from longconvert.tasks.classification.classes import Classes
from longconvert.tasks.classification.scoring import metrics_of
from longconvert.tasks.core.outcomes import Outcome
from longconvert.tasks.labels.names import match_labels


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("base"), "bert", "", LEARNS | {"num_hidden_layers": 1})


def predictions(model, rows, tmp_path):
    return longconvert.predict(model, tiny.write_lines(tmp_path / "inputs.jsonl", rows)).records


def test_a_label_beyond_the_sources_reach_is_learnt_and_beats_truncation(base, tmp_path, cli):
    held = examples.labelled(21, seed=1)
    tuned = tmp_path / "tuned"
    report = longconvert.train_classify(
        base, tuned, examples.labelled(24), eval_data=held, **THOROUGH | {"max_steps": 50, "learning_rate": 1e-2}
    )
    assert report.metrics["accuracy"] == 100
    assert transformers.AutoConfig.from_pretrained(tuned).id2label == {0: "copper", 1: "forest", 2: "silver"}
    flags = ["--data", tiny.write_lines(tmp_path / "held.jsonl", held), "--max-length", 64]
    short = transformers.AutoModelForSequenceClassification.from_pretrained(tuned, longconvert={"max_length": 32})
    flags += ["--baseline", tiny.save(short, tmp_path / "short")]
    scores = cli("evaluate", "classify", tuned, *flags, "--json").json
    truncated = scores["baseline"]["truncated"]
    assert (scores["examples"], scores["accuracy"], scores["f1"]) == (21, 100, 100)
    assert truncated["difference"] == pytest.approx(100 - truncated["accuracy"])
    assert 30 < truncated["interval"][0] < truncated["difference"] < truncated["interval"][1]
    assert "f1 by class" in cli("evaluate", "classify", tuned, *flags).out
    records = predictions(tuned, held, tmp_path)
    assert [record["label"] for record in records] == [row["label"] for row in held]
    assert sum(records[0]["scores"].values()) == pytest.approx(1)


def test_several_labels(base, tmp_path):
    chance = random.Random(0)
    labels = [[word for word in ("copper", "silver") if chance.random() < 0.5] for _ in range(24)]
    rows = [{"text": " ".join([examples.filler(chance, 9), *names * 3]), "labels": names} for names in labels]
    longconvert.train_classify(base, tmp_path / "tuned", rows, class_weights=True, **THOROUGH | {"max_steps": 80})
    assert longconvert.evaluate_classify(tmp_path / "tuned", rows, split="train").micro_f1 == 100
    assert [record["label"] for record in predictions(tmp_path / "tuned", rows, tmp_path)] == labels


def test_regression_on_pairs(base, tmp_path):
    values = {"copper": -1.5, "silver": 0.25, "forest": 2.0}
    rows = [
        {"sentence1": row["label"], "sentence2": "hill " * 9, "score": values[row["label"]]}
        for row in examples.labelled(9)
    ]
    longconvert.train_classify(base, tmp_path / "tuned", rows, **THOROUGH | {"max_steps": 80})
    report = longconvert.evaluate_classify(tmp_path / "tuned", rows, split="train")
    assert (report.metric, report.mse < 0.1, report.pearson > 98) == ("mse", True, True)
    records = predictions(tmp_path / "tuned", rows[:3], tmp_path)
    assert [record["label"] for record in records] == pytest.approx(list(values.values()), abs=0.5)
    assert "--pair-column" in predictions(tmp_path / "tuned", [{"text": "hill"}], tmp_path)[0]["error"]
    ranked = longconvert.predict(tmp_path / "tuned", tmp_path / "inputs.jsonl", questions=["copper", "forest"]).records
    assert ranked[0]["score"] < ranked[1]["score"]


@pytest.mark.parametrize(
    ("labels", "replaced", "lora"),
    [
        (["a", "b"], True, False),
        (["x", "y", "z"], True, True),
        (["Silver", "Copper", "Forest"], False, False),
        (["Silver", "Copper", "Forest"], False, True),
    ],
)
def test_a_head_for_other_labels_is_replaced_and_any_head_trains(labels, replaced, lora, tmp_path, caplog):
    caplog.set_level("INFO", "longconvert")
    model = tiny.checkpoint(tmp_path, "bert", "SequenceClassification", {"id2label": dict(enumerate(labels))})
    longconvert.train_classify(model, tmp_path / "tuned", examples.labelled(4), lora=lora, **QUICK)
    assert ("is replaced" in caplog.text) == replaced
    before = examples.weights(model)
    after = examples.weights(tmp_path / "tuned")
    change = (after["classifier.weight"][:2] - before["classifier.weight"][:2]).abs().max()
    assert change > 0.1 if replaced else 0 < change < 0.01
    assert not torch.equal(before["bert.pooler.dense.weight"], after["bert.pooler.dense.weight"])
    names = list(transformers.AutoConfig.from_pretrained(tmp_path / "tuned").id2label.values())
    assert names == (["copper", "forest", "silver"] if replaced else ["silver", "copper", "forest"])


def test_class_weights_give_a_rare_class_its_share(base, tmp_path):
    rows = [{"text": "hill", "label": "rare" if index == 0 else "common"} for index in range(8)]
    for weights, expected in ((False, 1 / 8), (True, 1 / 2)):
        longconvert.train_classify(
            base,
            tmp_path / f"{weights}",
            rows,
            class_weights=weights,
            **THOROUGH | {"max_steps": 25, "learning_rate": 1e-2},
        )
        scores = predictions(tmp_path / f"{weights}", rows[:1], tmp_path)[0]["scores"]
        assert scores["rare"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("names", "head", "expected"),
    [
        (["neg", "pos"], ["POSITIVE", "NEGATIVE"], {"neg": 1, "pos": 0}),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], {"0": 0, "1": 1}),
        (["1", "2"], ["2", "1", "0"], {"1": 1, "2": 0}),
        (["1", "2"], ["1 star", "2 stars", "3 stars"], {"1": 0, "2": 1}),
        (["cat", "dog"], ["LABEL_0", "LABEL_1"], None),
        (["0", "1"], ["LABEL_0", "LABEL_1"], {"0": 0, "1": 1}),
        (["0", "1"], ["LABEL_0", "LABEL_1", "LABEL_2"], None),
        (["1", "2"], ["LABEL_0", "LABEL_1"], None),
        (["0", "1"], ["POSITIVE", "NEGATIVE"], {"0": 1, "1": 0}),
        (["0", "1"], ["negative", "neutral", "positive"], None),
        (["0", "1", "2"], ["contradiction", "neutral", "entailment"], None),
        (["-1", "1"], ["1", "2"], None),
        (["Not Mentioned"], ["entailment", "not_mentioned"], {"Not Mentioned": 1}),
        (["cat", "dog"], ["NEGATIVE", "POSITIVE"], None),
    ],
)
def test_labels_are_matched_with_a_heads(names, head, expected):
    assert match_labels(names, head) == expected


def test_other_labels_and_another_tasks_head_are_refused(classifier, tmp_path):
    with pytest.raises(ValueError, match=r"x, y.*copper, forest, silver"):
        longconvert.evaluate_classify(classifier, [{"text": "hill", "label": "x"}, {"text": "river", "label": "y"}])
    with pytest.raises(ValueError, match="no trained classification head"):
        longconvert.evaluate_classify(
            tiny.checkpoint(tmp_path / "b", "bert", "TokenClassification"), examples.labelled()
        )


def test_a_head_without_names_is_scored_by_a_map_and_replaced_in_training(tmp_path, cli, caplog):
    caplog.set_level("INFO", "longconvert")
    model = tiny.checkpoint(tmp_path, "bert", "SequenceClassification")
    texts = [{"text": tiny.text(9, seed)} for seed in range(8)]
    names = {"LABEL_0": "rotten", "LABEL_1": "fresh"}
    records = predictions(model, texts, tmp_path)
    rows = [text | {"label": names[record["label"]]} for text, record in zip(texts, records, strict=True)]
    rows += [rows[0] | {"label": "fresh"}, rows[0] | {"label": "rotten"}]
    longconvert.train_classify(model, tmp_path / "tuned", rows, **QUICK)
    assert "is replaced" in caplog.text
    command = ["evaluate", "classify", model, "--data", tiny.write_lines(tmp_path / "data.jsonl", rows)]
    assert "--label-map" in cli(*command, status=1).err
    mapped = cli(*command, "--label-map", "fresh=LABEL_1", "--label-map", "rotten=LABEL_0", "--json").json
    assert mapped["accuracy"] == 90
    assert (
        longconvert.evaluate_classify(model, rows, label_map={"fresh": "LABEL_0", "rotten": "LABEL_1"}).accuracy == 10
    )


def test_several_labels_where_the_config_does_not_say_so(classifier, tmp_path):
    rows = [{"text": tiny.text(9, seed)} for seed in range(4)]
    inputs = tiny.write_lines(tmp_path / "inputs.jsonl", rows)
    records = longconvert.predict(classifier, inputs, problem="multi").records
    model = transformers.AutoModelForSequenceClassification.from_pretrained(classifier)
    for row, record in zip(rows, records, strict=True):
        expected = model(**tiny.tokenizer()(row["text"], return_tensors="pt")).logits[0].sigmoid().tolist()
        assert list(record["scores"].values()) == pytest.approx(expected, abs=1e-5)
        row["labels"] = [label for label, score in record["scores"].items() if score > 0.5]
        assert record["label"] == row["labels"]
    rows.append({"text": rows[0]["text"], "labels": sorted(set(record["scores"]) - set(rows[0]["labels"]))})
    assert longconvert.evaluate_classify(classifier, rows, problem="multi").accuracy == 80
    with pytest.raises(ValueError, match="3 outputs"):
        longconvert.predict(classifier, inputs, problem="regression")


def test_the_shorter_text_of_a_pair_is_read_whole_or_refused(classifier, tmp_path):
    shorter = ["hill " * 80 + "copper", "hill " * 80 + "silver", "hill " * 100]
    rows = [{"sentence1": "stone " * 150, "sentence2": text, "label": "copper"} for text in shorter]
    first, second, third = predictions(classifier, rows, tmp_path)
    assert first["scores"] != pytest.approx(second["scores"], abs=1e-5)
    assert "has 100 tokens" in third["error"]
    report = longconvert.evaluate_classify(classifier, rows[:2], baseline=classifier.with_name("source"))
    assert report.baseline["chunks"].examples == 2


def test_one_output_without_a_query_gives_no_score_unasked(reranker, tmp_path):
    assert "--question" in predictions(reranker, [{"text": "hill"}], tmp_path)[0]["error"]
    assert "score" in longconvert.predict(reranker, tmp_path / "inputs.jsonl", problem="regression").records[0]


def test_scores_equal_scikit_learns():
    chance = random.Random(0)
    true = chance.choices(range(3), k=60)
    predicted = chance.choices(range(4), k=60)
    pairs = zip(true, predicted, strict=True)
    outcomes = [Outcome(100.0 * (a == b), 1, 9, {"true": {a}, "predicted": {b}}) for a, b in pairs]
    scores = metrics_of(outcomes, Classes(list("abcde"), "single"))
    expected = [reference.accuracy_score(true, predicted)]
    expected += [reference.f1_score(true, predicted, average=way) for way in ("macro", "micro")]
    assert [scores[name] / 100 for name in ("accuracy", "f1", "micro_f1")] == pytest.approx(expected)


def test_a_gpt2_without_a_padding_token_classifies_in_batches(tmp_path):
    model = tiny.checkpoint(tmp_path, "gpt2", "", {"pad_token_id": None})
    tokenizer = tiny.tokenizer("bpe")
    tokenizer.pad_token = None
    tokenizer.save_pretrained(model)
    rows = [row | {"text": row["text"][at:]} for at, row in enumerate(examples.labelled(4))]
    longconvert.train_classify(model, tmp_path / "tuned", rows, per_device_train_batch_size=2, **QUICK)
    together = predictions(tmp_path / "tuned", rows, tmp_path)[-1]["scores"]
    alone = predictions(tmp_path / "tuned", rows[-1:], tmp_path)[0]["scores"]
    assert together == pytest.approx(alone, abs=1e-5)


def test_class_folders_that_are_named_like_splits(base, tmp_path):
    for name in ("development", "sales", "training"):
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "a.txt").write_text(f"hill {name}")
    with pytest.raises(ValueError, match="--split all"):
        longconvert.train_classify(base, tmp_path / "tuned", tmp_path / "data", **QUICK)
    assert longconvert.train_classify(base, tmp_path / "tuned", tmp_path / "data", split="all", **QUICK).examples == 3
