/* The backward pass of max pooling, one gradient at a time; see `ScatterPool`. Gathering compares
 * each input with every window that covers it, and this does one addition for each window. A task
 * is a few planes or channels, which no other task writes. */
#include "common/parallel.h"
#include "common/simd.h"
#include "pool.h"

static int64_t lanes_per_task(const ScatterPool *job) { return job->pixel_step > 1 ? LANES : 1; }

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const ScatterPool job = *(const ScatterPool *)data;
    int64_t channels = job.pool.channels, pitch = max(channels, LANES), step = job.pixel_step;
    int64_t tasks = ceil_div(channels, lanes_per_task(&job));
    int64_t image = task / tasks, first = task % tasks * lanes_per_task(&job);
    int lanes =
        (int)min(lanes_per_task(&job), min(channels, job.all_lanes - image * channels) - first);
    if (lanes <= 0)
        return;
    const float *from = job.pool.in + image * channels * job.out_pixels + first * job.lane_steps[0];
    float *to = job.pool.out + image * channels * job.in_pixels + first * job.lane_steps[1];
    if (step == 1)
        memset(to, 0, (size_t)job.in_pixels * sizeof(float));
    for (int64_t pixel = 0; step > 1 && pixel < job.in_pixels; pixel++)
        store_partial(to + pixel * step, splat(0), lanes);
    for (int64_t pixel = 0; pixel < job.out_pixels; pixel++) {
        int64_t entry = (image * job.out_pixels + pixel) * pitch + first;
        for (int lane = 0; lane < lanes; lane++) {
            int32_t tap = job.pool.argmax_bytes == 1
                              ? ((const uint8_t *)job.pool.argmax)[entry + lane]
                              : ((const int32_t *)job.pool.argmax)[entry + lane];
            to[(job.corners[pixel] + job.taps[tap]) * step + lane] += from[pixel * step + lane];
        }
    }
}

void scatter_pool_run(const ScatterPool *job) {
    parallel_for(job->pool.threads, job->images * ceil_div(job->pool.channels, lanes_per_task(job)),
                 run_task, job);
}
