/* The forward pass for so few rows that they would leave most lanes empty. Here the lanes are keys
 * and channels. The softmax is online, as in attention.c, and memory is the limit. */
#include "common/parallel.h"
#include "scores.h"

typedef struct {
    float maximum, sum;
} Running;

/* Turns one row's scores into weights, of which only the first `visible` are not 0. Returns the
 * factor by which its results so far must be rescaled. */
static float advance_softmax(Running *state, float *scores, float scale, const float *mask,
                             int64_t keys, int64_t visible) {
    Vec maximum = splat(state->maximum), sum = splat(0);
    for (int64_t i = 0; i < keys; i += LANES) {
        Ints is_visible = lane_numbers() < (int32_t)min(LANES, min(keys, visible) - i);
        Vec values = load_masked(scores, i, is_visible, -INFINITY) * scale;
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

static void scale_row(float *row, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        store(row + i, load(row + i) * factor);
}

/* Pairs stay exact, so their scale applies to the scores. */
static void load_query_rows(const Attention *job, const Rows *rows, float *to) {
    if (job->products == FLOATS) {
        load_rows(job->query, rows, job->depth, job->scale, to, padded(job->depth));
        return;
    }
    int64_t offsets[WIDTH];
    const uint16_t *image = rows_in(job->query, rows, offsets).data;
    for (int r = 0; r < rows->rows; r++)
        memcpy(to + r * padded(job->depth), image + offsets[r], (size_t)job->depth * sizeof *image);
}

static void add_values(const Attention *job, const Rows *rows, int64_t first, int64_t keys,
                       const float *weights, float *results) {
    Source values = key_row(job->value, rows, first);
    int64_t channels = job->value_depth;
    PrefetchRange next = rows_ahead(job->value, rows, first + keys, keys, channels);
    next.count /= ceil_div(channels, WIDTH);
    for (int64_t c = 0; c < channels; c += WIDTH) {
        multiply_panel(&(Product){.rows = rows->rows,
                                  .depth = keys,
                                  .columns = (int)min(WIDTH, channels - c),
                                  .products = floats_by(values.type),
                                  .accumulates = true,
                                  .a = weights,
                                  .b = source_at(values, c).data,
                                  .c = results + c,
                                  .a_pitch = job->block_keys,
                                  .b_pitch = job->value.row_step * type_bytes(values.type) / 4,
                                  .c_pitch = channels,
                                  .next_b = next});
        if (next.count)
            next.first += next.count;
    }
}

static void run_task(const void *data, int64_t task, int thread) {
    const Attention *job = data;
    Rows rows;
    int64_t block = task / job->key_parts, part = task % job->key_parts;
    find_rows(job, block, &rows);
    int64_t pitch = padded(job->depth), channels = job->value_depth;
    float *queries = own(job->scratch, thread);
    float *results = queries + rows.rows * pitch, *scores = results + rows.rows * channels;
    load_query_rows(job, &rows, queries);
    memset(results, 0, (size_t)(rows.rows * channels) * sizeof(float));
    Running states[MAX_DECODED_ROWS];
    for (int r = 0; r < rows.rows; r++)
        states[r] = (Running){-FLT_MAX, 0};
    int64_t offsets[WIDTH];
    Source mask = {job->mask.data ? rows_in(job->mask, &rows, offsets).data : NULL, job->mask.type};

    KeyRange range = keys_of_part(job, part);
    for (int64_t first = range.first; first < min(range.stop, rows.stop_key);
         first += job->block_keys) {
        int64_t keys = min(job->block_keys, rows.stop_key - first);
        multiply_dotted(&(Piece){.product = {.rows = rows.rows,
                                             .depth = job->depth,
                                             .columns = (int)keys,
                                             .products = job->products,
                                             .a = queries,
                                             .b = key_row(job->key, &rows, first).data,
                                             .c = scores,
                                             .a_pitch = pitch,
                                             .b_pitch = job->key.row_step,
                                             .c_pitch = job->block_keys},
                                 .b_type = job->key.type});
        for (int r = 0; r < rows.rows; r++) {
            float stage[MAX_BLOCK_KEYS];
            float factor = advance_softmax(
                &states[r], scores + r * job->block_keys, job->products == FLOATS ? 1 : job->scale,
                mask.data ? as_floats(mask, offsets[r] + first, keys, stage) : NULL, keys,
                rows.last_keys[r] + 1 - first);
            if (factor != 1)
                scale_row(results + r * channels, channels, factor);
        }
        add_values(job, &rows, first, keys, scores, results);
    }
    Target dst = {rows_in(job->dst, &rows, offsets).data, job->dst.type, false};
    for (int r = 0; r < rows.rows; r++, results += channels) {
        if (job->key_parts > 1) {
            float *to =
                memcpy(partial_row(job, block, part, r), results, (size_t)channels * sizeof *to);
            memcpy(to + channels, &states[r], sizeof states[r]);
        } else {
            scale_row(results, channels, states[r].sum == 0 ? 0 : 1 / states[r].sum);
            convert_from_floats(results, channels, target_at(dst, offsets[r]));
        }
    }
}

void decoding_run(const Attention *job) {
    int64_t blocks = job->images * job->key_heads * blocks_per_head(job);
    parallel_for(job->threads, blocks * job->key_parts, run_task, job);
    merge_key_parts(job);
}
