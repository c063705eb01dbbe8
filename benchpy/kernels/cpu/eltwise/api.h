/* The Python interface of element-wise functions, the weighted sum and binary operations. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- Element-wise functions ---- */

typedef struct {
    int threads;
    int function; /* from eltwise_find */
    float alpha, beta;
    int64_t count, task_size;
    Source in, diff_dst; /* backward, out = derivative(in) * diff_dst */
    Target out;
} Eltwise;

/* Returns the index of an algorithm's function or derivative, or -1 if there is none. */
int eltwise_find(const char *name, int derivative);
void eltwise_run(const Eltwise *eltwise);

/* ---- Sum ---- */

typedef struct {
    Source source;
    float scale;
} Addend;

typedef struct {
    int threads;
    int64_t count, task_size, addend_count;
    const Addend *addends;
    Target out;
} Sum;

void sum_run(const Sum *sum);

/* ---- Binary operations ---- */

/* The two operands, the condition of a select, and the output. */
enum { BINARY_TENSORS = 4 };

typedef struct {
    int64_t count, steps[BINARY_TENSORS];
} BinaryLoop;

/* There are at least two loops, innermost first. In the first, the output has a step of 1, and each
 * input one of 1 or 0. That loop is cut into pieces. */
typedef struct {
    int threads, loop_count;
    PostOpKind kind;
    const BinaryLoop *loops;
    int64_t starts[BINARY_TENSORS], piece_size, task_pieces;
    Source in[3];
    const float *scales[2]; /* NULL for none */
    Target out;
} Binary;

void binary_run(const Binary *binary);
