/* Batch and instance normalization in layout abx, axb or channel-blocked; see `Bnorm`. It takes two
 * sweeps over the data: one sums, and one writes.
 *
 * The first sums the deviations from an estimate of the mean, and their squares. That gives both
 * mean and variance without cancellation. If there are enough groups, one thread takes a group
 * through both sweeps while it is in cache. Otherwise the threads split every group, and their
 * partial sums are added in a fixed order. */
#include "bnorm_groups.h"
#include "common/parallel.h"
#include "common/simd.h"

INLINE void estimate_means(Type type, const Group *group) {
    const Bnorm *bnorm = group->bnorm;
    Source src = {bnorm->src.data, fixed_type(type, bnorm->src.type)};
    int64_t samples[SAMPLES];
    int64_t pixels = bnorm->run_length / bnorm->block;
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = group_start(bnorm, group->number) +
                     i * bnorm->runs / SAMPLES * bnorm->run_step +
                     i * pixels / SAMPLES * bnorm->pixel_step;
    FOR_EACH_VECTOR(group->channels, {
        Vec values[SAMPLES];
        UNROLLED
        for (int s = 0; s < SAMPLES; s++)
            values[s] = lanes > 1 ? read_vector(src, samples[s] + i, lanes)
                                  : splat(read_value(src, samples[s] + i));
        store(table(group, BNORM_MEAN) + i, first_lanes(estimated_mean(values), lanes, 0));
    });
    repeat_over_period(group, BNORM_MEAN);
}

static void set_tables(const Group *group, const float *means, const float *variances) {
    const Bnorm *bnorm = group->bnorm;
    int64_t first = first_channel(bnorm, group->number), c = 0;
    for (; c + LANES <= group->channels; c += LANES) {
        Vec inverse = 1 / square_root(load(variances + c) + bnorm->eps);
        store(table(group, BNORM_MEAN) + c, load(means + c));
        store(table(group, BNORM_SCALE) + c,
              bnorm->scale ? load(bnorm->scale + first + c) * inverse : inverse);
        store(table(group, BNORM_SHIFT) + c,
              bnorm->shift ? load(bnorm->shift + first + c) : splat(0));
    }
    for (; c < group->channels; c++) {
        table(group, BNORM_MEAN)[c] = means[c];
        table(group, BNORM_SCALE)[c] =
            (bnorm->scale ? bnorm->scale[first + c] : 1) * inverse_deviation(bnorm, variances[c]);
        table(group, BNORM_SHIFT)[c] = bnorm->shift ? bnorm->shift[first + c] : 0;
    }
    repeat_over_period(group, BNORM_MEAN);
    repeat_over_period(group, BNORM_SCALE);
    repeat_over_period(group, BNORM_SHIFT);
}

/* Returns whether the estimated means were close enough. If not, the caller sums again, with the
 * means found here as the estimates. */
static bool finish_statistics(const Group *group) {
    const Bnorm *bnorm = group->bnorm;
    float *means = bnorm->mean + first_statistic(bnorm, group->number);
    float *variances = bnorm->variance + first_statistic(bnorm, group->number);
    double inverse_count = 1.0 / (double)bnorm->values_per_channel;
    bool is_precise = true;
    reduce_sums(group);
    for (int64_t c = 0; c < group->channels; c++) {
        double mean_error = group->sums[c] * inverse_count;
        double variance =
            group->sums[bnorm->table_size + c] * inverse_count - mean_error * mean_error;
        is_precise &= !(mean_error * mean_error > MAX_SQUARED_ERROR * variance);
        means[c] = (float)(table(group, BNORM_MEAN)[c] + mean_error);
        variances[c] = variance < 0 ? 0 : (float)variance;
    }
    set_tables(group, means, variances);
    return is_precise;
}

static void finish_gradients(const Group *group) {
    const Bnorm *bnorm = group->bnorm;
    int64_t first = first_statistic(bnorm, group->number);
    double inverse_count = bnorm->given_statistics ? 0 : 1.0 / (double)bnorm->values_per_channel;
    reduce_sums(group);
    for (int64_t c = 0; c < group->channels; c++) {
        double inverse = inverse_deviation(bnorm, bnorm->variance[first + c]);
        double diff_shift = group->sums[c],
               diff_scale = group->sums[bnorm->table_size + c] * inverse;
        if (bnorm->diff_scale)
            bnorm->diff_scale[first + c] = (float)diff_scale;
        if (bnorm->diff_shift)
            bnorm->diff_shift[first + c] = (float)diff_shift;
        double factor = table(group, BNORM_SCALE)[c] * inverse_count;
        table(group, BNORM_SLOPE)[c] = inverse_count ? (float)(factor * inverse * diff_scale) : 0;
        table(group, BNORM_INTERCEPT)[c] = inverse_count ? (float)(factor * diff_shift) : 0;
    }
    repeat_over_period(group, BNORM_SLOPE);
    repeat_over_period(group, BNORM_INTERCEPT);
}

static void find_statistics(Batch *batch) {
    Type type = instance_type(batch->bnorm->src, (Source){0}, (Target){0});
    for (int64_t i = 0; i < batch->count; i++) {
        Group group = group_of(batch, i);
        WITH_CONSTANT_TYPE(type, estimate_means, &group);
    }
    bool is_precise = false;
    for (int attempt = 0; attempt < 2 && !is_precise; attempt++) {
        sweep_batch(batch, SUM_DEVIATIONS);
        is_precise = true;
        for (int64_t i = 0; i < batch->count; i++) {
            Group group = group_of(batch, i);
            is_precise &= finish_statistics(&group);
        }
    }
}

static void run_batch(Batch batch) {
    const Bnorm *bnorm = batch.bnorm;
    if (!bnorm->diff_dst.data && !bnorm->given_statistics) {
        find_statistics(&batch);
    } else {
        for (int64_t i = 0; i < batch.count; i++) {
            Group group = group_of(&batch, i);
            int64_t first = first_statistic(bnorm, group.number);
            set_tables(&group, bnorm->mean + first, bnorm->variance + first);
        }
    }
    if (bnorm->diff_dst.data &&
        (!bnorm->given_statistics || bnorm->diff_scale || bnorm->diff_shift)) {
        sweep_batch(&batch, SUM_GRADIENTS);
        for (int64_t i = 0; i < batch.count; i++) {
            Group group = group_of(&batch, i);
            finish_gradients(&group);
        }
    }
    sweep_batch(&batch, bnorm->diff_dst.data ? BACKPROPAGATE : NORMALIZE);
}

static void run_whole_groups(const void *job, int64_t task, int thread) {
    const Bnorm *bnorm = job;
    int64_t first = task * bnorm->task_groups;
    run_batch((Batch){.bnorm = bnorm,
                      .first = first,
                      .count = min(bnorm->task_groups, bnorm->groups - first),
                      .first_slot = thread * bnorm->task_groups});
}

void bnorm_run(const Bnorm *bnorm) {
    if (!bnorm->values_per_channel)
        return;
    if (bnorm->parts == 1)
        parallel_for(bnorm->threads, ceil_div(bnorm->groups, bnorm->task_groups), run_whole_groups,
                     bnorm);
    else
        run_batch((Batch){.bnorm = bnorm, .count = bnorm->groups});
}
