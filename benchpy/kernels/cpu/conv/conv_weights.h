/* What the direct kernels for the gradient of the weights share. */
#pragma once

#include "conv_shape.h"

/* Copies one panel of a box's diff_dst, and adds its column sums to `bias` unless that is NULL. */
void pack_diff_dst(const ConvWeights *conv, const Box *box, Channels channels, float *packed,
                   float *bias);
