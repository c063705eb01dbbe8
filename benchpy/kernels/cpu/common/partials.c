/* Adds up the partial sums. Each task takes a range of the weights through all parts. */
#include "partials.h"

#include "integers.h"
#include "parallel.h"

#define TASK_FLOATS 8192

void add_part(float *sums, const float *terms, int64_t count, bool are_integers) {
    for (int64_t i = 0; i < count; i += LANES) {
        int lanes = (int)min(LANES, count - i);
        Vec a = load_partial(sums + i, lanes), b = load_partial(terms + i, lanes);
        store_partial(sums + i, are_integers ? add_integers(a, b) : a + b, lanes);
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Totals *totals = job;
    int64_t first = task * TASK_FLOATS, count = min(TASK_FLOATS, totals->weights_size - first);
    for (int64_t part = 1; part < totals->parts; part++) {
        add_part(totals->weights + first, part_weights(totals, part) + first, count, false);
        if (totals->bias && task == 0)
            add_part(totals->bias, part_bias(totals, part), totals->bias_size, false);
    }
}

void add_parts(int threads, const Totals *totals) {
    if (totals->parts > 1)
        parallel_for(threads, ceil_div(totals->weights_size, TASK_FLOATS), run_task, totals);
}
