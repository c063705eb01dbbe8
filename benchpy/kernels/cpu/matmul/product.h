/* One panel of a plain matrix product, c = a * b, on the register tile. */
#pragma once

#include "tile_sums.h"

/* Floats that the caller needs next. They are fetched into L2 bit by bit during a product. */
typedef struct {
    const float *first;
    int64_t count;
} PrefetchRange;

typedef struct {
    int64_t rows, depth;
    int columns;
    bool transposed;  /* a lies as [depth][rows], not as [rows][depth] */
    bool accumulates; /* adds to c; otherwise c is overwritten */
    const float *a;
    const float *b;        /* readable in whole vectors */
    const float *bias;     /* a value per column to start from, or NULL */
    const float *row_bias; /* the same for each row, in place of that */
    float *c;
    int64_t a_pitch, b_pitch, c_pitch;
    PrefetchRange next_a, next_b;
} Product;

void multiply_panel(const Product *product);
