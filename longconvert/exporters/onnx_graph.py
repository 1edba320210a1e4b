"""From a model to an ONNX graph, with the batch size, the length and the number of global tokens left free."""

import logging
import warnings
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..checkpoints.checkpoint import quiet
from ..families.family import Kind
from ..families.table import family_of
from . import onnx_attention, onnx_int8
from .onnx_functions import OPSET, inline_functions
from .onnx_slicing import run_in_slices

SINGLE_FILE_BYTES = 1_900_000_000  # One ONNX file holds at most 2 GB.


def run_model(model: PreTrainedModel, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The outputs that the graph has, in its order."""
    options = {"use_cache": False} if family_of(model.config.model_type).kind is Kind.CAUSAL else {}
    output = model(**inputs, **options, return_dict=True)
    return {name: value for name, value in output.items() if isinstance(value, Tensor)}


class _WithInputsInOrder(nn.Module):
    def __init__(self, model: PreTrainedModel, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        return run_model(self.model, dict(zip(self.names, inputs, strict=True)))


@torch.no_grad()
def write_graph(model: PreTrainedModel, example: dict[str, Tensor], output_names: list[str], path: Path) -> None:
    """Trace a model on an example, in which no size may be 1. The model cannot be run afterwards."""
    onnx_attention.use_onnx_backend(model)
    axes = ["batch", "choices", "tokens"] if example["input_ids"].dim() == 3 else ["batch", "tokens"]
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), quiet():
        program = torch.onnx.export(
            _WithInputsInOrder(model, list(example)).eval(),
            (list(example.values()),),
            input_names=list(example),
            output_names=output_names,
            dynamic_shapes=([dict(enumerate(axes))] * len(example),),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # It takes seconds for each layer, and runtimes do the same on loading.
            verbose=False,
        )
    assert program is not None
    _tune(program.model)

    path.parent.mkdir(exist_ok=True)
    size = sum(value.const_value.nbytes for value in program.model.graph.initializers.values())
    ir.save(program.model, path, external_data=f"{path.name}_data" if size > SINGLE_FILE_BYTES else None)


def _tune(model: ir.Model) -> None:
    passes.InlinePass()(model)
    _remove_repeats(model)
    _transpose_weights(model.graph)
    passes.NameFixPass()(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    _replace_cast_like(model.graph)
    _replace_boolean_where(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    run_in_slices(model.graph)
    passes.NameFixPass()(model)
    inline_functions(model, [onnx_attention.FUNCTION, onnx_int8.FUNCTION])
    _remove_repeats(model)
    passes.OutputFixPass()(model)
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # They hold stack traces, with the paths of this machine.


def _remove_repeats(model: ir.Model) -> None:
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)


def _replace_cast_like(graph: ir.Graph) -> None:
    """ONNX Runtime would warn that it cannot fold a `CastLike` of a constant."""
    for node in graph:
        if node.op_type == "CastLike" and node.inputs[1].dtype:
            node.op_type = "Cast"
            node.attributes["to"] = ir.AttrInt64("to", node.inputs[1].dtype)
            node.resize_inputs(1)


def _replace_boolean_where(graph: ir.Graph) -> None:
    """ONNX Runtime has no `Where` that chooses between booleans."""
    for node in graph:
        if node.op_type == "Where" and node.outputs[0].dtype == ir.DataType.BOOL:
            condition, if_true, if_false = node.inputs
            opposite = ir.node("Not", [condition])
            first = ir.node("And", [condition, if_true])
            second = ir.node("And", [opposite.outputs[0], if_false])
            graph.insert_before(node, [opposite, first, second])
            node.op_type = "Or"
            node.resize_inputs(2)
            node.replace_input_with(0, first.outputs[0])
            node.replace_input_with(1, second.outputs[0])


def _transpose_weights(graph: ir.Graph) -> None:
    """Store a weight transposed if it is only used so. OpenVINO would not see that it is constant within a loop."""
    for weight in list(graph.initializers.values()):
        consumers = weight.consumers()
        if [node.op_type for node in consumers] == ["Transpose"]:
            transposed = weight.const_value.numpy().transpose(consumers[0].attributes.get_ints("perm"))
            weight.const_value = ir.tensor(transposed, name=weight.name)
            weight.shape = ir.Shape(transposed.shape)
            consumers[0].outputs[0].replace_all_uses_with(weight)
            graph.remove(consumers[0], safe=True)
