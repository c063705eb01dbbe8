/* The blocks of a matrix product, for kernels that schedule them themselves. A block is `task_rows`
 * rows by `task_panels` panels, in every part. */
#pragma once

#include "api.h"
#include "common/common.h"

typedef struct {
    int64_t first_row, rows, first_column;
    int columns;
} Block;

int64_t block_count(const Matmul *matmul);
Block block_at(const Matmul *matmul, int64_t number);

/* Computes a block of c over the whole depth. `next_panel` is 1 or -1: the direction of this
 * thread's likely next panel, for prefetching. */
void multiply_block(const Matmul *matmul, Block block, int next_panel, int thread);
