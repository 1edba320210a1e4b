"""Data for entity recognition."""

import json

import datasets
import pytest
from hypothesis import given, settings, strategies
from samples import counts, write
from seqeval.metrics.sequence_labeling import get_entities

from longconvert.tasks.tagging.reading import read_tagged
from longconvert.tasks.tagging.schemes import entities_of, with_prefix

TAGS = ["O", "B", "I", "PER", ".", *(f"{prefix}-{kind}" for prefix in "BIESL" for kind in ("PER", "A-B"))]
WORDS = ["José", "Ruiz", "Ann", "#", "Bern"]
FOUND = [("José Ruiz", "PER"), ("Ann", "PER"), ("Bern", "LOC")]
IOB2 = ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]


def entities(data):
    return [
        [(example["text"][entity["start"] : entity["end"]], entity["label"]) for entity in example["entities"]]
        for example in data.examples
    ]


def conll(tags, line="{word} {tag}"):
    return "".join(
        line.format(word=word, tag=tag, n=n) + "\n" for n, (word, tag) in enumerate(zip(WORDS, tags, strict=True))
    )


@pytest.mark.filterwarnings("ignore:.*seems not to be NE tag")
@settings(max_examples=100)
@given(strategies.lists(strategies.sampled_from(TAGS)))
def test_entities_are_seqevals(tags):
    assert entities_of(tags) == get_entities(tags)


FILES = {
    "IOB2": conll(IOB2),
    "IOB1": conll(["I-PER", "I-PER", "B-PER", "O", "I-LOC"]),
    "BIOES": conll(["B-PER", "E-PER", "S-PER", "O", "S-LOC"]),
    "BILOU": conll(["B-PER", "L-PER", "U-PER", "O", "U-LOC"]),
    "underscores": conll([tag.replace("-", "_") for tag in IOB2]),
    "suffixes": conll(["PER-B", "PER-I", "PER-B", "O", "LOC-B"]),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + conll(IOB2, "{word} NNP B-NP {tag}"),
    "numbered, with comments": "# text = José Ruiz\n" + conll(IOB2, "{n}\t{word}\t{tag}\t-"),
    "a heading": "token\tlabel\n" + conll(IOB2, "{word}\t{tag}"),
    "Windows": conll(IOB2, "{word}\t{tag}\t\r").encode("utf-16"),
    "a table": f"tokens\tner_tags\n{WORDS}\t{IOB2}\n",
}


@pytest.mark.parametrize("name", FILES)
def test_columns_of_tags(name, tmp_path):
    data = read_tagged(write(tmp_path, {"data.tsv": FILES[name]}) / "data.tsv")
    assert (entities(data), data.label_names) == ([FOUND], ["LOC", "PER"])
    assert data.examples[0]["text"].split() == WORDS


@pytest.mark.parametrize("tags", [["B", "I", "O", "B", "B"], ["S", "B", "I", "E", "O"]])
def test_tags_without_a_type_are_read_as_seqeval_does(tags):
    data = read_tagged([{"tokens": WORDS, "tags": tags}])
    assert entities(data) == [[(" ".join(WORDS[first : last + 1]), kind) for kind, first, last in get_entities(tags)]]
    assert entities_of(list(map(with_prefix, tags))) == get_entities(tags)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "sentence_id,words,labels\n0,José,B-PER\n0,Ruiz,I-PER\n1,in,O\n1,Bern,B-LOC\n"),
        ("a.csv", "Sentence #,Word,POS,Tag\nS 1,José,N,B-PER\n,Ruiz,N,I-PER\nS 2,in,P,O\n,Bern,N,B-LOC\n"),
        ("a.tsv", "doc_id\ttoken\tlabel\na\tJosé\tB-PER\na\tRuiz\tI-PER\nb\tin\tO\nb\tBern\tB-LOC\n"),
    ],
)
def test_a_word_in_each_row_is_grouped_by_sentence(name, content, tmp_path):
    data = read_tagged(write(tmp_path, {name: content}) / name)
    assert list(data.examples["text"]) == ["José Ruiz", "in Bern"]
    assert entities(data) == [[FOUND[0]], [FOUND[2]]]


@pytest.mark.parametrize("before", ["😀 Hi ", "👩‍🔬🎉 ", "𝒜 "])  # noqa: RUF001
@pytest.mark.parametrize("after", ["", " is far away"])
@pytest.mark.parametrize("unit", [len, lambda text: len(text.encode("utf-16-le")) // 2], ids=["characters", "UTF-16"])
def test_offsets_after_an_emoji(before, after, unit):
    start = unit(before)
    data = read_tagged([{"text": f"{before}Bern{after}", "entities": [[start, start + 4, "LOC"]]}])
    assert entities(data) == [[FOUND[2]]]


def test_a_full_export_of_label_studio(tmp_path):
    result = [{"type": "labels", "value": {"start": 3, "end": 7, "text": "Bern", "labels": ["LOC"]}}]
    tasks = [{"id": 1, "data": {"text": "in Bern"}, "annotations": [{"result": marks}]} for marks in (result, [])]
    tasks.append({"id": 2, "data": {"text": "Not labelled yet"}, "annotations": []})
    assert entities(read_tagged(write(tmp_path, {"a.json": json.dumps(tasks)}) / "a.json")) == [[FOUND[2]], []]


def test_documents_and_sentences(tmp_path):
    write(tmp_path, {"a.conll": "Ann I-PER\n\nBob I-PER\n-DOCSTART- O\n\nHi O\n", "b.conll": "in O\nBern LOC\n"})
    data = read_tagged(tmp_path)
    assert list(data.examples["text"]) == ["Ann\nBob", "Hi", "in Bern"]
    assert entities(data) == [[("Ann", "PER"), ("Bob", "PER")], [], [("Bern", "LOC")]]


def test_the_outermost_of_nested_entities(tmp_path):
    path = write(tmp_path, {"a.tsv": "Essex\tB-GPE\tB-LOC\nmarshes\tO\tI-LOC\nAnn\tB-PER\tO\n"}) / "a.tsv"
    data = read_tagged(path)
    assert entities(data) == [[("Essex marshes", "LOC"), ("Ann", "PER")]]
    assert counts(data.notes) == {"nested_entities_left_out": 1}
    assert entities(read_tagged(path, label_column="2")) == [[("Essex", "GPE"), ("Ann", "PER")]]
    with pytest.raises(ValueError, match="from 2 to 3"):
        read_tagged(path, label_column="4")


def test_tokens_with_class_labels():
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    data = datasets.Dataset.from_dict({"tokens": [WORDS] * 2, "ner_tags": [list(map(names.index, IOB2)), [-1] * 5]})
    read = read_tagged(data.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=names))))
    assert (entities(read), counts(read.notes)) == ([FOUND], {"examples_without_labels_left_out": 1})
    with pytest.raises(ValueError, match="the tags are numbers"):
        read_tagged(data)


def test_character_spans():
    text = "José Ruiz in Bern"
    data = read_tagged(
        [
            {
                "text": text,
                "entities": [{"start": 12, "end": 17, "label": "LOC"}, {"start": 0, "end": 9, "type": "PER"}],
            },
            {"text": text, "label": [[0, 4, "PER"], [0, 9, "PER"]]},
            {"text": text, "tokens": [], "spans": [{"start": 14, "end": 18, "label": "LOC", "text": "Bern"}]},
            {"text": text, "entities": []},
        ]
    )
    assert entities(data) == [[FOUND[0], FOUND[2]], [FOUND[0]], [FOUND[2]], []]
    assert counts(data.notes) == {"nested_entities_left_out": 1, "offsets_mended": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Ann\nBob\n", "no labels"),
        ("Ann O\nBob O\n", "no labels"),
        (conll(IOB2) + "Bob\n", "line 6: expected a word, and a tag"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', "2 words and 1 tags"),
        ('{"tokens": ["a"], "tags": ["O"], "ner_tags": ["O"]}', "`tags` and `ner_tags`.*--label-column"),
        ('{"text": "Ann", "entities": [[0, 4, "PER"]]}', "from 0 to 4"),
    ],
)
def test_bad_data_is_refused(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_tagged(write(tmp_path, {"data": content}) / "data")


def test_real_data_sets(data):
    wikigold = read_tagged(data / "wikigold/wikigold.conll.txt")
    assert (len(wikigold.examples), wikigold.label_names) == (145, ["LOC", "MISC", "ORG", "PER"])
    assert ("Lord Chancellor", "PER") in entities(read_tagged(data / "litbank/1023_bleak_house_brat.tsv"))[0]
