"""Classification and QA on encoder-decoders, whose decoder reads a long input in passages."""

import pytest
import tiny
import torch
import transformers
from tiny import close, run

import longconvert
from longconvert.modeling.shared.seq2seq_heads import passages

HEADS = ["SequenceClassification", "QuestionAnswering"]
every_family = pytest.mark.parametrize("family", ["bart", "mbart", "t5"])


@pytest.mark.parametrize("count", [0, 3, 40])
def test_passages_cover_the_text_and_fit_the_decoder(count):
    real = torch.arange(110) >= 10
    repeated = torch.arange(110) >= 110 - count
    found = passages(real, repeated, 32)
    assert set(torch.cat(found).tolist()) == set(range(10, 110))
    assert all(len(columns) <= 32 and (not count or columns[-1] == 109) for columns in found)


@every_family
@pytest.mark.parametrize("head", HEADS)
def test_a_sequence_depends_on_neither_padding_nor_batch_mates(family, head):
    model = tiny.convert(tiny.source(family, head))
    inputs = tiny.batch([150, 70, 20], left=True)
    real = inputs["attention_mask"] > 0
    alone = [{name: value[index, real[index]][None] for name, value in inputs.items()} for index in range(3)]
    close(run(model, inputs), torch.cat([run(model, example) for example in alone]))


def test_a_long_input_is_the_stock_decoder_on_each_passage():
    source = tiny.source("bart", "QuestionAnswering")
    ids = tiny.batch([57])["input_ids"]
    model = tiny.convert(source)
    marked = torch.isin(torch.arange(57), torch.tensor([0, 1, 2, 3, 56])).long()[None]
    states = model.model.encoder(ids, global_attention_mask=marked)[0]
    logits = model(ids).start_logits
    for text in (range(6, 31), range(31, 56)):
        columns = [*range(6), *text, 56]
        expected = source(ids[:, columns], encoder_outputs=(states[:, columns],)).start_logits
        close(logits[:, text], expected[:, 6:-1])


@every_family
def test_losses_are_the_stock_ones(family):
    inputs = tiny.batch([30, 30])
    labels = torch.tensor([1, 0])
    for head, given in zip(
        HEADS, ({"labels": labels}, {"start_positions": labels, "end_positions": labels}), strict=True
    ):
        source = tiny.source(family, head)
        close(tiny.convert(source)(**inputs, **given).loss, source(**inputs, **given).loss)


def test_zero_shot_classification_reads_a_long_text_through_the_stock_pipeline():
    labels = {"contradiction": 0, "neutral": 1, "entailment": 2}
    source = tiny.source("bart", "SequenceClassification", label2id=labels, id2label=dict(enumerate(labels)))
    tokenizer = tiny.tokenizer("bpe")
    tokenizer.model_max_length = 200
    classify = transformers.pipeline("zero-shot-classification", model=tiny.convert(source), tokenizer=tokenizer)
    first, second = (classify(tiny.text(90) + " " + tiny.text(30, seed), ["river", "hill"]) for seed in (1, 2))
    assert sum(first["scores"]) == pytest.approx(1)
    assert first["scores"] != pytest.approx(second["scores"], abs=1e-5)


@every_family
@pytest.mark.parametrize("head", HEADS)
def test_the_callers_own_decoder_input_is_read_as_it_is(family, head):
    source = tiny.source(family, head)
    inputs = tiny.batch([30, 12])
    inputs["decoder_input_ids"] = inputs["input_ids"].flip(1)
    close(run(tiny.convert(source), inputs), run(source, inputs))


def test_a_classifier_needs_an_end_of_sequence_token():
    model = tiny.convert(tiny.source("bart", "SequenceClassification"))
    ids = tiny.batch([20])["input_ids"]
    with pytest.raises(ValueError, match="end-of-sequence"):
        model(ids[:, :3])


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_a_classifier_runs_in_bfloat16(family):
    model = tiny.convert(tiny.source(family, "SequenceClassification"))
    inputs = tiny.batch([150, 70])
    exact = run(model, inputs)
    rounded = run(longconvert.optimize(model, "bf16"), inputs)
    assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()
