/* The only place that knows about threads. */
#pragma once

#include "common.h"

typedef void Task(const void *job, int64_t task, int thread);

/* Runs each of `tasks` once. Which thread takes a task may vary, so results must not depend on
 * it; `thread` is only for picking scratch memory. */
void parallel_for(int threads, int64_t tasks, Task *run, const void *job);

/* The same, but each thread takes its tasks last first: after a `parallel_for` over the same data,
 * it starts with what its cache still holds. */
void parallel_for_reversed(int threads, int64_t tasks, Task *run, const void *job);
