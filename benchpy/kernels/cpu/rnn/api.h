/* The Python interface of recurrent networks. */
#pragma once

#include <stdint.h>

#include "matmul/api.h"

/* A matrix for each time step. If `data` is NULL, it reads as zero and ignores writes. */
typedef struct {
    float *data;
    int64_t time_step, row_step;
} Rows;

/* The operands of the element-wise part of a time step. rnn_cells.c has the formulas. */
typedef struct {
    Rows product[4]; /* the result of this phase's matrix product, for each gate */
    Rows input[4];   /* the layer input's contribution to each gate, plus the bias */
    Rows gate[4];    /* the gates' values, kept for the backward pass */
    Rows h, c, new_h, new_c;
    Rows inner; /* a GRU's r * h, or with linear before reset h * U + b */
    Rows peephole[3], reset_bias, attention;
    Rows diff_output, dh, dc; /* gradients: from the layer above, and from the next step */
    /* The gradients of the gates' inputs and of the recurrent products, and diff_output + dh. */
    Rows delta[4], iter_delta[3], total_dh;
    /* Terms that a later product sums into the gradients of the peepholes and the attention. */
    Rows peephole_terms[3], attention_terms;
    float relu_slope;
    /* If the scale is not 0, states are quantized to int8 and dequantized again. */
    float state_scale, state_shift, state_min, state_max;
} Cell;

/* One phase of a time step: a matrix product, then element-wise work on the same columns. All
 * threads finish a phase before the next one starts. */
typedef struct {
    Matmul product;
    int64_t a_time_step, c_time_step;
    int lag;      /* 1 if a comes from the previous step; the first step then has no product */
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
