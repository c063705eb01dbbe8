/* Whether weights are small enough for BYTE_PAIRS. This reads them once, which costs little beside
 * a product with many rows. */
#include <stdatomic.h>

#include "api.h"
#include "common/convert.h"
#include "common/parallel.h"

#define TASK_BYTES (1 << 16)

typedef int8_t SignedBytes __attribute__((vector_size(sizeof(Vec))));

typedef struct {
    const WeightRange *weights;
    atomic_bool *has_large;
} Search;

static void search_range(const void *job, int64_t task, int thread) {
    (void)thread;
    const Search *search = job;
    if (atomic_load_explicit(search->has_large, memory_order_relaxed))
        return;
    const int8_t *from = search->weights->data + task * TASK_BYTES;
    int64_t count = chunk_length(search->weights->count, TASK_BYTES, task);
    SignedBytes are_large = {0};
    for (int64_t i = 0; i < count; i += sizeof(Vec)) {
        SignedBytes weights = (SignedBytes)(count - i >= (int64_t)sizeof(Vec)
                                                ? load((const float *)(from + i))
                                                : load_partial_bytes(from + i, (int)(count - i)));
        are_large |= (weights > LARGEST_PAIRED_WEIGHT) | (weights < -LARGEST_PAIRED_WEIGHT);
    }
    if (any_nan((Vec)((Ints)are_large != 0)))
        atomic_store(search->has_large, true);
}

int suit_byte_pairs(const WeightRange *weights) {
    atomic_bool has_large = false;
    parallel_for(weights->threads, ceil_div(weights->count, TASK_BYTES), search_range,
                 &(Search){weights, &has_large});
    return !has_large;
}
