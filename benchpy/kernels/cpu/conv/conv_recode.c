/* Converts a flat buffer of bytes to the type that the integer kernels multiply: bytes of the other
 * signedness, or words. See `Recoding`. */
#include "api.h"
#include "common/parallel.h"
#include "common/recode.h"
#include "common/tensors.h"

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Recoding *job = data;
    int64_t at = task * job->task_size;
    recode_bytes(source_at(job->in, at), chunk_length(job->count, job->task_size, task), job->shift,
                 target_at(job->out, at));
}

void recode_run(const Recoding *job) {
    parallel_for(job->threads, ceil_div(job->count, job->task_size), run_task, job);
}
