/* The forward pass for so few rows that they would leave most lanes empty. Here the lanes are keys
 * and channels. The softmax is online, as in attention.c, and memory is the limit. */
#include "common/parallel.h"
#include "matmul/dots.h"
#include "scores.h"

typedef struct {
    float maximum, sum;
} Running;

/* Turns one row's scores into weights, of which only the first `visible` are not 0. Returns the
 * factor by which its results so far must be rescaled. */
static float advance_softmax(Running *state, float *scores, const float *mask, int64_t keys,
                             int64_t visible) {
    Vec maximum = splat(state->maximum), sum = splat(0);
    for (int64_t i = 0; i < keys; i += LANES) {
        Ints is_visible = lane_numbers() < (int32_t)min(LANES, min(keys, visible) - i);
        Vec values = load_masked(scores, i, is_visible, -INFINITY);
        if (mask)
            values += load_masked(mask, i, is_visible, 0);
        store(scores + i, values);
        maximum = vec_max(values, maximum);
    }
    float top = largest_lane(maximum)[0], factor = weight_of(splat(state->maximum - top))[0];
    for (int64_t i = 0; i < keys; i += LANES) {
        Vec weights = weight_of(load(scores + i) - top);
        store(scores + i, weights);
        sum += weights;
    }
    *state = (Running){top, state->sum * factor + add_across(&sum, 1)[0]};
    return factor;
}

static void scale_row(float *to, const float *from, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        store(to + i, load(from + i) * factor);
}

static void run_task(const void *data, int64_t task, int thread) {
    const Attention *job = data;
    Rows rows;
    find_rows(job, task, &rows);
    int64_t pitch = ceil_div(job->depth, LANES) * LANES, channels = job->value_depth;
    float *queries = job->scratch + thread * job->scratch_step;
    float *results = queries + rows.rows * pitch, *scores = results + rows.rows * channels;
    load_rows(job->query, &rows, job->depth, job->scale, queries, pitch);
    memset(results, 0, (size_t)(rows.rows * channels) * sizeof(float));
    Running states[MAX_DECODED_ROWS];
    for (int r = 0; r < rows.rows; r++)
        states[r] = (Running){-FLT_MAX, 0};
    int64_t offsets[WIDTH];
    const float *mask = job->mask.data ? rows_in(job->mask, &rows, offsets).data : NULL;

    for (int64_t first = 0; first < rows.stop_key; first += job->block_keys) {
        int64_t keys = min(job->block_keys, rows.stop_key - first);
        Product of_keys = {.rows = rows.rows,
                           .depth = job->depth,
                           .columns = (int)keys,
                           .a = queries,
                           .c = scores,
                           .a_pitch = pitch,
                           .b_pitch = job->key.row_step,
                           .c_pitch = job->block_keys};
        multiply_dots(&of_keys, TYPE_F32, key_row(job->key, &rows, first));
        for (int r = 0; r < rows.rows; r++) {
            float factor = advance_softmax(&states[r], scores + r * job->block_keys,
                                           mask ? mask + offsets[r] + first : NULL, keys,
                                           rows.last_keys[r] + 1 - first);
            scale_row(results + r * channels, results + r * channels, channels, factor);
        }
        const float *values = key_row(job->value, &rows, first);
        for (int64_t c = 0; c < channels; c += WIDTH) {
            Product of_values = {.rows = rows.rows,
                                 .depth = keys,
                                 .columns = (int)min(WIDTH, channels - c),
                                 .accumulates = true,
                                 .a = scores,
                                 .b = values + c,
                                 .c = results + c,
                                 .a_pitch = job->block_keys,
                                 .b_pitch = job->value.row_step,
                                 .c_pitch = channels};
            multiply_panel(&of_values);
        }
    }
    float *dst = rows_in(job->dst, &rows, offsets).data;
    for (int r = 0; r < rows.rows; r++)
        scale_row(dst + offsets[r], results + r * channels, channels,
                  states[r].sum == 0 ? 0 : 1 / states[r].sum);
}

void decoding_run(const Attention *job) {
    parallel_for(job->threads, job->images * job->key_heads * blocks_per_head(job), run_task, job);
}
