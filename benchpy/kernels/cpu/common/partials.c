/* Adds up the partial sums. Each task takes a range of the weights through all parts. */
#include "partials.h"

#include "parallel.h"
#include "simd.h"

#define TASK_FLOATS 8192

static void add_to(float *sums, const float *terms, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int lanes = (int)min(LANES, count - i);
        store_partial(sums + i, load_partial(sums + i, lanes) + load_partial(terms + i, lanes),
                      lanes);
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Totals *totals = job;
    int64_t first = task * TASK_FLOATS, count = min(TASK_FLOATS, totals->weights_size - first);
    for (int64_t part = 1; part < totals->parts; part++) {
        add_to(totals->weights + first, part_weights(totals, part) + first, count);
        if (totals->bias && task == 0)
            add_to(totals->bias, part_bias(totals, part), totals->bias_size);
    }
}

void add_parts(int threads, const Totals *totals) {
    if (totals->parts > 1)
        parallel_for(threads, ceil_div(totals->weights_size, TASK_FLOATS), run_task, totals);
}
