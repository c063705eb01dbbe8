/* Partial sums of the weight and bias gradients, one for each part of the pixels. See `Totals`. */
#pragma once

#include "api.h"
#include "common.h"

INLINE float *part_weights(const Totals *totals, int64_t part) {
    return part ? totals->partials + (part - 1) * totals->part_step : totals->weights;
}

INLINE float *part_bias(const Totals *totals, int64_t part) {
    return part ? part_weights(totals, part) + totals->weights_size : totals->bias;
}

/* Adds `count` floats, or as many s32, to the sums. */
void add_part(float *sums, const float *terms, int64_t count, bool are_integers);

/* Adds all other parts to part 0, always in the same order, so the result is reproducible. */
void add_parts(int threads, const Totals *totals);
