/* The base of local response normalization, k + weight * (sum of squares), and its powers. */
#pragma once

#include "common/vector_math.h"

INLINE Vec base_of(Vec sum_of_squares, float weight, float k) {
    return clamp(k + weight * sum_of_squares, FLT_MIN, FLT_MAX);
}

typedef struct {
    Vec factor, inverse; /* base^-beta, and 1 / base */
} Powers;

/* For beta = 3/4. It estimates base^(-1/4), and corrects the powers of that estimate with the
 * series of (1 - residual)^(-3/4) and (1 - residual)^(-1). */
INLINE Powers powers_for_3_4(Vec base) {
    Vec half = rsqrt_estimate(base), quarter = half * rsqrt_estimate(half);
    Vec square = quarter * quarter, cube = square * quarter, residual = 1 - base * square * square;
    Vec fourth = square * square;
    return (Powers){cube + cube * residual * (0.75f + 0.65625f * residual),
                    fourth + fourth * (residual + residual * residual)};
}

/* As in C's pow, even a NaN to the power of 0 is 1. */
INLINE Powers any_powers(Vec base, Exponent exponent) {
    Vec of_nan = exponent.whole == 0 ? splat(1) : base;
    return (Powers){if_equal(base, base, positive_power(base, exponent), of_nan), 1 / base};
}
