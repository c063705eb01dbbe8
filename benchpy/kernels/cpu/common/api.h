/* The Python interface of what all kernel families share.
 *
 * Each family folder has an api.h with the structs and functions that Python binds. build.py gives
 * these files to cffi without their preprocessor lines, so they may use no macros or conditionals.
 *
 * Python plans and allocates; C only executes. Sizes and steps count elements, not bytes. */
#pragma once

#include <stdint.h>

/* One loop of a nest: its trip count, and how far an iteration moves the input and the output. */
typedef struct {
    int64_t count, in_step, out_step;
} Loop;

/* A 4-bit value has a byte of its own, and is its low half, unless a struct says otherwise. */
typedef enum {
    TYPE_F32,
    TYPE_BF16,
    TYPE_F16,
    TYPE_S32,
    TYPE_S16,
    TYPE_S8,
    TYPE_U8,
    TYPE_F8_E5M2,
    TYPE_F8_E4M3,
    TYPE_E8M0,
    TYPE_F4_E2M1,
    TYPE_S4,
    TYPE_U4
} Type;

/* A tensor that a kernel reads, and one that it writes; see tensors.h. `streams` asks for
 * non-temporal stores, which f32, bf16 and f16 have. */
typedef struct {
    const void *data;
    Type type;
} Source;

typedef struct {
    void *data;
    Type type;
    int streams;
} Target;

/* Scratch memory of `step` floats for each thread. `data` is NULL if it is not needed. */
typedef struct {
    float *data;
    int64_t step;
} PerThread;

/* ---- The epilogue: scales, bias, post-ops and the conversion from sums to dst ---- */

typedef enum { ONE_VALUE, PER_CHANNEL, PER_ELEMENT } Granularity;

/* An input of the epilogue. A PER_ELEMENT operand has the layout of dst. `data` is NULL if the
 * operand is absent. */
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
    POST_OP_GE,
    POST_OP_SELECT
} PostOpKind;

/* A post-op. POST_OP_SUM adds alpha * (operand - beta). POST_OP_SELECT takes the operand where the
 * condition is zero. */
typedef struct {
    PostOpKind kind;
    int function; /* from eltwise_find */
    float alpha, beta;
    Operand operand, condition;
} PostOp;

/* Per-channel f32 tables that `prepare_epilogue` fills. The dst factor is 1 / dst_scales. */
enum { TABLE_SCALE, TABLE_BIAS, TABLE_DST_FACTOR, TABLE_DST_ZERO_POINT, EPILOGUE_TABLES };

/* dst = post_ops(sums * src_scales * wei_scales + bias) / dst_scales + dst_zero_points */
typedef struct {
    void *dst; /* NULL if there is no epilogue, and the kernel's f32 output is the result */
    Type type;
    int has_integer_sums; /* the sums are s32 */
    int has_arithmetic;   /* 0 if the sums are only converted to `type` */
    int rounds_down;
    int64_t channels;
    Operand src_scales, wei_scales, bias, dst_scales, dst_zero_points;
    float *tables; /* [EPILOGUE_TABLES][table_size]; each is padded by a register tile's width */
    int64_t table_size;
    /* A sum followed by a relu has a fast path, which these fields describe. Any other chain is
     * listed in `post_ops` instead. */
    int adds_dst, has_relu;
    float sum_scale, sum_zero_point;
    int post_op_count;
    const PostOp *post_ops;
} Epilogue;

/* An epilogue as a separate pass over a flat buffer of sums, with layout [row][channel]. */
typedef struct {
    int threads;
    int64_t count;
    const float *sums;
    Epilogue epilogue;
} EpiloguePass;

void epilogue_run(const EpiloguePass *job);

/* ---- Sliding windows, over tensors with layout [image][depth][height][width][channel] ---- */

/* A tap is one position of the filter or pooling window. It is valid if it falls inside the input,
 * and not on padding. A span is a run of outputs along one axis that have the same valid taps. */
typedef struct {
    int64_t out, outputs; /* the first output, and how many */
    int64_t tap, taps;    /* the first valid tap, and how many */
    int64_t in;           /* the input that the first output reads with its first valid tap */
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
    int64_t planes; /* channel blocks per image, or 1; region offsets refer to the first block */
    Axis axes[3];
    /* The outputs are split into boxes, the unit of work. This is the size of a box in images,
     * depth slices, rows and columns. */
    int64_t box[4];
} Window;

/* ---- Reductions across tasks ---- */

/* The gradients of the weights and of the bias; `bias` is NULL if there is none. The pixels are
 * split into `parts`, and each part is summed separately. Part 0 sums into `weights` and `bias`.
 * The others sum into `partials`, `part_step` apart: first the weights, then the bias. */
typedef struct {
    int64_t parts, part_step, weights_size, bias_size;
    float *weights, *bias, *partials;
} Totals;

/* The column sums of a row-major matrix. They are written to `totals.weights`. */
typedef struct {
    int threads;
    int64_t rows;
    Source in;
    Totals totals;
} ColumnSums;

void column_sums_run(const ColumnSums *sums);

/* False if the compiler had no OpenMP. Then every kernel runs on one thread. */
int has_threads(void);

/* ---- Peak arithmetic and memory throughput ---- */

/* Returns the number of floating-point operations done. */
double peak_multiply_add(int threads, int64_t iterations);
void peak_copy(int threads, const float *in, float *out, int64_t count);
