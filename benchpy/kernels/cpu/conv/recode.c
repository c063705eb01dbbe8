/* Converts a flat buffer of bytes to the type that the integer kernels multiply: bytes of the other
 * signedness, or words. See `Recoding`. */
#include "api.h"
#include "common/halves.h"
#include "common/integers.h"
#include "common/parallel.h"

INLINE void recode_vector(const Recoding *job, bool widens, const uint8_t *from, uint8_t *to) {
    Words values;
    if (widens)
        values = (Words)load_widened((const float *)from);
    else
        memcpy(&values, from, sizeof values);
    values ^= (uint16_t)(!job->flips_signs ? 0 : widens ? 0x80 : 0x8080);
    if (widens)
        values -= (uint16_t)job->offset;
    memcpy(to, &values, sizeof values);
}

INLINE void recode(const Recoding job, bool widens, int64_t task) {
    int64_t size = 1 + widens, step = sizeof(Vec) / size, i = task * job.task_size;
    int64_t stop = min(i + job.task_size, job.count);
    for (; i + step <= stop; i += step)
        recode_vector(&job, widens, job.in + i, job.out + i * size);
    uint8_t last[sizeof(Vec)] = {0};
    memcpy(last, job.in + i, (size_t)(stop - i));
    recode_vector(&job, widens, last, last);
    memcpy(job.out + i * size, last, (size_t)((stop - i) * size));
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Recoding *job = data;
    if (job->widens)
        recode(*job, true, task);
    else
        recode(*job, false, task);
}

void recode_run(const Recoding *job) {
    parallel_for(job->threads, ceil_div(job->count, job->task_size), run_task, job);
}
