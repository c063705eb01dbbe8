/* The passes of batch normalization over the data. Whatever depends on the channel comes from
 * per-lane tables, so they are the same for every layout. */
#pragma once

#include "api.h"
#include "common/common.h"

typedef enum {
    SUM_DEVIATIONS, /* d = x - mean, and d^2 */
    NORMALIZE,      /* (x - mean) * gain + shift */
    SUM_GRADIENTS,  /* g = diff_dst where the relu passed, and g * (x - mean) */
    BACKPROPAGATE,  /* g * gain - (x - mean) * slope - level */
} Sweep;

/* Sweeps one part of one group. The two summing sweeps overwrite `sums`. */
void sweep_part(const Bnorm *bnorm, Sweep sweep, int64_t group, int64_t part, const float *tables,
                double *sums);

/* Sweeps `count` whole groups with short runs and tables of one vector, in the order of memory.
 * Group by group, the runs would crowd a few cache sets and defeat prefetching. */
void sweep_adjacent_groups(const Bnorm *bnorm, Sweep sweep, int64_t first, int64_t count,
                           const float *tables, double *sums);
