/* The Python interface of matrix products and the register tile. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- The register tile ---- */

/* The number of floats in a vector, and the size of the register tile in rows and vectors. */
extern const int vector_lanes, tile_rows, tile_vectors;

/* The operand types and the instruction of a multiply-add; see common/integers.h. The two after
 * FLOATS widen their second operand in registers. BF16_PAIRS is vdpbf16ps. WORDS multiplies s16 by
 * s16, and WIDENED does so after widening an input of u8. BYTE_PAIRS is vpmaddubsw, and BYTE_DOTS
 * is vpdpbusd or sdot. */
typedef enum {
    FLOATS,
    FLOATS_BY_BF16,
    FLOATS_BY_F16,
    BF16_PAIRS,
    WORDS,
    WIDENED,
    BYTE_PAIRS,
    BYTE_DOTS,
    PRODUCT_KINDS
} ProductKind;

/* Whether this build can run that kind of product on this CPU. */
int has_products(ProductKind products);

/* How the register tile maps the input to the lanes of a vector. */
typedef enum {
    BROADCAST, /* One input channel is broadcast, and the lanes are output channels. */
    /* The lanes are input channels, and are added up at the end. This suits very few output
     * channels. The weights end in [vector of input channels][panel_width][lane]. */
    DOTS,
    /* For integers in narrow groups: the input is a run of channels, 2 or 4 to a dword, and a lane
     * has the outputs of its own dword. The weights have one vector for each of those outputs, and
     * for each dword of a group, with zeros at the inputs of other groups. */
    LANEWISE
} Arrangement;

/* ---- Matrix products ---- */

/* The loop that multiplies a block; see micro_kernels.h. */
typedef enum { TILE, STREAMED, GROUPED, DOTTED, SWEPT, OUTER } MicroKernel;

enum { MAX_OUTER_DEPTH = 8 };

/* The scales or the zero points of a factor. `data` is NULL if there are none. A block of
 * `line_group` lines by `depth_group` terms shares a value. For b, `line_group` is 1, and
 * `line_step` is 1 or 0. */
typedef struct {
    const void *data;
    Type type;
    int64_t line_group, line_step, depth_group, depth_step;
} GroupedValues;

/* One of the two matrices, whose real values are (data - zero_points) * scales. Its lines are the
 * rows of a, or the columns of b. Steps count elements. In b, two of 4 bits share a byte.
 *
 * A plain matrix has one step of 1. b may instead be packed in panels of `panel_width` columns.
 * Each chunk of a panel is then [dword of the depth][column][term in the dword], padded with zeros.
 * A dword holds one term of a type with 16 bits or more, unless the products take two. */
typedef struct {
    const void *data;
    Type type;
    int64_t line_step, depth_step;
    int is_packed;
    int64_t panel_step, chunk_step, part_step;
    GroupedValues scales, zero_points;
} Factor;

/* Where one product of a batch starts in a factor's three arrays, and in all tensors. */
typedef struct {
    int64_t data, scales, zero_points;
} FactorOffsets;

typedef struct {
    FactorOffsets a, b;
    int64_t c, bias;
    int64_t own_rows; /* if it has fewer than `rows`, or else 0. The depth is then in one part. */
} BatchOffsets;

/* c[part] = a * b[part], plus bias[part] and the old c if asked. The rows of c are contiguous.
 *
 * `depth` is the dimension that is summed over (K). Parts are several packed matrices b that share
 * one a, such as the gates of an RNN. Part p of c and of the bias starts at column p * columns. */
typedef struct {
    int threads, accumulates;
    MicroKernel kernel;
    ProductKind products;
    int64_t rows, columns, depth, parts, batch;
    Factor a, b;
    const BatchOffsets *batch_offsets; /* NULL for a batch of 1 */
    const float *bias, *row_bias;      /* a value for each column, and for each row; or NULL */

    /* Either the sums go straight to c, or through the epilogue, which needs one part. */
    float *c;
    int converts_sums; /* from s32 to f32, on their way to c */
    Epilogue epilogue;
    int64_t c_row_step;

    /* A task is `task_rows` rows by `task_panels` panels, in one of `depth_parts` ranges of chunks.
     * It converts `strip_panels` panels of a chunk at a time. `group_size` divides the depth groups
     * of b and `depth_chunk`. */
    int64_t panel_width, strip_panels, task_panels, task_rows;
    int64_t depth_chunk, depth_parts, group_size;

    /* If a is converted: to this type, with `a_shift` added, as [task_rows][a_pitch]. */
    Type a_type;
    int a_shift;
    int64_t a_pitch; /* in dwords */
    PerThread a_rows;
    const float *a_zero_points; /* a row of dwords with a zero point that is left in a, or NULL */
    PerThread a_groups;         /* [scale, sum][task_rows][group] */

    /* A strip of b, first in dwords of its own type, and then in the type of the products. Their
     * panels are these many floats apart. */
    PerThread b_arranged, b_converted;
    int64_t arranged_step, converted_step;
    int converts_b;     /* if not, only the last rows of a strip that ends inside a vector are */
    PerThread b_groups; /* [scale, zero point][group][column of the strip] */

    PerThread sums; /* [task_rows][column of the task], for an epilogue after several chunks */
    int64_t sums_pitch;
    /* A task's rows are adjacent there and in dst, and the epilogue takes them as one. */
    int is_flat;
    float *partials; /* [depth part][batch][row][column], if there are several */
} Matmul;

void matmul_run(const Matmul *matmul);

/* Two products of such weights and any bytes fit 16 bits: 2 * 255 * 64 < 2^15. */
enum { LARGEST_PAIRED_WEIGHT = 64 };

typedef struct {
    int threads;
    int64_t count;
    const int8_t *data;
} WeightRange;

/* Whether all weights are that small. */
int suit_byte_pairs(const WeightRange *weights);
