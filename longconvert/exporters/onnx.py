"""Export to ONNX, with the batch size, the length and the number of global tokens left free."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..checkpoints import Checkpoint, quiet
from ..extras import require
from ..families.family import Kind
from ..families.table import family_of
from ..inference.quantizing import MODEL_LIMIT
from ..modeling.attention import attention_modules
from ..modeling.config import PaddingPositionConfig
from ..modeling.settings import Settings
from ..verification.checks import Check, measured
from ..verification.probes import difference, for_head, probe
from .onnx_int8 import traceable_int8, write_out_functions

OPSET = 18
SINGLE_FILE_BYTES = 1_900_000_000  # One ONNX file holds at most 2 GB.


class _Positional(nn.Module):
    """A model as a function from tensors in a fixed order to its named outputs."""

    def __init__(self, model: PreTrainedModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        extra = {"use_cache": False} if family_of(self.model.config.model_type).kind is Kind.CAUSAL else {}
        output = self.model(**dict(zip(self.names, inputs, strict=True)), **extra, return_dict=True)
        return {name: value for name, value in output.items() if isinstance(value, Tensor)}


def export_onnx(source: Checkpoint, folder: Path, precision: str = "fp32") -> dict[str, Any]:
    config = source.config
    if config.is_encoder_decoder:
        raise ValueError("An encoder-decoder is not exported to ONNX; BART can go --to transformers.")
    require("onnx")
    auto_name = family_of(config.model_type).auto_name(config.architectures)
    model = source.load_whole()
    for attention in attention_modules(model):
        attention.merge_cloned_layers()
    names = ["input_ids", "attention_mask", "global_attention_mask"] + ["token_type_ids"] * _uses_token_types(source)
    wrapped, settings = _Positional(model, names).eval(), Settings.from_saved(config.longconvert)

    example = _inputs(config, auto_name, names, [min(settings.max_length, 37), 5], every=7)
    axes = ["batch", "choices", "tokens"] if example[0].dim() == 3 else ["batch", "tokens"]
    example = [tensor.expand(3, -1, -1).clone() if tensor.dim() == 3 else tensor for tensor in example]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), quiet():
        for name in ("torch.onnx", "onnxscript", "onnx_ir"):
            logging.getLogger(name).setLevel(logging.ERROR)
        outputs = list(wrapped(example))
        program = torch.onnx.export(
            _Positional(traceable_int8(model), names).eval() if precision == "int8" else wrapped,
            (example,),
            input_names=names,
            output_names=outputs,
            dynamic_shapes=([dict(enumerate(axes))] * len(names),),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    if precision == "int8":
        write_out_functions(program.model)
    _tidy(program.model)
    size = sum(parameter.nbytes for parameter in model.parameters())
    program.save(folder / "model.onnx", external_data=size > SINGLE_FILE_BYTES)
    config.to_json_file(folder / "config.json")
    notes = [
        "global_attention_mask is taken as it is. For the PyTorch model's default, mark the first and last real "
        "tokens, under a QA or multiple-choice head the question too, and under a classifier the shorter text of a "
        "pair."
    ]
    checks = _check(folder / "model.onnx", wrapped, settings, auto_name, precision)
    return {"inputs": names, "outputs": outputs, "checks": checks, "notes": notes}


def _tidy(model: Any) -> None:
    """The cheap part of the exporter's optimizer. The rest takes seconds a layer, and runtimes do it on loading."""
    import onnx_ir as ir
    from onnx_ir.passes import common

    for node in model.graph:
        if node.op_type == "CastLike" and node.inputs[1].dtype:  # ONNX Runtime would warn that it cannot fold these.
            node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", node.inputs[1].dtype)
            node.resize_inputs(1)
    for step in (
        common.InlinePass(),
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.OutputFixPass(),
        common.NameFixPass(),
        common.ClearMetadataAndDocStringPass(),  # Stack traces, with the paths of this machine.
    ):
        step(model)


def _uses_token_types(source: Checkpoint) -> bool:
    if getattr(source.config, "type_vocab_size", 0) < 2:
        return False
    given = source.tokenizer is not None and "token_type_ids" in source.tokenizer.model_input_names
    return given or not isinstance(source.config, PaddingPositionConfig)


def _inputs(config: Any, auto_name: str, names: list[str], lengths: list[int], every: int | None) -> list[Tensor]:
    """A batch whose last sequence is padded on the left, with every so many tokens global."""
    inputs = probe(config, lengths)
    for tensor in inputs.values():
        tensor[-1] = tensor[-1].roll(max(lengths) - lengths[-1])
    rank = inputs["attention_mask"].cumsum(1)
    inputs["global_attention_mask"] = (rank % every == 1).long() if every else torch.zeros_like(rank)
    inputs["token_type_ids"] = (rank > 3).long()
    return [for_head(inputs, config, auto_name)[name] for name in names]


def _check(path: Path, wrapped: _Positional, settings: Settings, auto_name: str, precision: str) -> list[Check]:
    """Run shapes unlike the exported example's in ONNX Runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    long = min(settings.max_length, max(settings.dense_up_to, settings.window_of(0) // 2) + 77, 2048)
    checks: list[Check] = []
    for lengths, every in (([1], None), ([min(17, long)], 16), ([long, min(9, long)], 101)):
        inputs = _inputs(wrapped.model.config, auto_name, wrapped.names, lengths, every)
        with torch.no_grad():
            expected = wrapped(inputs)
        results = session.run(None, {name: tensor.numpy() for name, tensor in zip(wrapped.names, inputs, strict=True)})
        outputs = dict(zip(expected, map(torch.from_numpy, results), strict=True))
        detail = f"ONNX Runtime against PyTorch at {' and '.join(map(str, lengths))} tokens"
        if precision == "int8":
            value = _typical_difference(outputs, expected, inputs[1])
            checks.append(measured("onnx", f"{detail}, int8 against fp32 on average", value, MODEL_LIMIT))
        else:
            checks.append(measured("onnx", detail, difference(outputs, expected, inputs[1])))
    return checks


def _typical_difference(outputs: dict[str, Tensor], expected: dict[str, Tensor], attention_mask: Tensor) -> float:
    """As `difference`, by root mean squares: rounding to int8 moves a few values far, and that does no harm."""
    shares = []
    for name, reference in expected.items():
        real = attention_mask > 0 if reference.shape[:2] == attention_mask.shape else ...
        error, size = (values[real].square().mean().sqrt() for values in (outputs[name] - reference, reference))
        shares.append(error / size.clamp(min=1))
    return float(torch.stack(shares).max())
