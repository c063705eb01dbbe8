/* Softmax in other types than f32, one piece in the cache at a time; see `StagedSoftmax`. */
#include "api.h"
#include "common/parallel.h"
#include "common/staging.h"

static void widen_rows(const StagedSoftmax *job, Source source, int64_t at, int64_t columns,
                       float *to) {
    for (int64_t row = 0; row < job->rows; row++, at += job->columns, to += job->task_columns)
        convert_to_floats(source.type, (const char *)source.data + at * type_bytes(source.type),
                          columns, to);
}

static void run_task(const void *data, int64_t task, int thread) {
    const StagedSoftmax *job = data;
    int64_t pieces = ceil_div(job->columns, job->task_columns),
            size = job->rows * job->task_columns;
    int64_t at = task / pieces * job->rows * job->columns + task % pieces * job->task_columns;
    int64_t columns = chunk_length(job->columns, job->task_columns, task % pieces);
    Softmax piece = job->piece;
    piece.in = piece.out = job->scratch + 2 * thread * size;
    widen_rows(job, job->in, at, columns, piece.out);
    if (job->diff_dst.data) {
        piece.diff_dst = piece.out += size;
        widen_rows(job, job->diff_dst, at, columns, piece.out);
    }
    if (job->rows == 1) {
        piece.outer = columns / piece.outer_step;
    } else {
        piece.inner = ceil_div(columns, LANES);
        piece.last_lanes = (int)((columns - 1) % LANES + 1);
    }
    piece.task_lines = piece.outer * piece.inner;
    softmax_run(&piece);
    for (int64_t row = 0; row < job->rows; row++, at += job->columns)
        convert_from_floats(job->out.type, piece.out + row * job->task_columns, columns,
                            (char *)job->out.data + at * type_bytes(job->out.type));
}

void staged_softmax_run(const StagedSoftmax *job) {
    parallel_for(job->threads, job->outer * ceil_div(job->columns, job->task_columns), run_task,
                 job);
}
