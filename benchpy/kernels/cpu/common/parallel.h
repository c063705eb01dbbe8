/* Parallel loops. No other kernel file uses threads directly. */
#pragma once

#include "common.h"

typedef void Task(const void *job, int64_t task, int thread);

/* Runs tasks 0 to `tasks` - 1, each once. Which thread gets a task may vary, so results must not
 * depend on it; `thread` is only for picking scratch memory. */
void parallel_for(int threads, int64_t tasks, Task *run, const void *job);

/* The same, but each thread runs its tasks in reverse order. After a `parallel_for` over the same
 * data, it starts with what its cache still holds. */
void parallel_for_reversed(int threads, int64_t tasks, Task *run, const void *job);
