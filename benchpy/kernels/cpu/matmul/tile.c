/* The f32 instances of the register tile in tile_loops.h, one for each size and arrangement. */
#include "tile_loops.h"

const int vector_lanes = LANES, tile_rows = TILE_ROWS, tile_vectors = TILE_VECTORS;

#define DEFINE(rows, vectors)                                                                      \
    static void broadcast_##rows##x##vectors(const Tile *tile, const Panel *panel) {               \
        multiply(rows, vectors, FLOATS, BROADCAST, tile, panel);                                   \
    }                                                                                              \
    static void dots_##rows##x##vectors(const Tile *tile, const Panel *panel) {                    \
        multiply(rows, vectors, FLOATS, DOTS, tile, panel);                                        \
    }
#define LIST(rows, vectors)                                                                        \
    [vectors - 1][rows - 1] = {broadcast_##rows##x##vectors, dots_##rows##x##vectors},

EACH_TILE_SIZE(DEFINE)
static TileInstance *const instances[TILE_VECTORS][TILE_ROWS][2] = {EACH_TILE_SIZE(LIST)};

void multiply_tile(const Tile *tile, const Panel *panel) {
    bool dots = tile->arrangement == DOTS;
    int last = dots ? panel->columns - 1 : (panel->columns - 1) / LANES;
    instances[last][tile->rows - 1][dots](tile, panel);
}
