"""Tagging: words, windows and entity-level scores."""

import json
import random
import unicodedata

import docx
import examples
import pytest
import tiny
import transformers
from examples import LEARNS, THOROUGH
from seqeval import metrics as reference

import longconvert
from longconvert.modeling.windowing.windows import Windower
from longconvert.tasks.labels.words import words_of

TAGS = ["O", "B-PLACE", "I-PLACE", "B-TIME", "I-TIME"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.checkpoint(tmp_path_factory.mktemp("base"), "bert", "", LEARNS | {"num_hidden_layers": 1})


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    labels = {"id2label": dict(enumerate(TAGS))}
    return tiny.checkpoint(tmp_path_factory.mktemp("tagger"), "bert", "TokenClassification", labels)


def test_entities_are_learnt_and_found_in_a_document_of_many_windows(base, tmp_path):
    tuned = tmp_path / "tuned"
    options = THOROUGH | {"max_steps": 20, "learning_rate": 1e-2, "max_length": 40}
    report = longconvert.train_tag(base, tuned, examples.tagged(), eval_data=examples.tagged(4, seed=1), **options)
    assert report.metrics["f1"] == 100
    assert list(transformers.AutoConfig.from_pretrained(tuned).id2label.values()) == TAGS
    text = "the hill of copper  castle\r\nstone winter " * 20
    (tmp_path / "long.txt").write_bytes(text.encode())
    records = longconvert.predict(tuned, tmp_path / "long.txt", max_length=40).records
    assert [(record["label"], record["text"]) for record in records] == [
        ("PLACE", "copper  castle"),
        ("TIME", "winter"),
    ] * 20
    assert all(text[record["start"] : record["end"]] == record["text"] for record in records)
    assert longconvert.predict(tuned, tmp_path / "long.txt", min_score=1).records == []


def test_a_word_with_punctuation_is_found_by_predict_as_evaluate_scores_it(base, tmp_path):
    def document(seed):
        tokens = examples.filler(random.Random(seed), 6).split()
        tags = ["O"] * 6
        tokens[seed % 6], tags[seed % 6] = [("23.352,12", "B-AMOUNT"), ("a.b.(c)", "B-CODE")][seed % 2]
        return {"tokens": tokens, "ner_tags": tags}

    longconvert.train_tag(
        base, tmp_path / "tuned", list(map(document, range(24))), **THOROUGH | {"max_steps": 25, "learning_rate": 1e-2}
    )
    unseen = list(map(document, range(100, 104)))
    assert longconvert.evaluate_tag(tmp_path / "tuned", unseen).f1 == 100
    texts = tiny.write_lines(tmp_path / "texts.jsonl", [{"text": " ".join(row["tokens"])} for row in unseen])
    found = [record["text"] for record in longconvert.predict(tmp_path / "tuned", texts).records]
    assert found == ["23.352,12", "a.b.(c)"] * 2


def test_types_under_other_names_are_mapped_or_refused(tagger):
    documents = examples.tagged(2)
    renamed = json.loads(json.dumps(documents).replace("PLACE", "LOC").replace("TIME", "DATE"))
    with pytest.raises(ValueError, match="--label-map"):
        longconvert.evaluate_tag(tagger, renamed)
    mapped = longconvert.evaluate_tag(tagger, renamed, label_map=["LOC=PLACE", "DATE=TIME"])
    assert mapped.by_class == longconvert.evaluate_tag(tagger, documents).by_class


def test_scores_equal_seqevals(tagger):
    model = transformers.AutoModelForTokenClassification.from_pretrained(tagger)
    tokenizer = tiny.tokenizer()
    documents = examples.tagged(12)
    predicted = []
    for document in documents:
        document["tokens"][3] = "xyz"  # Three tokens.
        inputs = tokenizer(document["tokens"], is_split_into_words=True, return_tensors="pt")
        best = model(**inputs).logits[0].argmax(-1)
        predicted.append([TAGS[best[inputs.word_to_tokens(word).start]] for word in range(len(document["tokens"]))])
    report = longconvert.evaluate_tag(tagger, documents, baseline=tagger.with_name("source"), chunk_tokens=32)
    true = [document["ner_tags"] for document in documents]
    expected = [
        100 * score(true, predicted)
        for score in (reference.precision_score, reference.recall_score, reference.f1_score)
    ]
    assert [report.precision, report.recall, report.f1] == pytest.approx(expected)
    assert report.recall > 1
    assert report.baseline["truncated"].by_class[0]["support"] == report.by_class[0]["support"]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_words_are_found_alike_under_every_tokenizer(kind):
    text = "xyz, river 东京 (a1)"
    words = words_of(Windower(tiny.tokenizer(kind), 64).tokenize(text))
    assert [text[start:end] for start, end, _ in words] == ["xyz", ",", "river", "东", "京", "(", "a1", ")"]


@pytest.fixture(scope="module")
def all_places(tmp_path_factory):
    """A tagger to which every word is inside a PLACE."""
    model = tiny.source("roberta", "TokenClassification", id2label=dict(enumerate(TAGS)))
    model.classifier.bias.data[TAGS.index("I-PLACE")] = 100
    return tiny.save(model, tmp_path_factory.mktemp("all_places"))


def test_no_entity_crosses_a_paragraph_or_a_cell(all_places, tmp_path):
    cases = {
        "Nokia\n\nAirbus": ["Nokia", "Airbus"],
        "Nokia\r\n \r\nAirbus Group": ["Nokia", "Airbus Group"],
        "Nokia\tAirbus\nNew York\t\tOslo\nTotal": ["Nokia", "Airbus", "New York", "Oslo", "Total"],
        "\tNew\nYork\fOslo": ["New\nYork", "Oslo"],
    }
    inputs = tiny.write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in cases])
    records = longconvert.predict(all_places, inputs).records
    assert [[found["text"] for found in records if found["row"] == row] for row in (1, 2, 3, 4)] == list(cases.values())


def test_no_entity_crosses_a_paragraph_or_a_cell_of_a_page_or_a_word_file(all_places, tmp_path):
    rows = "<tr><td>Oslo<td>Bern<tr><td colspan=2>Rome"
    (tmp_path / "a.html").write_text(f"<html><p>Nokia<p>Airbus\nGroup</p><table>{rows}</table></html>")
    word = docx.Document()
    word.add_paragraph("Nokia")
    word.add_paragraph("Airbus")
    word.save(tmp_path / "b.docx")
    found = [record["text"] for record in longconvert.predict(all_places, tmp_path).records]
    assert found == ["Nokia", "Airbus Group", "Oslo", "Bern", "Rome", "Nokia", "Airbus"]


@pytest.mark.parametrize("task", ["tag", "qa"])
def test_combining_accents_are_read_as_the_composed_letters(task, tmp_path):
    head = {"tag": "TokenClassification", "qa": "QuestionAnswering"}[task]
    model = tiny.save(
        tiny.source("roberta", head, id2label=dict(enumerate(TAGS[: 5 if task == "tag" else 2]))), tmp_path / "model"
    )
    composed = "Müller of Zürich\r\ncafé Nguyễn 서울 river"
    decomposed = unicodedata.normalize("NFD", composed)
    found = []
    for text in (composed, decomposed):
        (tmp_path / "a.txt").write_bytes(text.encode())
        options = {"questions": text.split()[0], "top_k": 5} if task == "qa" else {}
        records = longconvert.predict(model, tmp_path / "a.txt", **options).records
        spans = [span for record in records for span in (record, *record.get("candidates", []))]
        assert all(text[span["start"] : span["end"]] == span.get("text", span.get("answer")) for span in spans)
        found.append([(text[span["start"] : span["end"]], span["score"]) for span in spans])
    assert len(found[0]) > 1
    assert found[1] == [(unicodedata.normalize("NFD", text), score) for text, score in found[0]]


@pytest.mark.parametrize(
    ("column", "record"),
    [
        ("context", {"question": ["which", "?"], "context": ["copper", "hill"], "label": ["B-PLACE", "O"]}),
        ("text", {"Question": "when?", "text": "in winter", "spans": [[3, 9, "TIME"]]}),
    ],
)
def test_data_with_questions_is_refused_unless_its_text_is_named(column, record, tagger):
    with pytest.raises(ValueError, match="train qa"):
        longconvert.evaluate_tag(tagger, [record])
    assert longconvert.evaluate_tag(tagger, [record], text_column=column).documents == 1
