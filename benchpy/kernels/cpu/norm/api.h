/* The Python interface of the normalizations and of softmax. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- Local response normalization ---- */

/* One loop over the data. A tile covers `tile_size` of its `size` iterations. The innermost loop
 * counts vectors that are adjacent in the data. */
typedef struct {
    int64_t size, tile_size, step, scratch_step;
} TileLoop;

/* One axis of the window: `radius` elements on each side, `step` apart in scratch memory. */
typedef struct {
    int64_t radius, step;
} WindowAxis;

typedef struct {
    int threads;
    float weight, beta, k; /* weight is alpha / n */
    TileLoop loops[5];
    int last_lanes; /* of the last vector of the innermost loop */
    int axis_count;
    WindowAxis axes[3];
    Source src, diff_dst; /* diff_dst is NULL in the forward pass */
    Target out;
    /* [thread][LRN_BUFFERS][margin + extent + margin]. It must start as all zeros. */
    float *scratch;
    int64_t margin, extent;
} Lrn;

/* The scratch buffers; see lrn.c. The two from LRN_SUMS on hold the sums along outer axes. */
enum { LRN_SQUARES, LRN_TERMS, LRN_DIRECT, LRN_SUMS, LRN_BUFFERS = 5 };

void lrn_run(const Lrn *lrn);

/* LRN across channels in layout abx, for a window of 5 and a beta of 3/4. */
typedef struct {
    int threads;
    float weight, k;
    int64_t images, channels, pixels;
    int64_t run;                 /* the pixels of a task, a multiple of the lanes */
    const float *src, *diff_dst; /* diff_dst is NULL in the forward pass */
    float *out;
    float *scratch; /* [thread][LRN_ROWS][run] */
} LrnPlanes;

enum { LRN_ROWS = 12 };

void lrn_planes_run(const LrnPlanes *lrn);

/* ---- Batch normalization ---- */

/* A group is `block` channels that are innermost in memory: 1 for abx, all of them for axb. Its
 * data is `runs` contiguous runs, each with layout [pixel][block]. A run is processed in rows of
 * `width` floats. Per-channel values are repeated into tables of `period` floats, so that they load
 * as vectors. The period divides the width.
 *
 * Many channels of few pixels in axb are cut into slices instead. Each is a group of one run, whose
 * rows are pixels and are not adjacent. The last slice may be narrower.
 *
 * The channels make `blocks` groups. If there are more groups than that, each image has its own,
 * and its own row of `mean`, `variance`, `diff_scale` and `diff_shift`. That is instance
 * normalization. */
typedef struct {
    int threads;
    int relu, given_statistics;
    float eps;
    int64_t channels, values_per_channel;
    int64_t groups, group_step, block, blocks;
    int64_t runs, run_step, run_length;
    int64_t width, period;
    int64_t pixel_step, row_step; /* the block and the width, except in slices */
    int64_t chunk_rows;
    int64_t ahead; /* the prefetch distance */
    /* Each group is split into `parts` tasks. With one part, a task instead takes `task_groups`
     * whole groups, and uses its thread's slots of `tables` and `sums`. */
    int64_t parts, task_groups;
    int has_short_runs; /* needs one part, and a period of one vector */
    /* Tensors that the pass does not have are NULL. `out` is dst or diff_src. */
    Source src, diff_dst, src_add; /* `src_add` and its gradient have the type of src */
    Target out, diff_src_add;
    const float *scale, *shift;
    float *mean, *variance, *diff_scale, *diff_shift;
    int64_t table_size; /* the period, rounded up to whole vectors */
    float *tables;      /* [slot or group][BNORM_TABLES][table_size]; must start as zeros */
    double *sums;       /* [slot or group][part][2][table_size] */
} Bnorm;

/* The per-channel tables. BNORM_SCALE includes the division by the standard deviation.
 * bnorm_sweeps.h has the formulas. */
enum { BNORM_MEAN, BNORM_SCALE, BNORM_SHIFT, BNORM_SLOPE, BNORM_INTERCEPT, BNORM_TABLES };

void bnorm_run(const Bnorm *bnorm);

/* ---- Group normalization ---- */

/* It uses the sweeps of batch normalization, in which each image has groups of its own. To
 * avoid confusion, those are called blocks here. A unit is the fewest blocks of an image that hold
 * whole groups. `sweeps.task_groups` counts the blocks of a task, which are whole units. */
typedef struct {
    Bnorm sweeps;
    int64_t group_channels;
} Gnorm;

void gnorm_run(const Gnorm *gnorm);

/* ---- Layer normalization ---- */

/* Tensors that the pass does not have are NULL. `out` is dst or diff_src. */
typedef struct {
    int threads, is_centred;
    int has_statistics;          /* they are inputs */
    int has_constant_statistics; /* the backward pass treats them as constants */
    float eps;
    int64_t rows, channels;
    int64_t padded_channels; /* rounded up to whole cache lines */
    int64_t parts;           /* ranges of rows, one for each task */
    int64_t ahead;           /* the prefetch distance */
    Source src, diff_dst;
    Target out;
    const float *scale, *shift;
    float *mean, *variance, *diff_scale, *diff_shift;
    float *sums; /* [part][2][padded_channels], for diff_scale and diff_shift */
} Lnorm;

void lnorm_run(const Lnorm *lnorm);

/* ---- Softmax ---- */

/* A line is the elements along the softmax axis. If `is_along`, a line fills the lanes of `count`
 * vectors, and there are [outer][inner] lines. Otherwise ("across") each lane is a different line,
 * and [outer][inner] counts vectors of lines. */
typedef struct {
    int threads;
    int is_along; /* 0 for "across" */
    int is_log, inf_as_zero;
    int has_long_lines; /* several lines at a time would not stay in cache */
    int64_t outer, outer_step, inner, inner_step;
    int64_t count, step; /* of the vectors of a line */
    int last_lanes;      /* along: of a line's last vector; across: of the last vector of `inner` */
    int64_t task_lines;
    Source in, diff_dst; /* backward, `in` is dst; forward, diff_dst is NULL */
    Target out;
    /* Unless all tensors are f32, this has room for the exponentials of a step's lines, for each
     * thread. If it is NULL, they are computed twice. */
    float *exponentials;
    int64_t exponentials_step;
    /* With several parts to a line, a task is one of them, and there must be no `exponentials`. */
    int64_t parts;
    float *part_statistics; /* [line][part][2][lane] */
} Softmax;

/* The most lines, or vectors of lines, that a step takes. */
enum { MAX_SOFTMAX_CHAINS = 4 };

void softmax_run(const Softmax *softmax);
