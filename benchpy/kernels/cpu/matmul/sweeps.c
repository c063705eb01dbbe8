/* Adds four rows of b at a time to whole rows of c, which stay in the cache. Memory is the limit,
 * and it is fastest when it is read in order. So the next four rows are prefetched one by one. */
#include "micro_kernels.h"

#define DEPTH 4
#define SWEPT_ROWS (REGISTERS / 8)

typedef Vec Factors[SWEPT_ROWS][DEPTH];

typedef struct {
    const char *b[DEPTH];
    float *c;
    int64_t c_pitch;
} Sweep;

/* With weights of s8, a holds words, and each lane multiplies one word by another. */
INLINE Vec load_values(Type type, const char *from, int lanes) {
    if (type != TYPE_S8)
        return load_as(type, from, lanes);
    return (Vec)(lanes == LANES ? load_signed_bytes(from)
                                : (Ints)(load_bits(from, 1, lanes) << 24) >> 24);
}

INLINE Vec term_of(Type type, const float *row, int64_t k) {
    return type == TYPE_S8 ? (Vec)splat_int(((const uint16_t *)row)[k]) : splat(row[k]);
}

INLINE void add_vector(Type type, int rows, Factors factors, const Sweep *sweep, int64_t column,
                       int lanes) {
    Vec values[DEPTH];
    UNROLLED
    for (int k = 0; k < DEPTH; k++)
        values[k] = load_values(type, sweep->b[k] + column * type_bytes(type), lanes);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        float *c = sweep->c + r * sweep->c_pitch + column;
        Vec sum = load(c);
        UNROLLED
        for (int k = 0; k < DEPTH; k++)
            sum = type == TYPE_S8 ? add_word_products(sum, factors[r][k], values[k])
                                  : sum + factors[r][k] * values[k];
        store(c, sum);
    }
}

INLINE void sweep_rows(Type type, int rows, const Product *product, const char *b, int64_t row,
                       int64_t first) {
    int64_t pitch = product->b_pitch * type_bytes(type), vectors = product->columns / LANES;
    Sweep sweep = {.c = product->c + row * product->c_pitch, .c_pitch = product->c_pitch};
    Factors factors;
    UNROLLED
    for (int k = 0; k < DEPTH; k++) { /* Missing rows repeat the last one, with factors of 0. */
        sweep.b[k] = b + min(first + k, product->depth - 1) * pitch;
        UNROLLED
        for (int r = 0; r < rows; r++)
            factors[r][k] =
                first + k < product->depth
                    ? term_of(type, product->a + (row + r) * product->a_pitch, first + k)
                    : splat(0);
    }
    int step = DEPTH * LANES * type_bytes(type);
    for (int64_t next = 0, v = 0; next < DEPTH; next++) {
        int64_t ahead = (DEPTH + next) * pitch;
        for (int64_t stop = vectors * (next + 1) / DEPTH; v < stop; v++, ahead += step) {
            UNROLLED
            for (int i = 0; i < step; i += CACHE_LINE_BYTES)
                prefetch_l2((const float *)sweep.b[0], (ahead + i) / 4);
            add_vector(type, rows, factors, &sweep, v * LANES, LANES);
        }
    }
    if (product->columns % LANES)
        add_vector(type, rows, factors, &sweep, vectors * LANES, product->columns % LANES);
}

INLINE void sweep_all(Type type, const Product *product, const char *b) {
    for (int64_t first = 0; first < product->depth; first += DEPTH) {
        int64_t row = 0;
        for (; row + SWEPT_ROWS <= product->rows; row += SWEPT_ROWS)
            sweep_rows(type, SWEPT_ROWS, product, b, row, first);
        if (SWEPT_ROWS > 2 && row + 2 <= product->rows) {
            sweep_rows(type, 2, product, b, row, first);
            row += 2;
        }
        if (row < product->rows)
            sweep_rows(type, 1, product, b, row, first);
    }
}

/* In c itself the sums might straddle cache lines, some of which another thread writes too. */
void multiply_swept(const Piece *piece) {
    const Product *given = &piece->product;
    Type type = piece->b_type;
    const char *b = (const char *)given->b;
    float *sums = piece->scratch;
    Product product = *given;
    product.c = sums;
    product.c_pitch = ceil_div(product.columns, LANES) * LANES;
    for (int64_t r = 0; r < product.rows; r++) {
        const float *first = product.accumulates ? given->c + r * given->c_pitch : product.bias;
        Vec start = splat(product.row_bias ? product.row_bias[r] : 0);
        FOR_EACH_VECTOR(product.columns, store(sums + r * product.c_pitch + i,
                                               first ? load_partial(first + i, lanes) : start));
    }
    if (type == TYPE_F32)
        sweep_all(TYPE_F32, &product, b);
    else if (type == TYPE_BF16)
        sweep_all(TYPE_BF16, &product, b);
    else if (type == TYPE_S8)
        sweep_all(TYPE_S8, &product, b);
    else
        sweep_all(TYPE_F16, &product, b);
    for (int64_t r = 0; r < product.rows; r++)
        memcpy(given->c + r * given->c_pitch, sums + r * product.c_pitch,
               (size_t)product.columns * sizeof(float));
}
