/* The Python interface of reductions, which include prelu's backward pass. */
#pragma once

#include <stdint.h>

#include "common/api.h"

typedef enum {
    REDUCE_SUM,
    REDUCE_MUL,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MAGNITUDES, /* the sum of |x| */
    REDUCE_SQUARES,
    REDUCE_POWERS, /* the sum of |x|^p */
    REDUCE_PRELU   /* the sum of min(x, 0) * diff_dst. It also writes diff_src */
} ReductionKind;

enum { MAX_REDUCED_PIECE = 2048 };

/* The innermost loop over src is a run of `length` contiguous elements. If `is_along` it is
 * reduced, and otherwise it is also contiguous in `out`. The other loops, innermost first, are
 * `kept` or `reduced`, and there is at least one of each. A run is cut into pieces.
 *
 * A tile is one output if `is_along`, and otherwise one piece of outputs. The terms of each tile
 * are split into `parts`, whose results are combined afterwards in a fixed order. */
typedef struct {
    int threads, is_along;
    ReductionKind kind;
    Source src;
    int64_t length, piece_size;
    int64_t ahead; /* the prefetch distance */
    int kept_count, reduced_count;
    const Loop *kept, *reduced;
    int64_t task_tiles, parts, out_size;
    Target out;
    float *partials; /* [parts][out_size], if there are several */
    /* out = (max(result * factor, least) + addend)^(1 / p), or without the root */
    float factor, least, addend, p;
    int takes_root;
    /* For prelu. These two are laid out like src, and the weights like `out`. */
    Source diff_dst;
    Target diff_src;
    Source weights;
} Reduction;

void reduction_run(const Reduction *reduction);
