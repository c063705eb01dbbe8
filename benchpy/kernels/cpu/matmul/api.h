/* The Python interface of matrix products and the register tile. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- The register tile ---- */

/* The floats in a vector, and the rows and vectors of the register tile. */
extern const int vector_lanes, tile_rows, tile_vectors;

/* What the four bytes of a lane hold; see integers.h. WIDENED is WORDS from an input of bytes. */
typedef enum { FLOATS, WORDS, WIDENED, BYTE_PAIRS, BYTE_DOTS } ProductKind;

int has_products(ProductKind products);

/* What a vector of the input is in a register tile. */
typedef enum {
    BROADCAST, /* one in channel, for a vector of out channels */
    /* In channels, for very few out channels. Weights end in [vector of them][panel_width][lane].
     */
    DOTS,
    /* The channels of a depthwise convolution of integers. Weights end in [place in a cell][cell],
     * with zeros at the other places. */
    LANEWISE
} Arrangement;

/* ---- Matrix products ---- */

/* c[part] = a * b[part], plus bias[part] and the old c if asked. Rows of a and c are contiguous. */
typedef struct {
    int threads, accumulates;
    int64_t rows, columns, depth, parts;
    const float *a, *b, *bias;
    float *c;
    int64_t a_row_step, c_row_step; /* part p of c and of bias starts at column p * columns */
    int64_t b_row_step, b_panel_step, b_part_step;
    int64_t batch, b_batch_step, c_batch_step; /* matmul_run takes several b, each with its c */
    const float *row_bias;                     /* a value per row to add, or NULL */
    int64_t panel_width, task_rows, depth_chunk;
    /* [thread][depth_chunk][panel_width], or NULL if b is read where it is, in whole vectors. */
    float *packed;
    Epilogue epilogue; /* for one part and no batch; its dst has the layout of c */
} Matmul;

void matmul_run(const Matmul *matmul);
