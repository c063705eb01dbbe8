/* One panel of a matrix product c = a * b: any number of rows, and at most as many columns as the
 * register tile has. */
#pragma once

#include "tile_sums.h"

#define PANEL_FLOATS (TILE_VECTORS * LANES)

/* Memory that the caller needs next. It is prefetched into L2 gradually during a product. */
typedef struct {
    const float *first;
    int64_t count;
} PrefetchRange;

/* Unless the products are FLOATS, a and b hold dwords of their types, and the pitches count those.
 */
typedef struct {
    int64_t rows, depth;
    int columns;
    ProductKind products;
    bool transposed;  /* a has layout [depth][rows]; only for FLOATS and BF16_PAIRS */
    bool accumulates; /* adds to c; otherwise c is overwritten */
    bool converts;    /* integer sums are stored as f32 */
    const float *a;
    const float *b;        /* readable in whole vectors */
    const float *bias;     /* the initial sum of each column, or NULL */
    const float *row_bias; /* the initial sum of each row, or NULL; it overrides `bias` */
    float *c;
    uint16_t *rounded; /* for BF16_PAIRS: if not NULL, the sums go here as bf16, and not to c */
    int64_t a_pitch, b_pitch, c_pitch, rounded_pitch;
    PrefetchRange next_a, next_b;
} Product;

/* The depth counts the dwords of a. */
void multiply_panel(const Product *product);
