/* The operations on two vectors that binary post-ops and the binary kernel share. */
#pragma once

#include "api.h"
#include "simd.h"

INLINE Vec mask_to_float(Ints mask) { return (Vec)(mask & (Ints)splat(1)); }

/* Unlike vec_max and vec_min, these propagate a NaN from either side. */
INLINE Vec larger_of(Vec a, Vec b) { return if_equal(b, b, vec_max(b, a), b); }
INLINE Vec smaller_of(Vec a, Vec b) { return if_equal(b, b, vec_min(b, a), b); }

/* `kind` is prelu, or one from add to ge. */
INLINE Vec apply_operator(PostOpKind kind, Vec value, Vec operand) {
    switch (kind) {
    case POST_OP_PRELU:
        return if_greater(value, splat(0), value, value * operand);
    case POST_OP_ADD:
        return value + operand;
    case POST_OP_SUB:
        return value - operand;
    case POST_OP_MUL:
        return value * operand;
    case POST_OP_DIV:
        return value / operand;
    case POST_OP_MIN:
        return smaller_of(value, operand);
    case POST_OP_MAX:
        return larger_of(value, operand);
    case POST_OP_EQ:
        return mask_to_float(value == operand);
    case POST_OP_NE:
        return mask_to_float(value != operand);
    case POST_OP_LT:
        return mask_to_float(value < operand);
    case POST_OP_LE:
        return mask_to_float(value <= operand);
    case POST_OP_GT:
        return mask_to_float(value > operand);
    default:
        return mask_to_float(value >= operand);
    }
}
