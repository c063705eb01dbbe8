/* The weighted sum of tensors that have the same layout, and any data types.
 *
 * A step keeps its sums in registers while it loops over the sources, so each source is read once
 * and the output is written once. */
#include "api.h"
#include "common/convert.h"
#include "common/parallel.h"

#define VECTORS (REGISTERS / 4)
#define PREFETCH_BYTES 2048

INLINE void add_source(Type type, int vectors, Addend source, int64_t at, int lanes, Vec *sums) {
    const char *from = (const char *)source.data + at * type_bytes(type);
    UNROLLED
    for (int i = 0; i < vectors * LANES * type_bytes(type); i += CACHE_LINE_BYTES)
        prefetch_bytes(from, PREFETCH_BYTES + i);
    UNROLLED
    for (int v = 0; v < vectors; v++)
        sums[v] += source.scale * load_as(type, from + v * LANES * type_bytes(type), lanes);
}

INLINE void write_sums(Type type, int vectors, const Sum *job, int64_t at, int lanes, Vec *sums) {
    char *to = (char *)job->out + at * type_bytes(type);
    if (type == TYPE_F32 && lanes == LANES && job->streams && is_aligned((float *)to)) {
        store_vectors((float *)to, sums, vectors, true);
        return;
    }
    UNROLLED
    for (int v = 0; v < vectors; v++) {
        prefetch_bytes(to, PREFETCH_BYTES + v * LANES * type_bytes(type));
        store_as(type, to + v * LANES * type_bytes(type), sums[v], lanes);
    }
}

#define ADD(each)                                                                                  \
    if (source.type == each)                                                                       \
        add_source(each, VECTORS, source, at, LANES, sums);
#define WRITE(each)                                                                                \
    if (job->type == each)                                                                         \
        write_sums(each, VECTORS, job, at, LANES, sums);

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Sum *job = data;
    int64_t at = task * job->task_size, stop = min(at + job->task_size, job->count);
    for (; at + VECTORS * LANES <= stop; at += VECTORS * LANES) {
        Vec sums[VECTORS] = {0};
        for (int64_t s = 0; s < job->source_count; s++) {
            Addend source = job->sources[s];
            EACH_TYPE(ADD)
            if (is_rare(source.type))
                add_source(source.type, VECTORS, source, at, LANES, sums);
        }
        EACH_TYPE(WRITE)
        if (is_rare(job->type))
            write_sums(job->type, VECTORS, job, at, LANES, sums);
    }
    for (; at < stop; at += LANES) {
        int lanes = (int)min(LANES, stop - at);
        Vec sum = splat(0);
        for (int64_t s = 0; s < job->source_count; s++)
            add_source(job->sources[s].type, 1, job->sources[s], at, lanes, &sum);
        write_sums(job->type, 1, job, at, lanes, &sum);
    }
    if (job->streams)
        end_streaming();
}

void sum_run(const Sum *job) {
    parallel_for(job->threads, ceil_div(job->count, job->task_size), run_task, job);
}
