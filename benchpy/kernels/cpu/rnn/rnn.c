/* The sequential part of a recurrent layer. Each matrix has layout [batch][channel]. Python
 * plans the products that can take all time steps at once separately.
 *
 * Each thread keeps the same columns from step to step, and reverses their order on every step.
 * Recurrent weights are often a few times the size of L2, so this starts each step with the weights
 * that are still in cache. */
#include "common/parallel.h"
#include "common/tensors.h"
#include "rnn_cells.h"

typedef struct {
    const Phase *phase;
    Matmul product;
    int64_t step;
    bool multiplies, is_reversed;
} TimeStep;

static void run_task(const void *job, int64_t task, int thread) {
    const TimeStep *step = job;
    Block block = block_at(&step->product, task);
    if (step->multiplies)
        multiply_block(&step->product, block, step->is_reversed ? -1 : 1, thread);
    if (step->phase->function >= 0)
        run_cell(step->phase->function, &step->phase->cell, step->step, block);
}

void rnn_run(const Recurrence *recurrence) {
    for (int64_t t = 0; t < recurrence->steps; t++) {
        for (int i = 0; i < recurrence->phase_count; i++) {
            const Phase *phase = &recurrence->phases[i];
            TimeStep step = {phase, phase->product, t, t >= phase->lag, t % 2};
            Source a = {phase->product.a.data, phase->product.a.type};
            step.product.a.data = source_at(a, max(0, t - phase->lag) * phase->a_time_step).data;
            step.product.c += t * phase->c_time_step;
            (step.is_reversed ? parallel_for_reversed : parallel_for)(
                step.product.threads, block_count(&step.product), run_task, &step);
        }
    }
}
