/* Builds each row of the output from runs of bytes in several sources. This serves a concatenation,
 * or a shuffle of whole planes, in any data type.
 *
 * A task is a fixed-size range of the output, which may start or end inside a run, so all tasks are
 * equally long. */
#include "api.h"
#include "common/convert.h"
#include "common/parallel.h"

#define PREFETCH_BYTES 1024

INLINE void copy_run(char *to, const char *from, int64_t bytes, bool streams) {
    int64_t size = sizeof(Vec), i = 0;
    if (bytes < size) {
        copy_bytes(to, from, (int)bytes);
        return;
    }
    /* The first and the last vector are unaligned, and overlap the aligned ones between them. */
    if ((i = -(uintptr_t)to % sizeof(Vec)))
        memcpy(to, from, sizeof(Vec));
    for (; i + size <= bytes; i += size) {
        Vec values;
        memcpy(&values, from + i, sizeof values);
        prefetch_bytes(from, i + PREFETCH_BYTES);
        if (!streams)
            prefetch_bytes(to, i + PREFETCH_BYTES);
        if (streams)
            stream((float *)(to + i), values);
        else
            store((float *)(to + i), values);
    }
    if (i < bytes)
        memcpy(to + bytes - size, from + bytes - size, sizeof(Vec));
}

static int64_t run_at(const Join *join, int64_t column) {
    int64_t low = 0, high = join->run_count - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (join->runs[middle].stop > column)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Join join = *(const Join *)job;
    int64_t width = join.runs[join.run_count - 1].stop, offset = task * join.task_bytes;
    int64_t stop = min(offset + join.task_bytes, join.rows * width);
    int64_t row = offset / width, column = offset % width, number = run_at(&join, column);
    while (offset < stop) {
        JoinedRun run = join.runs[number];
        int64_t bytes = min(run.stop - column, stop - offset);
        const char *from = (const char *)run.source + row * run.row_step + (column - run.first);
        copy_run((char *)join.out + offset, from, bytes, join.streams);
        offset += bytes;
        column += bytes;
        if (++number == join.run_count) {
            number = column = 0;
            row++;
        }
    }
    if (join.streams)
        end_streaming();
}

void join_run(const Join *join) {
    int64_t bytes = join->run_count ? join->rows * join->runs[join->run_count - 1].stop : 0;
    parallel_for(join->threads, ceil_div(bytes, join->task_bytes), run_task, join);
}
