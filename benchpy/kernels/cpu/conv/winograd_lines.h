/* Winograd's transforms along one axis, for a run of channels at a time.
 *
 * With the matrices that evaluate a polynomial at n points, a correlation of m outputs and r taps
 * takes n = m + r - 1 multiplications: out = COLLECT_m (EXPAND in * SPREAD_r filter). The gradient
 * of the weights is the same with diff_dst as the filter, which swaps m and r. */
#pragma once

#include "common/simd.h"

#define MAX_POINTS 8

typedef enum { INPUT_TRANSFORM, FILTER_TRANSFORM, OUTPUT_TRANSFORM } Transform;

typedef struct {
    float *data;
    int64_t step, line_step;
    int64_t ahead; /* to the same place in the next tile, which is prefetched */
} Lines;

typedef struct {
    Lines pixels, points; /* COLLECT writes the pixels; the others read them */
    int64_t line_count, channels;
    /* The pixels of a line that lie inside the tensor. The rest read as 0, and are not written. */
    int64_t first, stop;
    /* One value per channel, or NULL. COLLECT adds it to the pixels; SPREAD adds them to it. */
    float *bias;
    bool streams;
} LineBatch;

typedef void LineTransform(const LineBatch *batch);

LineTransform *line_transform(Transform transform, int64_t points, int64_t pixels);
