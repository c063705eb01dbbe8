/* Copies between layouts and data types. Python reduces a pair of layouts to nests of strided
 * loops, and splits each nest into pieces that fit in L1.
 *
 * A piece is a few lines that are contiguous in the output. If the input is contiguous across the
 * lines instead, the piece is transposed. Tables give the offsets along both sides, so a side can
 * combine several short loops. Types other than f32 pass through f32 buffers: widen, transpose,
 * narrow. */
#include "common/parallel.h"
#include "common/transpose.h"
#include "reorder_lines.h"

/* Returns true if it wrote the piece straight to the output, and false if it left it in `lines`. */
static bool transpose_piece(const Reorder *reorder, const Piece *piece, Matrix lines) {
    _Alignas(64) float widened[MAX_PIECE_ELEMENTS];
    const PieceSide *along = &reorder->along, *across = &reorder->across;
    Matrix in = matrix_of(widened, ceil_div(piece->lines, LANES) * LANES);
    if (reorder->in_type == TYPE_F32)
        in = (Matrix){(float *)reorder->data[COPY_IN] + piece->starts[COPY_IN],
                      along->pitch[COPY_IN], along->offsets[COPY_IN], TYPE_F32};
    else
        widen(reorder, piece->starts[COPY_IN], along->offsets[COPY_IN], piece->length, NULL,
              piece->lines, widened, in.pitch);
    bool is_direct = reorder->out_type == TYPE_F32 && along->pitch[COPY_OUT] == 1 &&
                     !has_arithmetic(reorder) && !reorder->padding;
    if (is_direct)
        lines = (Matrix){(float *)reorder->data[COPY_OUT] + piece->starts[COPY_OUT],
                         across->pitch[COPY_OUT], across->offsets[COPY_OUT], TYPE_F32};
    transpose(in, lines, piece->length, piece->lines, is_direct && reorder->streams);
    return is_direct;
}

static void copy_piece(const Reorder *reorder, const Piece *piece) {
    _Alignas(64) float lines[MAX_PIECE_ELEMENTS];
    const int64_t *elements = reorder->along.offsets[COPY_IN],
                  *runs = reorder->across.offsets[COPY_IN];
    int64_t pitch = ceil_div(piece->length, LANES) * LANES, start = piece->starts[COPY_IN];
    bool is_dense = reorder->along.pitch[COPY_IN] == 1;
    /* A transposition first widens the piece with each column rounded up to whole vectors. */
    bool has_room = reorder->in_type == TYPE_F32 ||
                    piece->length * ceil_div(piece->lines, LANES) * LANES <= MAX_PIECE_ELEMENTS;
    if (!reorder->data[COPY_IN]) {
        memset(lines, 0, (size_t)pitch * sizeof(float));
        narrow(reorder, piece, lines, NULL, 0);
    } else if (is_dense && reorder->in_type == TYPE_F32) {
        narrow(reorder, piece, (float *)reorder->data[COPY_IN] + start, runs, 0);
    } else if (is_dense || reorder->across.pitch[COPY_IN] != 1 || piece->lines == 1 || !has_room) {
        widen(reorder, start, runs, piece->lines, is_dense ? NULL : elements, piece->length, lines,
              pitch);
        narrow(reorder, piece, lines, NULL, pitch);
    } else if (!transpose_piece(reorder, piece, matrix_of(lines, pitch))) {
        narrow(reorder, piece, lines, NULL, pitch);
    }
}

/* Takes the piece's index along `loop` out of `number`, and advances its offsets to there. Returns
 * how many iterations of that loop the piece covers. */
INLINE int64_t advance_along(Piece *piece, int64_t *number, const CopyLoop *loop,
                             int64_t split_size) {
    int64_t pieces = ceil_div(loop->count, split_size), first = *number % pieces * split_size;
    *number /= pieces;
    for (int t = 0; t < COPY_TENSORS; t++)
        piece->starts[t] += first * loop->steps[t];
    return min(split_size, loop->count - first);
}

static Piece piece_at(const Reorder *reorder, int64_t number) {
    Piece piece = {0};
    for (int i = 0; i < 2; i++) {
        bool is_across = i != reorder->across_first;
        const PieceSide *side = is_across ? &reorder->across : &reorder->along;
        *(is_across ? &piece.lines : &piece.length) =
            advance_along(&piece, &number, &side->split_loop, side->split_size) * side->inner_size;
    }
    for (int i = 0; i < reorder->loop_count; i++)
        advance_along(&piece, &number, &reorder->loops[i], 1);
    return piece;
}

static int64_t piece_count(const Reorder *reorder) {
    int64_t count = ceil_div(reorder->along.split_loop.count, reorder->along.split_size) *
                    ceil_div(reorder->across.split_loop.count, reorder->across.split_size);
    for (int i = 0; i < reorder->loop_count; i++)
        count *= reorder->loops[i].count;
    return count;
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Reorder *reorder = job;
    int64_t number = task * reorder->task_pieces;
    int64_t stop = min(number + reorder->task_pieces, piece_count(reorder));
    for (; number < stop; number++) {
        Piece piece = piece_at(reorder, number);
        copy_piece(reorder, &piece);
    }
    if (reorder->streams)
        end_streaming();
}

void reorder_run(const Reorder *reorder) {
    int64_t tasks = ceil_div(piece_count(reorder), reorder->task_pieces);
    parallel_for(reorder->threads, tasks, run_task, reorder);
}
