/* What the attention kernels share: blocks of stacked rows, and their masked scores. */
#pragma once

#include "api.h"
#include "common/transpose.h"
#include "matmul/packing.h"

/* The pitch of a transposed block, in which each lane is one row of the problem. */
#define WIDTH PANEL_FLOATS

typedef struct {
    int64_t image, key_head, first_row;
    int rows;
    int64_t stop_key; /* no row sees a key from here on */
    int64_t heads[WIDTH], queries[WIDTH];
    _Alignas(64) int32_t last_keys[WIDTH];
} Rows;

INLINE int64_t blocks_per_head(const Attention *job) {
    return ceil_div(job->group * job->queries, job->block_rows);
}

/* Blocks are numbered by image, then by key head. */
void find_rows(const Attention *job, int64_t block, Rows *rows);

/* The block's rows in a tensor that has a row for each query. It fills and keeps `offsets`. */
Matrix rows_in(Heads tensor, const Rows *rows, int64_t offsets[WIDTH]);

INLINE int64_t padded(int64_t channels) { return ceil_div(channels, LANES) * LANES; }

INLINE Source key_row(Heads tensor, const Rows *rows, int64_t key) {
    return source_at((Source){tensor.data, tensor.type}, rows->image * tensor.image_step +
                                                             rows->key_head * tensor.head_step +
                                                             key * tensor.row_step);
}

/* So many rows from this one on, if they follow one another in memory. */
INLINE PrefetchRange rows_ahead(Heads tensor, const Rows *rows, int64_t first, int64_t count,
                                int64_t channels) {
    if (tensor.row_step != channels)
        return (PrefetchRange){0};
    return (PrefetchRange){key_row(tensor, rows, first).data,
                           count * channels * type_bytes(tensor.type) / 4};
}

/* The keys of one of the job's `key_parts`. */
typedef struct {
    int64_t first, stop;
} KeyRange;

INLINE KeyRange keys_of_part(const Attention *job, int64_t part) {
    int64_t blocks = ceil_div(job->keys, job->block_keys);
    return (KeyRange){part_start(blocks, job->key_parts, part) * job->block_keys,
                      part_start(blocks, job->key_parts, part + 1) * job->block_keys};
}

/* Some keys and their values, as the products take them. The pitches count dwords. With pairs, a
 * dword of `values` has one channel of two keys. */
typedef struct {
    int64_t first, count;
    const float *keys, *values;
    int64_t key_pitch, value_pitch;
} KeyBlock;

/* Converts what cannot be read where it lies into the thread's stages. */
KeyBlock load_keys(const Attention *job, const Rows *rows, int64_t first, int64_t count,
                   int thread);

/* A row of `partials`: its results before the division, its largest score and its sum. */
INLINE float *partial_row(const Attention *job, int64_t block, int64_t part, int row) {
    return job->partials +
           ((block * job->key_parts + part) * job->block_rows + row) * (job->value_depth + 2);
}

/* Merges the key parts of every block, in a fixed order, and writes dst. */
void merge_key_parts(const Attention *job);

INLINE float *log_sums_of(const Attention *job, const Rows *rows) {
    int64_t head = rows->image * job->key_heads + rows->key_head;
    return job->log_sums + head * job->group * job->queries + rows->first_row;
}

/* The rows of the block that is `blocks` after this one, if they follow one another in memory. */
INLINE PrefetchRange block_ahead(const Attention *job, Heads tensor, const Rows *rows, int blocks,
                                 int64_t channels) {
    if (job->group > 1)
        return (PrefetchRange){0};
    return rows_ahead(tensor, rows, rows->first_row + blocks * rows->rows,
                      blocks ? job->block_rows : rows->rows, channels);
}

/* Writes `factor` times the block's rows as [channel][WIDTH], with zeros in the unused lanes. */
void load_transposed(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to);

/* The same for the queries, as `compute_scores` takes them. */
void load_queries(const Attention *job, const Rows *rows, float *to);

/* Writes `factor` times the block's rows, `pitch` apart and padded to whole vectors. */
void load_rows(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to,
               int64_t pitch);

/* Writes the scores of some keys as [key][WIDTH], and may use the memory of as many more after
 * those. Returns false, without scores, if the mask hides all these keys from every row. */
bool compute_scores(const Attention *job, const Rows *rows, const float *queries, KeyBlock keys,
                    float *scores);

/* exp(x), for x up to about 0. A denormal would slow the next product down, so it becomes 0. */
INLINE Vec weight_of(Vec x) {
    /* The polynomial of `exp_reduced`, for powers of two. */
    static const float fit[] = {1.33005060e-3f, 9.66982482e-3f, 5.55055991e-2f,
                                0.240222798f,   0.693147181f,   1};
    Vec exponent = x * LOG2_E, whole = (exponent + ROUNDER) - ROUNDER;
    Vec power = times_normal_pow2(POLYNOMIAL(fmadd(x, splat(LOG2_E), -whole), fit), whole);
    return if_greater(splat(-86), x, splat(0), power);
}
