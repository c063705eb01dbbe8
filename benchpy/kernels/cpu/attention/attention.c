/* The forward pass, with an online softmax: each row keeps the largest score and the sum of the
 * weights so far, and rescales its results when a block of keys raises that maximum. So only one
 * block of scores exists at a time. Blocks that a mask hides are skipped. */
#include "common/parallel.h"
#include "scores.h"

/* The state of the softmax of one vector of rows. The maximum starts finite, so that a hidden
 * score's weight is 0 and not NaN. */
typedef struct {
    Vec maximum, sum;
} Running;

static Vec largest(const float *scores, int64_t keys, Vec start) {
    Vec found[CHAINS];
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        found[i] = start;
    int64_t key = 0;
    for (; key + CHAINS <= keys; key += CHAINS) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            found[i] = vec_max(load(scores + (key + i) * WIDTH), found[i]);
    }
    for (; key < keys; key++)
        found[0] = vec_max(load(scores + key * WIDTH), found[0]);
    UNROLLED
    for (int i = 1; i < CHAINS; i++)
        found[0] = vec_max(found[i], found[0]);
    return found[0];
}

/* Turns `count` scores of each lane into weights, and returns their sum. */
INLINE Vec weigh(float *scores, int count, Vec maximum) {
    Vec weights[CHAINS], sum = splat(0);
    UNROLLED
    for (int i = 0; i < count; i++)
        weights[i] = weight_of(load(scores + i * WIDTH) - maximum);
    UNROLLED
    for (int i = 0; i < count; i++) {
        store(scores + i * WIDTH, weights[i]);
        sum = i ? sum + weights[i] : weights[i];
    }
    return sum;
}

/* Returns the factor by which the results so far must be rescaled. */
static Vec advance_softmax(Running *state, float *scores, int64_t keys) {
    Vec maximum = largest(scores, keys, state->maximum), sum = splat(0);
    int64_t key = 0;
    for (; key + CHAINS <= keys; key += CHAINS)
        sum += weigh(scores + key * WIDTH, CHAINS, maximum);
    for (; key < keys; key++)
        sum += weigh(scores + key * WIDTH, 1, maximum);
    Vec factor = weight_of(state->maximum - maximum);
    *state = (Running){maximum, state->sum * factor + sum};
    return factor;
}

static void scale_lanes(float *lanes, int64_t count, Vec factor) {
    for (int64_t i = 0; i < count; i++)
        store(lanes + i * WIDTH, load(lanes + i * WIDTH) * factor);
}

static void run_task(const void *data, int64_t task, int thread) {
    const Attention *job = data;
    Rows rows;
    find_rows(job, task, &rows);
    float *queries = job->scratch + thread * job->scratch_step;
    float *results = queries + job->depth * WIDTH, *scores = results + job->value_depth * WIDTH;
    int vectors = (int)ceil_div(rows.rows, LANES);
    load_transposed(job->query, &rows, job->depth, job->scale, queries);
    Running states[TILE_VECTORS];
    for (int v = 0; v < vectors; v++)
        states[v] = (Running){splat(-FLT_MAX), splat(0)};

    bool has_results = false;
    for (int64_t first = 0; first < rows.stop_key; first += job->block_keys) {
        int64_t keys = min(job->block_keys, rows.stop_key - first);
        if (!compute_scores(job, &rows, queries, first, keys, scores))
            continue;
        for (int v = 0; v < vectors; v++) {
            Vec factor = advance_softmax(&states[v], scores + v * LANES, keys);
            if (has_results)
                scale_lanes(results + v * LANES, job->value_depth, factor);
        }
        Product product = {.rows = job->value_depth,
                           .depth = keys,
                           .columns = vectors * LANES,
                           .transposed = true,
                           .accumulates = has_results,
                           .a = key_row(job->value, &rows, first),
                           .b = scores,
                           .c = results,
                           .a_pitch = job->value.row_step,
                           .b_pitch = WIDTH,
                           .c_pitch = WIDTH};
        bool is_last = first + keys == rows.stop_key;
        if (is_last)
            product.next_a = block_ahead(job, job->query, &rows, 1, job->depth);
        /* After a head's last keys come the first of the next head. */
        if (job->key.row_step == job->depth && (!is_last || rows.stop_key == job->keys))
            product.next_b =
                (PrefetchRange){key_row(job->key, &rows, first + keys), keys * job->depth};
        multiply_panel(&product);
        has_results = true;
    }
    if (!has_results)
        memset(results, 0, (size_t)job->value_depth * WIDTH * sizeof(float));

    for (int v = 0; v < vectors; v++) {
        Vec sum = states[v].sum, zero = splat(0); /* It is 0 for a row that sees no key. */
        scale_lanes(results + v * LANES, job->value_depth, if_equal(sum, zero, zero, 1 / sum));
        if (job->log_sums)
            store_partial(log_sums_of(job, &rows) + v * LANES,
                          if_equal(sum, zero, splat(INFINITY), states[v].maximum + logarithm(sum)),
                          (int)min(LANES, rows.rows - v * LANES));
    }
    int64_t offsets[WIDTH];
    transpose(matrix_of(results, WIDTH), rows_in(job->dst, &rows, offsets), job->value_depth,
              rows.rows, false);
}

void attention_run(const Attention *job) {
    parallel_for(job->threads, job->images * job->key_heads * blocks_per_head(job), run_task, job);
}
