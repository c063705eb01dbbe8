/* Each result is a dot product along the lanes, so both factors are read as they lie. A tile is
 * four columns by four rows, or by two if there are 16 registers. */
#include "dots.h"

#include "common/convert.h"
#include "common/transpose.h"

#define DOT_COLUMNS 4
/* The least distance at which b is prefetched. */
#define PREFETCH_BYTES 4096
#define DOT_ROWS (REGISTERS / 8)

typedef Vec DotSums[DOT_ROWS][DOT_COLUMNS];

INLINE void add_dots(Type type, int rows, DotSums sums, const float *a, int64_t a_pitch,
                     const char *const *b, int64_t k, int lanes) {
    Vec columns[DOT_COLUMNS];
    UNROLLED
    for (int j = 0; j < DOT_COLUMNS; j++)
        columns[j] = load_as(type, b[j] + k * type_bytes(type), lanes);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        Vec factor = load_partial(a + r * a_pitch + k, lanes);
        UNROLLED
        for (int j = 0; j < DOT_COLUMNS; j++)
            sums[r][j] = accumulate(sums[r][j], factor, columns[j]);
    }
}

INLINE void multiply(Type type, int rows, const Product *product, const char *first, int64_t row,
                     int column) {
    int columns = (int)min(DOT_COLUMNS, product->columns - column);
    int64_t pitch = product->b_pitch * type_bytes(type), a_pitch = product->a_pitch, k = 0;
    const float *a = product->a + row * a_pitch;
    const char *b[DOT_COLUMNS];
    UNROLLED
    for (int j = 0; j < DOT_COLUMNS; j++) /* Missing columns repeat the last one. */
        b[j] = first + (column + min(j, columns - 1)) * pitch;
    int step = DOT_COLUMNS * LANES * type_bytes(type);
    int64_t ahead = max(DOT_COLUMNS * pitch, PREFETCH_BYTES);
    DotSums sums = {0};
    for (int64_t depth = product->depth; k + LANES <= depth; k += LANES) {
        /* Memory is fastest when it is read in order, so the next columns come in that order. */
        UNROLLED
        for (int i = 0; i < step; i += CACHE_LINE_BYTES)
            prefetch_l2((const float *)b[0], (ahead + k / LANES * step + i) / 4);
        add_dots(type, rows, sums, a, a_pitch, b, k, LANES);
    }
    if (k < product->depth)
        add_dots(type, rows, sums, a, a_pitch, b, k, (int)(product->depth - k));
    Vec bias = product->bias ? load_partial(product->bias + column, columns) : splat(0);
    UNROLLED
    for (int r = 0; r < rows; r++)
        store_partial(product->c + (row + r) * product->c_pitch + column,
                      add_across(sums[r], DOT_COLUMNS) + bias, columns);
}

INLINE void multiply_all(Type type, const Product *product, const char *b) {
    for (int column = 0; column < product->columns; column += DOT_COLUMNS) {
        int64_t row = 0;
        for (; row + DOT_ROWS <= product->rows; row += DOT_ROWS)
            multiply(type, DOT_ROWS, product, b, row, column);
        if (DOT_ROWS > 2 && row + 2 <= product->rows) {
            multiply(type, 2, product, b, row, column);
            row += 2;
        }
        if (row < product->rows)
            multiply(type, 1, product, b, row, column);
    }
}

void multiply_dots(const Product *product, Type type, const void *b) {
    if (type == TYPE_F32)
        multiply_all(TYPE_F32, product, b);
    else if (type == TYPE_BF16)
        multiply_all(TYPE_BF16, product, b);
    else
        multiply_all(TYPE_F16, product, b);
}
