/* The Python interface of pooling. */
#pragma once

#include <stdint.h>

#include "common/api.h"

typedef enum { POOL_MAX, POOL_MAX_BACKWARD, POOL_AVERAGE, POOL_AVERAGE_BACKWARD } PoolPass;

typedef struct {
    Window window;
    int threads;
    PoolPass pass;
    int prefetches;
    int64_t channels;
    const float *in;
    float *out;
    /* Averages: one over the divisor, for each dst pixel of a box's images. */
    const float *scales;
    /* Maxima: the winning tap of each dst element, as [pixel][max(channels, lanes)]. */
    void *argmax;
    int argmax_bytes; /* 0 if they are not wanted, 1 or 4 */
    float lowest;     /* the maximum of an empty window */
} Pool;

/* The flat pixels of one plane that a box reads and writes. */
typedef struct {
    int64_t in, inputs, out, outputs;
} Band;

/* Pooling of separate planes. In `pool`, an image is one vector's worth of planes. */
typedef struct {
    Pool pool;
    int64_t planes;
    const Band *bands;
    int64_t band_count;
    float *scratch; /* [thread][scratch_size] */
    int64_t scratch_size;
} PlanarPool;

/* The average of whole planes. */
typedef struct {
    int threads;
    PoolPass pass;
    int64_t planes, size, task_planes;
    const float *in, *scale;
    float *out;
} GlobalPool;

/* Pooling of separate 2D planes with a small square window. */
typedef struct {
    int threads;
    PoolPass pass;
    int kernel, stride, top, left; /* top and left are padding */
    int64_t planes, src_height, src_width, dst_height, dst_width;
    int64_t steps, band_steps, task_bands;
    const float *in, *row_scales, *column_scales;
    float *out;
    uint8_t *argmax; /* [plane][row][max(dst_width, lanes)] with margins around it, or NULL */
} StripPool;

void strip_pool_run(const StripPool *pool);
void global_pool_run(const GlobalPool *pool);
void pool_run(const Pool *pool);
void planar_pool_run(const PlanarPool *planar);
