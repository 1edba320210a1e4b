// Attention in which each query sees a few ranges of its sequence's keys, with one softmax over all of them.
//
// A task is one head of one sequence, or a part of that. It takes TILE queries at a time, and walks through their keys
// STEP at a time. The softmax is taken online, as in FlashAttention (Dao et al. 2022), so no score outlives its step.
// Scores are in base 2 and shaped (keys, queries): each query has a lane, and nothing is ever summed across lanes.
#include "rounded.h"
#include "task.h"

// The slots that any query of a tile sees in one range, in whole groups, and those that all of them see.
typedef struct {
    const int32_t *firsts, *stops;  // (TILE)
    int64_t first, stop, common_first, common_stop;
    float bias;
} Range;

// c = a b + kept c. a is (rows, depth), with any strides; b is (depth, columns) and c is (rows, columns).
// `kept` is NOTHING, EVERYTHING, or a factor for each row.
static const float NOTHING[1], EVERYTHING[1];
INLINE void product(int64_t rows, int64_t columns, int64_t depth, const float *a, int64_t a_row, int64_t a_column,
                    const float *b, float *c, const float *kept) {
    for (int64_t column = 0; column < columns; column += 2 * LANES)
        for (int64_t row = 0; row < rows; row += ROWS) {
            float *corner = c + row * columns + column;
            floats left[ROWS], right[ROWS];
            for (int r = 0; r < ROWS; r++) {
                float factor = kept == NOTHING || kept == EVERYTHING ? 1 : kept[row + r];
                left[r] = kept == NOTHING ? splat(0) : factor * FLOATS(corner + r * columns);
                right[r] = kept == NOTHING ? splat(0) : factor * FLOATS(corner + r * columns + LANES);
            }
#pragma GCC unroll 4
            for (int64_t k = 0; k < depth; k++) {
                floats b_left = FLOATS(b + k * columns + column), b_right = FLOATS(b + k * columns + column + LANES);
                for (int r = 0; r < ROWS; r++) {
                    float factor = a[(row + r) * a_row + k * a_column];
                    left[r] += factor * b_left;
                    right[r] += factor * b_right;
                }
            }
            for (int r = 0; r < ROWS; r++) {
                FLOATS(corner + r * columns) = left[r];
                FLOATS(corner + r * columns + LANES) = right[r];
            }
        }
}

// A token's seed for dropout as a query (0) or as a key (1).
INLINE uint32_t seed_of(const Task *task, int role, int64_t token) {
    const Attention *job = task->job;
    return job->seeds && token >= 0 ? job->seeds[(role * job->heads + task->head) * job->tokens + token] : 0;
}

// Copy the keys and values of some slots side by side, unless an earlier tile has. Their gradients start at zero.
static void copy_keys(Task *task, int64_t first, int64_t count) {
    const Attention *job = task->job;
    for (int64_t group = first; group < first + count; group += GROUP) {
        if (task->is_copied[group / GROUP]) continue;
        task->is_copied[group / GROUP] = true;
        // Rows that are yet to be rounded wait in memory that only the backward pass uses.
        float *keys = job->rounds ? task->grad_query : task->key + group * task->width;
        float *values = job->rounds ? task->grad_output : task->value + group * task->width;
        for (int k = 0; k < GROUP; k++) {
            int64_t token = group + k < task->key_count ? task->keys[group + k] : -1;
            read_row(task, keys + k * task->width, job->key, job->key_stride, token);
            read_row(task, values + k * task->width, job->value, job->value_stride, token);
            task->key_seeds[group + k] = seed_of(task, 1, token);
        }
        if (job->rounds) round_group(task, group, keys, values);
        if (job->grad_output) {
            memset(task->grad_key + group * task->width, 0, GROUP * task->width * sizeof(float));
            memset(task->grad_value + group * task->width, 0, GROUP * task->width * sizeof(float));
        }
    }
}

static Range range_of(const Attention *job, int64_t tile, int64_t index) {
    const int32_t *firsts = job->bounds + (tile * job->ranges + index) * 2 * TILE, *stops = firsts + TILE;
    int32_t first = INT32_MAX, stop = 0, common_first = 0, common_stop = INT32_MAX;
    for (int q = 0; q < TILE; q++) {
        if (firsts[q] < stops[q] && firsts[q] < first) first = firsts[q];
        if (firsts[q] < stops[q] && stops[q] > stop) stop = stops[q];
        if (firsts[q] > common_first) common_first = firsts[q];
        if (stops[q] < common_stop) common_stop = stops[q];
    }
    float bias = index >= job->ranges - job->random_ranges ? job->random_bias * LOG2_E : 0;
    return (Range){firsts, stops, first / GROUP * GROUP, round_up(stop, GROUP), common_first, common_stop, bias};
}

// The scores of `count` keys for the tile's queries: -inf where a key is outside a query's range.
static void score(Task *task, const Range *range, int64_t first, int64_t count) {
    copy_keys(task, first, count);
    const float *key = task->key + first * task->width;
    if (task->job->rounds)
        score_rounded(task, first, count);
    else
        product(count, TILE, task->job->size, key, task->width, 1, task->query_columns, task->scores, NOTHING);
    for (int32_t slot = first; slot < first + count; slot++) {
        if (slot >= range->common_first && slot < range->common_stop) continue;
        float *scores = task->scores + (slot - first) * TILE;
        for (int q = 0; q < TILE; q += LANES) {
            ints is_seen = (INTS(range->firsts + q) <= slot) & (INTS(range->stops + q) > slot);
            FLOATS(scores + q) = where(is_seen, FLOATS(scores + q), splat(-INFINITY));
        }
    }
}

// Dropout. A connection's fate is a hash of its query's and its key's seeds, with MurmurHash3's multipliers.
INLINE floats dropped_out(floats weights, words query_seeds, uint32_t key_seed, uint32_t threshold) {
    words state = (query_seeds ^ key_seed) * 0x85EBCA6B;
    state = (state ^ state >> 16) * 0xC2B2AE35;
    return where(state >= threshold, weights, splat(0));
}

static void forward_tile(Task *task, int64_t tile) {
    const Attention *job = task->job;
    const int32_t *queries = job->queries + tile * TILE;
    const int64_t width = task->width;
    const uint32_t threshold = job->dropout * 0x1p32;
    float highest[TILE], total[TILE], rescale[TILE];
    uint32_t seeds[TILE];
    for (int q = 0; q < TILE; q++) {
        read_row(task, task->query + q * width, job->query, job->query_stride, queries[q]);
        seeds[q] = seed_of(task, 0, queries[q]);
        highest[q] = -1e30f;  // Finite, since a query may see no key of the first steps.
        total[q] = 0;
    }
    transpose(task, task->query, job->scale * LOG2_E, task->query_columns);
    if (job->rounds) round_queries(task);
    memset(task->output, 0, TILE * width * sizeof(float));

    for (int64_t index = 0; index < job->ranges; index++) {
        Range range = range_of(job, tile, index);
        for (int64_t first = range.first; first < range.stop; first += STEP) {
            int64_t count = smaller(STEP, range.stop - first);
            const uint32_t *key_seeds = task->key_seeds + first;
            score(task, &range, first, count);

            // Scores become weights, relative to each query's highest score so far.
            for (int q = 0; q < TILE; q += LANES) {
                float *scores = task->scores + q;
                floats even = splat(-INFINITY), odd = even, sum = splat(0);
                for (int64_t k = 0; k < count; k += 2) {
                    even = maximum(even, FLOATS(scores + k * TILE));
                    odd = maximum(odd, FLOATS(scores + (k + 1) * TILE));
                }
                floats new_highest = maximum(FLOATS(highest + q), maximum(even, odd) + range.bias);
                floats shift = new_highest - range.bias;
                for (int64_t k = 0; k < count; k++) {
                    floats weights = power_of_two(FLOATS(scores + k * TILE) - shift);
                    sum += weights;
                    if (threshold) weights = dropped_out(weights, WORDS(seeds + q), key_seeds[k], threshold);
                    FLOATS(scores + k * TILE) = weights;
                }
                FLOATS(rescale + q) = power_of_two(FLOATS(highest + q) - new_highest);
                FLOATS(total + q) = FLOATS(total + q) * FLOATS(rescale + q) + sum;
                FLOATS(highest + q) = new_highest;
            }
            const float *value = task->value + first * width;
            if (job->rounds)
                mix_rounded(task, first, count, rescale);
            else
                product(TILE, width, count, task->scores, 1, TILE, value, task->output, rescale);
        }
    }

    const float kept_share = 1 - job->dropout;
    for (int q = 0; q < TILE; q++) {
        if (queries[q] < 0) continue;
        write_row(task, task->output + q * width, 1 / (total[q] * kept_share), job->output, queries[q]);
        if (job->logsumexp) job->logsumexp[task->head * job->tokens + queries[q]] = highest[q] + log2f(total[q]);
    }
}

static void backward_tile(Task *task, int64_t tile) {
    const Attention *job = task->job;
    const int32_t *queries = job->queries + tile * TILE;
    const int64_t width = task->width, stride = job->heads * job->size;
    const uint32_t threshold = job->dropout * 0x1p32;
    float logsumexp[TILE], delta[TILE];  // `delta` is a query's output times that output's gradient.
    uint32_t seeds[TILE];
    for (int q = 0; q < TILE; q++) {
        float *output = task->output + q * width, *grad_output = task->grad_output + q * width;
        read_row(task, task->query + q * width, job->query, job->query_stride, queries[q]);
        read_row(task, output, job->output, stride, queries[q]);
        read_row(task, grad_output, job->grad_output, stride, queries[q]);
        floats sum = splat(0);
        for (int64_t i = 0; i < width; i += LANES) sum += FLOATS(output + i) * FLOATS(grad_output + i);
        delta[q] = sum_of_lanes(sum);
        seeds[q] = seed_of(task, 0, queries[q]);
        logsumexp[q] = queries[q] < 0 ? 0 : job->logsumexp[task->head * job->tokens + queries[q]];
    }
    transpose(task, task->query, job->scale * LOG2_E, task->query_columns);
    transpose(task, task->grad_output, 1 / (1 - job->dropout), task->grad_output_columns);
    memset(task->grad_query, 0, TILE * width * sizeof(float));

    for (int64_t index = 0; index < job->ranges; index++) {
        Range range = range_of(job, tile, index);
        for (int64_t first = range.first; first < range.stop; first += STEP) {
            int64_t count = smaller(STEP, range.stop - first), start = first * width;
            float *scores = task->scores, *grad_scores = task->grad_scores;
            const uint32_t *key_seeds = task->key_seeds + first;
            score(task, &range, first, count);
            const float *value = task->value + start;
            product(count, TILE, job->size, value, width, 1, task->grad_output_columns, grad_scores, NOTHING);

            // Scores become the weights that were kept, and the weights' gradients become the scores'.
            for (int q = 0; q < TILE; q += LANES) {
                floats shift = FLOATS(logsumexp + q) - range.bias;
                for (int64_t k = 0; k < count; k++) {
                    int64_t at = k * TILE + q;
                    floats weights = power_of_two(FLOATS(scores + at) - shift), kept = weights;
                    if (threshold) kept = dropped_out(weights, WORDS(seeds + q), key_seeds[k], threshold);
                    FLOATS(scores + at) = kept;
                    FLOATS(grad_scores + at) = kept * FLOATS(grad_scores + at) - weights * FLOATS(delta + q);
                }
            }
            product(count, width, TILE, scores, TILE, 1, task->grad_output, task->grad_value + start, EVERYTHING);
            product(count, width, TILE, grad_scores, TILE, 1, task->query, task->grad_key + start, EVERYTHING);
            product(TILE, width, count, grad_scores, 1, TILE, task->key + start, task->grad_query, EVERYTHING);
        }
    }
    for (int q = 0; q < TILE; q++)
        write_row(task, task->grad_query + q * width, job->scale, job->grad_query, queries[q]);
}

static void write_key_gradients(Task *task) {
    const Attention *job = task->job;
    copy_keys(task, 0, task->key_count);  // For the zeros of those that no query of this part saw.
    for (int64_t slot = 0; slot < task->key_count; slot++) {
        int64_t token = task->part * job->tokens + task->keys[slot];
        write_row(task, task->grad_key + slot * task->width, job->scale, job->grad_key, token);
        write_row(task, task->grad_value + slot * task->width, 1 / (1 - job->dropout), job->grad_value, token);
    }
}

// Floats from the start of a cache line. Where there is no memory for them, the job says so.
static void *allocate(Attention *job, int64_t count) {
    void *memory = aligned_alloc(64, round_up(larger(count, 1) * sizeof(float), 64));
    if (!memory) __atomic_store_n(&job->out_of_memory, 1, __ATOMIC_RELAXED);
    return memory;
}

// The backward pass if the job has `grad_output`, and otherwise the forward pass.
void attend(Attention *job) {
    const int64_t width = round_up(job->size, 2 * LANES), slots = round_up(job->slots, GROUP);
    const int64_t gradient_slots = job->grad_output ? slots : 0;
    Task task = {.job = job, .width = width};
    void *memory[] = {
        task.key = allocate(job, slots * width),
        task.value = allocate(job, slots * width),
        task.grad_key = allocate(job, gradient_slots * width),
        task.grad_value = allocate(job, gradient_slots * width),
        task.key_seeds = allocate(job, slots),
        task.key_units = allocate(job, slots / GROUP),
        task.value_units = allocate(job, slots / GROUP),
        task.is_copied = allocate(job, slots / GROUP),
        task.query = allocate(job, TILE * width),
        task.output = allocate(job, TILE * width),
        task.grad_output = allocate(job, TILE * width),
        task.grad_query = allocate(job, TILE * width),
        task.query_columns = allocate(job, width * TILE),
        task.grad_output_columns = allocate(job, width * TILE),
        task.scores = allocate(job, STEP * TILE),
        task.grad_scores = allocate(job, STEP * TILE),
    };

    while (!__atomic_load_n(&job->out_of_memory, __ATOMIC_RELAXED)) {
        int64_t number = take_task(&job->tasks_taken), sequence = number / job->heads / job->parts;
        if (sequence >= job->sequences) break;
        task.head = number % job->heads;
        task.part = number / job->heads % job->parts;
        task.keys = job->keys + sequence * job->slots;
        task.key_count = job->counts[2 * sequence + 1];
        memset(task.is_copied, false, slots / GROUP);

        int64_t tiles = job->counts[2 * sequence], start = sequence * job->tiles;
        for (int64_t tile = tiles * task.part / job->parts; tile < tiles * (task.part + 1) / job->parts; tile++)
            (job->grad_output ? backward_tile : forward_tile)(&task, start + tile);
        if (job->grad_output) write_key_gradients(&task);
    }
    for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) free(memory[i]);
}
