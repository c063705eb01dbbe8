/* The values of 8-bit floats and of 4-bit types, from their codes. */
#pragma once

#include "convert.h"

/* A float with a sign bit and so many bits of exponent and fraction, as if all codes were finite.
 * A subnormal is converted as an integer, because arithmetic on f32 denormals can be slow. */
INLINE Vec small_float(Bits code, int exponent_bits, int fraction_bits) {
    int bias = (1 << (exponent_bits - 1)) - 1, bits = exponent_bits + fraction_bits;
    Bits magnitude = code & ((1u << bits) - 1);
    Vec normal = (Vec)((magnitude << (23 - fraction_bits)) + ((127u - (unsigned)bias) << 23));
    Vec steps = __builtin_convertvector((Ints)magnitude, Vec);
    Vec subnormal = steps * (1.0f / (float)(1 << (bias + fraction_bits - 1)));
    return with_sign(if_greater(splat((float)(1 << fraction_bits)), steps, subnormal, normal),
                     (Vec)(code << (31 - bits)));
}

/* The value of the 4 bits from bit 4 * `position` of each lane on. */
INLINE Vec nibble_value(Type type, Bits codes, int position) {
#if defined(USE_AVX512)
    /* A permutation reads only the low 4 bits of each index, so it is a lookup in one step. */
    Vec floats = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    Ints integers = type == TYPE_S4 ? (lane_numbers() ^ 8) - 8 : lane_numbers();
    return permute(type == TYPE_F4_E2M1 ? floats : __builtin_convertvector(integers, Vec),
                   (Ints)(codes >> 4 * position));
#else
    if (type == TYPE_F4_E2M1)
        return small_float(codes >> 4 * position, 2, 1);
    Ints values = type == TYPE_S4 ? (Ints)(codes << (28 - 4 * position)) >> 28
                                  : (Ints)(codes >> 4 * position & 15);
    return __builtin_convertvector(values, Vec);
#endif
}

INLINE bool has_4_bits(Type type) { return type >= TYPE_F4_E2M1; }

/* `load_rare`, for a type that is a constant. */
INLINE Vec rare_value(Type type, const void *from) {
    Bits code = (Bits)load_bytes(from);
    if (has_4_bits(type))
        return nibble_value(type, code, 0);
    if (type == TYPE_E8M0) {
        Vec power = (Vec)blend(code == 0, (Ints)splat(0x1p-127f), (Ints)(code << 23));
        return if_equal(power, splat(INFINITY), splat(NAN), power);
    }
    if (type == TYPE_F8_E5M2) { /* It is the upper byte of an f16. */
        return from_f16(narrowed(code << 8));
    }
    Vec value = small_float(code, 4, 3);
    return if_greater(absolute(value), splat(448), splat(NAN), value);
}
