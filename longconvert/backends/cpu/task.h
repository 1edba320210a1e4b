// What attention.c is given, and how one of its tasks reads and writes a head's rows.
#pragma once

#include "vectors.h"

enum {
    TILE = 32,  // Queries at a time.
    STEP = 64,  // Keys at a time.
    GROUP = 8,  // Keys are copied and multiplied in whole groups.
};
#define LOG2_E 1.4426950408889634

// `Attention` in launch.py has the same fields. `Ranges` in ranges.py describes the table.
typedef struct {
    const void *query, *key, *value;  // (tokens, heads, size), with these strides from token to token:
    int64_t query_stride, key_stride, value_stride;
    void *output;      // (tokens, heads, size)
    float *logsumexp;  // (heads, tokens)
    const void *grad_output;
    void *grad_query;             // Both (tokens, heads, size).
    void *grad_key, *grad_value;  // (parts, tokens, heads, size), for the caller to sum.
    const uint32_t *seeds;        // (2, heads, tokens): a random word for each query and key. NULL without dropout.
    const int32_t *queries;       // (sequences, tiles, TILE)
    const int32_t *keys;          // (sequences, slots)
    const int32_t *bounds;        // (sequences, tiles, ranges, 2, TILE)
    const int32_t *counts;        // (sequences, 2)
    int64_t sequences, tiles, slots, ranges, random_ranges;
    int64_t tokens, heads, size, is_bf16, parts;  // A head's size is a multiple of LANES.
    int64_t rounds;                                // Whether to multiply in 16-bit integers. See rounded.h.
    double scale, random_bias, dropout;
    int64_t tasks_taken, out_of_memory;
} Attention;

// A task, and its thread's memory. Rows are in float32 and `width` long: the head's size, padded with zeros.
typedef struct {
    const Attention *job;
    int64_t width, head, part, key_count;
    const int32_t *keys;
    float *key, *value, *grad_key, *grad_value;  // (slots, width). Only the groups that `is_copied` marks are set.
    uint32_t *key_seeds;                         // (slots)
    bool *is_copied;                             // (slots / GROUP)
    float *query, *output, *grad_output, *grad_query;  // (TILE, width)
    float *query_columns, *grad_output_columns;        // (width, TILE)
    float *scores, *grad_scores;                       // (STEP, TILE)
    float *key_units, *value_units, query_unit;        // In rounded.h, what 1 stands for in each group and the tile.
} Task;

// One token's head, from a tensor in float32 or bfloat16. A token of -1 is a gap, which reads as zeros.
INLINE void read_row(const Task *task, float *restrict row, const void *states, int64_t stride, int64_t token) {
    int64_t size = token < 0 ? 0 : task->job->size, start = token * stride + task->head * size, i = 0;
    if (task->job->is_bf16)
        for (; i < size; i += LANES)
            WORDS(row + i) = __builtin_convertvector(HALVES((const uint16_t *)states + start + i), words) << 16;
    else
        for (; i < size; i += LANES) FLOATS(row + i) = FLOATS((const float *)states + start + i);
    for (; i < task->width; i += LANES) FLOATS(row + i) = splat(0);
}

// The reverse, into a contiguous tensor, and times a factor.
INLINE void write_row(const Task *task, const float *restrict row, float factor, void *states, int64_t token) {
    int64_t size = token < 0 ? 0 : task->job->size, start = (token * task->job->heads + task->head) * size;
    for (int64_t i = 0; i < size; i += LANES) {
        floats values = FLOATS(row + i) * factor;
        words rounded = ((words)values + 0x7FFF + ((words)values >> 16 & 1)) >> 16;  // To the nearest, or to even.
        if (task->job->is_bf16)
            HALVES((uint16_t *)states + start + i) = __builtin_convertvector(rounded, halves);
        else
            FLOATS((float *)states + start + i) = values;
    }
}

// (TILE, width) as (width, TILE), times a factor.
static void transpose(const Task *task, const float *restrict rows, float factor, float *restrict columns) {
    const ints in_turn = lane_numbers() / 2 + lane_numbers() % 2 * LANES;  // Interleaves two vectors' first halves.
    for (int64_t i = 0; i < task->width; i += LANES)
        for (int q = 0; q < TILE; q += LANES) {
            floats square[LANES], next[LANES];
            for (int r = 0; r < LANES; r++) square[r] = FLOATS(rows + (q + r) * task->width + i) * factor;
#pragma GCC unroll 4
            for (int round = 1; round < LANES; round *= 2) {
#pragma GCC unroll 16
                for (int r = 0; r < LANES; r++)
                    next[r] = shuffled(square[r / 2], square[(r + LANES) / 2], in_turn + r % 2 * LANES / 2);
                for (int r = 0; r < LANES; r++) square[r] = next[r];
            }
            for (int r = 0; r < LANES; r++) FLOATS(columns + (i + r) * TILE + q) = square[r];
        }
}
