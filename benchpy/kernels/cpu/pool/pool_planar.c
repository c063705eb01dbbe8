/* Pooling in layout abx, for any window.
 *
 * A band of LANES planes is transposed into scratch memory, pooled there by pool.c with a plane in
 * each lane, and transposed back. So all lanes are used, whatever the width, stride and padding. */
#include "common/parallel.h"
#include "common/transpose.h"
#include "pool.h"

static void run_task(const void *job, int64_t task, int thread) {
    const PlanarPool *planar = job;
    const Pool *pool = &planar->pool;
    const Axis *axes = pool->window.axes;
    int64_t in_plane = axes[0].in_size * axes[1].in_size * axes[2].in_size;
    int64_t out_plane = axes[0].out_size * axes[1].out_size * axes[2].out_size;

    Box box = box_at(&pool->window, task);
    Band band = planar->bands[task % planar->band_count];
    float *in = planar->scratch + thread * planar->scratch_size;
    float *out = in + box.count[0] * band.inputs * LANES;
    for (int64_t i = 0; i < box.count[0]; i++) {
        int64_t first = (box.first[0] + i) * LANES, planes = min(LANES, planar->planes - first);
        float *to = in + i * band.inputs * LANES;
        if (planes < LANES)
            memset(to, 0, (size_t)band.inputs * sizeof(Vec));
        Source from = source_at(pool->in, first * in_plane + band.in);
        transpose((Matrix){(void *)from.data, in_plane, NULL, from.type}, matrix_of(to, LANES),
                  planes, band.inputs, false);
    }
    pool_box(pool, &box, source_of(in), box.first[0] * in_plane + band.in, target_of(out),
             box.first[0] * out_plane + band.out);
    for (int64_t i = 0; i < box.count[0]; i++) {
        int64_t first = (box.first[0] + i) * LANES, planes = min(LANES, planar->planes - first);
        Target to = target_at(pool->out, first * out_plane + band.out);
        transpose(matrix_of(out + i * band.outputs * LANES, LANES),
                  (Matrix){to.data, out_plane, NULL, to.type}, band.outputs, planes, false);
    }
}

void planar_pool_run(const PlanarPool *planar) {
    parallel_for(planar->pool.threads, box_count(&planar->pool.window), run_task, planar);
}
