// Vectors as wide as the instruction set that this is compiled for. GCC and Clang turn their operators into its
// instructions, so the kernels are written once.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// LANES floats fill a register. A product keeps ROWS x 2 registers of sums, which is half of those that there are.
#if defined(__AVX512F__)
enum { LANES = 16, ROWS = 8 };
#elif defined(__AVX2__)
enum { LANES = 8, ROWS = 4 };
#else  // NEON
enum { LANES = 4, ROWS = 8 };
#endif

#define INLINE static inline __attribute__((always_inline))
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));  // A comparison sets all bits where it holds.
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

// The vector that begins at an address, which need not be aligned.
#define AT(type, address) (((struct __attribute__((packed, may_alias)) { type vector; } *)(address))->vector)
#define FLOATS(address) AT(floats, address)
#define INTS(address) AT(ints, address)
#define WORDS(address) AT(words, address)
#define HALVES(address) AT(halves, address)

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t round_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

INLINE floats splat(float value) { return value - (floats){0}; }
INLINE floats where(ints condition, floats yes, floats no) {
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

#if defined(__AVX512F__) || defined(__AVX2__)
#include <immintrin.h>
#endif

// The operators have no maximum, and a comparison with a choice takes twice as long.
INLINE floats maximum(floats a, floats b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return where(a > b, a, b);
#endif
}

INLINE floats magnitude(floats x) { return (floats)((words)x & 0x7FFFFFFF); }

// Each lane of `a` and of `b` is a pair of 16-bit integers. Both their products are added to that lane's sum.
INLINE ints add_pair_products(ints sums, ints a, ints b) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));  // Around the intrinsic, GCC copies each sum.
    return sums;
#elif defined(__AVX512F__)
    return sums + (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return sums + (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    return sums + ((ints)((words)a << 16) >> 16) * ((ints)((words)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

INLINE ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return INTS(numbers);
}

// The lanes at `index`, where those of `b` follow those of `a`.
INLINE floats shuffled(floats a, floats b, ints index) {
#ifdef __clang__
    return where(index < LANES, __builtin_shufflevector(a, index), __builtin_shufflevector(b, index));
#else
    return __builtin_shuffle(a, b, index);
#endif
}

INLINE float sum_of_lanes(floats x) {
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2) x += shuffled(x, x, lane_numbers() ^ half);
    return x[0];
}

INLINE float highest_lane(floats x) {
#pragma GCC unroll 4
    for (int half = LANES / 2; half; half /= 2) x = maximum(x, shuffled(x, x, lane_numbers() ^ half));
    return x[0];
}

// 2^x for x up to 127, within 2e-7 of it. Below 2^-60 it is 0, since products with denormal numbers are slow.
INLINE floats power_of_two(floats x) {
    const float rounder = 0x1.8p23f + 127;  // Adding it leaves round(x) + 127 in the lowest bits: a float's exponent.
    floats rounded = x + rounder;
    floats f = x - (rounded - rounder);  // From -0.5 to 0.5.
    floats part = 1 + f * (0.69314698f + f * (0.24022242f + f * (0.05550734f + f * (0.00967151f + f * 0.00132647f))));
    floats whole = (floats)((words)rounded << 23);
    return where(x > -60, whole * part, splat(0));
}

// Every thread runs the same function, and takes tasks from a shared count until none is left.
INLINE int64_t take_task(int64_t *taken) { return __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED); }
