/* The Python interface of matrix products and the register tile. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- The register tile ---- */

/* The number of floats in a vector, and the size of the register tile in rows and vectors. */
extern const int vector_lanes, tile_rows, tile_vectors;

/* The operand types and the instruction of a multiply-add; see common/integers.h. WORDS multiplies
 * s16 by s16, and WIDENED does so after widening an input of u8. BYTE_PAIRS is vpmaddubsw, and
 * BYTE_DOTS is vpdpbusd or sdot. BF16_PAIRS is vdpbf16ps, whose operands go the way of words. */
typedef enum { FLOATS, WORDS, WIDENED, BYTE_PAIRS, BYTE_DOTS, BF16_PAIRS } ProductKind;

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

/* How a product reads b. */
typedef enum {
    B_IN_PLACE, /* f32, as it lies. */
    B_COPIED,   /* Each chunk is first converted to a dense panel of f32. This suits many rows. */
    B_STREAMED, /* Converted in registers. This suits few rows, where memory is the limit. */
    B_DOTTED,   /* Its columns are contiguous, and each result is one dot product. */
    B_SWEPT,   /* Its rows are contiguous, and each is added to all of c. This suits 1 to 4 rows. */
    B_OUTER,   /* f32, with a few contiguous rows. Each row of c is made from them in one go. */
    B_INTEGERS /* a and b hold dwords of integers, and their steps and the depth count dwords. */
} Method;

/* The limit on `task_rows` for B_STREAMED, and that on the depth for B_OUTER. */
enum { MAX_STREAMED_ROWS = 12, MAX_OUTER_DEPTH = 8 };

/* The scales or the zero points of b. `data` is NULL if there are none. */
typedef struct {
    const void *data;
    Type type;
    int is_per_column;
    int64_t group_size, group_step; /* how many rows of b share a value; the step to the next */
} GroupedValues;

/* Where one product of a batch starts in each tensor. */
typedef struct {
    int64_t a, b, c, scales, zero_points;
} BatchOffsets;

/* c[part] = a * ((b[part] - zero_points) * scales), plus bias[part] and the old c if asked. Rows of
 * a and c are contiguous.
 *
 * `depth` is the dimension that is summed over (K). Parts are several matrices b that share one a,
 * such as the gates of an RNN. A panel is `panel_width` columns of b, at most the width of the
 * register tile. If b has 4 bits, a dword holds eight of its rows, and its steps count dwords. */
typedef struct {
    int threads, accumulates;
    Method method;
    int64_t rows, columns, depth, parts;
    const float *a, *bias;
    float *c;
    int64_t a_row_step, c_row_step; /* part p of c and of bias starts at column p * columns */
    const float *row_bias;          /* a value per row to add, or NULL */

    const void *b;
    Type b_type;
    int b_is_padded; /* its last panel is readable in full */
    /* Rows are contiguous, unless `b_column_step` is not 0. Then columns are. */
    int64_t b_row_step, b_column_step, b_panel_step, b_part_step;
    GroupedValues scales, zero_points;
    int64_t group_size; /* it divides both of theirs; it divides a depth chunk, or the reverse */

    int64_t batch;
    const BatchOffsets *batch_offsets; /* NULL for a batch of 1 */

    ProductKind products;
    const float *a_zero_points; /* for B_INTEGERS: a row of a that holds its zero point, or NULL */

    int64_t panel_width, task_rows, task_panels, depth_chunk;
    /* Scratch for panels of b, as [thread][depth_chunk][panel_width]. For B_SWEPT it holds a
     * block of c instead, as [thread][task_rows][task_panels][panel_width]. */
    float *copies;
    Epilogue epilogue; /* needs one part; its dst has the layout of c */
} Matmul;

void matmul_run(const Matmul *matmul);

/* Packs row-major matrices of bytes or words for B_INTEGERS: [matrix][panel][dword][column]. The
 * padding gets zeros.  */
typedef struct {
    int threads, element_bytes;
    int64_t matrices, rows, columns, panel_width;
    const void *in;
    float *out;
} Interleaving;

void interleave_run(const Interleaving *job);
