/* Parallel loops on OpenMP, with work stealing. Without OpenMP they run on one thread. */
#include "parallel.h"

#ifdef _OPENMP
#include <omp.h>
#include <stdatomic.h>

typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t first, stop;
} Share;

/* Each thread starts with its own range of consecutive tasks, which suits its caches and
 * prefetchers. Then it steals from the other ranges, so a slowed core does not delay the whole
 * loop. */
static void run_threaded(int threads, int64_t tasks, Task *run, const void *job, bool reversed) {
    Share shares[threads];
    for (int i = 0; i < threads; i++) {
        shares[i].first = part_start(tasks, threads, i);
        atomic_init(&shares[i].next, shares[i].first);
        shares[i].stop = part_start(tasks, threads, i + 1);
    }
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num();
        for (int i = 0; i < threads; i++) {
            Share *share = &shares[(thread + i) % threads];
            while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->stop) {
                int64_t task = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
                if (task < share->stop)
                    run(job, reversed ? share->first + share->stop - 1 - task : task, thread);
            }
        }
    }
}
#endif

int has_threads(void) {
#ifdef _OPENMP
    return true;
#else
    return false;
#endif
}

static void run_all(int threads, int64_t tasks, Task *run, const void *job, bool reversed) {
#ifdef _OPENMP
    if (threads > 1 && tasks > 1) {
        run_threaded(threads, tasks, run, job, reversed);
        return;
    }
#endif
    (void)threads;
    for (int64_t task = 0; task < tasks; task++)
        run(job, reversed ? tasks - 1 - task : task, 0);
}

void parallel_for(int threads, int64_t tasks, Task *run, const void *job) {
    run_all(threads, tasks, run, job, false);
}

void parallel_for_reversed(int threads, int64_t tasks, Task *run, const void *job) {
    run_all(threads, tasks, run, job, true);
}
