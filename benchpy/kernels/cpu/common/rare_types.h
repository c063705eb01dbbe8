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

/* The value of the integer of so many bits at this position in each lane's dword.
 *
 * It stays where it is, as part of the fraction of a power of two, which is then subtracted. That
 * takes as many instructions as shifts and a conversion do, but more of the CPU's units run them.
 */
INLINE Vec integer_in_dword(Bits codes, int bits, bool is_signed, int position) {
    int shift = bits * position % 16;
    uint32_t offset = is_signed ? 1u << (bits - 1) : 0, power = (uint32_t)(127 + 23 - shift) << 23;
    Bits field = (bits * position < 16 ? codes : codes >> 16) & ((1u << bits) - 1) << shift;
    return (Vec)(field ^ (power | offset << shift)) - (float)((1u << (23 - shift)) + offset);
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
    return integer_in_dword(codes, 4, type == TYPE_S4, position);
#endif
}

INLINE bool has_4_bits(Type type) { return type >= TYPE_F4_E2M1; }

INLINE int type_bits(Type type) { return has_4_bits(type) ? 4 : 8 * type_bytes(type); }

/* The value of a type of up to 8 bits, at this position in each lane's dword. */
INLINE Vec value_in_dword(Type type, Bits codes, int position) {
    if (has_4_bits(type))
        return nibble_value(type, codes, position);
    if (is_int8(type))
        return integer_in_dword(codes, 8, type == TYPE_S8, position);
    Bits code = codes >> 8 * position & 255;
    if (type == TYPE_E8M0) {
        Vec power = (Vec)blend(code == 0, (Ints)splat(0x1p-127f), (Ints)(code << 23));
        return if_equal(power, splat(INFINITY), splat(NAN), power);
    }
    if (type == TYPE_F8_E5M2) /* It is the upper byte of an f16. */
        return from_f16(narrowed(code << 8));
    Vec value = small_float(code, 4, 3);
    return if_greater(absolute(value), splat(448), splat(NAN), value);
}

/* `load_rare`, for a type that is a constant. */
INLINE Vec rare_value(Type type, const void *from) {
    return value_in_dword(type, (Bits)load_bytes(from), 0);
}
