/* The backward pass of max pooling, one gradient at a time; see `ScatterPool`. Gathering compares
 * each input with every window that covers it, and this does one addition for each window. A task
 * is a few planes or channels, which no other task writes. */
#include "common/parallel.h"
#include "common/tensors.h"
#include "pool.h"

static int64_t lanes_per_task(const ScatterPool *job) { return job->pixel_step > 1 ? LANES : 1; }

static void run_task(const void *data, int64_t task, int thread) {
    const ScatterPool job = *(const ScatterPool *)data;
    int64_t channels = job.pool.channels, pitch = max(channels, LANES), step = job.pixel_step;
    int64_t tasks = ceil_div(channels, lanes_per_task(&job));
    int64_t image = task / tasks, first = task % tasks * lanes_per_task(&job);
    int lanes =
        (int)min(lanes_per_task(&job), min(channels, job.all_lanes - image * channels) - first);
    if (lanes <= 0)
        return;
    Source from =
        source_at(job.pool.in, image * channels * job.out_pixels + first * job.lane_steps[0]);
    Target out =
        target_at(job.pool.out, image * channels * job.in_pixels + first * job.lane_steps[1]);
    float *sums = job.sums ? job.sums + thread * job.in_pixels * lanes_per_task(&job) : out.data;
    int64_t sum_step = job.sums ? lanes_per_task(&job) : step;
    if (step == 1)
        memset(sums, 0, (size_t)job.in_pixels * sizeof(float));
    for (int64_t pixel = 0; step > 1 && pixel < job.in_pixels; pixel++)
        store_partial(sums + pixel * sum_step, splat(0), lanes);
    for (int64_t pixel = 0; pixel < job.out_pixels; pixel++) {
        int64_t entry = (image * job.out_pixels + pixel) * pitch + first;
        for (int lane = 0; lane < lanes; lane++) {
            int32_t tap = job.pool.argmax_bytes == 1
                              ? ((const uint8_t *)job.pool.argmax)[entry + lane]
                              : ((const int32_t *)job.pool.argmax)[entry + lane];
            sums[(job.corners[pixel] + job.taps[tap]) * sum_step + lane] +=
                read_value(from, pixel * step + lane);
        }
    }
    if (job.sums && step == 1)
        convert_from_floats(sums, job.in_pixels, out);
    for (int64_t pixel = 0; job.sums && step > 1 && pixel < job.in_pixels; pixel++)
        write_vector(out, pixel * step, load(sums + pixel * sum_step), lanes);
}

void scatter_pool_run(const ScatterPool *job) {
    parallel_for(job->pool.threads, job->images * ceil_div(job->pool.channels, lanes_per_task(job)),
                 run_task, job);
}
