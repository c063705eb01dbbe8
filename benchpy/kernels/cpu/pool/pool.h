/* Shared by the pooling kernels. */
#pragma once

#include "api.h"
#include "common/window.h"

INLINE bool is_max(PoolPass pass) { return pass == POOL_MAX || pass == POOL_MAX_BACKWARD; }

INLINE bool is_backward(PoolPass pass) {
    return pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD;
}

/* Pools one box. `in` holds the input from pixel `in_origin` on, and `out` likewise. */
void pool_box(const Pool *pool, const Box *box, Source in, int64_t in_origin, Target out,
              int64_t out_origin);
