"""Real checkpoints."""

import itertools
import json
from pathlib import Path

import pytest
import torch
import transformers

import longconvert

ROOT = Path(__file__).parents[1]

STANDALONE = """
import torch, transformers
folder, source = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
model = transformers.AutoModelForMaskedLM.from_pretrained(folder, trust_remote_code=True)
original = transformers.AutoModelForMaskedLM.from_pretrained(source)
text = "The river rises in the hills, and it flows past the old mill and the market. " * 50
with torch.no_grad():
    inputs = tokenizer(text, truncation=True, max_length=300, return_tensors="pt")
    torch.testing.assert_close(model(**inputs).logits, original(**inputs).logits, atol=1e-3, rtol=1e-4)
    inputs = tokenizer(f"{text} The capital of France is {tokenizer.mask_token}.", return_tensors="pt")
    print(inputs.input_ids.shape[1], tokenizer.decode(model(**inputs).logits[0, -3].argmax()))
"""


@pytest.mark.real
@pytest.mark.parametrize(
    ("source", "attention"),
    [
        ("FacebookAI/roberta-base", "longformer"),
        pytest.param("google-bert/bert-base-uncased", "bigbird", marks=pytest.mark.slow),
    ],
)
def test_a_real_checkpoint_is_exact_when_short_and_sensible_when_long(source, attention, tmp_path, python):
    longconvert.convert(source, tmp_path / "long", attention=attention)
    length, word = python(STANDALONE, tmp_path / "long", source).stdout.split()
    assert (int(length) > 800, word.lower()) == (True, "paris")
    assert f"base_model: {source}" in (tmp_path / "long/README.md").read_text()


def planted(tokenizer, filler, sentence, at, length):
    """A text of `length` tokens with a sentence at token `at`."""
    offsets = tokenizer(filler, add_special_tokens=False, return_offsets_mapping=True, verbose=False).offset_mapping
    cut = filler.rfind(" ", 0, offsets[at][0] + 1) + 1
    return f"{filler[:cut]}{sentence} {filler[cut : offsets[length][0]]}"


@pytest.mark.real
@pytest.mark.parametrize(
    ("places", "length"),
    [((200, 384, 440, 490, 700), 800), pytest.param(range(0, 2000, 32), 2020, marks=pytest.mark.slow)],
)
def test_an_answer_is_found_wherever_it_lies(places, length):
    source = "distilbert/distilbert-base-cased-distilled-squad"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = longconvert.convert_model(transformers.AutoModelForQuestionAnswering.from_pretrained(source), tokenizer)
    filler = " ".join((ROOT / "docs/examples/lighthouse.txt").read_text(encoding="utf-8").split() * 12)
    texts = (planted(tokenizer, filler, ". The violin was stolen by Oswald Penn.", at, length) for at in places)
    found = [longconvert.answer(model, tokenizer, "Who stole the violin?", text).answer for text in texts]
    print(dict(zip(places, found, strict=True)))
    assert all(answer.startswith("Oswald Penn") for answer in found)
    assert {answer for at, answer in zip(places, found, strict=True) if 384 <= at < 512} == {"Oswald Penn"}


@torch.no_grad()
def best_logit(model, tokenizer, question, text, **options):
    inputs = tokenizer(question, text, padding=True, return_tensors="pt", verbose=False, **options)
    return model(**{name: inputs[name] for name in tokenizer.model_input_names}).logits.max().item()


@pytest.mark.real
@pytest.mark.parametrize("count", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_a_reranker_prefers_a_document_with_a_late_answer(count, data):
    source = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    dense = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    chunking = {"truncation": "only_second", "max_length": 256, "stride": 64, "return_overflowing_tokens": True}
    systems = {
        "converted": (longconvert.convert_model(dense, tokenizer), {}),
        "one sharpness": (longconvert.convert_model(dense, tokenizer, global_sharpness=1.3), {}),
        "best chunk": (dense, chunking),
    }
    articles = json.loads((data / "squad/dev-v1.1-24-articles.json").read_bytes())["data"]
    logits = {system: [] for system in systems}
    for own, other in itertools.islice(itertools.pairwise(articles), count):
        paragraph, filler = own["paragraphs"][0], " ".join(part["context"] for part in other["paragraphs"])
        answer, question = paragraph["context"], paragraph["qas"][0]["question"]
        texts = [planted(tokenizer, filler, *place, 1300) for place in (("", 0), (answer, 700), (answer, 1250))]
        for system, (model, options) in systems.items():
            logits[system].append([best_logit(model, tokenizer, question, text, **options) for text in texts])
    gaps = {system: torch.tensor(own)[:, 1:] - torch.tensor(own)[:, :1] for system, own in logits.items()}
    print({system: (round(own.mean().item(), 1), (own > 0).sum(0).tolist()) for system, own in gaps.items()})
    assert (gaps["converted"] > 0).sum(0).min() >= 0.95 * count
    assert gaps["converted"].mean() > max(gaps["one sharpness"].mean(), 0.7 * gaps["best chunk"].mean())
