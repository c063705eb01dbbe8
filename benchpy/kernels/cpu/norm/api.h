/* The Python interface of local response normalization, batch normalization and softmax. */
#pragma once

#include <stdint.h>

/* ---- Local response normalization ---- */

/* One dimension of the data, of which a tile takes `tile_size` turns. The innermost counts
 * neighbouring vectors. */
typedef struct {
    int64_t size, tile_size, step, scratch_step;
} TileLoop;

/* One axis of the window, as it lies in scratch memory. */
typedef struct {
    int64_t radius, step;
} WindowAxis;

typedef struct {
    int threads, streams;
    float weight, beta, k; /* weight is alpha / n */
    TileLoop loops[5];
    int last_lanes; /* of the innermost level's last vector */
    int axis_count;
    WindowAxis axes[3];
    const float *src, *diff_dst; /* diff_dst is NULL forward */
    float *out;
    /* [thread][LRN_SHEETS][margin + extent + margin], all zero at first. */
    float *scratch;
    int64_t margin, extent;
} Lrn;

enum { LRN_SQUARES, LRN_TERMS, LRN_DIRECT, LRN_SUMS, LRN_BUFFERS = 5 };

void lrn_run(const Lrn *lrn);

/* Across the separate planes of abx, for a window of 5 and a beta of 3/4. */
typedef struct {
    int threads;
    float weight, k;
    int64_t images, channels, pixels;
    int64_t run;                 /* the pixels of a task, a multiple of the lanes */
    const float *src, *diff_dst; /* diff_dst is NULL forward */
    float *out;
    float *scratch; /* [thread][LRN_ROWS][run] */
} LrnPlanes;

enum { LRN_ROWS = 12 };

void lrn_planes_run(const LrnPlanes *lrn);

/* ---- Batch normalization ---- */

/* A group is `block` channels: `runs` runs in which they repeat. A run is cut into rows of `width`
 * floats, and the per-lane tables of a group have `period` floats, which divides the width. */
typedef struct {
    int threads, streams;
    int relu, given_statistics;
    float eps;
    int64_t channels, values_per_channel;
    int64_t groups, group_step, block;
    int64_t runs, run_step, run_length;
    int64_t width, period;
    int64_t chunk_rows[2]; /* taken together when writing, and when summing */
    int64_t ahead;         /* how far to prefetch */
    /* With one part, a task takes whole groups, and has the slots of its thread. */
    int64_t parts, task_groups;
    int has_short_runs; /* then there is one part, and the period is one vector */
    /* What a pass lacks is NULL. `out` is dst or diff_src. */
    const float *src, *src_add, *scale, *shift, *diff_dst;
    float *out, *mean, *variance, *diff_src_add, *diff_scale, *diff_shift;
    int64_t table_size; /* the period in whole vectors */
    float *tables;      /* [slot or group][BNORM_TABLES][table_size], all zero at first */
    double *sums;       /* [slot or group][part][2][table_size] */
} Bnorm;

enum { BNORM_MEAN, BNORM_SCALE, BNORM_SHIFT, BNORM_SLOPE, BNORM_INTERCEPT, BNORM_TABLES };

void bnorm_run(const Bnorm *bnorm);

/* ---- Softmax ---- */

/* Lines are [outer][inner]. Across, each of them is a vector of lines. */
typedef struct {
    int threads;
    int is_along; /* a line lies along its vectors */
    int is_log, inf_as_zero;
    int has_long_lines; /* several at a time would not stay in the cache */
    int64_t outer, outer_step, inner, inner_step;
    int64_t count, step; /* of the vectors of a line */
    int last_lanes;      /* along: of a line's last vector; across: of the last inner one */
    int64_t task_lines;
    const float *in, *diff_dst; /* backward, `in` is dst; forward, diff_dst is NULL */
    float *out;
} Softmax;

void softmax_run(const Softmax *softmax);
