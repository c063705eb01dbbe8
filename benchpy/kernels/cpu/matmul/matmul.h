/* Matrix products on the register tile. A task is some rows by one panel of every part. */
#pragma once

#include "api.h"
#include "common/common.h"

typedef struct {
    int64_t first_row, rows, first_column;
    int columns;
} Block;

int64_t block_count(const Matmul *matmul);
Block block_at(const Matmul *matmul, int64_t number);

/* `next_panel` is 1 or -1: where this thread is likely to go on. */
void multiply_block(const Matmul *matmul, Block block, int next_panel, int thread);
