"""Freezes a release: the config and outputs of a tiny checkpoint of every family and pattern, and its code's hashes.

Run it on the release's commit: python tests/release/snapshots.py tests/release/<commit>
"""

import hashlib
import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))
import tiny

import longconvert
from longconvert.families.table import CONVERTED
from longconvert.verification.shipped_code import installed_files

# Each row is a family, a head, and the settings that differ from the defaults.
CHECKPOINTS = {
    "bert": ("bert", "QuestionAnswering", {"attention": "bigbird", "block_size": 4}),
    "bert-answers": ("bert", "QuestionAnswering", {}),
    "bert-pairs": ("bert", "SequenceClassification", {}),
    "bert-single-texts": ("bert", "SequenceClassification", {"global_pairs": False}),
    "bert-reranker": ("bert", "Reranker", {}),
    "bert-linear": ("bert", "", {"attention": "linear"}),
    "bert-linear-window": ("bert", "", {"attention": "linear", "linear_window": 8}),
    "bert-full": ("bert", "MaskedLM", {"attention": "full"}),
    "bert-causal": ("bert", "", {"causal": True}),
    "bert-no-globals": ("bert", "", {"global_tokens": "none"}),
    "roberta": ("roberta", "QuestionAnswering", {}),
    "roberta-encoder": ("roberta", "", {}),
    "roberta-sharpness": ("roberta", "QuestionAnswering", {"global_sharpness": [0.5, 2.5]}),
    "roberta-skipping": ("roberta", "TokenClassification", {"skip_late_rows": True}),
    "roberta-always-sparse": ("roberta", "MaskedLM", {"dense_up_to": 0, "global_tokens": "ends"}),
    "roberta-question": ("roberta", "TokenClassification", {"global_tokens": "question"}),
    "xlm-roberta": ("xlm-roberta", "MaskedLM", {"dilation": [1, [1, 2, 2, 3]]}),
    "camembert": ("camembert", "MultipleChoice", {"global_tokens": "stock"}),
    "electra": ("electra", "TokenClassification", {"window_shape": "blocks"}),
    "distilbert": ("distilbert", "SequenceClassification", {"sink_tokens": 2}),
    "albert": ("albert", "", {"window": [8, 20], "global_projections": False}),
    "mpnet": ("mpnet", "", {"window_shape": "sliding+dilated", "dilation": 3}),
    "deberta-v2": ("deberta-v2", "QuestionAnswering", {}),
    "deberta-v3": ("deberta-v2/v3", "MultipleChoice", {}),
    "deberta-v3-pairs": ("deberta-v2/v3", "SequenceClassification", {}),
    "deberta-v3-tokens": ("deberta-v2/v3", "TokenClassification", {}),
    "big_bird": ("big_bird", "MaskedLM", {"attention": "bigbird", "block_size": 8}),
    "big_bird-answers": ("big_bird", "QuestionAnswering", {"attention": "bigbird", "block_size": 4, "pattern_seed": 5}),
    "bart": ("bart", "Seq2SeqLM", {}),
    "bart-prefix": ("bart", "Seq2SeqLM", {"global_prefix": 5}),
    "bart-pairs": ("bart", "SequenceClassification", {}),
    "mbart": ("mbart", "", {}),
    "mbart-answers": ("mbart", "QuestionAnswering", {}),
    "pegasus": ("pegasus", "Seq2SeqLM", {}),
    "t5": ("t5", "Seq2SeqLM", {}),
    "t5-prefix": ("t5", "", {"global_prefix": 6}),
    "t5-answers": ("t5", "QuestionAnswering", {}),
    "t5-encoder": ("t5", "TextEncoding", {}),
    "t5-encoder-tokens": ("t5", "TokenClassification", {}),
    "mt5": ("mt5", "Seq2SeqLM", {}),
    "gpt2": ("gpt2", "CausalLM", {}),
    "gpt2-classes": ("gpt2", "SequenceClassification", {}),
    "modernbert": ("modernbert", "MaskedLM", {}),
    "eurobert": ("eurobert", "TokenClassification", {}),
    # Format version 3.
    "deberta-v3-far": ("deberta-v2/v3", "MaskedLM", {"far_distance": 5}),
    "deberta-v2-far-answers": ("deberta-v2", "QuestionAnswering", {"far_distance": 7, "window": 24}),
    "gpt2-restart": ("gpt2", "CausalLM", {"positions": "restart"}),
    "gpt2-interpolated": ("gpt2", "CausalLM", {"positions": "interpolate"}),
    "modernbert-rotary-answers": ("modernbert", "QuestionAnswering", {"positions": "rotary"}),
    "modernbert-rotary-window": ("modernbert", "SequenceClassification", {"positions": "rotary", "window": 16}),
    "eurobert-rotary-window": ("eurobert", "MaskedLM", {"positions": "rotary", "window": 16}),
    "roberta-global-blocks": ("roberta", "MaskedLM", {"global_tokens": "blocks", "block_size": 8}),
    "big_bird-global-blocks": ("big_bird", "", {"attention": "bigbird", "global_tokens": "blocks", "block_size": 4}),
}


def seeded_weights(model):
    """Weights that follow from each tensor's name, so that none need be committed."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        if name not in model.all_tied_weights_keys:
            values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.2, tuple(tensor.shape))
            is_scale = name.endswith("weight") and tensor.dim() == 1
            tensors[name] = torch.from_numpy(values + is_scale).float()
    return tensors


def tensor_digest(tensors):
    """A hash of the tensors' names and shapes."""
    shapes = sorted((name, tuple(value.shape)) for name, value in tensors.items())
    return hashlib.sha256(repr(shapes).encode()).hexdigest()


@torch.no_grad()
def outputs(model):
    """Up to 24 values, spread over the outputs for a full-length, a long and a short sequence."""
    ids = torch.ones(3, 128, dtype=torch.long)
    for sequence, length in zip(ids, (128, 70, 20), strict=True):
        text = [5 + 37 * index % 390 for index in range(length - 7)]
        sequence[:length] = torch.tensor([0, 7, 8, 9, 2, 2, *text, 2])
    values = tiny.run(model.eval(), {"input_ids": ids, "attention_mask": (ids != 1).long()}).flatten()
    chosen = torch.linspace(0, len(values) - 1, 24).long().unique()
    return [round(value, 6) for value in values[chosen].tolist()]


def freeze(family, head, settings, folder):
    """What the tests need in order to rebuild one checkpoint, and its outputs."""
    config = tiny.T5 if family == "mt5" else {}
    if head == "Reranker":
        head = "SequenceClassification"
        config = {"num_labels": 1}
    model = tiny.convert(tiny.source(family, head, **config), max_length=128, **settings)
    model.save_pretrained(folder)
    saved_config = json.loads((folder / "config.json").read_text())

    model = tiny.auto(head).from_config(transformers.AutoConfig.from_pretrained(folder))
    tensors = seeded_weights(model)
    model.load_state_dict(tensors, strict=False)
    return {"head": head, "config": saved_config, "tensors": tensor_digest(tensors), "outputs": outputs(model)}


def record_code():
    """Let `verify` know this version's code in later ones."""
    path = Path(longconvert.__file__).parent / "verification/released_code.txt"
    with path.open("a", encoding="utf-8") as file:
        for family in CONVERTED.values():
            for name, file_hash in sorted(installed_files(family)):
                print(longconvert.__version__, file_hash, name, file=file)


if __name__ == "__main__":
    record_code()
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CHECKPOINTS.items():
            frozen = freeze(*case, Path(scratch, name))
            lines.append(f"{json.dumps(name)}: {json.dumps(frozen)}")
    target = Path(sys.argv[1])
    target.mkdir(exist_ok=True)
    (target / "checkpoints.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
