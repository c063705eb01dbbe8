/* What becomes of sums on their way to dst: scales, bias, post-ops and the store as dst's type. */
#pragma once

#include "api.h"
#include "common.h"

/* Some channels of some pixels, still in the cache. */
typedef struct {
    const float *sums;
    int64_t pitch;          /* between rows of sums; 0 if each lies at its place in dst */
    const int64_t *offsets; /* of each row in dst */
    int rows;
    int64_t channel, columns;
    int64_t ahead; /* how far on in dst to prefetch, or 0 */
} SumBlock;

/* Once in each call of a kernel, before `apply_epilogue`. */
void prepare_epilogue(const Epilogue *epilogue);
void apply_epilogue(const Epilogue *epilogue, const SumBlock *results);

/* For rows that lie `pitch` apart both in `sums` and, from `offset` on, in dst. */
void apply_epilogue_strided(const Epilogue *epilogue, const float *sums, int64_t offset,
                            int64_t rows, int64_t pitch, int64_t channel, int64_t columns);
