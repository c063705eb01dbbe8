/* Converts the lines of a reorder's piece to and from f32. */
#pragma once

#include "api.h"
#include "common/common.h"

/* Where a piece starts in each tensor, and its size. */
typedef struct {
    int64_t starts[COPY_TENSORS];
    int64_t length, lines;
} Piece;

INLINE bool has_arithmetic(const Reorder *reorder) {
    return reorder->adds_dst || reorder->rounds_down || reorder->data[SRC_SCALES] ||
           reorder->data[SRC_ZERO_POINTS] || reorder->data[DST_SCALES] ||
           reorder->data[DST_ZERO_POINTS];
}

/* Reads `count` runs of `length` elements into rows of floats that are `pitch` apart. Run i starts
 * at `start + runs[i]`. `elements` has the offsets within a run, or is NULL if runs are
 * contiguous. */
void widen(const Reorder *reorder, int64_t start, const int64_t *runs, int64_t count,
           const int64_t *elements, int64_t length, float *to, int64_t pitch);

/* Applies the scales, zero points and sum to lines of floats, and stores them. Line i starts at
 * `from + lines[i]`, or at `from + i * pitch` if `lines` is NULL. */
void narrow(const Reorder *reorder, const Piece *piece, const float *from, const int64_t *lines,
            int64_t pitch);
