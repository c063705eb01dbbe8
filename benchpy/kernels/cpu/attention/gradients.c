/* The backward pass. It recomputes each block of probabilities P from the forward pass's log sums:
 *
 *     dS = P * (dO V^T - sum(dO * O))     dV += P^T dO     dK += dS^T Q     dQ += dS K
 *
 * A task goes through blocks of rows of one key head, so no other task adds to its dK and dV. */
#include "common/parallel.h"
#include "common/partials.h"
#include "scores.h"

/* A thread's scratch memory. Columns are transposed blocks, as [channel or key][WIDTH]. */
typedef struct {
    float *query_columns, *diff_dst_columns, *diff_query_columns;
    float *query_rows, *diff_dst_rows;
    float *weights, *diff_scores;
} Scratch;

static Scratch scratch_of(const Attention *job, int thread) {
    int64_t query_size = padded(job->depth) * WIDTH, dst_size = padded(job->value_depth) * WIDTH;
    float *queries = own(job->scratch, thread), *dst = queries + 3 * query_size;
    float *weights = dst + 2 * dst_size;
    return (Scratch){queries,
                     dst,
                     queries + query_size,
                     queries + 2 * query_size,
                     dst + dst_size,
                     weights,
                     weights + job->block_keys * WIDTH};
}

/* For each row, sum(dO * O). That equals the mean of dO V^T under P. */
static void find_means(const Attention *job, const Rows *rows, const float *diff_dst,
                       float *means) {
    int64_t offsets[WIDTH], channels = job->value_depth;
    const float *dst = rows_in(job->dst, rows, offsets).data;
    for (int r = 0; r < rows->rows; r++) {
        Vec sum = splat(0);
        for (int64_t c = 0; c < channels; c += LANES)
            sum += load(diff_dst + r * padded(channels) + c) *
                   load_partial(dst + offsets[r] + c, (int)min(LANES, channels - c));
        means[r] = add_across(&sum, 1)[0];
    }
}

INLINE void differentiate(float *scores, float *diff_scores, int count, Vec log_sum, Vec mean) {
    Vec weights[CHAINS];
    UNROLLED
    for (int i = 0; i < count; i++)
        weights[i] = weight_of(load(scores + i * WIDTH) - log_sum);
    UNROLLED
    for (int i = 0; i < count; i++) {
        store(scores + i * WIDTH, weights[i]);
        store(diff_scores + i * WIDTH, weights[i] * (load(diff_scores + i * WIDTH) - mean));
    }
}

/* totals[key][channel] += block[key][row] * factor[row][channel] */
static void add_to_keys(float *totals, const float *block, const float *factor, int64_t keys,
                        int rows, int64_t channels) {
    for (int64_t c = 0; c < channels; c += WIDTH)
        multiply_panel(&(Product){.rows = keys,
                                  .depth = rows,
                                  .columns = (int)min(WIDTH, channels - c),
                                  .accumulates = true,
                                  .a = block,
                                  .b = factor + c,
                                  .c = totals + c,
                                  .a_pitch = WIDTH,
                                  .b_pitch = padded(channels),
                                  .c_pitch = channels});
}

static void run_block(const AttentionGradients *gradients, const Rows *rows, int thread,
                      float *diff_keys, float *diff_values) {
    const Attention *job = &gradients->forward;
    int64_t depth = job->depth, channels = job->value_depth;
    Scratch s = scratch_of(job, thread);
    int lanes = (int)padded(rows->rows);
    load_transposed(job->query, rows, depth, job->scale, s.query_columns);
    load_rows(job->query, rows, depth, job->scale, s.query_rows, padded(depth));
    load_transposed(gradients->diff_dst, rows, channels, 1, s.diff_dst_columns);
    load_rows(gradients->diff_dst, rows, channels, 1, s.diff_dst_rows, padded(channels));
    _Alignas(64) float means[WIDTH] = {0}, log_sums[WIDTH] = {0};
    find_means(job, rows, s.diff_dst_rows, means);
    memcpy(log_sums, log_sums_of(job, rows), (size_t)rows->rows * sizeof(float));
    memset(s.diff_query_columns, 0, (size_t)depth * WIDTH * sizeof(float));

    for (int64_t first = 0; first < rows->stop_key; first += job->block_keys) {
        int64_t keys = min(job->block_keys, rows->stop_key - first);
        KeyBlock block = load_keys(job, rows, first, keys, thread);
        if (!compute_scores(job, rows, s.query_columns, block, s.weights))
            continue;
        multiply_panel(&(Product){.rows = keys,
                                  .depth = channels,
                                  .columns = lanes,
                                  .a = block.values,
                                  .b = s.diff_dst_columns,
                                  .c = s.diff_scores,
                                  .a_pitch = block.value_pitch,
                                  .b_pitch = WIDTH,
                                  .c_pitch = WIDTH});
        for (int i = 0; i < lanes; i += LANES) {
            Vec log_sum = load(log_sums + i), mean = load(means + i);
            int64_t at = i;
            for (; at + (CHAINS - 1) * WIDTH < keys * WIDTH; at += CHAINS * WIDTH)
                differentiate(s.weights + at, s.diff_scores + at, CHAINS, log_sum, mean);
            for (; at < keys * WIDTH; at += WIDTH)
                differentiate(s.weights + at, s.diff_scores + at, 1, log_sum, mean);
        }
        add_to_keys(diff_values + first * channels, s.weights, s.diff_dst_rows, keys, rows->rows,
                    channels);
        add_to_keys(diff_keys + first * depth, s.diff_scores, s.query_rows, keys, rows->rows,
                    depth);
        multiply_panel(&(Product){.rows = depth,
                                  .depth = keys,
                                  .columns = lanes,
                                  .transposed = true,
                                  .accumulates = true,
                                  .a = block.keys,
                                  .b = s.diff_scores,
                                  .c = s.diff_query_columns,
                                  .a_pitch = block.key_pitch,
                                  .b_pitch = WIDTH,
                                  .c_pitch = WIDTH});
    }
    for (int64_t i = 0; i < depth * WIDTH; i += LANES)
        store(s.diff_query_columns + i, load(s.diff_query_columns + i) * job->scale);
    int64_t offsets[WIDTH];
    transpose(matrix_of(s.diff_query_columns, WIDTH), rows_in(gradients->diff_query, rows, offsets),
              depth, rows->rows, false);
}

static void run_task(const void *data, int64_t task, int thread) {
    const AttentionGradients *gradients = data;
    const Attention *job = &gradients->forward;
    const Totals *totals = &gradients->totals;
    int64_t head = task / totals->parts, part = task % totals->parts, blocks = blocks_per_head(job);
    int64_t key_size = job->keys * job->depth, value_size = job->keys * job->value_depth;
    int64_t slot = gradients->diff_key.data ? thread : head;
    float *diff_keys = part_weights(totals, part) + slot * key_size;
    float *diff_values = part_bias(totals, part) + slot * value_size;
    memset(diff_keys, 0, (size_t)key_size * sizeof(float));
    memset(diff_values, 0, (size_t)value_size * sizeof(float));
    for (int64_t block = part; block < blocks; block += totals->parts) {
        Rows rows;
        find_rows(job, head * blocks + block, &rows);
        run_block(gradients, &rows, thread, diff_keys, diff_values);
    }
    if (gradients->diff_key.data) {
        convert_from_floats(diff_keys, key_size, target_at(gradients->diff_key, head * key_size));
        convert_from_floats(diff_values, value_size,
                            target_at(gradients->diff_value, head * value_size));
    }
}

void attention_gradients_run(const AttentionGradients *gradients) {
    const Attention *job = &gradients->forward;
    parallel_for(job->threads, job->images * job->key_heads * gradients->totals.parts, run_task,
                 gradients);
    add_parts(job->threads, &gradients->totals);
}
