#include "transpose.h"

/* The compile-time shape of one instance. */
typedef struct {
    bool in_tabled, out_tabled, whole, streams;
} Form;

/* The hardware follows this many rows by itself. */
#define MOST_UNAIDED_ROWS 8
/* Nor does it follow scattered stores, although on the whole they move through the output. */
#define SCATTERED_AHEAD 1024

INLINE void transpose_at(Form form, Matrix in, Matrix out, int64_t row, int64_t column, int rows,
                         int columns, bool prefetches) {
    Vec square[LANES];
    float *from = in.data + (form.in_tabled ? 0 : row * in.pitch + column);
    UNROLLED
    for (int r = 0; r < LANES; r++, from += in.pitch) {
        from = form.in_tabled && r < rows ? in.data + in.offsets[row + r] + column : from;
        square[r] = form.whole ? load(from) : r < rows ? load_some(from, columns) : splat(0);
        if (prefetches)
            prefetch(from, 4 * CACHE_LINE_FLOATS);
        from = opaque(from);
    }
    transpose_square(square);
    float *to = out.data + (form.out_tabled ? 0 : column * out.pitch + row);
    UNROLLED
    for (int c = 0; c < LANES; c++, to += out.pitch) {
        if (c >= columns)
            continue;
        to = form.out_tabled ? out.data + out.offsets[column + c] + row : to;
        if (!form.streams && (form.out_tabled || out.pitch == LANES))
            prefetch(to, SCATTERED_AHEAD);
        if (form.streams && is_aligned(to))
            stream(to, square[c]);
        else
            store_some(to, square[c], rows);
        to = opaque(to);
    }
}

/* A ragged last square overlaps the one before it, so only a side under a vector needs masks. */
INLINE void transpose_as(Form form, Matrix in, Matrix out, int64_t rows, int64_t columns) {
    Form ragged = {form.in_tabled, form.out_tabled, false, false};
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            int64_t row = max(0, min(r, rows - LANES)), column = max(0, min(c, columns - LANES));
            if (rows < LANES || columns < LANES)
                transpose_at(ragged, in, out, row, column, (int)min(LANES, rows),
                             (int)min(LANES, columns), false);
            else if (rows > MOST_UNAIDED_ROWS)
                transpose_at(form, in, out, row, column, LANES, LANES, true);
            else
                transpose_at(form, in, out, row, column, LANES, LANES, false);
        }
    }
}

INLINE void transpose_from(bool in_tabled, Matrix in, Matrix out, int64_t rows, int64_t columns,
                           bool streams) {
    if (out.pitch < 0 && streams)
        transpose_as((Form){in_tabled, true, true, true}, in, out, rows, columns);
    else if (out.pitch < 0)
        transpose_as((Form){in_tabled, true, true, false}, in, out, rows, columns);
    else if (streams)
        transpose_as((Form){in_tabled, false, true, true}, in, out, rows, columns);
    else
        transpose_as((Form){in_tabled, false, true, false}, in, out, rows, columns);
}

void transpose(Matrix in, Matrix out, int64_t rows, int64_t columns, bool streams) {
    if (in.pitch < 0)
        transpose_from(true, in, out, rows, columns, streams);
    else
        transpose_from(false, in, out, rows, columns, streams);
}
