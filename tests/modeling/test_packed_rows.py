"""Rows that hold several documents, as `DataCollatorWithFlattening` makes them."""

import pytest
import tiny
import torch
import transformers
from test_models import Largest
from tiny import close


def documents_of(lengths):
    return [tiny.batch([length], seed=length)["input_ids"] for length in lengths]


def flattened(documents):
    rows = [{"input_ids": ids[0].tolist(), "labels": (ids[0] % 2).tolist()} for ids in documents]
    return transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(rows)


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *(("bert", "TokenClassification"), ("roberta", "MaskedLM"), ("mpnet", "TokenClassification")),
        *(("deberta-v2", "MaskedLM"), ("gpt2", "CausalLM")),
    ],
)
def test_each_document_gives_what_it_gives_alone(family, head):
    model = tiny.convert(tiny.source(family, head))
    for lengths in ([70, 20, 45, 1, 60], [70]):
        documents = documents_of(lengths)
        expected = torch.cat([model(ids).logits for ids in documents], dim=1)
        batch = flattened(documents)
        close(model(**batch).logits, expected)
        batch["position_ids"] += model.config.position_offset(model.config)
        output = model(**batch)
        close(output.logits, expected)
    model(**flattened(documents_of([70, 20]))).loss.backward()


@pytest.mark.parametrize(("family", "first"), [("bert", 0), ("roberta", 2)])
@pytest.mark.parametrize("counts", [[range(5, 8), range(9)], [range(4), range(6, 12), range(2)]], ids=str)
def test_a_document_starts_wherever_the_count_does_not_go_up_by_one(family, first, counts):
    source = tiny.source(family)
    ids = torch.randint(5, 99, (2, 12), generator=torch.Generator().manual_seed(0))
    position_ids = torch.tensor([[place for count in counts for place in count]])
    parts = zip(ids.split([len(count) for count in counts], dim=1), counts, strict=True)
    alone = [
        source(part, position_ids=torch.tensor([count]) + first, output_hidden_states=True) for part, count in parts
    ]
    states, pooled, hidden = tiny.convert(source)(
        ids, position_ids=position_ids, output_hidden_states=True, return_dict=False
    )
    close(states, torch.cat([output.last_hidden_state for output in alone], dim=1))
    close(hidden[1], torch.cat([output.hidden_states[1] for output in alone], dim=1))
    close(pooled, alone[0].pooler_output)


@pytest.mark.parametrize("short", [16, 3])
@torch.no_grad()
def test_memory_is_linear_with_one_long_document_among_many_short_ones(short):
    model = tiny.convert(tiny.source("bert"), max_length=2048)
    batch = flattened(documents_of([1024]) + documents_of([short]) * (1024 // short))
    with Largest() as packed:
        model(input_ids=batch["input_ids"], position_ids=batch["position_ids"])
    with Largest() as plain:
        model(input_ids=batch["input_ids"])
    assert packed.elements <= 2 * plain.elements


@pytest.mark.parametrize("head", ["SequenceClassification", "QuestionAnswering"])
def test_a_head_with_one_result_for_a_row_refuses_packed_rows(head):
    batch = flattened(documents_of([18, 12]))
    with pytest.raises(ValueError, match="several documents"):
        tiny.convert(tiny.source("bert", head))(batch["input_ids"], position_ids=batch["position_ids"])
