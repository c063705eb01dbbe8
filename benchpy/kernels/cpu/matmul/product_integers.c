/* The integer instances of product_loops.h. */
#include "product_loops.h"

#define DEFINE_ONE(products, rows, vectors)                                                        \
    static void products##_##rows##x##vectors(const Product *product, Progress *progress,          \
                                              int64_t tiles) {                                     \
        multiply(rows, vectors, products, false, product, progress, tiles);                        \
    }
#define LIST_ONE(products, rows, vectors)                                                          \
    [products][vectors - 1][rows - 1] = products##_##rows##x##vectors,
#define DEFINE(rows, vectors) EACH_PRODUCT(DEFINE_ONE, rows, vectors)
#define LIST(rows, vectors) EACH_PRODUCT(LIST_ONE, rows, vectors)

EACH_TILE_SIZE(DEFINE)
static Instance *const instances[BF16_PAIRS + 1][TILE_VECTORS][TILE_ROWS] = {EACH_TILE_SIZE(LIST)};

void multiply_integer_panel(const Product *product, ProductKind products) {
    multiply_rows(product, instances[products][(product->columns - 1) / LANES]);
}
