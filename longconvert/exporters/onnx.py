"""Export to ONNX, in the folder that hosts such as fastembed and Transformers.js expect."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..backends.registry import attention_modules
from ..backends.sdpa import merge_cloned_layers
from ..checkpoints.checkpoint import Checkpoint, write_json
from ..common.extras import require
from ..conversion.defaults import head_of
from ..families.table import family_of
from ..inference.quantizing import MODEL_LIMIT
from ..verification.checks import TOLERANCE, Check, measured
from ..verification.probes import for_head, largest_difference, typical_difference
from .onnx_int8 import use_int8
from .samples import long_length, sample_inputs

ROUNDING_MARGIN = 4  # Both sides round, and the largest of many differences varies from run to run.
GRAPH_FILE = "onnx/model.onnx"
SHORT_LENGTH = 24

Samples = dict[str, dict[str, Tensor]]  # Inputs or outputs, by the description of the inputs.


def export_onnx(source: Checkpoint, folder: Path, precision: str) -> dict[str, Any]:
    """Write the graph and the config into a folder that already holds the tokenizer."""
    config = source.config
    if config.is_encoder_decoder:
        raise ValueError("An encoder-decoder is not exported to ONNX; BART and T5 can go --to transformers.")
    require("onnx")
    from .onnx_graph import run_model, write_graph

    model = source.load_whole()
    for attention in attention_modules(model):
        merge_cloned_layers(attention)
    _write_config(config, folder)
    samples = _samples(config, Checkpoint(folder).tokenizer)
    with torch.no_grad():
        expected = {name: run_model(model, inputs) for name, inputs in samples.items()}

    example = _example(samples["one short text"])
    output_names = list(expected["one short text"])
    if precision == "int8":
        use_int8(model)
    if head_of(config).ranks and _types_follow_separator(example, config):
        model.register_forward_pre_hook(_fill_in_token_types, with_kwargs=True)
    write_graph(model, example, output_names, folder / GRAPH_FILE)
    checks = _check(source, folder / GRAPH_FILE, samples, expected, precision)
    return {"inputs": list(example), "outputs": output_names, "checks": checks, "notes": []}


def _write_config(config: PreTrainedConfig, folder: Path) -> None:
    """The config under the source's model type, which hosts know, and without the names of our code.

    The folder has no weights but the graph's, so no dense model can be loaded from it by mistake.
    """
    family = family_of(config.model_type)
    saved = json.loads(config.to_json_string())
    saved.pop("auto_map", None)
    saved.pop("custom_pipelines", None)
    saved["model_type"] = family.model_type
    saved["architectures"] = [re.sub("^Long(Sparse)?", "", name) for name in config.architectures or []]
    saved["dtype"] = "float32"
    saved["max_position_embeddings"] = config.longconvert["max_length"]  # Hosts truncate to it.
    write_json(folder / "config.json", saved)


def _samples(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None) -> Samples:
    head = head_of(config)
    long = long_length(config)
    short = min(SHORT_LENGTH, long)
    samples = {
        "one short text": sample_inputs(config, tokenizer, [short], head.takes_question),
        f"a batch of {long} and {short} tokens": sample_inputs(config, tokenizer, [long, short], head.takes_pair),
    }
    if tokenizer is None and getattr(config, "type_vocab_size", 0) > 1:
        for inputs in samples.values():
            inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    return {name: for_head(inputs, config, head.auto_name) for name, inputs in samples.items()}


def _example(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """One input, repeated: the exporter would take a size of 1 for a constant."""
    repeats = (3, 2, 1) if inputs["input_ids"].dim() == 3 else (2, 1)
    return {name: tensor.repeat(repeats) for name, tensor in inputs.items()}


def _after_first_separator(inputs: dict[str, Tensor], config: PreTrainedConfig) -> Tensor:
    is_separator = (inputs["input_ids"] == config.longconvert["separator_id"]).long()
    return (is_separator.cumsum(1) - is_separator > 0) * (inputs["attention_mask"] > 0).long()


def _types_follow_separator(pair: dict[str, Tensor], config: PreTrainedConfig) -> bool:
    """Whether the tokenizer marks the second text of a pair as BERT's does."""
    if "token_type_ids" not in pair or config.longconvert.get("separator_id") is None:
        return False
    return torch.equal(pair["token_type_ids"], _after_first_separator(pair, config))


def _fill_in_token_types(model: PreTrainedModel, args: Any, inputs: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """A reranker always gets a pair, but some hosts, such as Infinity, pass zeros for its token types."""
    given = inputs["token_type_ids"]
    is_unmarked = given.sum(1, keepdim=True) == 0
    return args, inputs | {"token_type_ids": given + is_unmarked * _after_first_separator(inputs, model.config)}


def _check(source: Checkpoint, path: Path, samples: Samples, expected: Samples, precision: str) -> list[Check]:
    """Run the tokenizer's output in ONNX Runtime, and compare with the converted model under its own defaults."""
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    compare = typical_difference if precision == "int8" else largest_difference
    differences = {}
    for name, inputs in samples.items():
        results = session.run(None, {key: tensor.numpy() for key, tensor in inputs.items()})
        outputs = dict(zip(expected[name], map(torch.from_numpy, results), strict=True))
        differences[name] = compare(outputs, expected[name], inputs["attention_mask"])

    detail = "ONNX Runtime against the converted model on {}"
    limit = TOLERANCE
    if precision == "int8":
        detail += ", int8 against fp32 on average"
        limit = MODEL_LIMIT
    elif max(differences.values()) > limit:
        limit = max(limit, ROUNDING_MARGIN * _rounding_of(source, samples, expected))
    return [measured("onnx", detail.format(name), value, limit) for name, value in differences.items()]


@torch.no_grad()
def _rounding_of(source: Checkpoint, samples: Samples, expected: Samples) -> float:
    """How far the model in float32 is from itself in float64. No runtime can be expected to come closer to it."""
    from .onnx_graph import run_model

    model = source.load_whole().double()
    differences = []
    for name, inputs in samples.items():
        differences.append(largest_difference(expected[name], run_model(model, inputs), inputs["attention_mask"]))
    return max(differences)
