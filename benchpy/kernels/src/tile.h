/* The register tile under every product: c[row][column] += a[row][k] * b[k][column].
 *
 * Six rows by four vectors (two with 16 registers) leave registers for one row of b and a value
 * of a, and keep both multiply-add units busy on ten loads per 24 operations. */
#pragma once

#include "simd.h"

#define TILE_ROWS 6
#define TILE_VECTORS (REGISTERS / 8)

typedef struct {
    /* The sum over k, as four nested loops: `in_step` moves a, and `out_step` moves b. The
     * innermost has at least one turn. */
    Loop loops[4];
    int rows;
    /* Each row has pointers of its own, so a tile can span image rows and images. */
    const float *a[TILE_ROWS];
    float *c[TILE_ROWS];
    /* Whether a has a value for each column, as in depthwise convolution, or one for all. */
    bool columnwise;
    /* Adds to c; otherwise c is overwritten. */
    bool accumulates;
} Tile;

/* The columns that one call covers. */
typedef struct {
    int columns;
    int64_t a_shift, c_shift; /* added to each row's pointers */
    const float *b;           /* readable in whole vectors */
    const float *bias;        /* a value per column to start from, or NULL */
    /* Unless the step is 0, each turn of the sum asks for that many more floats, from b + ahead. */
    int64_t ahead, ahead_step;
} Panel;

/* The most that `ahead_step` can cover: half a row of a panel, or one line. */
#define LARGEST_AHEAD_STEP                                                                         \
    (TILE_VECTORS * LANES > 32 ? TILE_VECTORS * LANES / 2 : CACHE_LINE_FLOATS)

void multiply_tile(const Tile *tile, const Panel *panel);

/* Two middling tiles are faster than a full one and a sliver. */
INLINE int next_tile_rows(int64_t left) {
    return (int)(left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? left / 2 : left);
}
