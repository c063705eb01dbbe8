/* The element-wise functions, for other kernels. */
#pragma once

#include "common/common.h"

/* On this thread. `function` is from eltwise_find. */
void eltwise_in_place(int function, float alpha, float beta, float *values, int64_t count);
