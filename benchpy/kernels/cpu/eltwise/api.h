/* The Python interface of element-wise functions and the weighted sum. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- Element-wise functions ---- */

typedef struct {
    int threads;
    int function; /* from eltwise_find */
    int streams;  /* use non-temporal stores */
    float alpha, beta;
    int64_t count, task_size;
    const float *in, *diff_dst; /* backward, out = derivative(in) * diff_dst */
    float *out;
} Eltwise;

/* Returns the index of an algorithm's function or derivative, or -1 if there is none. */
int eltwise_find(const char *name, int derivative);
void eltwise_run(const Eltwise *eltwise);

/* ---- Sum ---- */

typedef struct {
    const void *data;
    Type type;
    float scale;
} Addend;

typedef struct {
    int threads, streams;
    int64_t count, task_size, source_count;
    const Addend *sources;
    void *out;
    Type type;
} Sum;

void sum_run(const Sum *sum);
