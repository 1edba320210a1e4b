"""Block-sparse attention in Triton, in the manner of FlashAttention (Dao et al. 2022): no score is ever stored.

Each program takes one block and one head, and walks through that block's pairs in a `Pairs` table. Queries, keys and
values are (tokens, heads, head size), with contiguous heads. Scores are kept in base 2.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
# Triton would compile again whenever one of these became 1 or a multiple of 16.
LENGTHS = ["query_count", "key_count"]


@triton.jit
def _row_offsets(tokens, count, stride, HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr):
    """Where this program's head lies for some tokens, and which of those places exist."""
    features = tl.arange(0, PADDED_SIZE)
    offsets = tokens.to(tl.int64)[:, None] * stride + (tl.program_id(1) * HEAD_SIZE + features)[None, :]
    exists = (tokens < count)[:, None]
    if HEAD_SIZE != PADDED_SIZE:
        exists = exists & (features < HEAD_SIZE)[None, :]
    return offsets, exists


@triton.jit
def _load_rows(states, tokens, count, stride, HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr):
    offsets, exists = _row_offsets(tokens, count, stride, HEAD_SIZE, PADDED_SIZE)
    return tl.load(states + offsets, mask=exists, other=0.0)


@triton.jit
def _store_rows(states, rows, tokens, count, stride, HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr):
    offsets, exists = _row_offsets(tokens, count, stride, HEAD_SIZE, PADDED_SIZE)
    tl.store(states + offsets, rows.to(states.dtype.element_ty), mask=exists)


@triton.jit
def _load_scalars(scalars, tokens, count):
    """This program's head, from a (heads, tokens) tensor."""
    return tl.load(scalars + tl.program_id(1) * count + tokens, mask=tokens < count, other=0)


@triton.jit
def _load_mask(bits, pair, query_slots, key_slots, BLOCK: tl.constexpr):
    """A pair's mask. One of `query_slots` and `key_slots` is a column and the other a row, which sets its shape."""
    if BLOCK == 64:
        words = bits + (pair * BLOCK + query_slots) * 2
        word = tl.where(key_slots < 32, tl.load(words), tl.load(words + 1))
    else:
        word = tl.load(bits + pair * BLOCK + query_slots)
    return (word & (1 << (key_slots % 32))) != 0


@triton.jit
def _scores(products, pair, query_slots, key_slots, allowed, is_random, scale, random_bias, BLOCK: tl.constexpr):
    """From the products of queries and keys: the scores in base 2, and -inf where none connects."""
    scores = products * (scale * LOG2_E)
    if is_random is not None:
        scores += tl.where(_load_mask(is_random, pair, query_slots, key_slots, BLOCK), random_bias * LOG2_E, 0.0)
    return tl.where(_load_mask(allowed, pair, query_slots, key_slots, BLOCK), scores, float("-inf"))


@triton.jit
def _is_kept(query_seeds, key_seeds, dropout):
    """Dropout. Each query and each key has a random word, and a connection's fate is a hash of the two.

    Philox for every connection would cost more than the attention itself. The multipliers are MurmurHash3's.
    """
    state = (query_seeds ^ key_seeds).to(tl.uint32, bitcast=True) * 0x85EBCA6B
    state = (state ^ (state >> 16)) * 0xC2B2AE35
    return state >= tl.cast(dropout * 4294967296.0, tl.uint32)


@triton.jit(do_not_specialize=LENGTHS)
def forward(
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count,
    blocks, starts, partners, allowed, is_random,
    scale, random_bias, dropout, query_seeds, key_seeds,
    output, logsumexp,
    HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr, BLOCK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes the output and the log-sum-exp of one block of queries."""
    block = tl.program_id(0)
    slots = tl.arange(0, BLOCK)
    queries = tl.load(blocks + block * BLOCK + slots)
    q = _load_rows(query, queries, query_count, query_stride, HEAD_SIZE, PADDED_SIZE)
    if query_seeds is not None:
        q_seeds = _load_scalars(query_seeds, queries, query_count)

    # The softmax is taken online. `highest` starts finite, since a query may see no key of the first blocks.
    highest = tl.full([BLOCK], -1e30, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    mixed = tl.zeros([BLOCK, PADDED_SIZE], tl.float32)
    for pair in range(tl.load(starts + block), tl.load(starts + block + 1)):
        keys = tl.load(partners + pair * BLOCK + slots)
        k = _load_rows(key, keys, key_count, key_stride, HEAD_SIZE, PADDED_SIZE)
        v = _load_rows(value, keys, key_count, value_stride, HEAD_SIZE, PADDED_SIZE)
        products = tl.dot(q, tl.trans(k), input_precision=PRECISION)
        scores = _scores(products, pair, slots[:, None], slots[None, :], allowed, is_random, scale, random_bias, BLOCK)

        new_highest = tl.maximum(highest, tl.max(scores, 1))
        rescale = tl.exp2(highest - new_highest)
        highest = new_highest
        weights = tl.exp2(scores - highest[:, None])
        total = total * rescale + tl.sum(weights, 1)
        if query_seeds is not None:
            k_seeds = _load_scalars(key_seeds, keys, key_count)
            weights = tl.where(_is_kept(q_seeds[:, None], k_seeds[None, :], dropout), weights, 0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * rescale[:, None], input_precision=PRECISION)

    total = tl.where(total > 0, total, 1.0)  # A gap sees no key.
    mixed = mixed * (1 / (total * (1 - dropout)))[:, None]
    _store_rows(output, mixed, queries, query_count, tl.num_programs(1) * HEAD_SIZE, HEAD_SIZE, PADDED_SIZE)
    tl.store(logsumexp + tl.program_id(1) * query_count + queries, highest + tl.log2(total), mask=queries < query_count)


@triton.jit(do_not_specialize=LENGTHS)
def backward_queries(
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count,
    blocks, starts, partners, allowed, is_random,
    scale, random_bias, dropout, query_seeds, key_seeds,
    output, logsumexp, grad_output, delta, grad_query,
    HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr, BLOCK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes the gradient of one block of queries, and `delta`: each one's output times that output's gradient."""
    block = tl.program_id(0)
    slots = tl.arange(0, BLOCK)
    stride = tl.num_programs(1) * HEAD_SIZE
    queries = tl.load(blocks + block * BLOCK + slots)
    q = _load_rows(query, queries, query_count, query_stride, HEAD_SIZE, PADDED_SIZE)
    out = _load_rows(output, queries, query_count, stride, HEAD_SIZE, PADDED_SIZE)
    grad_out = _load_rows(grad_output, queries, query_count, stride, HEAD_SIZE, PADDED_SIZE)
    q_logsumexp = _load_scalars(logsumexp, queries, query_count)
    q_delta = tl.sum(out.to(tl.float32) * grad_out.to(tl.float32), 1)
    tl.store(delta + tl.program_id(1) * query_count + queries, q_delta, mask=queries < query_count)
    if query_seeds is not None:
        q_seeds = _load_scalars(query_seeds, queries, query_count)

    grad_q = tl.zeros([BLOCK, PADDED_SIZE], tl.float32)
    for pair in range(tl.load(starts + block), tl.load(starts + block + 1)):
        keys = tl.load(partners + pair * BLOCK + slots)
        k = _load_rows(key, keys, key_count, key_stride, HEAD_SIZE, PADDED_SIZE)
        v = _load_rows(value, keys, key_count, value_stride, HEAD_SIZE, PADDED_SIZE)
        products = tl.dot(q, tl.trans(k), input_precision=PRECISION)
        scores = _scores(products, pair, slots[:, None], slots[None, :], allowed, is_random, scale, random_bias, BLOCK)
        weights = tl.exp2(scores - q_logsumexp[:, None])

        grad_weights = tl.dot(grad_out, tl.trans(v), input_precision=PRECISION)
        if query_seeds is not None:
            kept = _is_kept(q_seeds[:, None], _load_scalars(key_seeds, keys, key_count)[None, :], dropout)
            grad_weights = tl.where(kept, grad_weights * (1 / (1 - dropout)), 0.0)
        grad_scores = weights * (grad_weights - q_delta[:, None])
        grad_q = tl.dot(grad_scores.to(k.dtype), k, grad_q, input_precision=PRECISION)

    _store_rows(grad_query, grad_q * scale, queries, query_count, stride, HEAD_SIZE, PADDED_SIZE)


@triton.jit(do_not_specialize=LENGTHS)
def backward_keys(
    query, key, value, query_stride, key_stride, value_stride, query_count, key_count,
    blocks, starts, partners, allowed, is_random,
    scale, random_bias, dropout, query_seeds, key_seeds,
    logsumexp, grad_output, delta, grad_key, grad_value,
    HEAD_SIZE: tl.constexpr, PADDED_SIZE: tl.constexpr, BLOCK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes the gradients of one block of keys and values. Its scores are transposed: (keys, queries)."""
    block = tl.program_id(0)
    slots = tl.arange(0, BLOCK)
    stride = tl.num_programs(1) * HEAD_SIZE
    keys = tl.load(blocks + block * BLOCK + slots)
    k = _load_rows(key, keys, key_count, key_stride, HEAD_SIZE, PADDED_SIZE)
    v = _load_rows(value, keys, key_count, value_stride, HEAD_SIZE, PADDED_SIZE)
    if query_seeds is not None:
        k_seeds = _load_scalars(key_seeds, keys, key_count)

    grad_k = tl.zeros([BLOCK, PADDED_SIZE], tl.float32)
    grad_v = tl.zeros([BLOCK, PADDED_SIZE], tl.float32)
    for pair in range(tl.load(starts + block), tl.load(starts + block + 1)):
        queries = tl.load(partners + pair * BLOCK + slots)
        q = _load_rows(query, queries, query_count, query_stride, HEAD_SIZE, PADDED_SIZE)
        grad_out = _load_rows(grad_output, queries, query_count, stride, HEAD_SIZE, PADDED_SIZE)
        products = tl.dot(k, tl.trans(q), input_precision=PRECISION)
        scores = _scores(products, pair, slots[None, :], slots[:, None], allowed, is_random, scale, random_bias, BLOCK)
        weights = tl.exp2(scores - _load_scalars(logsumexp, queries, query_count)[None, :])

        kept_weights = weights
        grad_weights = tl.dot(v, tl.trans(grad_out), input_precision=PRECISION)
        if query_seeds is not None:
            kept = _is_kept(_load_scalars(query_seeds, queries, query_count)[None, :], k_seeds[:, None], dropout)
            kept_weights = tl.where(kept, weights, 0.0)
            grad_weights = tl.where(kept, grad_weights * (1 / (1 - dropout)), 0.0)
        grad_v = tl.dot(kept_weights.to(q.dtype), grad_out, grad_v, input_precision=PRECISION)
        grad_scores = weights * (grad_weights - _load_scalars(delta, queries, query_count)[None, :])
        grad_k = tl.dot(grad_scores.to(q.dtype), q, grad_k, input_precision=PRECISION)

    _store_rows(grad_key, grad_k * scale, keys, key_count, stride, HEAD_SIZE, PADDED_SIZE)
    _store_rows(grad_value, grad_v * (1 / (1 - dropout)), keys, key_count, stride, HEAD_SIZE, PADDED_SIZE)
