// The forward pass's two products in 16-bit integers, for a model in int8 or bf16. With VNNI they are twice as fast.
//
// A word holds a pair of integers, and one instruction adds both their products to a sum. Each group of keys or values
// and each tile of queries has a unit of its own. The words take the place of the task's floats.
#pragma once

#include "task.h"

// The largest integers. STEP products of a weight and a value must fit in 31 bits.
enum { LARGEST_WEIGHT = 32767, LARGEST_VALUE = 1023 };

// Likewise for a query and a key, whose products are as many as a head is wide.
INLINE float largest_feature(const Task *task) { return floorf(sqrtf(0x1p31f / task->width)) - 1; }

// Two vectors, times a factor and rounded, in the low and the high halves of words.
INLINE words paired(floats low, floats high, float factor) {
    const float rounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the lowest bits.
    return ((words)(low * factor + rounder) & 0xFFFF) | (words)(high * factor + rounder) << 16;
}

INLINE float unit_of(const float *numbers, int64_t count, float largest_integer) {
    floats even = splat(1e-20f), odd = even;
    for (int64_t i = 0; i < count; i += 2 * LANES) {
        even = maximum(even, magnitude(FLOATS(numbers + i)));
        odd = maximum(odd, magnitude(FLOATS(numbers + i + LANES)));
    }
    return highest_lane(maximum(even, odd)) / largest_integer;
}

// (width, TILE) becomes (width / 2, TILE): each feature of the first half is paired with one of the second.
static void round_queries(Task *task) {
    float *columns = task->query_columns;
    const int64_t half = task->width / 2 * TILE;
    task->query_unit = unit_of(columns, 2 * half, largest_feature(task));
    const float factor = 1 / task->query_unit;
    for (int64_t i = 0; i < half; i += LANES)
        WORDS(columns + i) = paired(FLOATS(columns + i), FLOATS(columns + half + i), factor);
}

// A group's rows, each (GROUP, width), into their slots. A key is paired as a query is, and a value with the next.
static void round_group(Task *task, int64_t group, const float *keys, const float *values) {
    const int64_t width = task->width, half = width / 2;
    float *key_pairs = task->key + group * half, *value_pairs = task->value + group * half;
    float key_unit = task->key_units[group / GROUP] = unit_of(keys, GROUP * width, largest_feature(task));
    float value_unit = task->value_units[group / GROUP] = unit_of(values, GROUP * width, LARGEST_VALUE);
    for (int k = 0; k < GROUP; k++, keys += width)
        for (int64_t i = 0; i < half; i += LANES)
            WORDS(key_pairs + k * half + i) = paired(FLOATS(keys + i), FLOATS(keys + half + i), 1 / key_unit);
    for (int k = 0; k < GROUP; k += 2, values += 2 * width)
        for (int64_t i = 0; i < width; i += LANES)
            WORDS(value_pairs + k * half + i) = paired(FLOATS(values + i), FLOATS(values + width + i), 1 / value_unit);
}

// c = unit a b + kept c, as `product` in attention.c but with `depth` pairs. Each group of rows has its unit.
INLINE void product_of_pairs(int64_t rows, int64_t columns, int64_t depth, const float *a, int64_t a_row,
                             int64_t a_column, const float *b, const float *units, float *c, const float *kept) {
    for (int64_t column = 0; column < columns; column += 2 * LANES)
        for (int64_t row = 0; row < rows; row += ROWS) {
            ints left[ROWS] = {0}, right[ROWS] = {0};
#pragma GCC unroll 4
            for (int64_t k = 0; k < depth; k++) {
                ints b_left = INTS(b + k * columns + column), b_right = INTS(b + k * columns + column + LANES);
                for (int r = 0; r < ROWS; r++) {
                    ints pairs = AT(int32_t, a + (row + r) * a_row + k * a_column) + (ints){0};
                    left[r] = add_pair_products(left[r], pairs, b_left);
                    right[r] = add_pair_products(right[r], pairs, b_right);
                }
            }
            float unit = units[row / GROUP];
            for (int r = 0; r < ROWS; r++) {
                float *sums = c + (row + r) * columns + column;
                floats new_left = __builtin_convertvector(left[r], floats) * unit;
                floats new_right = __builtin_convertvector(right[r], floats) * unit;
                FLOATS(sums) = kept ? new_left + kept[row + r] * FLOATS(sums) : new_left;
                FLOATS(sums + LANES) = kept ? new_right + kept[row + r] * FLOATS(sums + LANES) : new_right;
            }
        }
}

// scores = key query^T, for `count` keys from the slot `first`.
static void score_rounded(Task *task, int64_t first, int64_t count) {
    const int64_t half = task->width / 2;
    float units[STEP / GROUP];
    for (int64_t g = 0; g < count / GROUP; g++) units[g] = task->key_units[first / GROUP + g] * task->query_unit;
    const float *key = task->key + first * half;
    product_of_pairs(count, TILE, half, key, half, 1, task->query_columns, units, task->scores, NULL);
}

// output = weights^T value + rescale output. The weights, from 0 to 1, make up for the values' different units.
static void mix_rounded(Task *task, int64_t first, int64_t count, const float *rescale) {
    const float *value_units = task->value_units + first / GROUP;
    float *weights = task->scores, largest_unit = 0, units[TILE / GROUP];
    for (int64_t g = 0; g < count / GROUP; g++)
        if (value_units[g] > largest_unit) largest_unit = value_units[g];
    for (int g = 0; g < TILE / GROUP; g++) units[g] = largest_unit / LARGEST_WEIGHT;
    for (int64_t group = 0; group < count; group += GROUP) {
        const float factor = value_units[group / GROUP] / units[0];
        for (int64_t k = group; k < group + GROUP; k += 2)
            for (int q = 0; q < TILE; q += LANES)
                WORDS(weights + k / 2 * TILE + q) =
                    paired(FLOATS(weights + k * TILE + q), FLOATS(weights + (k + 1) * TILE + q), factor);
    }
    const float *value = task->value + first / 2 * task->width;
    product_of_pairs(TILE, task->width, count / 2, weights, 1, TILE, value, units, task->output, rescale);
}
