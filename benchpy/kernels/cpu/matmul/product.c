/* The f32 instances of product_loops.h, one for each size and each order of a. */
#include "product_loops.h"

#define DEFINE_ONE(name, rows, vectors, transposed)                                                \
    static void name##_##rows##x##vectors(const Product *product, Progress *progress,              \
                                          int64_t tiles) {                                         \
        multiply(rows, vectors, FLOATS, transposed, product, progress, tiles);                     \
    }
#define DEFINE(rows, vectors)                                                                      \
    DEFINE_ONE(plain, rows, vectors, false) DEFINE_ONE(transposed, rows, vectors, true)
#define LIST(rows, vectors)                                                                        \
    [0][vectors - 1][rows - 1] = plain_##rows##x##vectors,                                         \
                            [1][vectors - 1][rows - 1] = transposed_##rows##x##vectors,

EACH_TILE_SIZE(DEFINE)
static Instance *const instances[2][TILE_VECTORS][TILE_ROWS] = {EACH_TILE_SIZE(LIST)};

void multiply_panel(const Product *product) {
    if (product->products != FLOATS)
        multiply_narrow_panel(product);
    else
        multiply_rows(product, instances[product->transposed][(product->columns - 1) / LANES]);
}
