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
    Source in;
    Target out;
    /* For averages: 1 / divisor, for each dst pixel of the images in one box. */
    const float *scales;
    /* For maxima: the tap that gave each dst element, with layout [pixel][max(channels, lanes)]. */
    void *argmax;
    int argmax_bytes; /* the size of an entry: 1 or 4, or 0 if `argmax` is not wanted */
    float lowest;     /* the result for a window with no valid tap */
} Pool;

/* The ranges of pixels that a box reads and writes, as flat indices within one plane. */
typedef struct {
    int64_t in, inputs, out, outputs;
} Band;

/* Pooling in layout abx. In `pool`, an image is a group of planes, one for each lane. */
typedef struct {
    Pool pool;
    int64_t planes;
    const Band *bands;
    int64_t band_count;
    float *scratch; /* [thread][scratch_size] */
    int64_t scratch_size;
} PlanarPool;

/* The backward pass of max pooling, for windows that overlap widely. A lane of `argmax` has a plane
 * or a channel of its own, and `steps` are the distances between those in diff_dst and diff_src. */
typedef struct {
    Pool pool;
    int64_t images, all_lanes, out_pixels, in_pixels;
    int64_t lane_steps[2], pixel_step;
    const int32_t *corners, *taps; /* the pixel of diff_src is the sum of one entry of each */
    float *sums;                   /* [thread][in_pixels][lane], for a diff_src that is not f32 */
} ScatterPool;

/* Global average pooling in layout abx. A plane has `size` pixels. */
typedef struct {
    int threads;
    PoolPass pass;
    int64_t planes, size, task_planes;
    Source in;
    Target out;
    const float *scale;
} GlobalPool;

/* 2D pooling in layout abx with a small square window. A step is one row of dst, and a band is
 * `band_steps` steps of one plane. */
typedef struct {
    int threads;
    PoolPass pass;
    int kernel, stride, top, left; /* top and left are padding */
    int64_t planes, src_height, src_width, dst_height, dst_width;
    int64_t steps, band_steps, task_bands;
    Source in; /* both are f32 */
    Target out;
    const float *row_scales, *column_scales;
    uint8_t *argmax; /* [plane][row][max(dst_width, lanes)], with padding at both ends; or NULL */
} StripPool;

void strip_pool_run(const StripPool *pool);
void global_pool_run(const GlobalPool *pool);
void scatter_pool_run(const ScatterPool *job);
void pool_run(const Pool *pool);
/* The same for a forward pass from s8 or u8 to the same type; see pool_bytes.c. */
enum { MAX_BYTE_TAPS = 256 };
void byte_pool_run(const Pool *pool);
void planar_pool_run(const PlanarPool *planar);
