/* A register tile whose rows lie anywhere, and whose sum runs over a window. */
#pragma once

#include "tile_sums.h"

typedef struct {
    /* The sum over k, as four nested loops: `in_step` moves a, and `out_step` moves b. The
     * innermost has at least one turn. */
    Loop loops[4];
    int rows;
    /* Each row has pointers of its own, so a tile can span image rows and images. */
    const float *a[TILE_ROWS];
    float *c[TILE_ROWS];
    ProductKind products;
    Arrangement arrangement;
    /* Adds to c; otherwise c is overwritten. */
    bool accumulates;
} Tile;

/* The columns that one call covers. */
typedef struct {
    int columns;
    int64_t a_shift, c_shift; /* added to each row's pointers */
    const float *b;           /* readable in whole vectors */
    const float *bias;        /* a value per column to start from, or NULL */
} Panel;

void multiply_tile(const Tile *tile, const Panel *panel);
void multiply_integers(const Tile *tile, const Panel *panel);
