/* Copies between layouts. Python reduces a pair of layouts to nests of strided loops.
 *
 * The first loop has the smallest step in `out`. If it is not contiguous in `in` too, Python puts
 * a loop that is second, and the two are a transposition. Both are cut into pieces that fit L1. */
#include "parallel.h"
#include "transpose.h"

static void copy_row(const float *in, float *out, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, in ? load(in + i) : splat(0));
    if (i < count)
        store_some(out + i, in ? load_some(in + i, (int)(count - i)) : splat(0), (int)(count - i));
}

static void copy_piece(const float *in, float *out, Loop inner, Loop outer) {
    if (inner.out_step == 1 && (!in || inner.in_step == 1)) {
        for (int64_t row = 0; row < outer.count; row++)
            copy_row(in ? in + row * outer.in_step : NULL, out + row * outer.out_step, inner.count);
    } else if (inner.out_step == 1 && outer.in_step == 1) {
        transpose(in, inner.in_step, out, outer.out_step, inner.count, outer.count);
    } else { /* A view with no contiguous axis. */
        for (int64_t row = 0; row < outer.count; row++)
            for (int64_t i = 0; i < inner.count; i++)
                out[row * outer.out_step + i * inner.out_step] =
                    in ? in[row * outer.in_step + i * inner.in_step] : 0;
    }
}

static int64_t loop_pieces(const Reorder *reorder, int i) {
    return i < 2 ? ceil_div(reorder->loops[i].count, reorder->piece[i]) : reorder->loops[i].count;
}

static int64_t piece_count(const Reorder *reorder) {
    int64_t count = 1;
    for (int i = 0; i < reorder->loop_count; i++)
        count *= loop_pieces(reorder, i);
    return count;
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Reorder *reorder = job;
    int64_t stop = min((task + 1) * reorder->task_pieces, piece_count(reorder));
    for (int64_t piece = task * reorder->task_pieces; piece < stop; piece++) {
        Loop inner[2] = {reorder->loops[0], reorder->loops[1]};
        int64_t in = 0, out = 0, rest = piece;
        for (int i = 0; i < reorder->loop_count; i++) {
            int64_t pieces = loop_pieces(reorder, i), first = rest % pieces;
            rest /= pieces;
            if (i < 2) {
                first *= reorder->piece[i];
                inner[i].count = min(reorder->piece[i], inner[i].count - first);
            }
            in += first * reorder->loops[i].in_step;
            out += first * reorder->loops[i].out_step;
        }
        copy_piece(reorder->in ? reorder->in + in : NULL, reorder->out + out, inner[0], inner[1]);
    }
}

void reorder_run(const Reorder *reorder) {
    int64_t tasks = ceil_div(piece_count(reorder), reorder->task_pieces);
    parallel_for(reorder->threads, tasks, run_task, reorder);
}
