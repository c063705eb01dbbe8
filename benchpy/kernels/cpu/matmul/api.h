/* The Python interface of matrix products and the register tile. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- The register tile ---- */

/* The number of floats in a vector, and the size of the register tile in rows and vectors. */
extern const int vector_lanes, tile_rows, tile_vectors;

/* The operand types and the instruction of a multiply-add; see common/integers.h. WORDS multiplies
 * s16 by s16, and WIDENED does so after widening an input of u8. BYTE_PAIRS is vpmaddubsw, and
 * BYTE_DOTS is vpdpbusd or sdot. */
typedef enum { FLOATS, WORDS, WIDENED, BYTE_PAIRS, BYTE_DOTS } ProductKind;

/* Whether this build can run that kind of product on this CPU. */
int has_products(ProductKind products);

/* How the register tile maps the input to the lanes of a vector. */
typedef enum {
    BROADCAST, /* One input channel is broadcast, and the lanes are output channels. */
    /* The lanes are input channels, and are added up at the end. This suits very few output
     * channels. The weights end in [vector of input channels][panel_width][lane]. */
    DOTS,
    /* For integer depthwise convolution: the input is a run of channels, 2 or 4 to a dword. The
     * weights have one vector for each position in a dword, with zeros at the other positions. */
    LANEWISE
} Arrangement;

/* ---- Matrix products ---- */

/* c[part] = a * b[part], plus bias[part] and the old c if asked. Rows of a and c are contiguous.
 *
 * `depth` is the dimension that is summed over (K). Parts are several matrices b that share one a,
 * such as the gates of an RNN. A panel is `panel_width` columns of b, at most the width of the
 * register tile. */
typedef struct {
    int threads, accumulates;
    int64_t rows, columns, depth, parts;
    const float *a, *b, *bias;
    float *c;
    int64_t a_row_step, c_row_step; /* part p of c and of bias starts at column p * columns */
    int64_t b_row_step, b_panel_step, b_part_step;
    int64_t batch, b_batch_step, c_batch_step; /* a batch of b and c, with one a */
    const float *row_bias;                     /* a value per row to add, or NULL */
    int64_t panel_width, task_rows, depth_chunk;
    /* Scratch for packing b, as [thread][depth_chunk][panel_width]. If NULL, b is read in place and
     * must be readable in whole vectors. */
    float *packed;
    Epilogue epilogue; /* needs one part and a batch of 1; its dst has the layout of c */
} Matmul;

void matmul_run(const Matmul *matmul);
