/* Winograd's transforms along one axis, for a run of channels at a time.
 *
 * A correlation with m outputs and r taps takes n = m + r - 1 multiplications, one at each
 * interpolation point: out = A^T ((B^T in) * (G filter)). B^T is the input transform, G the filter
 * transform and A^T the output transform. The weight gradient is the same with diff_dst as the
 * filter, which swaps m and r. */
#pragma once

#include "common/simd.h"

#define MAX_POINTS 8

typedef enum { INPUT_TRANSFORM, FILTER_TRANSFORM, OUTPUT_TRANSFORM } Transform;

typedef struct {
    float *data;
    int64_t step, line_step;
    int64_t ahead; /* the prefetch distance: to the same position in the next tile */
} Lines;

/* The lines that one call transforms. */
typedef struct {
    Lines pixels, points; /* OUTPUT_TRANSFORM writes the pixels; the others read them */
    int64_t line_count, channels;
    /* The range of a line's pixels that is inside the tensor. The rest read as 0, and are not
     * written. */
    int64_t first, stop;
    /* One value per channel, or NULL. OUTPUT_TRANSFORM adds it to the pixels. FILTER_TRANSFORM adds
     * the pixels to it, which gives the bias gradient. */
    float *bias;
    bool streams;
} LineBatch;

typedef void LineTransform(const LineBatch *batch);

LineTransform *line_transform(Transform transform, int64_t points, int64_t pixels);
