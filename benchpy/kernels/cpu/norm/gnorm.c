/* Group normalization in layout abx, axb or channel-blocked; see `Gnorm`.
 *
 * The sweeps of batch normalization give sums for each channel of each image. Here those are added
 * up over a group's channels, and turned into the tables of the sweep that writes. One thread takes
 * a unit through both sweeps while it is in cache, unless there are too few units. */
#include "bnorm_groups.h"
#include "common/parallel.h"
#include "common/simd.h"

/* One channel of one image, among the blocks of a batch. */
typedef struct {
    int64_t image, channel;
    int64_t block, lane; /* the block counts from the batch's first */
} Place;

INLINE Place first_place(const Gnorm *gnorm, const Batch *batch) {
    return (Place){batch->first / gnorm->sweeps.blocks, first_channel(&gnorm->sweeps, batch->first),
                   0, 0};
}

/* `count` channels further, which must not go beyond the end of the block. */
INLINE Place place_after(const Bnorm *sweeps, Place at, int64_t count) {
    if (at.channel + count == sweeps->channels)
        return (Place){at.image + 1, 0, at.block + 1, 0};
    if (at.lane + count == sweeps->block)
        return (Place){at.image, at.channel + count, at.block + 1, 0};
    return (Place){at.image, at.channel + count, at.block, at.lane + count};
}

/* Moves `at` through one group, and runs a statement for each `count` channels that share a
 * block. In abx that is one, which then is a constant. */
#define FOR_EACH_RUN(gnorm, at, ...)                                                               \
    for (int64_t left = (gnorm)->group_channels, length; left > 0; left -= length) {               \
        length = min(left, (gnorm)->sweeps.block - (at).lane);                                     \
        if (length == 1) {                                                                         \
            const int64_t count = 1;                                                               \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            const int64_t count = length;                                                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        at = place_after(&(gnorm)->sweeps, at, length);                                            \
    }

INLINE float *entry(const Batch *batch, Place at, int which) {
    Group group = group_of(batch, at.block);
    return table(&group, which) + at.lane;
}

INLINE const double *sums_at(const Batch *batch, Place at, int which) {
    return group_of(batch, at.block).sums + which * batch->bnorm->table_size + at.lane;
}

/* Sets entries to `factor` times the channels' values, or to `absent` if there are no values. */
INLINE void set_entries(float *entries, int64_t count, const float *values, int64_t channel,
                        float factor, float absent) {
    int64_t c = 0;
    for (; c + LANES <= count; c += LANES)
        store(entries + c, values ? factor * load(values + channel + c) : splat(absent));
    for (; c < count; c++)
        entries[c] = values ? factor * values[channel + c] : absent;
}

INLINE void fill(float *entries, int64_t count, float value) {
    set_entries(entries, count, NULL, 0, 0, value);
}

INLINE double total_of(const double *sums, int64_t count) {
    double total = 0;
    int64_t c = 0;
    if (count >= LANES) {
        Doubles totals = {0};
        for (; c + LANES / 2 <= count; c += LANES / 2)
            totals += *(const Doubles *)(sums + c);
        UNROLLED
        for (int lane = 0; lane < LANES / 2; lane++)
            total += totals[lane];
    }
    for (; c < count; c++)
        total += sums[c];
    return total;
}

/* The index of a group's statistics. */
INLINE int64_t statistic_at(const Gnorm *gnorm, Place at) {
    return (at.image * gnorm->sweeps.channels + at.channel) / gnorm->group_channels;
}

static void repeat_tables(const Gnorm *gnorm, const Batch *batch, int first, int last) {
    const Bnorm *sweeps = &gnorm->sweeps;
    for (int64_t i = 0; i < batch->count; i++) {
        Group group = group_of(batch, i);
        for (int which = first; which <= last; which++)
            if (sweeps->block == 1)
                store(table(&group, which), splat(*table(&group, which)));
            else
                repeat_over_period(&group, which);
    }
}

static void sum_batch(Batch *batch, Sweep sweep) {
    sweep_batch(batch, sweep);
    for (int64_t i = 0; i < batch->count; i++) {
        Group group = group_of(batch, i);
        reduce_sums(&group);
    }
}

/* Takes each group's samples from its first channel. */
static void estimate_means(const Gnorm *gnorm, const Batch *batch) {
    const Bnorm *sweeps = &gnorm->sweeps;
    for (Place at = first_place(gnorm, batch); at.block < batch->count;) {
        int64_t first = (batch->first + at.block) * sweeps->group_step + at.lane;
        Vec values[SAMPLES];
        UNROLLED
        for (int i = 0; i < SAMPLES; i++)
            values[i] = splat(read_value(sweeps->src, first + i * sweeps->values_per_channel /
                                                                  SAMPLES * sweeps->block));
        float estimate = estimated_mean(values)[0];
        FOR_EACH_RUN(gnorm, at, fill(entry(batch, at, BNORM_MEAN), count, estimate));
    }
    repeat_tables(gnorm, batch, BNORM_MEAN, BNORM_MEAN);
}

static void set_tables(const Gnorm *gnorm, const Batch *batch) {
    const Bnorm *sweeps = &gnorm->sweeps;
    Place at = first_place(gnorm, batch);
    for (int64_t statistic = statistic_at(gnorm, at); at.block < batch->count; statistic++) {
        float inverse = inverse_deviation(sweeps, sweeps->variance[statistic]);
        FOR_EACH_RUN(gnorm, at, {
            fill(entry(batch, at, BNORM_MEAN), count, sweeps->mean[statistic]);
            set_entries(entry(batch, at, BNORM_SCALE), count, sweeps->scale, at.channel, inverse,
                        inverse);
            set_entries(entry(batch, at, BNORM_SHIFT), count, sweeps->shift, at.channel, 1, 0);
        });
    }
    repeat_tables(gnorm, batch, BNORM_MEAN, BNORM_SHIFT);
}

/* Returns whether the estimated means were close enough, as in bnorm.c. */
static bool finish_statistics(const Gnorm *gnorm, const Batch *batch) {
    const Bnorm *sweeps = &gnorm->sweeps;
    double inverse_count = 1.0 / (double)(sweeps->values_per_channel * gnorm->group_channels);
    bool is_precise = true;
    Place at = first_place(gnorm, batch);
    for (int64_t statistic = statistic_at(gnorm, at); at.block < batch->count; statistic++) {
        double estimate = *entry(batch, at, BNORM_MEAN), mean_error = 0, square = 0;
        FOR_EACH_RUN(gnorm, at, {
            mean_error += total_of(sums_at(batch, at, 0), count) * inverse_count;
            square += total_of(sums_at(batch, at, 1), count) * inverse_count;
        });
        double variance = square - mean_error * mean_error;
        is_precise &= !(mean_error * mean_error > MAX_SQUARED_ERROR * variance);
        sweeps->mean[statistic] = (float)(estimate + mean_error);
        sweeps->variance[statistic] = variance < 0 ? 0 : (float)variance;
    }
    set_tables(gnorm, batch);
    return is_precise;
}

static void finish_gradients(const Gnorm *gnorm, const Batch *batch) {
    const Bnorm *sweeps = &gnorm->sweeps;
    double values = (double)(sweeps->values_per_channel * gnorm->group_channels);
    Place at = first_place(gnorm, batch);
    for (int64_t statistic = statistic_at(gnorm, at); at.block < batch->count; statistic++) {
        double inverse = inverse_deviation(sweeps, sweeps->variance[statistic]);
        double slope = 0, intercept = 0;
        Place first = at;
        for (int64_t c = 0; c < gnorm->group_channels; c++, at = place_after(sweeps, at, 1)) {
            double diff_shift = *sums_at(batch, at, 0);
            double diff_scale = *sums_at(batch, at, 1) * inverse;
            if (sweeps->diff_scale)
                sweeps->diff_scale[at.image * sweeps->channels + at.channel] = (float)diff_scale;
            if (sweeps->diff_shift)
                sweeps->diff_shift[at.image * sweeps->channels + at.channel] = (float)diff_shift;
            slope += *entry(batch, at, BNORM_SCALE) * diff_scale;
            intercept += *entry(batch, at, BNORM_SCALE) * diff_shift;
        }
        if (sweeps->given_statistics)
            continue; /* These tables stay zero. */
        at = first;
        FOR_EACH_RUN(gnorm, at, {
            fill(entry(batch, at, BNORM_SLOPE), count, (float)(slope * (inverse / values)));
            fill(entry(batch, at, BNORM_INTERCEPT), count, (float)(intercept * (1 / values)));
        });
    }
    repeat_tables(gnorm, batch, BNORM_SLOPE, BNORM_INTERCEPT);
}

static void run_batch(const Gnorm *gnorm, Batch batch) {
    const Bnorm *sweeps = &gnorm->sweeps;
    if (!sweeps->diff_dst.data && !sweeps->given_statistics) {
        estimate_means(gnorm, &batch);
        bool is_precise = false;
        for (int attempt = 0; attempt < 2 && !is_precise; attempt++) {
            sum_batch(&batch, SUM_DEVIATIONS);
            is_precise = finish_statistics(gnorm, &batch);
        }
    } else {
        set_tables(gnorm, &batch);
    }
    if (sweeps->diff_dst.data &&
        (!sweeps->given_statistics || sweeps->diff_scale || sweeps->diff_shift)) {
        sum_batch(&batch, SUM_GRADIENTS);
        finish_gradients(gnorm, &batch);
    }
    sweep_batch(&batch, sweeps->diff_dst.data ? BACKPROPAGATE : NORMALIZE);
}

static void run_task(const void *job, int64_t task, int thread) {
    const Gnorm *gnorm = job;
    const Bnorm *sweeps = &gnorm->sweeps;
    run_batch(gnorm, (Batch){.bnorm = sweeps,
                             .first = task * sweeps->task_groups,
                             .count = chunk_length(sweeps->groups, sweeps->task_groups, task),
                             .first_slot = thread * sweeps->task_groups});
}

void gnorm_run(const Gnorm *gnorm) {
    const Bnorm *sweeps = &gnorm->sweeps;
    /* With several parts, the threads share each sweep instead. */
    parallel_for(sweeps->parts == 1 ? sweeps->threads : 1,
                 ceil_div(sweeps->groups, sweeps->task_groups), run_task, gnorm);
}
