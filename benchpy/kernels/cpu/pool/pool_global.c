/* Global average pooling and its gradient, in layout abx.
 *
 * A plane is contiguous, so it is summed or filled with whole vectors. LANES planes are taken
 * together, so that one transpose reduces the lanes of all their sums. */
#include "common/parallel.h"
#include "common/transpose.h"
#include "pool.h"

INLINE void average(Source in, Target out, int planes, int64_t size, float scale) {
    int64_t whole = size / LANES * LANES;
    Vec sums[LANES];
    for (int p = 0; p < LANES; p++) {
        Source plane = source_at(in, min(p, planes - 1) * size);
        Vec even = splat(0), odd = splat(0);
        if (whole < size)
            even = read_vector(plane, whole, (int)(size - whole));
        int64_t i = 0;
        for (; i + LANES < whole; i += 2 * LANES) {
            even += read_vector(plane, i, LANES);
            odd += read_vector(plane, i + LANES, LANES);
        }
        sums[p] = i < whole ? even + odd + read_vector(plane, i, LANES) : even + odd;
    }
    transpose_square(sums);
    UNROLLED
    for (int lane = 1; lane < LANES; lane++)
        sums[0] += sums[lane];
    write_vector(out, 0, sums[0] * scale, planes);
}

INLINE void distribute(Source in, Target out, int planes, int64_t size, float scale) {
    for (int p = 0; p < planes; p++, out = target_at(out, size)) {
        Vec share = splat(read_value(in, p) * scale);
        if (size < LANES) {
            write_vector(out, 0, share, (int)size);
            continue;
        }
        /* The first and the last store are unaligned, and overlap the aligned ones between them. */
        write_vector(out, 0, share, LANES);
        int64_t aligned =
            LANES - (int64_t)((uintptr_t)out.data / (size_t)type_bytes(out.type) % LANES);
        for (int64_t i = aligned; i + LANES < size; i += LANES)
            write_vector(out, i, share, LANES);
        write_vector(out, size - LANES, share, LANES);
    }
}

INLINE void pool_planes(Type type, const GlobalPool *pool, int64_t task) {
    Source in = pool->in;
    Target out = pool->out;
    fix_types(type, &in, &in, &out);
    int64_t stop = min((task + 1) * pool->task_planes, pool->planes);
    for (int64_t first = task * pool->task_planes; first < stop; first += LANES) {
        int planes = (int)min(LANES, stop - first);
        if (is_backward(pool->pass))
            distribute(source_at(in, first), target_at(out, first * pool->size), planes, pool->size,
                       *pool->scale);
        else
            average(source_at(in, first * pool->size), target_at(out, first), planes, pool->size,
                    *pool->scale);
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const GlobalPool *pool = job;
    WITH_CONSTANT_TYPE(instance_type(pool->in, pool->in, pool->out), pool_planes, pool, task);
}

void global_pool_run(const GlobalPool *pool) {
    parallel_for(pool->threads, ceil_div(pool->planes, pool->task_planes), run_task, pool);
}
