/* A register tile with a pointer for each row and a nest of loops for its sum. This lets a
 * convolution run without im2col. */
#pragma once

#include "tile_sums.h"

typedef struct {
    /* The sum over k, as four nested loops: `in_step` moves a, and `out_step` moves b. The
     * innermost has at least one iteration. */
    Loop loops[4];
    int rows;
    /* Each row has pointers of its own, so a tile can span image rows and images. */
    const float *a[TILE_ROWS];
    float *c[TILE_ROWS];
    ProductKind products;
    Arrangement arrangement;
    int group_dwords; /* for LANEWISE */
    /* Adds to c; otherwise c is overwritten. */
    bool accumulates;
    /* If set, a tile of TILE_ROWS rows writes to its dst, at these offsets; see tile_bytes.h. */
    const Epilogue *bytes;
    const int64_t *offsets;
    /* Such a tile can repeat along a line of pixels, if it is BROADCAST and its first two loops
     * have one iteration. For a short sum, setting up each tile would take as long as the sum. */
    Loop repeats;
} Tile;

/* The columns that one call covers. */
typedef struct {
    int columns;
    int64_t a_shift, c_shift; /* added to each row's pointers */
    const float *b;           /* readable in whole vectors */
    const float *bias;        /* the initial sum of each column, or NULL */
    int64_t channel;          /* of dst, for the first column */
} Panel;

void multiply_tile(const Tile *tile, const Panel *panel);
void multiply_integers(const Tile *tile, const Panel *panel);
