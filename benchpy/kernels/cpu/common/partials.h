/* Gradients that several tasks sum in parts, each over its own pixels. */
#pragma once

#include "api.h"
#include "common.h"

INLINE float *part_weights(const Totals *totals, int64_t part) {
    return part ? totals->partials + (part - 1) * totals->part_step : totals->weights;
}

INLINE float *part_bias(const Totals *totals, int64_t part) {
    return part ? part_weights(totals, part) + totals->weights_size : totals->bias;
}

/* Adds the other parts to the first, always in the same order. */
void add_parts(int threads, const Totals *totals);
