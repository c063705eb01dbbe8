/* One panel of a matrix product c = a * b: any number of rows, and at most as many columns as the
 * register tile has. */
#pragma once

#include "tile_sums.h"

/* Memory that the caller needs next. It is prefetched into L2 gradually during a product. */
typedef struct {
    const float *first;
    int64_t count;
} PrefetchRange;

typedef struct {
    int64_t rows, depth;
    int columns;
    bool transposed;  /* a has layout [depth][rows], not [rows][depth] */
    bool accumulates; /* adds to c; otherwise c is overwritten */
    bool converts;    /* integer sums are stored as f32 */
    const float *a;
    const float *b;        /* readable in whole vectors */
    const float *bias;     /* the initial sum of each column, or NULL */
    const float *row_bias; /* the initial sum of each row, or NULL; it overrides `bias` */
    float *c;
    int64_t a_pitch, b_pitch, c_pitch;
    PrefetchRange next_a, next_b;
} Product;

void multiply_panel(const Product *product);

/* a, b and the bias hold dwords of integers. a is not transposed, and c is overwritten. */
void multiply_integer_panel(const Product *product, ProductKind products);
