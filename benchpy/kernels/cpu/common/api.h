/* The Python interface of what all kernel families share.
 *
 * Each family folder has an api.h with the structs and functions that Python binds. build.py gives
 * these files to cffi without their preprocessor lines, so they may use no macros or conditionals.
 *
 * Python plans and allocates; C only executes. Sizes and steps count elements, not bytes. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t count, in_step, out_step;
} Loop;

typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_S32, TYPE_S16, TYPE_S8, TYPE_U8 } Type;

/* ---- The epilogue: from sums to dst ---- */

typedef enum { ONE_VALUE, PER_CHANNEL, PER_ELEMENT } Granularity;

/* With a value for each element, it has the layout of dst. `data` is NULL if it is absent. */
typedef struct {
    const void *data;
    Type type;
    Granularity granularity;
} Operand;

typedef enum {
    POST_OP_ELTWISE,
    POST_OP_SUM,
    POST_OP_PRELU,
    POST_OP_ADD,
    POST_OP_SUB,
    POST_OP_MUL,
    POST_OP_DIV,
    POST_OP_MIN,
    POST_OP_MAX,
    POST_OP_EQ,
    POST_OP_NE,
    POST_OP_LT,
    POST_OP_LE,
    POST_OP_GT,
    POST_OP_GE
} PostOpKind;

/* A post-op. A sum adds alpha * (operand - beta). */
typedef struct {
    PostOpKind kind;
    int function; /* from eltwise_find */
    float alpha, beta;
    Operand operand;
} PostOp;

enum { TABLE_SCALE, TABLE_BIAS, TABLE_DST_FACTOR, TABLE_DST_ZERO_POINT, EPILOGUE_TABLES };

/* dst = post_ops(sums * src_scales * wei_scales + bias) / dst_scales + dst_zero_points */
typedef struct {
    void *dst; /* NULL if the kernel's own output is the result */
    Type type;
    int has_integer_sums; /* the sums are s32 */
    int has_arithmetic;   /* there is more to do than to convert them */
    int rounds_down;
    int64_t channels;
    Operand src_scales, wei_scales, bias, dst_scales, dst_zero_points;
    float *tables; /* [EPILOGUE_TABLES][table_size], with a vector to spare in each */
    int64_t table_size;
    /* The post-ops: a sum and a relu, or else any steps. */
    int adds_dst, has_relu;
    float sum_scale, sum_zero_point;
    int post_op_count;
    const PostOp *post_ops;
} Epilogue;

/* An epilogue by itself, over a flat buffer in which its channels repeat. */
typedef struct {
    int threads;
    int64_t count;
    const float *sums;
    Epilogue epilogue;
} EpiloguePass;

void epilogue_run(const EpiloguePass *finishing);

/* ---- Sliding windows, over tensors seen as [image][depth][height][width][channel] ---- */

/* Outputs along one axis for which the same taps fall inside the input. */
typedef struct {
    int64_t out, outputs; /* the first output, and how many */
    int64_t tap, taps;    /* the first of those taps, and how many */
    int64_t in;           /* the input under the first tap of the first output */
} Span;

/* "In" and "out" are what a kernel reads and writes: a backward pass swaps src and dst. */
typedef struct {
    int64_t in_size, out_size, kernel;
    int64_t out_step, in_step;     /* from one output of a span to the next */
    int64_t tap_step, tap_in_step; /* from one tap of a span to the next */
    int64_t span_count;
    const Span *spans;
} Axis;

typedef struct {
    int64_t images;
    int64_t planes; /* of an image, if its channels are in blocks; the window walks the first */
    Axis axes[3];
    /* The outputs are cut into boxes of this many images, slices, rows and columns. */
    int64_t box[4];
} Window;

/* ---- Sums that several tasks share ---- */

/* The gradients of the weights and of the bias, which is NULL if there is none. Each part of the
 * pixels has sums of its own. All but the first's are in `partials`: weights, then bias. */
typedef struct {
    int64_t parts, part_step, weights_size, bias_size;
    float *weights, *bias, *partials;
} Totals;

/* Of a plain matrix. The sums are the totals' weights. */
typedef struct {
    int threads;
    int64_t rows;
    const float *in;
    Totals totals;
} ColumnSums;

void column_sums_run(const ColumnSums *sums);

/* ---- The machine's limits ---- */

/* Returns the operations done. */
double peak_multiply_add(int threads, int64_t iterations);
void peak_copy(int threads, const float *in, float *out, int64_t count);
