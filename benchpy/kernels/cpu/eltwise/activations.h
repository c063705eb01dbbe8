/* The element-wise functions (NAME_value) and their derivatives (NAME_deriv), written to keep their
 * precision in the tails. NAME_dst_deriv takes the function's output instead of its input. */
#pragma once

#include "common/vector_math.h"

typedef struct {
    float alpha, beta;
    /* x is clamped to this before it is multiplied by alpha. It is FLT_MAX if alpha is 0, so that
     * an infinite x gives 0 and not NaN. Otherwise it is infinity. */
    float limit;
    Exponent exponent, lower_exponent; /* beta, and beta - 1 */
} Parameters;

INLINE Parameters parameters_of(float alpha, float beta) {
    return (Parameters){alpha, beta, alpha == 0 ? FLT_MAX : INFINITY, exponent_of(beta),
                        exponent_of(beta - 1.0)};
}

#define ZERO splat(0)
#define ONE splat(1)

INLINE Vec times_alpha(Vec x, Parameters p) { return p.alpha * clamp(x, -p.limit, p.limit); }

/* Returns factor * x, but 0 wherever the factor is 0, even if x is infinite. */
INLINE Vec times_or_zero(Vec factor, Vec x) { return if_equal(factor, ZERO, ZERO, factor * x); }

/* Returns `result`, or NaN where x is NaN. It is for results that are not computed from x. */
INLINE Vec propagate_nan(Vec x, Vec result) { return if_equal(x, x, result, x); }

INLINE Vec if_between(Vec x, float low, float high, Vec yes) {
    return propagate_nan(x, if_greater(x, splat(low), if_greater(splat(high), x, yes, ZERO), ZERO));
}

/* logistic(z), and its derivative. */
typedef struct {
    Vec value, derivative;
} Logistic;

INLINE Logistic logistic_at(Vec z) {
    Vec e = exp_neg_abs(z), upper = 1 / (1 + e), lower = e * upper;
    return (Logistic){if_greater(z, ZERO, upper, lower), upper * lower};
}

/* Twice the argument t of gelu's tanh, because (1 + tanh(t)) / 2 is logistic(2t). */
INLINE Vec gelu_argument(Vec x, float cubic) {
    return x * (1.59576912f + 1.59576912f * cubic * (x * x));
}

#define GELU_CUBIC 0.044715f

/* Not every function has parameters. */
#define FUNCTION(name) INLINE Vec name(Vec x, __attribute__((unused)) Parameters p)

FUNCTION(relu_value) { return if_greater(x, ZERO, x, p.alpha * at_least(x, -p.limit)); }
FUNCTION(relu_deriv) { return propagate_nan(x, if_greater(x, ZERO, ONE, splat(p.alpha))); }

FUNCTION(elu_value) { return if_greater(x, ZERO, x, p.alpha * exp_minus_one(clamp(x, -20, 0))); }
FUNCTION(elu_deriv) { return if_greater(x, ZERO, ONE, p.alpha * exp_neg_abs(x)); }
FUNCTION(elu_dst_deriv) { return if_greater(x, ZERO, ONE, x + p.alpha); }

FUNCTION(tanh_value) { return hyperbolic_tangent(x); }
FUNCTION(tanh_deriv) { return 4 * logistic_at(x + x).derivative; }
FUNCTION(tanh_dst_deriv) { return (1 - x) * (1 + x); }

FUNCTION(logistic_value) { return logistic(x); }
FUNCTION(logistic_deriv) { return logistic_at(x).derivative; }
FUNCTION(logistic_dst_deriv) { return x * (1 - x); }

FUNCTION(exp_value) { return exponential(x); }
FUNCTION(exp_dst_deriv) { return x; }

FUNCTION(sqrt_value) { return square_root(x); }
FUNCTION(sqrt_deriv) { return 0.5f / square_root(x); }
FUNCTION(sqrt_dst_deriv) { return 0.5f / x; }

FUNCTION(clip_value) { return clamp(x, p.alpha, p.beta); }
FUNCTION(clip_deriv) {
    return propagate_nan(
        x, if_greater(x, splat(p.beta), ZERO, if_greater(x, splat(p.alpha), ONE, ZERO)));
}
FUNCTION(clip_v2_deriv) { return if_between(x, p.alpha, p.beta, ONE); }

FUNCTION(abs_value) { return absolute(x); }
FUNCTION(abs_deriv) { return if_greater(absolute(x), ZERO, with_sign(ONE, x), x); }

FUNCTION(square_value) { return x * x; }
FUNCTION(square_deriv) { return x + x; }

FUNCTION(linear_value) { return times_alpha(x, p) + p.beta; }
FUNCTION(linear_deriv) { return propagate_nan(x, splat(p.alpha)); }

FUNCTION(log_value) { return logarithm(x); }
FUNCTION(log_deriv) { return 1 / x; }

FUNCTION(pow_value) {
    return p.alpha == 0 ? propagate_nan(x, ZERO) : p.alpha * power(x, p.exponent);
}
FUNCTION(pow_deriv) {
    float factor = p.alpha * p.beta;
    return factor == 0 ? propagate_nan(x, ZERO) : factor * power(x, p.lower_exponent);
}

FUNCTION(soft_relu_value) {
    Vec z = times_alpha(x, p);
    return if_greater(z, ZERO, x, ZERO) + log_one_plus(exp_neg_abs(z)) * (1 / p.alpha);
}
FUNCTION(soft_relu_deriv) { return logistic(times_alpha(x, p)); }

FUNCTION(swish_value) { return times_or_zero(logistic(times_alpha(x, p)), x); }
FUNCTION(swish_deriv) {
    Vec z = clamp(times_alpha(x, p), EXP_MIN_INPUT, -EXP_MIN_INPUT);
    Logistic gate = logistic_at(z);
    return gate.value + z * gate.derivative;
}

/* With e = exp(x) and n = e * (e + 2), tanh(ln(1 + e)) is n / (n + 2). */
FUNCTION(mish_value) {
    Vec e = exponential(at_most(x, 20)), n = e * (e + 2);
    return at_least(x, EXP_MIN_INPUT) * (n / (n + 2));
}
FUNCTION(mish_deriv) {
    x = clamp(x, EXP_MIN_INPUT, 20);
    Vec e = exponential(x), n = e * (e + 2), inverse = 1 / (n + 2);
    return (n + 4 * x * e * (e + 1) * inverse) * inverse;
}

FUNCTION(gelu_erf_value) {
    Vec magnitude = at_most(absolute(x), NORMAL_TAIL_END);
    return at_least(x, 0) - magnitude * fast_normal_tail(magnitude);
}
FUNCTION(gelu_erf_deriv) {
    Normal normal = normal_at(x);
    Vec at_negative = normal.tail - at_most(absolute(x), 15) * 0.39894228f * normal.gaussian;
    return if_greater(x, ZERO, 1 - at_negative, at_negative);
}

FUNCTION(gelu_tanh_value) { return at_least(x, -FLT_MAX) * logistic(gelu_argument(x, GELU_CUBIC)); }
FUNCTION(gelu_tanh_deriv) {
    x = clamp(x, -12, 12);
    Logistic gate = logistic_at(gelu_argument(x, GELU_CUBIC));
    return gate.value + gelu_argument(x, 3 * GELU_CUBIC) * gate.derivative;
}

FUNCTION(hardsigmoid_value) { return clamp(linear_value(x, p), 0, 1); }
FUNCTION(hardsigmoid_deriv) { return if_between(linear_value(x, p), 0, 1, splat(p.alpha)); }

FUNCTION(hardswish_value) { return times_or_zero(hardsigmoid_value(x, p), x); }
FUNCTION(hardswish_deriv) {
    Vec line = linear_value(x, p), inside = line + times_alpha(x, p);
    return propagate_nan(x, if_greater(ONE, line, if_greater(line, ZERO, inside, ZERO), ONE));
}

FUNCTION(round_value) { return round_nearest(x); }
