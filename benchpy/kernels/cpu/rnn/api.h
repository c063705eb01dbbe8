/* The Python interface of recurrent networks. */
#pragma once

#include <stdint.h>

#include "matmul/api.h"

/* A matrix for each step. Absent ones have no data: they read as zero and ignore writes. */
typedef struct {
    float *data;
    int64_t time_step, row_step;
} Rows;

/* What the element-wise part of a step reads and writes. rnn_cells.c has the formulas. */
typedef struct {
    Rows product[4]; /* what this phase's matrix product has just given */
    Rows input[4];   /* the input's share of each gate, with the bias */
    Rows gate[4];    /* the gates' values, kept for the backward pass */
    Rows h, c, new_h, new_c;
    Rows inner; /* a GRU's r * h, or with linear before reset h * U + b */
    Rows peephole[3], reset_bias, attention;
    Rows diff_output, dh, dc; /* the gradients from the layer above, and from the next step */
    Rows delta[4], iter_delta[3], total_dh;
    Rows peephole_terms[3], attention_terms;
    float relu_slope;
    /* Unless the scale is 0, states are rounded to those that int8 values stand for. */
    float state_scale, state_shift, state_min, state_max;
} Cell;

/* A product with what earlier phases wrote, then element-wise work on the same columns. */
typedef struct {
    Matmul product;
    int64_t a_time_step, c_time_step;
    int lag;      /* a is the step before's, and the first step has no product */
    int function; /* from rnn_find, or -1 */
    Cell cell;
} Phase;

typedef struct {
    int64_t steps;
    int phase_count;
    Phase phases[2];
} Recurrence;

int rnn_find(const char *name);
void rnn_run(const Recurrence *recurrence);
