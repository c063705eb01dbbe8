/* Global average pooling and its gradient, in f32 and layout abx.
 *
 * A plane is contiguous, so it is summed or filled with whole vectors. LANES planes are taken
 * together, so that one transpose reduces the lanes of all their sums. */
#include "common/parallel.h"
#include "common/transpose.h"
#include "pool.h"

static void average(const float *in, float *out, int planes, int64_t size, float scale) {
    int64_t whole = size / LANES * LANES;
    Vec sums[LANES];
    UNROLLED
    for (int p = 0; p < LANES; p++) {
        const float *plane = in + min(p, planes - 1) * size;
        Vec even = load_partial(plane + whole, (int)(size - whole)), odd = splat(0);
        int64_t i = 0;
        for (; i + LANES < whole; i += 2 * LANES) {
            even += load(plane + i);
            odd += load(plane + i + LANES);
        }
        sums[p] = i < whole ? even + odd + load(plane + i) : even + odd;
    }
    transpose_square(sums);
    UNROLLED
    for (int lane = 1; lane < LANES; lane++)
        sums[0] += sums[lane];
    store_partial(out, sums[0] * scale, planes);
}

static void distribute(const float *in, float *out, int planes, int64_t size, float scale) {
    for (int p = 0; p < planes; p++, out += size) {
        Vec share = splat(in[p] * scale);
        if (size < LANES) {
            store_partial(out, share, (int)size);
            continue;
        }
        /* The first and the last store are unaligned, and overlap the aligned ones between them. */
        store(out, share);
        int64_t aligned = LANES - (int64_t)((uintptr_t)out / sizeof(float) % LANES);
        for (int64_t i = aligned; i + LANES < size; i += LANES)
            store(out + i, share);
        store(out + size - LANES, share);
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const GlobalPool *pool = job;
    int64_t stop = min((task + 1) * pool->task_planes, pool->planes);
    for (int64_t first = task * pool->task_planes; first < stop; first += LANES) {
        int planes = (int)min(LANES, stop - first);
        if (is_backward(pool->pass))
            distribute(pool->in + first, pool->out + first * pool->size, planes, pool->size,
                       *pool->scale);
        else
            average(pool->in + first * pool->size, pool->out + first, planes, pool->size,
                    *pool->scale);
    }
}

void global_pool_run(const GlobalPool *pool) {
    parallel_for(pool->threads, ceil_div(pool->planes, pool->task_planes), run_task, pool);
}
