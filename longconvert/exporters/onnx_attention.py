"""Sparse attention in standard ONNX operators, as a loop over heads and tiles.

The scores of one head and one tile stay in a CPU's cache from the first product to the second. Those of all tiles at
once take gigabytes, and twice the time.
"""

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..backends.registry import attention_modules
from ..modeling.attention.backend import AttentionInputs, HeadGroup
from ..modeling.attention.kernel import attend_tiles
from ..modeling.attention.layout import Layout
from ..modeling.attention.plan import Tiles, local_tiles
from ..modeling.attention.sdpa import SdpaBackend
from .onnx_functions import HEADER, call_function

WINDOW_TILE_SIZE = 128  # Half as many turns of the loop as with the usual tiles, in the same time on one thread.
LONGEST_DENSE_TILE = 1024  # Up to this length, the scores of all short sequences are computed at once.

# `query`, `key` and `value` are (tokens, heads, head size). `before` and `after` have one spare token more. `queries`,
# `keys` and `allowed` are those of `Tiles`, and `biases` are added to the scores.
#
# A softmax is several times slower on scores of minus infinity. So each query's scores are shifted until that of its
# own token, which is always allowed, is 40, and those that are not allowed are set to 0: a weight of 4e-18 at most.
FUNCTION = f"""
{HEADER}
TileAttention (query, key, value, scale, queries, keys, biases, allowed, before) => (after) {{
    yes = Constant <value = bool {{1}}> ()
    zero = Constant <value = int64 {{0}}> ()
    one = Constant <value = int64 {{1}}> ()
    margin = Constant <value = float {{40.0}}> ()
    last_axis = Constant <value = int64[1] {{-1}}> ()
    sizes = Shape (query)
    token_count = Gather (sizes, zero)
    head_count = Gather (sizes, one)
    last_token = Sub (token_count, one)
    query_rows = Min (queries, last_token)

    by_head = Loop (head_count, yes) <body = each_head (int64 head, bool more) => (bool go_on, float[?,?,?] by_tile) {{
        go_on = Identity (more)
        unscaled = Gather <axis = 1> (query, head)
        head_query = Mul (unscaled, scale)
        head_key = Gather <axis = 1> (key, head)
        head_value = Gather <axis = 1> (value, head)
        products = Mul (head_query, head_key)
        self_scores = ReduceSum (products, last_axis)
        token_shifts = Sub (margin, self_scores)

        tiled_query = Gather (head_query, query_rows)
        tiled_key = Gather (head_key, keys)
        tiled_value = Gather (head_value, keys)
        tiled_shifts = Gather (token_shifts, query_rows)
        shifts = Add (tiled_shifts, biases)
        by_tile = Scan (tiled_query, tiled_key, tiled_value, shifts, allowed) <
            num_scan_inputs = 5,
            body = each_tile (float[?,?] q, float[?,?] k, float[?,?] v, float[?,?] shift, float[?,?] mask)
                => (float[?,?] result) {{
                scores = Gemm <transB = 1> (q, k, shift)
                masked = Mul (scores, mask)
                weights = Softmax (masked)
                result = MatMul (weights, v)
            }}
        >
    }}>

    results = Transpose <perm = [1, 2, 0, 3]> (by_head)
    places = Unsqueeze (queries, last_axis)
    after = ScatterND (before, places, results)
}}
"""


class OnnxBackend(SdpaBackend):
    """Leaves a call of `FUNCTION` in the graph for the long tiles. It can be exported, but not run."""

    def attend_group(self, inputs: AttentionInputs, group: HeadGroup) -> Tensor:
        if group.kernel.relative:  # A family's own bias is a function in torch, which cannot be put into the loop.
            return super().attend_group(inputs, group)
        tile_sets = local_tiles(inputs.layout, group.pattern, inputs.tile_size)
        dense_sets = tile_sets[:-1] if inputs.layout.settings.dense_up_to <= LONGEST_DENSE_TILE else []
        output = attend_tiles(group.query, group.key, group.value, dense_sets, group.kernel)
        for tiles in tile_sets[len(dense_sets) :]:
            output = _attend_in_loop(inputs.layout, group, tiles, output)
        return output


def _attend_in_loop(layout: Layout, group: HeadGroup, all_tiles: Tiles, output: Tensor) -> Tensor:
    key = ("needed tiles", id(all_tiles))
    tiles, allowed = layout.cached(key, lambda: _needed_tiles(all_tiles, group.query.shape[0]))
    biases = torch.zeros(()) if tiles.is_random is None else tiles.is_random * group.kernel.random_bias
    scale = torch.tensor(group.kernel.scale)
    arguments = (group.query, group.key, group.value, scale, tiles.queries, tiles.keys, biases, allowed, output)
    return call_function("TileAttention", arguments, output.shape)


def _needed_tiles(tiles: Tiles, token_count: int) -> tuple[Tiles, Tensor]:
    """The tiles that have a query, and their masks as floats. The first stays, so that no tensor is empty."""
    has_query = tiles.queries.amin(1) < token_count
    is_first = torch.arange(tiles.queries.shape[0]) == 0
    needed = tiles.select((has_query | is_first).nonzero()[:, 0])
    return needed, needed.allowed.float()


def use_onnx_backend(model: PreTrainedModel) -> None:
    for attention in attention_modules(model):
        attention.backend = OnnxBackend()
        if attention.settings.attention == "longformer":
            attention.tile_size = WINDOW_TILE_SIZE
