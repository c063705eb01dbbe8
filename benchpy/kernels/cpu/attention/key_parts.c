/* Merges the ranges of keys that different tasks took through the online softmax. Each part's
 * results are rescaled from its own largest score to the row's. */
#include "common/parallel.h"
#include "scores.h"

static void merge_row(const Attention *job, int64_t block, int row, Target dst) {
    int64_t channels = job->value_depth;
    float maximum = -FLT_MAX, sum = 0, *results = partial_row(job, block, 0, row);
    for (int64_t part = 0; part < job->key_parts; part++) {
        float largest = partial_row(job, block, part, row)[channels];
        maximum = largest > maximum ? largest : maximum;
    }
    for (int64_t part = 0; part < job->key_parts; part++) {
        const float *terms = partial_row(job, block, part, row);
        Vec factor = weight_of(splat(terms[channels] - maximum));
        sum += factor[0] * terms[channels + 1];
        FOR_EACH_VECTOR(channels, {
            Vec earlier = part ? load_partial(results + i, lanes) : splat(0);
            store_partial(results + i, earlier + factor * load_partial(terms + i, lanes), lanes);
        });
    }
    float inverse = sum == 0 ? 0 : 1 / sum; /* The sum is 0 for a row that sees no key. */
    FOR_EACH_VECTOR(channels,
                    write_vector(dst, i, load_partial(results + i, lanes) * inverse, lanes));
}

static void merge_block(const void *data, int64_t block, int thread) {
    (void)thread;
    const Attention *job = data;
    Rows rows;
    int64_t offsets[WIDTH];
    find_rows(job, block, &rows);
    Target dst = {rows_in(job->dst, &rows, offsets).data, job->dst.type, false};
    for (int r = 0; r < rows.rows; r++)
        merge_row(job, block, r, target_at(dst, offsets[r]));
}

void merge_key_parts(const Attention *job) {
    if (job->key_parts > 1)
        parallel_for(job->threads, job->images * job->key_heads * blocks_per_head(job), merge_block,
                     job);
}
