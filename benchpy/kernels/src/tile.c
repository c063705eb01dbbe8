#include "tile.h"

#include "transpose.h"

/* With two vectors a row, a CPU that starts four instructions a cycle has no room for the loop's
 * own after every turn. */
#define ROUND 4

const int vector_lanes = LANES, tile_rows = TILE_ROWS, tile_vectors = TILE_VECTORS;

/* Lane v of the result is the sum of all lanes of sums[v]. */
INLINE Vec add_across(const Vec *sums, int vectors) {
    Vec four[4];
    UNROLLED
    for (int v = 0; v < 4; v++)
        four[v] = sums[min(v, vectors - 1)];
    transpose_quads(four);
    Vec total = (four[0] + four[1]) + (four[2] + four[3]);
    if (LANES == 16)
        total += shuffle(total, total, lane_numbers() ^ 8);
    return LANES >= 8 ? total + shuffle(total, total, lane_numbers() ^ 4) : total;
}

INLINE void multiply(int rows, int vectors, bool dots, const Tile *tile, const Panel *panel) {
    TileSize size =
        dots ? (TileSize){rows, vectors, LANES, true} : tile_size(rows, vectors, panel->columns);
    Sums sums;
    start_sums(size, sums, dots ? NULL : panel->bias);
    const float *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < rows; r++) {
        a[r] = tile->a[r];
        prefetch_run(tile->c[r], panel->c_shift, dots ? 1 : vectors * LANES);
    }

    const Loop *loops = tile->loops, inner = loops[3];
    bool takes_rounds =
        TILE_VECTORS == 2 && rows > TILE_ROWS / 2 && !dots && inner.out_step == vectors * LANES;
    for (int64_t i = 0; i < loops[0].count; i++) {
        for (int64_t j = 0; j < loops[1].count; j++) {
            int64_t a_start = panel->a_shift + i * loops[0].in_step + j * loops[1].in_step;
            int64_t b_start = i * loops[0].out_step + j * loops[1].out_step;
            for (int64_t k = loops[2].count; k > 0; k--) {
                int64_t at = a_start;
                const float *b = panel->b + b_start;
                int64_t left = inner.count;
                for (; takes_rounds && left >= ROUND; left -= ROUND, b += ROUND * vectors * LANES) {
                    UNROLLED
                    for (int turn = 0; turn < ROUND; turn++, at = opaque_index(at + inner.in_step))
                        add_products(size, sums, a, at, b + turn * vectors * LANES);
                }
                for (; left > 0; left--, at += inner.in_step, b += inner.out_step)
                    add_products(size, sums, a, at, b);
                a_start += loops[2].in_step;
                b_start += loops[2].out_step;
            }
        }
    }
    bool accumulates = tile->accumulates;
    int64_t shift = panel->c_shift;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        if (dots)
            sums[r][0] = add_across(sums[r], vectors) +
                         (panel->bias ? load_some(panel->bias, vectors) : splat(0));
        write_row(dots ? tile_size(rows, 1, vectors) : size, sums[r], tile->c[r] + shift,
                  accumulates);
    }
}

/* Each instance is a function of its own, which gives the register allocator an easy job. */
typedef void Instance(const Tile *tile, const Panel *panel);

#define DEFINE(rows, vectors)                                                                      \
    static void shared_##rows##x##vectors(const Tile *tile, const Panel *panel) {                  \
        multiply(rows, vectors, false, tile, panel);                                               \
    }                                                                                              \
    static void dots_##rows##x##vectors(const Tile *tile, const Panel *panel) {                    \
        multiply(rows, vectors, true, tile, panel);                                                \
    }
#define LIST(rows, vectors)                                                                        \
    [vectors - 1][rows - 1] = {shared_##rows##x##vectors, dots_##rows##x##vectors},

EACH_TILE_SIZE(DEFINE)
static Instance *const instances[TILE_VECTORS][TILE_ROWS][2] = {EACH_TILE_SIZE(LIST)};

void multiply_tile(const Tile *tile, const Panel *panel) {
    int last = tile->dots ? panel->columns - 1 : (panel->columns - 1) / LANES;
    instances[last][tile->rows - 1][tile->dots](tile, panel);
}
