/* The integer instances of the register tile in tile_loops.h. They have their own file so that they
 * compile in parallel with the f32 ones. */
#include "common/window.h"
#include "tile_loops.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#elif defined(USE_AVX2)
#include <cpuid.h>
#endif

int has_products(ProductKind products) {
#if !defined(EMULATES_PRODUCTS)
    if (products == BF16_PAIRS)
        return has_bf16_instructions;
#endif
#if defined(EMULATES_PRODUCTS)
    return products < PRODUCT_KINDS;
#elif defined(USE_AVX512)
    return products != BYTE_DOTS || __builtin_cpu_supports("avx512vnni");
#elif defined(USE_AVX2) && !defined(ASSEMBLES_AVX_VNNI)
    return products != BYTE_DOTS;
#elif defined(USE_AVX2)
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    return products != BYTE_DOTS || features >> 4 & 1; /* AVX-VNNI */
#elif defined(__aarch64__) && LANES == 4
    return products == BYTE_DOTS ? getauxval(AT_HWCAP) >> 20 & 1
                                 : products != BYTE_PAIRS; /* asimddp */
#else
    return products != BYTE_DOTS && products != BYTE_PAIRS;
#endif
}

/* The last `depth` loops of the sum may have several iterations. The arguments are copies, which no
 * store can alias, so the work that all the tiles share is done once. */
INLINE void repeat(int vectors, ProductKind products, int depth, Tile tile, Panel panel) {
    const Epilogue epilogue = *tile.bytes;
    int64_t offsets[TILE_ROWS];
    memcpy(offsets, tile.offsets, sizeof offsets);
    tile.bytes = &epilogue;
    tile.offsets = offsets;
    UNROLLED
    for (int i = 0; i < 4 - depth; i++)
        tile.loops[i] = (Loop){1, 0, 0};
    for (int64_t left = tile.repeats.count; left > 0; left--) {
        multiply(TILE_ROWS, vectors, products, BROADCAST, &tile, &panel);
        panel.a_shift += tile.repeats.in_step;
        panel.c_shift += tile.repeats.out_step;
    }
}

INLINE void multiply_repeatedly(int rows, int vectors, ProductKind products,
                                Arrangement arrangement, const Tile *tile, const Panel *panel) {
    if (rows < TILE_ROWS || arrangement != BROADCAST || tile->repeats.count <= 1)
        multiply(rows, vectors, products, arrangement, tile, panel);
    else if (trip_count(tile->loops, 3) == 1)
        repeat(vectors, products, 1, *tile, *panel);
    else
        repeat(vectors, products, 2, *tile, *panel);
}

#define DEFINE_ONE(products, arrangement, rows, vectors)                                           \
    static void products##_##arrangement##_##rows##x##vectors(const Tile *tile,                    \
                                                              const Panel *panel) {                \
        multiply_repeatedly(rows, vectors, products, arrangement, tile, panel);                    \
    }
#define LIST_ONE(products, arrangement, rows, vectors)                                             \
    [products][arrangement == LANEWISE ? 0 : vectors][rows - 1] =                                  \
        products##_##arrangement##_##rows##x##vectors,

/* A LANEWISE tile needs one vector of sums for each value in a dword: 2 for words, 4 for bytes. So
 * BYTE_DOTS exists only where the tile is 4 vectors wide. */
#if TILE_VECTORS == 4
#define LANEWISE_VARIANTS(X, rows) X(WIDENED, LANEWISE, rows, 2) X(BYTE_DOTS, LANEWISE, rows, 4)
#else
#define LANEWISE_VARIANTS(X, rows) X(WIDENED, LANEWISE, rows, 2)
#endif
#define DEFINE(rows, vectors) EACH_PRODUCT(DEFINE_ONE, BROADCAST, rows, vectors)
#define LIST(rows, vectors) EACH_PRODUCT(LIST_ONE, BROADCAST, rows, vectors)
#define DEFINE_LANEWISE(rows, unused) LANEWISE_VARIANTS(DEFINE_ONE, rows)
#define LIST_LANEWISE(rows, unused) LANEWISE_VARIANTS(LIST_ONE, rows)

EACH_TILE_SIZE(DEFINE)
EACH_HEIGHT(DEFINE_LANEWISE, 0)
static TileInstance *const instances[PRODUCT_KINDS][TILE_VECTORS + 1][TILE_ROWS] = {
    EACH_TILE_SIZE(LIST) EACH_HEIGHT(LIST_LANEWISE, 0)};

void multiply_integers(const Tile *tile, const Panel *panel) {
    int vectors = tile->arrangement == LANEWISE ? 0 : (panel->columns - 1) / LANES + 1;
    instances[tile->products][vectors][tile->rows - 1](tile, panel);
}
