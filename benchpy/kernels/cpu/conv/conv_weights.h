/* Shared by the two direct kernels for the weight gradient. */
#pragma once

#include "conv_shape.h"

INLINE bool pairs_neighbours(const ConvWeights *conv, ProductKind products) {
    return products == BF16_PAIRS && !conv->src.partner;
}

/* Packs one panel of a box's diff_dst, and adds its column sums to `bias` unless that is NULL. */
void pack_diff_dst(const ConvWeights *conv, const Box *box, Channels channels, float *packed,
                   float *bias);
