/* Copies between layouts and types. Python reduces a pair of layouts to nests of strided loops.
 *
 * A piece is a few lines that are contiguous in the output. If the input is contiguous across them
 * instead, the piece is transposed. Tables give the places along both sides, so either may join
 * several short loops. Other types pass through floats in L1: widen, transpose, narrow. */
#include "parallel.h"
#include "reorder_lines.h"
#include "transpose.h"

/* A matrix whose i-th row is at `offsets[i]`, or at `i * pitch` if that is NULL. */
typedef struct {
    float *data;
    const int64_t *offsets;
    int64_t pitch, ahead;
} Lines;

INLINE float *line_at(bool tabled, Lines lines, int64_t i) {
    return lines.data + (tabled ? lines.offsets[i] : i * lines.pitch);
}

typedef struct {
    bool in_tabled, out_tabled, whole, streams;
} Form;

INLINE void transpose_at(Form form, Lines in, Lines out, int64_t row, int64_t column, int rows,
                         int columns) {
    Vec square[LANES];
    UNROLLED
    for (int r = 0; r < LANES; r++) {
        square[r] = splat(0);
        if (r < rows) {
            const float *from = line_at(form.in_tabled, in, row + r) + column;
            square[r] = form.whole ? load(from) : load_some(from, columns);
            if (form.in_tabled)
                prefetch_far(from, in.ahead);
        }
    }
    transpose_square(square);
    UNROLLED
    for (int c = 0; c < LANES; c++) {
        if (c >= columns)
            continue;
        float *to = line_at(form.out_tabled, out, column + c) + row;
        if (form.streams && is_aligned(to)) {
            stream(to, square[c]);
            continue;
        }
        store_some(to, square[c], rows);
        if (form.out_tabled)
            prefetch_far(to, out.ahead);
    }
}

/* A ragged last square overlaps the one before it, so only a side under a vector needs masks. */
INLINE void transpose_lines(Form form, Lines in, Lines out, int64_t rows, int64_t columns) {
    Form ragged = {form.in_tabled, form.out_tabled, false, false};
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            int64_t row = max(0, min(r, rows - LANES)), column = max(0, min(c, columns - LANES));
            if (rows >= LANES && columns >= LANES)
                transpose_at(form, in, out, row, column, LANES, LANES);
            else
                transpose_at(ragged, in, out, row, column, (int)min(LANES, rows),
                             (int)min(LANES, columns));
        }
    }
}

static void transpose_piece(Lines in, Lines out, int64_t rows, int64_t columns, bool streams) {
    if (!in.offsets)
        transpose(in.data, in.pitch, out.data, out.pitch, rows, columns);
    else if (!out.offsets)
        transpose_lines((Form){true, false, true, false}, in, out, rows, columns);
    else if (streams)
        transpose_lines((Form){true, true, true, true}, in, out, rows, columns);
    else
        transpose_lines((Form){true, true, true, false}, in, out, rows, columns);
}

static void copy_piece(const Reorder *reorder, const Piece *piece, const Piece *next) {
    _Alignas(64) float lines[LARGEST_PIECE], widened[LARGEST_PIECE];
    const Side *along = &reorder->along, *across = &reorder->across;
    int64_t pitch = ceil_div(piece->length, LANES) * LANES, start = piece->starts[COPY_IN];
    bool is_float = reorder->in_type == TYPE_F32;
    if (!reorder->data[COPY_IN]) {
        memset(lines, 0, (size_t)pitch * sizeof(float));
        pitch = 0;
    } else if (is_float && along->is_dense[COPY_IN]) {
        narrow(reorder, piece, (float *)reorder->data[COPY_IN] + start, across->offsets[COPY_IN],
               0);
        return;
    } else if (along->is_dense[COPY_IN] || !across->is_dense[COPY_IN] || piece->lines == 1) {
        const int64_t *elements = along->is_dense[COPY_IN] ? NULL : along->offsets[COPY_IN];
        widen(reorder, start, across->offsets[COPY_IN], piece->lines, elements, piece->length,
              lines, pitch);
    } else {
        Lines in = {widened, NULL, ceil_div(piece->lines, LANES) * LANES, 0},
              out = {lines, NULL, pitch, 0};
        if (is_float)
            in = (Lines){(float *)reorder->data[COPY_IN] + start, along->offsets[COPY_IN], 0,
                         next->starts[COPY_IN] - start};
        else
            widen(reorder, start, along->offsets[COPY_IN], piece->length, NULL, piece->lines,
                  widened, in.pitch);
        bool is_direct = is_float && reorder->out_type == TYPE_F32 && along->is_dense[COPY_OUT] &&
                         !has_arithmetic(reorder);
        if (is_direct)
            out = (Lines){(float *)reorder->data[COPY_OUT] + piece->starts[COPY_OUT],
                          across->offsets[COPY_OUT], 0,
                          next->starts[COPY_OUT] - piece->starts[COPY_OUT]};
        transpose_piece(in, out, piece->length, piece->lines, reorder->streams);
        if (is_direct)
            return;
    }
    narrow(reorder, piece, lines, NULL, pitch);
}

/* Moves a piece by its digit along a loop; returns how many turns it takes there. */
INLINE int64_t take_digit(Piece *piece, int64_t *number, const CopyLoop *loop, int64_t turns) {
    int64_t pieces = ceil_div(loop->count, turns), first = *number % pieces * turns;
    *number /= pieces;
    for (int t = 0; t < COPY_TENSORS; t++)
        piece->starts[t] += first * loop->steps[t];
    return min(turns, loop->count - first);
}

static Piece piece_at(const Reorder *reorder, int64_t number) {
    Piece piece = {0};
    for (int i = 0; i < 2; i++) {
        bool is_across = i != reorder->across_first;
        const Side *side = is_across ? &reorder->across : &reorder->along;
        *(is_across ? &piece.lines : &piece.length) =
            take_digit(&piece, &number, &side->cut, side->piece) * side->turn_size;
    }
    for (int i = 0; i < reorder->loop_count; i++)
        take_digit(&piece, &number, &reorder->loops[i], 1);
    return piece;
}

static int64_t piece_count(const Reorder *reorder) {
    int64_t count = ceil_div(reorder->along.cut.count, reorder->along.piece) *
                    ceil_div(reorder->across.cut.count, reorder->across.piece);
    for (int i = 0; i < reorder->loop_count; i++)
        count *= reorder->loops[i].count;
    return count;
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Reorder *reorder = job;
    int64_t number = task * reorder->task_pieces;
    int64_t stop = min(number + reorder->task_pieces, piece_count(reorder));
    for (Piece piece = piece_at(reorder, number); number < stop;) {
        Piece next = piece_at(reorder, ++number);
        copy_piece(reorder, &piece, &next);
        piece = next;
    }
    if (reorder->streams)
        end_streaming();
}

void reorder_run(const Reorder *reorder) {
    int64_t tasks = ceil_div(piece_count(reorder), reorder->task_pieces);
    parallel_for(reorder->threads, tasks, run_task, reorder);
}
