/* The instances of product_loops.h for other types than f32. */
#include "product_loops.h"

#define DEFINE_ONE(products, transposed, rows, vectors)                                            \
    static void products##_##transposed##_##rows##x##vectors(const Product *product,               \
                                                             Progress *progress, int64_t tiles) {  \
        multiply(rows, vectors, products, transposed, product, progress, tiles);                   \
    }
#define LIST_ONE(products, transposed, rows, vectors)                                              \
    [products][transposed][vectors - 1][rows - 1] = products##_##transposed##_##rows##x##vectors,

#ifdef HAS_BF16_PAIRS
#define EACH_TRANSPOSED(X, ...) X(BF16_PAIRS, 1, __VA_ARGS__)
#else
#define EACH_TRANSPOSED(X, ...)
#endif
#define EACH_KIND(X, ...)                                                                          \
    X(FLOATS_BY_BF16, 0, __VA_ARGS__)                                                              \
    X(FLOATS_BY_F16, 0, __VA_ARGS__) EACH_PRODUCT(X, 0, __VA_ARGS__) EACH_TRANSPOSED(X, __VA_ARGS__)
#define DEFINE(rows, vectors) EACH_KIND(DEFINE_ONE, rows, vectors)
#define LIST(rows, vectors) EACH_KIND(LIST_ONE, rows, vectors)

EACH_TILE_SIZE(DEFINE)
static Instance *const instances[PRODUCT_KINDS][2][TILE_VECTORS][TILE_ROWS] = {
    EACH_TILE_SIZE(LIST)};

void multiply_narrow_panel(const Product *product) {
    multiply_rows(
        product, instances[product->products][product->transposed][(product->columns - 1) / LANES]);
}
