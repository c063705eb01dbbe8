/* The epilogue turns a kernel's sums into dst. It applies the scales, the bias and the post-ops,
 * and converts to dst's type. */
#pragma once

#include "api.h"
#include "common.h"

/* A block of sums that is still in cache: a row for each pixel, a column for each channel. */
typedef struct {
    const float *sums;
    int64_t pitch;          /* between rows of `sums`; 0 if `offsets` also locates them */
    const int64_t *offsets; /* where each row starts in dst */
    int rows;
    /* The first channel, and how many. */
    int64_t channel, columns;
    int64_t ahead; /* the prefetch distance in dst, or 0 for no prefetching */
} SumBlock;

/* Fills the per-channel tables. A kernel calls it once per run, before any `apply_epilogue`. */
void prepare_epilogue(const Epilogue *epilogue);
void apply_epilogue(const Epilogue *epilogue, const SumBlock *results);

/* The same for rows that are `pitch` apart both in `sums` and in dst, where they start at
 * `offset`. */
void apply_epilogue_strided(const Epilogue *epilogue, const float *sums, int64_t offset,
                            int64_t rows, int64_t pitch, int64_t channel, int64_t columns);
