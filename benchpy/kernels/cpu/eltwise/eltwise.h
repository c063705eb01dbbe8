/* The element-wise functions, for the epilogue's post-ops. */
#pragma once

#include "common/common.h"

/* Applies a function from `eltwise_find` in place, on the calling thread. */
void eltwise_in_place(int function, float alpha, float beta, float *values, int64_t count);
