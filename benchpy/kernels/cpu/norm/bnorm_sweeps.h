/* The sweeps of batch normalization over the data. All per-channel values come from tables with an
 * entry for each lane, so the same code serves every layout. */
#pragma once

#include "api.h"
#include "common/common.h"

typedef enum {
    SUM_DEVIATIONS, /* d = x - mean, and d^2 */
    NORMALIZE,      /* (x - mean) * scale + shift */
    SUM_GRADIENTS,  /* g = diff_dst, or 0 where the relu clipped; and g * (x - mean) */
    BACKPROPAGATE,  /* g * scale - (x - mean) * slope - intercept */
} Sweep;

INLINE bool has_slices(const Bnorm *bnorm) { return bnorm->row_step > bnorm->width; }

INLINE int64_t first_channel(const Bnorm *bnorm, int64_t group) {
    return (group < bnorm->blocks ? group : group % bnorm->blocks) * bnorm->block;
}

INLINE int64_t group_start(const Bnorm *bnorm, int64_t group) {
    if (!has_slices(bnorm))
        return group * bnorm->group_step;
    return group / bnorm->blocks * bnorm->values_per_channel * bnorm->channels +
           first_channel(bnorm, group);
}

/* Sweeps one part of one group. The two summing sweeps overwrite `sums`. */
void sweep_part(const Bnorm *bnorm, Sweep sweep, int64_t group, int64_t part, const float *tables,
                double *sums);

/* Sweeps `count` whole groups that have short runs and a period of one vector, in memory order.
 * Taken group by group, the runs would conflict in a few cache sets and defeat prefetching. */
void sweep_adjacent_groups(const Bnorm *bnorm, Sweep sweep, int64_t first, int64_t count,
                           const float *tables, double *sums);
