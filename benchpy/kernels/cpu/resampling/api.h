/* The Python interface of resampling. The backward pass is the same work with transposed weights.
 */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* Along one axis, output o is a weighted sum of consecutive inputs, from `firsts[o]` on. Its
 * weights are those from `starts[o]` up to `starts[o + 1]`. */
typedef struct {
    int64_t in_size, out_size;
    const int64_t *firsts, *starts;
    const float *weights;
} Interpolation;

/* For pixels of few channels: a vector of a row's outputs is a sum of shuffles, those from
 * `starts[v]` up to `starts[v + 1]`. Each loads a vector of inputs at its offset, permutes it, and
 * weighs it. A weight of zero means that the lane has no term. */
typedef struct {
    const int64_t *starts, *offsets; /* NULL if the pixels are wide */
    const int32_t *lanes;            /* [shuffle][lane] */
    const float *weights;            /* [shuffle][lane] */
} Shuffles;

/* The tensors have layout [plane][depth][height][width][channel]. */
typedef struct {
    int threads;
    int64_t planes, channels, task_rows;
    Interpolation axes[3];
    Shuffles shuffles;
    int copies; /* each output pixel is a copy of one input pixel, in the same type */
    Source in;
    Target out;
    float *scratch; /* [thread][RESAMPLING_BATCH][RESAMPLING_ROWS][row_floats] */
    int64_t row_floats;
} Resampling;

/* The rows of outputs that are shuffled together, and the scratch rows for each. */
enum { RESAMPLING_BATCH = 4, RESAMPLING_ROWS = 3 };

void resampling_run(const Resampling *resampling);
