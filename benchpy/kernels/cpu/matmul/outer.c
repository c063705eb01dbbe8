/* Sums a few outer products. Writing c takes longer than the arithmetic, so c is written once,
 * along its rows. A row of a stays in registers, and b in the cache. */
#include "micro_kernels.h"

INLINE Vec column_sums(int depth, const Vec *factors, const float *b, int64_t pitch, Vec sums,
                       int lanes) {
    UNROLLED
    for (int k = 0; k < depth; k++)
        sums += factors[k] * load_partial(b + k * pitch, lanes);
    return sums;
}

INLINE void multiply_rows(int depth, Product product) {
    for (int64_t r = 0; r < product.rows; r++) {
        Vec factors[MAX_OUTER_DEPTH], start = splat(product.row_bias ? product.row_bias[r] : 0);
        UNROLLED
        for (int k = 0; k < depth; k++)
            factors[k] = splat(product.a[r * product.a_pitch + k]);
        float *c = product.c + r * product.c_pitch;
        const float *bias = product.row_bias ? NULL : product.bias;
        FOR_EACH_VECTOR(product.columns, {
            Vec sums = bias ? load_partial(bias + i, lanes) : start;
            sums = column_sums(depth, factors, product.b + i, product.b_pitch, sums, lanes);
            store_partial(c + i, product.accumulates ? sums + load_partial(c + i, lanes) : sums,
                          lanes);
        });
    }
}

void multiply_outer(const Piece *piece) {
    const Product *product = &piece->product;
    UNROLLED
    for (int depth = 1; depth <= MAX_OUTER_DEPTH; depth++)
        if (depth == product->depth)
            multiply_rows(depth, *product);
}
