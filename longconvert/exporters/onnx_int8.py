"""`Int8Linear` in standard ONNX operators."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..inference.int8 import LIMIT_WITHOUT_VNNI, Int8Linear, check_int8
from ..inference.precision import optimize
from ..inference.quantizing import quantize, replace_modules

DOMAIN = "longconvert"
# Each token gets its own scale and zero point. The latter's share of the product is taken off with the bias.
FUNCTION = f"""
<domain: "{DOMAIN}", opset_import: ["": 18]>
Int8Linear (tokens, weight, scales, sums_and_bias) => (output) {{
    features = Constant <value = int64[1] {{1}}> ()
    nought = Constant <value = float {{0.0}}> ()
    one = Constant <value = float {{1.0}}> ()
    tiny = Constant <value = float {{1e-12}}> ()
    steps = Constant <value = float {{255.0}}> ()
    least = ReduceMin <keepdims = 0> (tokens, features)
    most = ReduceMax <keepdims = 0> (tokens, features)
    low = Min (least, nought)
    high = Max (most, tiny)
    range = Sub (high, low)
    scale = Div (range, steps)
    ratio = Div (low, scale)
    offset = Round (ratio)
    zero = Neg (offset)
    zero_point = Cast <to = 2> (zero)
    levels = QuantizeLinear <axis = 0> (tokens, scale, zero_point)
    integers = MatMulInteger (levels, weight)
    floats = Cast <to = 1> (integers)
    product = Mul (floats, scales)
    scale_column = Unsqueeze (scale, features)
    scaled = Mul (product, scale_column)
    offset_column = Unsqueeze (offset, features)
    minimum = Mul (offset_column, scale_column)
    pads = Constant <value = int64[4] {{0, 0, 0, 1}}> ()
    minimum_and_one = Pad (minimum, pads, one)
    rest = MatMul (minimum_and_one, sums_and_bias)
    output = Add (scaled, rest)
}}
"""


class _Traced(nn.Module):
    """Leaves one node in the graph, which `write_out_functions` then expands."""

    def __init__(self, layer: Int8Linear) -> None:
        super().__init__()
        self.layer = layer
        self.weight = nn.Buffer(layer.weight[:, : layer.in_features].T.contiguous())
        self.sums_and_bias = nn.Buffer(torch.stack([layer.sums, layer.bias]))

    def forward(self, hidden: Tensor) -> Tensor:
        layer, tokens = self.layer, hidden.flatten(0, -2)
        tokens = tokens * layer.narrowing + layer.shift if layer.smooths else tokens
        inputs, shape = (tokens, self.weight, layer.scales, self.sums_and_bias), (tokens.shape[0], layer.out_features)
        output = torch.onnx.ops.symbolic(f"{DOMAIN}::Int8Linear", inputs, dtype=tokens.dtype, shape=shape, version=1)
        return output.view(*hidden.shape[:-1], layer.out_features)


@torch.no_grad()
def traceable_int8(model: PreTrainedModel) -> PreTrainedModel:
    """A copy to export, and not to run. Its weights are small enough for every CPU, since the file may meet any."""
    check_int8(model.device)
    result = optimize(model, "fp32")
    quantize(result, LIMIT_WITHOUT_VNNI)
    replace_modules(result, {layer: _Traced(layer) for layer in result.modules() if isinstance(layer, Int8Linear)})
    return result


def write_out_functions(model: Any) -> None:
    import onnx
    import onnx_ir as ir
    from onnx_ir.passes.common import InlinePass

    function = ir.serde.deserialize_function(onnx.parser.parse_function(FUNCTION))
    model.functions[function.identifier()] = function
    InlinePass()(model)
    model.opset_imports.pop(DOMAIN, None)
