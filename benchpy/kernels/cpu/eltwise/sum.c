/* The weighted sum of tensors that have the same layout, and any data types.
 *
 * A step keeps its sums in registers while it loops over the sources, so each source is read once
 * and the output is written once. */
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"

#define VECTORS (REGISTERS / 4)

/* `job` is a copy that no store can alias. */
INLINE void sum_range(Type type, Sum job, int64_t task) {
    int64_t first = task * job.task_size;
    job.out.type = fixed_type(type, job.out.type);
    FOR_EACH_STEP(chunk_length(job.count, job.task_size, task), VECTORS, {
        Vec sums[VECTORS] = {0}, values[VECTORS];
        for (int64_t s = 0; s < job.addend_count; s++) {
            Source source = job.addends[s].source;
            source.type = fixed_type(type, source.type);
            prefetch_source(source, first + i + STREAM_AHEAD, vectors);
            read_unordered(type, source, first + i, vectors, lanes, values);
            EACH_VECTOR_OF_STEP
                sums[v] += job.addends[s].scale * values[v];
        }
        if (!job.out.streams)
            prefetch_target(job.out, first + i + STREAM_AHEAD, vectors);
        write_unordered(type, job.out, first + i, vectors, lanes, sums);
    });
    if (job.out.streams)
        end_streaming();
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Sum *job = data;
    Type type = TYPE_F32;
    for (int64_t s = 0; s < job->addend_count && type != ANY_TYPE; s++)
        type = instance_type(job->addends[0].source, job->addends[s].source, job->out);
    WITH_CONSTANT_TYPE(type, sum_range, *job, task);
}

void sum_run(const Sum *job) {
    parallel_for(job->threads, ceil_div(job->count, job->task_size), run_task, job);
}
