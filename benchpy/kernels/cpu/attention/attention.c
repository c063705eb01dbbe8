/* The forward pass, with an online softmax: each row keeps the largest score and the sum of the
 * weights so far, and rescales its results when a block of keys raises that maximum. So only one
 * block of scores exists at a time. Blocks that a mask hides are skipped. A task takes several
 * blocks of rows through each block of keys, so that they share its conversion. */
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

/* Rounds the weights to bf16, and puts those of two keys into each dword. */
static void pair_weights(float *weights, int64_t keys, int vectors) {
    for (int64_t key = 0; key < keys; key += 2) {
        for (int i = 0; i < vectors * LANES; i += LANES) {
            Bits first = (Bits)load(weights + key * WIDTH + i) + 0x8000, second = {0};
            if (key + 1 < keys)
                second = (Bits)load(weights + (key + 1) * WIDTH + i) + 0x8000;
            store(weights + key / 2 * WIDTH + i, (Vec)(first >> 16 | (second & 0xFFFF0000)));
        }
    }
}

/* A block of rows on its way through the keys. */
typedef struct {
    Rows rows;
    Running states[TILE_VECTORS];
    float *queries, *results;
    bool has_results;
} RowBlock;

static void attend(const Attention *job, RowBlock *block, KeyBlock keys, float *scores) {
    const Rows *rows = &block->rows;
    int vectors = (int)ceil_div(rows->rows, LANES);
    keys.count = min(keys.count, rows->stop_key - keys.first);
    if (keys.count <= 0 || !compute_scores(job, rows, block->queries, keys, scores))
        return;
    for (int v = 0; v < vectors; v++) {
        Vec factor = advance_softmax(&block->states[v], scores + v * LANES, keys.count);
        if (block->has_results)
            scale_lanes(block->results + v * LANES, job->value_depth, factor);
    }
    if (job->products == BF16_PAIRS)
        pair_weights(scores, keys.count, vectors);
    Product product = {.rows = job->value_depth,
                       .depth = ceil_div(keys.count, terms_per_dword(job->products)),
                       .columns = vectors * LANES,
                       .products = job->products,
                       .transposed = true,
                       .accumulates = block->has_results,
                       .a = keys.values,
                       .b = scores,
                       .c = block->results,
                       .a_pitch = keys.value_pitch,
                       .b_pitch = WIDTH,
                       .c_pitch = WIDTH};
    bool is_last = keys.first + keys.count == rows->stop_key;
    if (is_last)
        product.next_a = block_ahead(job, job->query, rows, (int)job->task_blocks, job->depth);
    /* After a head's last keys come the first of the next head. */
    if (!is_last || rows->stop_key == job->keys)
        product.next_b =
            rows_ahead(job->key, rows, keys.first + keys.count, keys.count, job->depth);
    multiply_panel(&product);
    block->has_results = true;
}

static void finish(const Attention *job, const RowBlock *block) {
    const Rows *rows = &block->rows;
    for (int v = 0; v * LANES < rows->rows; v++) {
        Running state = block->states[v];
        Vec sum = state.sum, zero = splat(0); /* It is 0 for a row that sees no key. */
        scale_lanes(block->results + v * LANES, job->value_depth,
                    if_equal(sum, zero, zero, 1 / sum));
        if (job->log_sums)
            store_partial(log_sums_of(job, rows) + v * LANES,
                          if_equal(sum, zero, splat(INFINITY), state.maximum + logarithm(sum)),
                          (int)min(LANES, rows->rows - v * LANES));
    }
    int64_t offsets[WIDTH];
    transpose(matrix_of(block->results, WIDTH), rows_in(job->dst, rows, offsets), job->value_depth,
              rows->rows, false);
}

static void keep_part(const Attention *job, const RowBlock *block, int64_t number, int64_t part) {
    int64_t channels = job->value_depth;
    transpose(matrix_of(block->results, WIDTH),
              matrix_of(partial_row(job, number, part, 0), channels + 2), channels,
              block->rows.rows, false);
    for (int r = 0; r < block->rows.rows; r++) {
        float *state = partial_row(job, number, part, r) + channels;
        state[0] = block->states[r / LANES].maximum[r % LANES];
        state[1] = block->states[r / LANES].sum[r % LANES];
    }
}

static int64_t sets_per_head(const Attention *job) {
    return ceil_div(blocks_per_head(job), job->task_blocks);
}

static void run_task(const void *data, int64_t task, int thread) {
    const Attention *job = data;
    int64_t part = task % job->key_parts, set = task / job->key_parts % sets_per_head(job);
    int64_t head = task / job->key_parts / sets_per_head(job);
    int64_t first_block = head * blocks_per_head(job) + set * job->task_blocks;
    int64_t count = chunk_length(blocks_per_head(job), job->task_blocks, set);
    float *scores = own(job->scratch, thread), *free = scores + 2 * job->block_keys * WIDTH;
    RowBlock blocks[MAX_TASK_BLOCKS];
    for (RowBlock *block = blocks; block < blocks + count; block++) {
        find_rows(job, first_block + (block - blocks), &block->rows);
        block->queries = free;
        block->results = free + job->depth * WIDTH;
        block->has_results = false;
        free += (job->depth + job->value_depth) * WIDTH;
        load_queries(job, &block->rows, block->queries);
        for (int v = 0; v < TILE_VECTORS; v++)
            block->states[v] = (Running){splat(-FLT_MAX), splat(0)};
    }
    const Rows *last = &blocks[count - 1].rows;
    KeyRange range = keys_of_part(job, part);
    for (int64_t key = range.first; key < min(range.stop, last->stop_key); key += job->block_keys) {
        KeyBlock keys =
            load_keys(job, last, key, min(job->block_keys, last->stop_key - key), thread);
        for (int64_t i = 0; i < count; i++)
            attend(job, &blocks[i], keys, scores);
    }
    for (int64_t i = 0; i < count; i++) {
        if (!blocks[i].has_results)
            memset(blocks[i].results, 0, (size_t)job->value_depth * WIDTH * sizeof(float));
        if (job->key_parts > 1)
            keep_part(job, &blocks[i], first_block + i, part);
        else
            finish(job, &blocks[i]);
    }
}

void attention_run(const Attention *job) {
    int64_t tasks = job->images * job->key_heads * sets_per_head(job) * job->key_parts;
    parallel_for(job->threads, tasks, run_task, job);
    merge_key_parts(job);
}
