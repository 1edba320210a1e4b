"""Features for a QA head, and their use in a Trainer of one's own."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import transformers
from examples import loosely_answered

import longconvert
from longconvert import QACollator, qa_answers, qa_features, qa_metrics, read_qa
from longconvert.tasks.answers.official_scores import score

KINDS = ["wordpiece", "bpe", "sentencepiece"]
FILLER = "The stone of the hill is in the cloud of the winter in the forest of the meadow. "


def round_trip(data, tokenizer, **options):
    """The scores of logits that point at each window's labels."""
    features = qa_features(data, tokenizer, **options)
    logits = np.zeros((2, len(features), max(features["length"])), dtype=np.float32)
    for side, name in zip(logits, ("start_positions", "end_positions"), strict=True):
        for row, positions in zip(side, features[name], strict=True):
            row[positions] = 20
    return qa_metrics(data, features, tokenizer)(SimpleNamespace(predictions=logits))


@pytest.mark.parametrize("kind", KINDS)
def test_gold_spans_survive_tokens_and_windows(kind):
    awkward = [
        ("the  naïve   café  in Zürich is", "naïve   café"),
        ("东京是日本的首都北京是中国的首都", "日本的首都"),
        ("a hill", []),
    ]
    rows = [{"question": "which?", "context": context, "answers": answer} for context, answer in awkward]
    scores = round_trip(read_qa(rows + tiny.qa_rows(12, words=150)), tiny.tokenizer(kind), max_length=64)
    assert scores == {"examples": 15, "exact_match": 100, "f1": 100}


@pytest.mark.real
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_covid_qa_survives_real_tokenizers(data, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    questions = read_qa(data / "covidqa/covidqa.json").select(range(0, 1016, 5))
    assert round_trip(questions, tokenizer, max_length=4096)["f1"] >= 99


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_is_what_the_tokenizer_makes_of_a_pair(kind):
    tokenizer = tiny.tokenizer(kind)
    (row,) = tiny.qa_rows(1)
    batch = QACollator(tokenizer)(list(qa_features(read_qa([row]), tokenizer, max_length=999)))
    for name, expected in tokenizer(row["question"], row["context"]).items():
        assert batch[name][0].tolist() == expected


def test_long_questions_long_answers_and_unalignable_ones():
    tokenizer = tiny.tokenizer()
    context = tiny.text(400)
    row = {"question": tiny.text(200), "context": context, "answer": " ".join(context.split()[100:230])}
    data = read_qa([row, {"question": "which?", "context": "the lantern", "answer": "lant", "answer_start": 4}])
    assert round_trip(data.select([0]), tokenizer, max_length=700)["f1"] == 100
    question_ids = tokenizer(row["question"]).input_ids
    for feature in qa_features(data.select([0]), tokenizer, max_length=700):
        assert feature["input_ids"][: len(question_ids)] == question_ids

    assert list(qa_features(data, tokenizer, max_length=64)["question"]) == [1]
    assert {"questions_too_long", "answers_not_on_token_boundaries"} <= data.notes.keys()
    with pytest.raises(ValueError, match="overlap of 60"):
        qa_features(read_qa(tiny.qa_rows(1, words=200)), tokenizer, max_length=64, overlap=60)


def test_training_adds_a_window_for_an_answer_that_others_cut():
    words = ["hill"] * 50 + ["copper"] * 20 + ["river"] * 50
    data = read_qa([{"question": "which?", "context": " ".join(words), "answer": " ".join(words[50:70])}])
    features = qa_features(data, tiny.tokenizer(), max_length=64, overlap=2, training=True, empty_windows=0)
    assert [row["end_positions"][0] - row["start_positions"][0] for row in features] == [19]


def test_skimmed_training_features_hold_the_answer_among_its_rivals():
    tokenizer = tiny.tokenizer()
    context = FILLER * 30 + "The lantern is silver. " + FILLER * 30 + "A copper bridge. " + FILLER * 30
    data = read_qa([{"question": "which lantern?", "context": context, "answer": "copper bridge"}])
    (feature,) = qa_features(data, tokenizer, max_length=4096, skim=128, training=True)
    words = tokenizer.convert_ids_to_tokens(feature["input_ids"])
    assert words[feature["start_positions"][0] : feature["end_positions"][0] + 1] == ["copper", "bridge"]
    assert "silver" in words
    assert len(words) <= 128
    # Evaluation is not told where the answer is.
    assert round_trip(data, tokenizer, max_length=4096, skim=128)["f1"] == 0
    data = read_qa([{"question": "which lantern?", "context": context, "answer": "silver"}])
    assert round_trip(data, tokenizer, max_length=4096, skim=128)["f1"] == 100


def with_unanswerable(count):
    """Every other question has no answer. The contexts are long enough to be reread."""
    rows = loosely_answered(tiny.qa_rows(count, words=700))
    return read_qa([row | {"answers": []} if index % 2 else row for index, row in enumerate(rows)])


def trainer_for(model, training, held_out, folder, /, **metric_options):
    tokenizer = tiny.tokenizer()
    features = qa_features(held_out, tokenizer, max_length=1024)
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(folder, max_steps=1, save_strategy="no", disable_tqdm=True, use_cpu=True),
        train_dataset=qa_features(training, tokenizer, max_length=1024, training=True),
        eval_dataset=features,
        data_collator=QACollator(tokenizer),
        compute_metrics=qa_metrics(held_out, features, tokenizer, **metric_options),
    )


def answers_and_f1(model, data):
    answers = [longconvert.answer(model, tiny.tokenizer(), item["question"], item["context"]) for item in data]
    scores = [score(answer.answer, item["answers"])["f1"] for answer, item in zip(answers, data, strict=True)]
    return answers, pytest.approx(np.mean(scores))


def test_a_trainer_of_ones_own_leaves_a_model_that_answers_as_it_was_scored(rereading_model, tmp_path):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(rereading_model)
    data = with_unanswerable(7)
    held_out = data.select([0, 1])
    trainer = trainer_for(model, data.select([2, 3]), held_out, tmp_path)
    trainer.train()
    trainer.save_model()
    saved = transformers.AutoConfig.from_pretrained(tmp_path).longconvert
    assert saved["knows_no_answer"]
    assert "reread" not in saved
    assert trainer.evaluate()["eval_f1"] == answers_and_f1(model, held_out)[1]

    test = data.select([4, 5, 6])
    features = qa_features(test, tiny.tokenizer(), max_length=1024)
    assert trainer.predict(features).metrics["test_f1"] == answers_and_f1(model, test)[1]
    with pytest.raises(ValueError, match="not for features as"):
        trainer.predict(features.select([0]))


def test_logits_are_decoded_as_answer_does_it_rereading_included(rereading_model, tmp_path):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(rereading_model)
    data = with_unanswerable(3)
    trainer = trainer_for(model, data, data, tmp_path, model=model)
    predictions = trainer.predict(trainer.eval_dataset)
    expected, f1 = answers_and_f1(model, data)
    assert predictions.metrics["test_f1"] == f1
    answers = qa_answers(data, trainer.eval_dataset, tiny.tokenizer(), predictions, model=model)
    assert [answer.id for answer in answers] == ["0", "1", "2"]
    assert [answer.answer for answer in answers] == [answer.answer for answer in expected]
    assert [answer.score for answer in answers] == pytest.approx([answer.score for answer in expected], rel=1e-3)
