/* Channel shuffle, with channels last or channel-blocked.
 *
 * Each output vector takes its lanes from a few short ranges of the input. Each range is loaded as
 * one vector and permuted into place, which is faster than a gather. A step takes the same vector
 * of several pixels, so that they share the table lookups. */
#include "api.h"
#include "common/convert.h"
#include "common/parallel.h"

#define PIXELS 8

INLINE void shuffle_pixels(int pixels, int size, const Shuffle *job, const char *in, char *out) {
    const SourceLoad *source = job->loads;
    const int32_t *permutations = job->permutations;
    for (int64_t v = 0; v < job->vector_count; v++) {
        const OutputVector vector = job->vectors[v];
        Ints values[PIXELS] = {0};
        for (int64_t d = 0; d < vector.load_count; d++, source++, permutations += LANES) {
            Ints lanes = (Ints)load((const float *)permutations), is_picked = lanes >= 0;
            const char *from = in + source->offset * size;
            UNROLLED
            for (int p = 0; p < pixels; p++, from += job->pixel_step * size) {
                Vec loaded = (Vec)load_bits(from, size, (int)source->length);
                values[p] = blend(is_picked, (Ints)permute(loaded, lanes & (LANES - 1)), values[p]);
            }
        }
        UNROLLED
        for (int p = 0; p < pixels; p++) {
            int64_t offset = (vector.offset + p * job->pixel_step) * size;
            prefetch_bytes(in, offset + job->ahead * size);
            prefetch_bytes(out, offset + job->ahead * size);
            store_bits(out + offset, (Bits)values[p], size, (int)vector.length);
        }
    }
}

static int64_t image_tasks(const Shuffle *job) { return ceil_div(job->pixels, job->task_pixels); }

INLINE void shuffle_task(const Shuffle job, int size, int64_t task) {
    int64_t part = task % image_tasks(&job), left = chunk_length(job.pixels, job.task_pixels, part);
    int64_t at =
        task / image_tasks(&job) * job.image_step + part * job.task_pixels * job.pixel_step;
    for (; left >= PIXELS; left -= PIXELS, at += PIXELS * job.pixel_step)
        shuffle_pixels(PIXELS, size, &job, job.in + at * size, job.out + at * size);
    for (; left > 0; left--, at += job.pixel_step)
        shuffle_pixels(1, size, &job, job.in + at * size, job.out + at * size);
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Shuffle *job = data;
    if (job->element_bytes == 4)
        shuffle_task(*job, 4, task);
    else if (job->element_bytes == 2)
        shuffle_task(*job, 2, task);
    else
        shuffle_task(*job, 1, task);
}

void shuffle_run(const Shuffle *job) {
    parallel_for(job->threads, job->images * image_tasks(job), run_task, job);
}
