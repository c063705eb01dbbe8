#pragma once

#include "api.h"
#include "matmul/matmul.h"

/* Runs the element-wise function that `rnn_find` numbered on one block of one step. */
void run_cell(int function, const Cell *cell, int64_t step, Block block);
