// All that lies between two products of a layer, in one pass over each token's row while that is in the nearest cache.
#include "vectors.h"

enum { TOKENS_IN_A_TASK = 16 };

// `Between` in between.py has the same fields. A step whose first pointer is NULL is left out.
typedef struct {
    const float *input;  // (tokens, width). The width is a multiple of LANES.
    // 1. If the input is a product with levels that stand for `level * scale + minimum`, undo that.
    const float *scaling;      // (tokens, 2): each token's scale and minimum.
    const float *weight_sums;  // (width)
    // 2. Add the bias, and then apply GELU.
    const float *bias;  // (width)
    int64_t has_gelu;
    // 3. Add the residual, and apply LayerNorm.
    const float *residual;                 // (tokens, width)
    const float *norm_weight, *norm_bias;  // (width)
    double epsilon;
    // 4. Write the states.
    float *output;  // (tokens, width). It may be the input or the residual.
    // 5. Round `state * narrowing + shift` to 256 levels, for the next product.
    uint8_t *levels;                 // (tokens, width)
    float *next_scaling;             // (tokens, 2)
    const float *narrowing, *shift;  // (width)
    int64_t tokens, width, tasks_taken;
} Between;

// x Φ(x) = max(x, 0) - |x| Φ(-|x|), within 1e-6. The exponent is a polynomial fit to log2 Φ(-|x|).
INLINE floats gelu(floats x) {
    floats a = magnitude(x);
    floats slope = 1.1510228f + a * (0.45953164f + a * (0.05220966f - a * (0.00722399f - a * 0.00049163f)));
    return maximum(splat(0), x) - a * power_of_two(-1 - a * slope);
}

static void add_and_normalize(const Between *job, const float *residual, float *row) {
    const int64_t width = job->width;
    floats sum = splat(0), squares = splat(0);
    for (int64_t i = 0; i < width; i += LANES) sum += FLOATS(row + i) += FLOATS(residual + i);
    float mean = sum_of_lanes(sum) / width;
    for (int64_t i = 0; i < width; i += LANES) squares += (FLOATS(row + i) - mean) * (FLOATS(row + i) - mean);
    float factor = 1 / sqrtf(sum_of_lanes(squares) / width + job->epsilon);
    const float *weight = job->norm_weight, *bias = job->norm_bias;
    for (int64_t i = 0; i < width; i += LANES)
        FLOATS(row + i) = (FLOATS(row + i) - mean) * factor * FLOATS(weight + i) + FLOATS(bias + i);
}

static void round_to_levels(const Between *job, float *restrict row, uint8_t *restrict levels, float *scaling) {
    const int64_t width = job->width;
    const float *narrowing = job->narrowing, *shift = job->shift;
    floats highest = splat(-INFINITY), negated_lowest = highest;
    for (int64_t i = 0; i < width; i += LANES) {
        if (narrowing) FLOATS(row + i) = FLOATS(row + i) * FLOATS(narrowing + i) + FLOATS(shift + i);
        highest = maximum(highest, FLOATS(row + i));
        negated_lowest = maximum(negated_lowest, -FLOATS(row + i));
    }
    float minimum = -highest_lane(negated_lowest), spread = highest_lane(highest) - minimum;
    float levels_per_unit = 255 / (spread + 1e-8f);
    for (int64_t i = 0; i < width; i++) levels[i] = (int32_t)((row[i] - minimum) * levels_per_unit + 0.5f);
    scaling[0] = spread / 255;
    scaling[1] = minimum;
}

void between(Between *job) {
    const int64_t width = job->width;
    const float *scaling = job->scaling, *weight_sums = job->weight_sums, *bias = job->bias;
    const bool has_gelu = job->has_gelu;
    _Alignas(64) float row[width];
    for (int64_t first; (first = take_task(&job->tasks_taken) * TOKENS_IN_A_TASK) < job->tokens;)
        for (int64_t token = first; token < smaller(first + TOKENS_IN_A_TASK, job->tokens); token++) {
            const float *input = job->input + token * width;
            const float scale = scaling ? scaling[2 * token] : 1, minimum = scaling ? scaling[2 * token + 1] : 0;
            for (int64_t i = 0; i < width; i += LANES) {
                floats states = FLOATS(input + i);
                __builtin_prefetch(input + width + i);
                if (scaling) states = states * scale + FLOATS(weight_sums + i) * minimum;
                if (bias) states += FLOATS(bias + i);
                FLOATS(row + i) = has_gelu ? gelu(states) : states;
            }
            if (job->residual) add_and_normalize(job, job->residual + token * width, row);
            if (job->output) memcpy(job->output + token * width, row, sizeof row);
            if (job->levels) round_to_levels(job, row, job->levels + token * width, job->next_scaling + 2 * token);
        }
}
