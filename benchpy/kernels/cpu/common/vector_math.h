/* Elementary functions of a vector. Each propagates NaN, and returns its limit at an infinity.
 *
 * The polynomials are minimax fits of the relative error, with coefficients rounded to f32. The
 * number in a comment beside each is its error before rounding, in units of 2^-24. */
#pragma once

#include <float.h>
#include <math.h>

#include "simd.h"

/* These functions are long chains of dependent steps. Working on this many vectors at a time lets
 * the compiler interleave them, which hides the latency better than the CPU does by itself. */
#define CHAINS (REGISTERS / 8)

#define LOG2_E 1.44269504f
/* ln(2) in two parts. The high part has so few bits that its product with an exponent is exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
/* Adding and then subtracting this rounds a float to the nearest integer. */
#define ROUNDER 0x1.8p23f

#define POLYNOMIAL(x, coefficients) horner(x, coefficients, sizeof coefficients / sizeof(float))

INLINE Vec horner(Vec x, const float *highest_first, int count) {
    Vec sum = splat(highest_first[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = sum * x + highest_first[i];
    return sum;
}

/* A number split as n * ln(2) + r, with integer n and |r| at most ln(2) / 2. */
typedef struct {
    Vec n, r;
} Reduced;

/* Splits a * b without rounding the product, because exp would magnify that error. */
INLINE Reduced reduced_product(Vec a, Vec b) {
    Vec n = (a * (b * LOG2_E) + ROUNDER) - ROUNDER;
    return (Reduced){n, fmadd(a, b, n * -LN2_HIGH) - n * LN2_LOW};
}

INLINE Reduced reduced(Vec x) {
    Vec n = (x * LOG2_E + ROUNDER) - ROUNDER;
    return (Reduced){n, x - n * LN2_HIGH - n * LN2_LOW};
}

INLINE Vec exp_of_remainder(Vec r) {
    static const float fit[] = {0.0083126761f, 0.0418906175f, 0.166671142f, 0.499992281f, 1, 1};
    return POLYNOMIAL(r, fit); /* 1.8 */
}

INLINE Vec exp_reduced(Reduced x) { return times_pow2(exp_of_remainder(x.r), x.n); }

/* Beyond these, exp is zero or infinite in f32. */
#define EXP_MIN_INPUT -104.0f
#define EXP_MAX_INPUT 89.0f

INLINE Vec exponential(Vec x) {
    return exp_reduced(reduced(clamp(x, EXP_MIN_INPUT, EXP_MAX_INPUT)));
}

/* exp(-|x|) */
INLINE Vec exp_neg_abs(Vec x) {
    return exp_reduced(reduced(at_least(with_sign(x, splat(-1)), EXP_MIN_INPUT)));
}

/* exp(x) - 1, for |x| up to 80. */
INLINE Vec exp_minus_one(Vec x) {
    static const float fit[] = {0.00138707063f, 0.00836627278f, 0.0416674353f, 0.166665465f,
                                0.49999997f}; /* 0.3 */
    Reduced split = reduced(x);
    Vec power = times_pow2(splat(1), split.n), r = split.r;
    return power * (r + r * r * POLYNOMIAL(r, fit)) + (power - 1);
}

INLINE Vec hyperbolic_tangent(Vec x) {
    Vec e = exp_minus_one(clamp(x + x, -20, 20));
    return e / (e + 2);
}

INLINE Vec logistic(Vec x) { return 1 / (1 + exponential(-x)); }

/* ln(1 + x), for x from 0 to 1. */
INLINE Vec log_one_plus(Vec x) {
    static const float fit[] = {0.00536542246f, -0.0300683007f, 0.0792088285f, -0.137541875f,
                                0.191538483f,   -0.248572171f,  0.3332133f,    -0.499996483f};
    return x + x * x * POLYNOMIAL(x, fit); /* 0.6 */
}

/* The logarithm of a positive finite number. */
INLINE Reduced log_reduced(Vec x) {
    static const float fit[] = {0.0873943046f, -0.143093601f, 0.149169251f, -0.165701091f,
                                0.199621513f,  -0.250017822f, 0.333339483f, -0.499999911f};
    Vec normal = if_greater(splat(FLT_MIN), x, x * 0x1p24f, x);
    Ints exponent = (Ints)((Bits)normal - (Bits)splat(0.70710678f)) >> 23;
    Vec f = (Vec)((Bits)normal - ((Bits)exponent << 23)) - 1;
    Vec n = __builtin_convertvector(exponent, Vec);
    return (Reduced){if_greater(splat(FLT_MIN), x, n - 24, n),
                     f + f * f * POLYNOMIAL(f, fit)}; /* 0.5 */
}

INLINE Vec logarithm(Vec x) {
    Reduced split = log_reduced(x);
    Vec finite_result = split.n * LN2_HIGH + (split.n * LN2_LOW + split.r);
    finite_result = if_greater(splat(INFINITY), x, finite_result, x);
    return if_greater(x, splat(0), finite_result,
                      if_equal(x, splat(0), splat(-INFINITY), splat(NAN)));
}

/* The exponent of a power. `whole` is its value, which is split as high + low so that `high` times
 * a float's binary exponent is exact. */
typedef struct {
    float whole, high, low;
    bool is_integer, is_odd;
} Exponent;

INLINE Exponent exponent_of(double value) {
    Vec high = (Vec)((Bits)splat((float)value) & 0xFFFFF000u);
    bool is_small = value > -0x1p53 && value < 0x1p53;
    bool is_integer = !is_small || value == (double)(int64_t)value;
    return (Exponent){(float)value, high[0], (float)(value - high[0]), is_integer,
                      is_small && is_integer && (int64_t)value % 2};
}

/* x^y, for positive finite x. */
INLINE Vec positive_power(Vec x, Exponent y) {
    Reduced log = log_reduced(x);
    Vec exponent2 = log.n * y.high, rest = log.r * y.whole + log.n * (y.low / LOG2_E);
    Vec n = (clamp(rest * LOG2_E + exponent2, -250, 250) + ROUNDER) - ROUNDER;
    return exp_reduced((Reduced){n, clamp((exponent2 - n) * (1 / LOG2_E) + rest, -1, 1)});
}

/* Like C's pow, except that NaN^0 is NaN. */
INLINE Vec power(Vec x, Exponent y) {
    if (y.whole == 0)
        return if_equal(x, x, splat(1), x);
    if (y.whole == 1 || y.whole == 2 || y.whole == -1)
        return y.whole == 1 ? x : y.whole == 2 ? x * x : 1 / x;
    Vec magnitude = absolute(x), infinity = splat(INFINITY), zero = splat(0);
    Vec finite_result = y.whole == 0.5f ? square_root(magnitude) : positive_power(magnitude, y);
    if (!y.is_integer)
        finite_result = if_greater(zero, x, splat(NAN), finite_result);
    Vec result =
        if_greater(infinity, magnitude, finite_result, y.whole > 0 ? magnitude : 1 / magnitude);
    result = if_equal(magnitude, zero, y.whole > 0 ? zero : infinity, result);
    return y.is_odd ? with_sign(result, x) : result;
}

/* For the standard normal distribution: the tail probability P(X < -|x|), and exp(-x^2 / 2). */
typedef struct {
    Vec tail, gaussian;
} Normal;

INLINE Normal normal_at(Vec x) {
    static const float fit[] = {0.0354239643f, -0.156159341f, 0.204558209f, -0.05203522f,
                                0.127692357f,  0.100175783f,  0.120712161f, 0.119632006f};
    Vec magnitude = at_most(absolute(x), 14.5f), t = 1 / (1 + 0.3f * magnitude);
    Vec gaussian = exp_reduced(reduced_product(magnitude, -0.5f * magnitude));
    return (Normal){gaussian * (t * POLYNOMIAL(t, fit)), gaussian}; /* 2.8 */
}

/* The same tail probability, for x from 0 to NORMAL_TAIL_END, where it is zero in f32. It needs no
 * division, but beyond x = 5 its error (0.7) is relative to 10^-6, not to the tail itself. */
#define NORMAL_TAIL_END 13.0f
INLINE Vec fast_normal_tail(Vec x) {
    static const float log2_fit[] = {-7.85795635e-07f, 1.47570408e-05f, -7.16966824e-05f,
                                     -0.000401239551f, 0.00738575868f,  -0.0526997037f,
                                     -0.45914799f,     -1.15111172f,    -0.999999881f};
    Vec exponent2 = POLYNOMIAL(x, log2_fit), n = (exponent2 + ROUNDER) - ROUNDER;
    return exp_reduced((Reduced){n, (exponent2 - n) * (1 / LOG2_E)});
}

/* Rounds to the nearest integer, ties to even. */
INLINE Vec round_nearest(Vec x) {
#if defined(USE_AVX512)
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(USE_AVX2)
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    Vec magnitude = absolute(x);
    return if_greater(splat(0x1p23f), magnitude, with_sign((magnitude + 0x1p23f) - 0x1p23f, x), x);
#endif
}
