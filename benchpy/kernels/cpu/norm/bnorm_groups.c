#include "bnorm_groups.h"

#include "common/parallel.h"
#include "common/simd.h"

void repeat_over_period(const Group *group, int which) {
    float *values = table(group, which);
    int64_t block = group->bnorm->block;
    if (block == 1 && group->bnorm->period == LANES) {
        store(values, splat(values[0]));
        return;
    }
    for (int64_t c = group->channels; c < block; c++)
        values[c] = 0;
    for (int64_t start = block; start < group->bnorm->period; start += block)
        for (int64_t c = 0; c < block; c++)
            values[start + c] = values[c];
}

void reduce_sums(const Group *group) {
    const Bnorm *bnorm = group->bnorm;
    int64_t size = bnorm->table_size;
    for (int64_t part = 1; part < bnorm->parts; part++)
        for (int64_t i = 0; i < 2 * size; i += LANES / 2)
            *(Doubles *)(group->sums + i) += *(Doubles *)(group->sums + part * 2 * size + i);
    if (bnorm->block == 1 && bnorm->period == LANES) { /* As in abx, for each channel. */
        for (double *sums = group->sums; sums < group->sums + 2 * size; sums += size) {
            Doubles halves = ((Doubles *)sums)[0] + ((Doubles *)sums)[1];
            double even = 0, odd = 0;
            UNROLLED
            for (int lane = 0; lane < LANES / 2; lane += 2) {
                even += halves[lane];
                odd += halves[lane + 1];
            }
            *sums = even + odd;
        }
        return;
    }
    for (int64_t c = 0; c < bnorm->block && bnorm->block < bnorm->period; c++) {
        double first = 0, second = 0;
        for (int64_t i = c; i < bnorm->period; i += bnorm->block) {
            first += group->sums[i];
            second += group->sums[size + i];
        }
        group->sums[c] = first;
        group->sums[size + c] = second;
    }
}

static void sweep_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Batch *batch = job;
    const Bnorm *bnorm = batch->bnorm;
    Group group = group_of(batch, task / bnorm->parts);
    int64_t part = task % bnorm->parts;
    sweep_part(bnorm, batch->sweep, group.number, part, group.tables,
               group.sums + part * 2 * bnorm->table_size);
}

void sweep_batch(Batch *batch, Sweep sweep) {
    const Bnorm *bnorm = batch->bnorm;
    batch->sweep = sweep;
    Group first = group_of(batch, 0);
    if (bnorm->has_short_runs)
        sweep_adjacent_groups(bnorm, sweep, batch->first, batch->count, first.tables, first.sums);
    else if (bnorm->parts == 1)
        for (int64_t i = 0; i < batch->count; i++)
            sweep_task(batch, i, 0);
    else if (sweep == SUM_DEVIATIONS || sweep == SUM_GRADIENTS)
        parallel_for(bnorm->threads, batch->count * bnorm->parts, sweep_task, batch);
    else
        parallel_for_reversed(bnorm->threads, batch->count * bnorm->parts, sweep_task, batch);
}
