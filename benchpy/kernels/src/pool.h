#pragma once

#include "window.h"

/* Pools one box. `in` holds the input from pixel `in_origin` on, and `out` likewise. */
void pool_box(const Pool *pool, const Box *box, const float *in, int64_t in_origin, float *out,
              int64_t out_origin);
