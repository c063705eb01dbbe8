/* The tables and sums of groups of channels, and their sweeps. Batch and group normalization share
 * these, and differ in which sums make one statistic. */
#pragma once

#include "bnorm_sweeps.h"
#include "common/tensors.h"

/* The values from which a mean is estimated. */
#define SAMPLES 9
/* The limit on the estimated mean's squared error, relative to the variance. An error above two
 * standard deviations would cost the variance more than two bits. */
#define MAX_SQUARED_ERROR 4

INLINE Vec median_of_three(Vec a, Vec b, Vec c) {
    return vec_max(vec_min(a, b), vec_min(c, vec_max(a, b)));
}

/* A median of medians. One outlier would move the samples' mean so far from the usual values that
 * their deviations from it lost bits.
 *
 * Data that reaches zero needs no estimate. It would turn all zeros into equal terms, which a sum
 * rounds the same way again and again. */
INLINE Vec estimated_mean(const Vec x[SAMPLES]) {
    Vec low = x[0], high = x[0];
    UNROLLED
    for (int i = 1; i < SAMPLES; i++)
        low = vec_min(low, x[i]), high = vec_max(high, x[i]);
    Vec median =
        median_of_three(median_of_three(x[0], x[3], x[6]), median_of_three(x[1], x[4], x[7]),
                        median_of_three(x[2], x[5], x[8]));
    return if_greater(vec_max(low, -high), splat(0), median, splat(0));
}

typedef struct {
    const Bnorm *bnorm;
    int64_t number, channels;
    float *tables;
    double *sums;
} Group;

INLINE int64_t first_statistic(const Bnorm *bnorm, int64_t group) {
    return group / bnorm->blocks * bnorm->channels + first_channel(bnorm, group);
}

INLINE Group group_at(const Bnorm *bnorm, int64_t number, int64_t slot) {
    int64_t left = bnorm->block == 1 ? 1 : bnorm->channels - first_channel(bnorm, number);
    return (Group){bnorm, number, min(bnorm->block, left),
                   bnorm->tables + slot * BNORM_TABLES * bnorm->table_size,
                   bnorm->sums + slot * bnorm->parts * 2 * bnorm->table_size};
}

INLINE float *table(const Group *group, int which) {
    return group->tables + which * group->bnorm->table_size;
}

INLINE float inverse_deviation(const Bnorm *bnorm, float variance) {
    return 1 / __builtin_sqrtf(variance + bnorm->eps);
}

/* Groups that go through their sweeps together. */
typedef struct {
    const Bnorm *bnorm;
    int64_t first, count, first_slot;
    Sweep sweep;
} Batch;

INLINE Group group_of(const Batch *batch, int64_t i) {
    return group_at(batch->bnorm, batch->first + i, batch->first_slot + i);
}

/* Repeats the channels' values to fill the table's period, with zeros for a block's padding. */
void repeat_over_period(const Group *group, int which);

/* Adds up the parts, and each channel's repeats within the period. The results are the first
 * `block` entries of each of the two sums. */
void reduce_sums(const Group *group);

void sweep_batch(Batch *batch, Sweep sweep);
