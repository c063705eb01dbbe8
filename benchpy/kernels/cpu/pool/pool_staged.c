/* Pooling with channels last in other types than f32. As in pool_planar.c, a band goes to scratch
 * memory and is pooled there, but here it is converted and not transposed. */
#include "common/parallel.h"
#include "common/staging.h"
#include "pool.h"

static void run_task(const void *data, int64_t task, int thread) {
    const StagedPool *job = data;
    const Pool *pool = &job->planar.pool;
    Box box = box_at(&pool->window, task);
    Band band = job->planar.bands[task % job->planar.band_count];
    int64_t first_in = box.first[0] * in_plane(&pool->window) + band.in;
    int64_t first_out = box.first[0] * out_plane(&pool->window) + band.out;
    int64_t width = box.count[0] * pool->channels;
    float *stage = job->planar.scratch + thread * job->planar.scratch_size;
    const float *in = read_run(job->in, first_in * pool->channels, band.inputs * width, stage);
    stage += ceil_div(band.inputs * width, CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS;
    pool_box(pool, &box, in, first_in, begin_run(job->out, first_out * pool->channels, stage),
             first_out);
    finish_run(job->out, first_out * pool->channels, band.outputs * width, stage);
}

void staged_pool_run(const StagedPool *job) {
    parallel_for(job->planar.pool.threads, box_count(&job->planar.pool.window), run_task, job);
}
