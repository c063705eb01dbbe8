/* The element-wise part of a recurrent time step. */
#pragma once

#include "api.h"
#include "matmul/matmul.h"

/* Runs a function from `rnn_find` on one block of one time step. */
void run_cell(int function, const Cell *cell, int64_t step, Block block);
