"""What a release promises, as JSON. Run on the code of a release, it writes the files that the tests compare with.

python tests/release/snapshots.py tests/release/<commit>
"""

import hashlib
import inspect
import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
import typer

sys.path.insert(0, str(Path(__file__).parents[1]))
import tiny

import longconvert
from longconvert.cli.main import app

# A checkpoint of every family, and of every setting that changes outputs: family, head and settings.
CHECKPOINTS = {
    "bert": ("bert", "QuestionAnswering", {"attention": "bigbird", "block_size": 4}),
    "bert-pairs": ("bert", "SequenceClassification", {}),
    "bert-linear": ("bert", "", {"attention": "linear"}),
    "roberta": ("roberta", "QuestionAnswering", {}),
    "roberta-skipping": ("roberta", "TokenClassification", {"skip_late_rows": True}),
    "xlm-roberta": ("xlm-roberta", "MaskedLM", {"dilation": [1, [1, 2, 2, 3]]}),
    "camembert": ("camembert", "MultipleChoice", {"global_tokens": "stock"}),
    "electra": ("electra", "TokenClassification", {"window_shape": "blocks"}),
    "distilbert": ("distilbert", "SequenceClassification", {"sink_tokens": 2}),
    "albert": ("albert", "", {"window": [8, 20], "global_projections": False}),
    "mpnet": ("mpnet", "", {"window_shape": "sliding+dilated", "dilation": 3}),
    "deberta-v2": ("deberta-v2", "QuestionAnswering", {}),
    "deberta-v3": ("deberta-v2/v3", "MultipleChoice", {}),
    "big_bird": ("big_bird", "MaskedLM", {"attention": "bigbird", "block_size": 8}),
    "bart": ("bart", "Seq2SeqLM", {}),
    "mbart": ("mbart", "", {}),
    "gpt2": ("gpt2", "CausalLM", {}),
}


def python_interface():
    """Each public name's parameters, as name, kind and default."""
    described = {}
    for name in longconvert.__all__:
        parameters = inspect.signature(getattr(longconvert, name)).parameters.values()
        described[name] = [
            [own.name, own.kind.name, "required" if own.default is own.empty else repr(own.default)]
            for own in parameters
        ]
    return described


def command_line(command=None, path=()):
    """Each command's count of positional arguments and its flags, each true if it takes a value."""
    command = command or typer.main.get_command(app)
    flags = {
        flag: not parameter.is_flag
        for parameter in command.params
        if parameter.param_type_name == "option"
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    arguments = sum(parameter.param_type_name == "argument" for parameter in command.params)
    described = {" ".join(path): {"arguments": arguments, "flags": flags}}
    for name, inner in getattr(command, "commands", {}).items():
        described |= command_line(inner, (*path, name))
    return described


def key_paths(value, path=""):
    """Every key of a JSON value, with the keys that lead to it."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in {f"{path}.{key}"} | key_paths(item, f"{path}.{key}")}
    return set()


def report_keys(folder):
    """The keys in the report of every command."""
    rows, text = tiny.write_lines(folder / "qa.jsonl", tiny.qa_rows(8)), folder / "text.txt"
    text.write_text("\n".join(tiny.text(40, seed) for seed in range(60)), encoding="utf-8")
    qa, mlm = tiny.save(tiny.source("bert", "QuestionAnswering"), folder / "qa"), folder / "mlm/source"
    long, long_mlm = folder / "long", tiny.checkpoint(folder / "mlm", "roberta", "MaskedLM")
    reports = {
        "convert": longconvert.convert(qa, long, max_length=128, window=16, calibrate=rows, calibrate_seconds=1e-3),
        "verify": longconvert.verify(long),
        "export": longconvert.export(long, folder / "stock", "transformers"),
        "push": longconvert.push(long, "me/model", dry_run=True) | {"files": {}},
        "plot": longconvert.plot(long, folder / "pattern.png"),
        "ask": longconvert.ask(long, "where?", text),
        "ask, several": longconvert.ask(long, ["where?", "which?"], text),
        "evaluate_qa": longconvert.evaluate_qa(long, rows, baseline=qa),
        "evaluate_mlm": longconvert.evaluate_mlm(long_mlm, text, baseline=mlm, max_rows=2),
        "train_qa": longconvert.train_qa(long, folder / "qa-tuned", rows, max_steps=1),
        "train_mlm": longconvert.train_mlm(long_mlm, folder / "mlm-tuned", text, max_steps=1),
        "benchmark": longconvert.benchmark(long, lengths=[64], modes=["forward"], systems=["model"], repeats=1),
    }
    return {name: sorted(key_paths(json.loads(json.dumps(report)))) for name, report in reports.items()}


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
    return hashlib.sha256(
        repr(sorted((name, tuple(value.shape)) for name, value in tensors.items())).encode()
    ).hexdigest()


@torch.no_grad()
def outputs(model):
    """Up to 24 values, spread over the outputs for a full-length, a long and a short sequence."""
    ids = torch.ones(3, 128, dtype=torch.long)
    for sequence, length in zip(ids, (128, 70, 20), strict=True):
        sequence[:length] = torch.tensor([0, 7, 8, 9, 2, 2, *(5 + 37 * i % 390 for i in range(length - 7)), 2])
    values = tiny.run(model.eval(), {"input_ids": ids, "attention_mask": (ids != 1).long()}).flatten()
    return [round(value, 6) for value in values[torch.linspace(0, len(values) - 1, 24).long().unique()].tolist()]


def checkpoint(family, head, settings, folder):
    model = tiny.convert(tiny.source(family, head), max_length=128, **settings)
    tensors = seeded_weights(model)
    model.load_state_dict(tensors, strict=False)
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    return {"head": head, "config": config, "tensors": tensor_digest(tensors), "outputs": outputs(model)}


def write(path, described):
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in described.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write(target / "python.json", python_interface())
        write(target / "commands.json", command_line())
        write(target / "reports.json", report_keys(Path(scratch)))
        saved = {name: checkpoint(*case, Path(scratch, f"saved-{name}")) for name, case in CHECKPOINTS.items()}
        write(target / "checkpoints.json", saved)
