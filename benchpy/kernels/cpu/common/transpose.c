/* The matrix transpose, which converts between types on the way. The elements of a row are
 * contiguous, and `in` and `out` must not overlap. */
#include "transpose.h"

/* The compile-time parameters of one instance. */
typedef struct {
    bool in_has_offsets, out_has_offsets, whole, streams;
} Variant;

/* The hardware prefetcher tracks up to this many rows. More need software prefetches. */
#define HARDWARE_PREFETCH_ROWS 8
/* It also misses scattered stores, even though they advance through the output overall. */
#define STORE_PREFETCH_FLOATS 1024

INLINE void transpose_at(Variant variant, Matrix in, Matrix out, int64_t row, int64_t column,
                         int rows, int columns, bool prefetches) {
    Vec square[LANES];
    float *const source = in.data, *const target = out.data;
    float *from = source + (variant.in_has_offsets ? 0 : row * in.pitch + column);
    UNROLLED
    for (int r = 0; r < LANES; r++, from += in.pitch) {
        from = variant.in_has_offsets && r < rows ? source + in.offsets[row + r] + column : from;
        square[r] = variant.whole ? load(from) : r < rows ? load_partial(from, columns) : splat(0);
        if (prefetches)
            prefetch(from, 4 * CACHE_LINE_FLOATS);
        from = opaque(from);
    }
    transpose_square(square);
    float *to = target + (variant.out_has_offsets ? 0 : column * out.pitch + row);
    UNROLLED
    for (int c = 0; c < LANES; c++, to += out.pitch) {
        if (c >= columns)
            continue;
        to = variant.out_has_offsets ? target + out.offsets[column + c] + row : to;
        if (!variant.streams && (variant.out_has_offsets || out.pitch == LANES))
            prefetch(to, STORE_PREFETCH_FLOATS);
        if (variant.streams && is_aligned(to))
            stream(to, square[c]);
        else
            store_partial(to, square[c], rows);
        to = opaque(to);
    }
}

/* A partial last square is moved back to overlap the one before it. So masks are needed only if a
 * side of the matrix is shorter than a vector. */
INLINE void transpose_as(Variant variant, Matrix in, Matrix out, int64_t rows, int64_t columns) {
    Variant ragged = {variant.in_has_offsets, variant.out_has_offsets, false, false};
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            int64_t row = max(0, min(r, rows - LANES)), column = max(0, min(c, columns - LANES));
            if (rows < LANES || columns < LANES)
                transpose_at(ragged, in, out, row, column, (int)min(LANES, rows),
                             (int)min(LANES, columns), false);
            else if (rows > HARDWARE_PREFETCH_ROWS)
                transpose_at(variant, in, out, row, column, LANES, LANES, true);
            else
                transpose_at(variant, in, out, row, column, LANES, LANES, false);
        }
    }
}

INLINE void transpose_from(bool in_has_offsets, Matrix in, Matrix out, int64_t rows,
                           int64_t columns, bool streams) {
    if (out.pitch < 0 && streams)
        transpose_as((Variant){in_has_offsets, true, true, true}, in, out, rows, columns);
    else if (out.pitch < 0)
        transpose_as((Variant){in_has_offsets, true, true, false}, in, out, rows, columns);
    else if (streams)
        transpose_as((Variant){in_has_offsets, false, true, true}, in, out, rows, columns);
    else
        transpose_as((Variant){in_has_offsets, false, true, false}, in, out, rows, columns);
}

INLINE int64_t row_start(Matrix matrix, int64_t row) {
    return matrix.pitch < 0 ? matrix.offsets[row] : row * matrix.pitch;
}

INLINE void convert_square(Matrix in, Matrix out, int64_t row, int64_t column, int rows,
                           int columns) {
    Source source = {in.data, in.type};
    Vec square[LANES];
    UNROLLED
    for (int r = 0; r < LANES; r++) {
        int64_t at = r < rows ? row_start(in, row + r) + column : 0;
        prefetch_source(source, at + 8 * CACHE_LINE_FLOATS, 1);
        square[r] = r < rows ? read_vector(source, at, columns) : splat(0);
    }
    transpose_square(square);
    UNROLLED
    for (int c = 0; c < LANES; c++)
        if (c < columns)
            write_vector((Target){out.data, out.type, false}, row_start(out, column + c) + row,
                         square[c], rows);
}

INLINE void convert_squares(Matrix in, Matrix out, int64_t rows, int64_t columns) {
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            int64_t row = max(0, min(r, rows - LANES)), column = max(0, min(c, columns - LANES));
            if (rows < LANES || columns < LANES)
                convert_square(in, out, row, column, (int)min(LANES, rows),
                               (int)min(LANES, columns));
            else
                convert_square(in, out, row, column, LANES, LANES);
        }
    }
}

/* `type` is that of the side that is not f32. */
INLINE void transpose_converting(Type type, Matrix in, Matrix out, int64_t rows, int64_t columns) {
    if (type == ANY_TYPE)
        convert_squares(in, out, rows, columns);
    else if (type != TYPE_F32 && out.type == TYPE_F32)
        convert_squares((Matrix){in.data, in.pitch, in.offsets, type},
                        (Matrix){out.data, out.pitch, out.offsets, TYPE_F32}, rows, columns);
    else if (type != TYPE_F32)
        convert_squares((Matrix){in.data, in.pitch, in.offsets, TYPE_F32},
                        (Matrix){out.data, out.pitch, out.offsets, type}, rows, columns);
}

void transpose(Matrix in, Matrix out, int64_t rows, int64_t columns, bool streams) {
    Type other = in.type == TYPE_F32 ? out.type : in.type;
    if (other != TYPE_F32)
        WITH_CONSTANT_TYPE(is_half(other) ? other : ANY_TYPE, transpose_converting, in, out, rows,
                           columns);
    else if (in.pitch < 0)
        transpose_from(true, in, out, rows, columns, streams);
    else
        transpose_from(false, in, out, rows, columns, streams);
}
