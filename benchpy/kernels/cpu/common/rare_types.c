/* Loads and stores of the rare types. A store rounds once, to nearest with ties to even, except
 * that e8m0 keeps only the exponent. */
#include "rare_types.h"

Vec load_rare(Type type, const void *from) {
    switch (type) {
    case TYPE_F8_E5M2:
        return rare_value(TYPE_F8_E5M2, from);
    case TYPE_F8_E4M3:
        return rare_value(TYPE_F8_E4M3, from);
    case TYPE_E8M0:
        return rare_value(TYPE_E8M0, from);
    case TYPE_F4_E2M1:
        return rare_value(TYPE_F4_E2M1, from);
    case TYPE_S4:
        return rare_value(TYPE_S4, from);
    default:
        return rare_value(TYPE_U4, from);
    }
}

/* The inverse of `small_float`. Magnitudes from `limit` on get its code, and NaN gets `nan`. */
INLINE Ints small_float_code(Vec value, int exponent_bits, int fraction_bits, float limit,
                             int nan) {
    int bias = (1 << (exponent_bits - 1)) - 1;
    Vec magnitude = at_most(absolute(value), limit);
    /* The leading bit, or that of the smallest normal value. Adding 2^23 steps rounds to a step,
     * and leaves the number of steps in the low bits. */
    Vec leading = at_least((Vec)((Bits)magnitude & 0x7F800000), 1.0f / (float)(1 << (bias - 1)));
    Vec rounder = leading * (float)(1 << (23 - fraction_bits));
    Bits steps = (Bits)(magnitude + rounder) - (Bits)rounder;
    Bits code = steps + ((((Bits)leading >> 23) - (128u - (unsigned)bias)) << fraction_bits);
    code = (Bits)if_equal(value, value, (Vec)code, (Vec)splat_int(nan));
    return (Ints)(code | (Bits)value >> 31 << (exponent_bits + fraction_bits));
}

static Ints code_of(Type type, Vec value) {
    switch (type) {
    case TYPE_F8_E5M2: /* The code of 2^16 is that of infinity. */
        return small_float_code(value, 5, 2, 0x1p16f, 0x7E);
    case TYPE_F8_E4M3: /* The code of 480 is that of NaN. */
        return small_float_code(value, 4, 3, 480, 0x7F);
    case TYPE_E8M0:
        return (Ints)((Bits)value << 1 >> 24);
    case TYPE_F4_E2M1:
        return small_float_code(value, 2, 1, 6, 7);
    case TYPE_S4:
        return to_integer(value, -8, 7) & 15;
    default:
        return to_integer(value, 0, 15);
    }
}

void store_rare(Type type, void *to, Vec value) { store_bytes(to, code_of(type, value)); }
