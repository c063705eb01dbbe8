/* Loads a vector of floats from memory of any data type, and stores it back. Stores round to
 * nearest, ties to even. Integer stores saturate, and turn NaN into the type's lowest value. */
#pragma once

#include "api.h"
#include "halves.h"

/* The common types, for which kernels have loops of their own. The others are called rare. */
#define EACH_TYPE(X)                                                                               \
    X(TYPE_F32) X(TYPE_BF16) X(TYPE_F16) X(TYPE_S32) X(TYPE_S16) X(TYPE_S8) X(TYPE_U8)

INLINE bool is_rare(Type type) { return type > TYPE_U8; }
INLINE bool is_half(Type type) { return type == TYPE_BF16 || type == TYPE_F16; }
INLINE bool is_int8(Type type) { return type == TYPE_S8 || type == TYPE_U8; }

INLINE int type_bytes(Type type) {
    return type == TYPE_F32 || type == TYPE_S32 ? 4 : type >= TYPE_S8 ? 1 : 2;
}

/* These are in rare_types.c, so that they add little code where the type is not a constant. */
Vec load_rare(Type type, const void *from);
void store_rare(Type type, void *to, Vec value);

/* These three move `count` bytes, from 1 to the size of a vector, and touch no other memory. The
 * load zeroes the rest. */
INLINE Vec load_partial_bytes(const void *from, int count) {
    if (__builtin_constant_p(count) && count == sizeof(Vec))
        return load(from);
#if defined(USE_AVX512)
    return (Vec)_mm512_maskz_loadu_epi8(~0ull >> (64 - count), from);
#else
    if (count % 4 == 0)
        return load_partial(from, count / 4);
    Vec staged = splat(0);
    memcpy(&staged, from, (size_t)count);
    return staged;
#endif
}

INLINE void store_partial_bytes(void *to, Vec bytes, int count) {
#if defined(USE_AVX512)
    if (!__builtin_constant_p(count) || count < (int)sizeof(Vec)) {
        _mm512_mask_storeu_epi8(to, ~0ull >> (64 - count), (__m512i)bytes);
        return;
    }
#endif
    memcpy(to, &bytes, (size_t)count);
}

INLINE void copy_bytes(void *to, const void *from, int count) {
#if defined(USE_AVX512)
    store_partial_bytes(to, load_partial_bytes(from, count), count);
#else
    memcpy(to, from, (size_t)count);
#endif
}

/* These two are in tensors.c. They move the first `count` bytes, from 0 to the size of Halves, for
 * a CPU without masks for bytes. */
Halves load_first_bytes(const void *from, int count);
void store_first_bytes(void *to, Halves bytes, int count);

/* Loads the first `lanes` 16-bit values, at least one, and zeroes the rest. It touches no other
 * memory. */
INLINE Halves load_halves(const void *from, int lanes) {
    Halves halves;
#if defined(USE_AVX512)
    if (!__builtin_constant_p(lanes) || lanes < LANES)
        return (Halves)_mm256_maskz_loadu_epi16((__mmask16)((1u << lanes) - 1), from);
#elif defined(USE_AVX2)
    if (lanes < LANES) { /* Masks select dwords, so an odd last value is loaded by itself. */
        Halves numbers = {0, 1, 2, 3, 4, 5, 6, 7}, is_last = numbers == (uint16_t)(lanes - 1);
        Halves in_pairs = (numbers | 1) < (uint16_t)lanes;
        return (Halves)_mm_maskload_epi32(from, (__m128i)in_pairs) |
               (is_last & ((const uint16_t *)from)[lanes - 1]);
    }
#else
    if (lanes < LANES)
        return load_first_bytes(from, 2 * lanes);
#endif
    memcpy(&halves, from, sizeof halves);
    return halves;
}

INLINE void store_halves(void *to, Halves halves, int lanes) {
#if defined(USE_AVX512)
    if (!__builtin_constant_p(lanes) || lanes < LANES)
        _mm256_mask_storeu_epi16(to, (__mmask16)((1u << lanes) - 1), (__m256i)halves);
#elif defined(USE_AVX2)
    if (lanes < LANES) { /* Two stores that may overlap. A masked one is slow on AMD's CPUs. */
        int piece = lanes >= 4 ? 4 : 2;
        Halves bytes = (Halves){0, 1, 2, 3, 4, 5, 6, 7} + (uint16_t)(lanes - piece);
        __m128i last = _mm_shuffle_epi8((__m128i)halves, (__m128i)(bytes * 0x0202 + 0x0100));
        if (lanes >= 4)
            memcpy(to, &halves, 8), memcpy((uint16_t *)to + lanes - 4, &last, 8);
        else if (lanes >= 2)
            memcpy(to, &halves, 4), memcpy((uint16_t *)to + lanes - 2, &last, 4);
        else
            memcpy(to, &halves, 2);
    }
#else
    if (lanes < LANES)
        store_first_bytes(to, halves, 2 * lanes);
#endif
    else
        memcpy(to, &halves, sizeof halves);
}

INLINE Ints load_signed_bytes(const void *from) {
#if defined(USE_AVX512)
    return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#elif defined(USE_AVX2)
    return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#else
    return (Ints)((Bits)load_bytes(from) << 24) >> 24;
#endif
}

INLINE Ints nearest_integer(Vec value) {
#if defined(USE_AVX512)
    return (Ints)_mm512_cvtps_epi32(value);
#elif defined(USE_AVX2)
    return (Ints)_mm256_cvtps_epi32(value);
#else
    return __builtin_convertvector(round_nearest(value), Ints);
#endif
}

INLINE Ints to_integer(Vec value, float low, float high) {
    return nearest_integer(at_most(vec_max(value, splat(low)), high));
}

INLINE Vec load_whole_as(Type type, const void *from) {
    switch (type) {
    case TYPE_F32:
        return load(from);
    case TYPE_BF16:
        return from_bf16(load_halves(from, LANES));
    case TYPE_F16:
        return from_f16(load_halves(from, LANES));
    case TYPE_S32:
        return __builtin_convertvector((Ints)load(from), Vec);
    case TYPE_S16:
        return __builtin_convertvector((Ints)from_bf16(load_halves(from, LANES)) >> 16, Vec);
    case TYPE_S8:
        return __builtin_convertvector(load_signed_bytes(from), Vec);
    case TYPE_U8:
        return __builtin_convertvector(load_bytes(from), Vec);
    default:
        return load_rare(type, from);
    }
}

INLINE void store_whole_as(Type type, void *to, Vec value) {
    switch (type) {
    case TYPE_F32:
        store(to, value);
        break;
    case TYPE_BF16:
        store_halves(to, to_bf16(value), LANES);
        break;
    case TYPE_F16:
        store_halves(to, to_f16(value), LANES);
        break;
    case TYPE_S32: /* The upper end is the largest float below 2^31. */
        store(to, (Vec)to_integer(value, -0x1p31f, 2147483520.0f));
        break;
    case TYPE_S16:
        store_halves(to, narrowed((Bits)to_integer(value, INT16_MIN, INT16_MAX) & 0xFFFF), LANES);
        break;
    case TYPE_S8:
        store_bytes(to, to_integer(value, INT8_MIN, INT8_MAX) & 0xFF);
        break;
    case TYPE_U8:
        store_bytes(to, to_integer(value, 0, UINT8_MAX));
        break;
    default:
        store_rare(type, to, value);
    }
}

/* Stores the first `lanes` of a vector of s32 as s8 or u8, with saturation. */
INLINE void store_saturated_lanes(Type type, void *to, Ints value, int lanes) {
#if defined(USE_AVX512)
    __m128i bytes =
        type == TYPE_S8
            ? _mm512_cvtsepi32_epi8((__m512i)value)
            : _mm512_cvtusepi32_epi8(_mm512_max_epi32((__m512i)value, _mm512_setzero_si512()));
    _mm_mask_storeu_epi8(to, (__mmask16)((1u << lanes) - 1), bytes);
#else
    uint8_t bytes[LANES];
    store_whole_as(type, bytes, __builtin_convertvector(value, Vec));
    if (lanes == LANES)
        memcpy(to, bytes, LANES);
    else
        memcpy(to, bytes, (size_t)lanes);
#endif
}

/* The same for two whole vectors. */
INLINE void store_saturated(Type type, void *to, Ints first, Ints second) {
#if defined(USE_AVX512)
    __m512i words = _mm512_packs_epi32((__m512i)first, (__m512i)second);
    __m512i bytes =
        type == TYPE_S8 ? _mm512_packs_epi16(words, words) : _mm512_packus_epi16(words, words);
    Vec in_order = permute((Vec)bytes, lane_numbers() % 4 * 4 + lane_numbers() / 4);
    _mm256_storeu_si256(to, _mm512_castsi512_si256((__m512i)in_order));
#elif defined(USE_AVX2)
    __m256i words = _mm256_packs_epi32((__m256i)first, (__m256i)second);
    __m256i bytes =
        type == TYPE_S8 ? _mm256_packs_epi16(words, words) : _mm256_packus_epi16(words, words);
    Vec in_order = permute((Vec)bytes, lane_numbers() % 2 * 4 + lane_numbers() / 2);
    _mm_storeu_si128(to, _mm256_castsi256_si128((__m256i)in_order));
#else
    store_whole_as(type, to, __builtin_convertvector(first, Vec));
    store_whole_as(type, (char *)to + LANES, __builtin_convertvector(second, Vec));
#endif
}

INLINE void store_two_as(Type type, void *to, Vec first, Vec second) {
    if (type == TYPE_BF16) {
        store(to, (Vec)two_to_bf16(first, second));
        return;
    }
#if defined(USE_AVX512) || defined(USE_AVX2)
    /* The conversion turns an overflow into INT32_MIN, so large values are clamped first. */
    if (is_int8(type)) {
        store_saturated(type, to, nearest_integer(at_most(first, 256)),
                        nearest_integer(at_most(second, 256)));
        return;
    }
#endif
    store_whole_as(type, to, first);
    store_whole_as(type, (char *)to + LANES * type_bytes(type), second);
}

/* Rounds toward minus infinity to the precision of `type`, so that the store that follows has
 * nothing to round. */
INLINE Vec rounded_down(Type type, Vec value) {
    if (type == TYPE_F32)
        return value;
    if (type == TYPE_BF16) {
        Bits bits = (Bits)value + ((Bits)((Ints)value >> 31) & 0xFFFF);
        return if_equal(value, value, (Vec)(bits & 0xFFFF0000u), value);
    }
    Vec step = splat(1);
    if (type == TYPE_F16) {
        value = if_greater(splat(INFINITY), value, at_most(value, 65504), value);
        step = clamp((Vec)((Bits)value & 0x7F800000), 0x1p-14f, 0x1p16f) * 0x1p-10f;
    }
    Vec near = round_nearest(value / step) * step;
    return if_greater(near, value, near - step, near);
}

/* These two move elements of `size` bytes unchanged, each in the low bits of a lane. */
INLINE Bits load_bits(const void *from, int size, int lanes) {
    if (size == 4)
        return (Bits)load_partial(from, lanes);
    if (size == 2)
        return widened(load_halves(from, lanes));
#if defined(USE_AVX512)
    return (Bits)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << lanes) - 1), from));
#else
    if (lanes == LANES)
        return (Bits)load_bytes(from);
    Halves bytes = load_first_bytes(from, lanes);
    return (Bits)load_bytes((const uint8_t *)&bytes);
#endif
}

INLINE void store_bits(void *to, Bits value, int size, int lanes) {
    if (size == 4) {
        store_partial(to, (Vec)value, lanes);
    } else if (size == 2) {
        store_halves(to, narrowed(value), lanes);
    } else {
#if defined(USE_AVX512)
        _mm_mask_storeu_epi8(to, (__mmask16)((1u << lanes) - 1),
                             _mm512_cvtepi32_epi8((__m512i)value));
#else
        Halves bytes = {0};
        store_bytes(lanes == LANES ? to : &bytes, (Ints)value);
        if (lanes < LANES)
            store_first_bytes(to, bytes, lanes);
#endif
    }
}

/* Loads the first `lanes` elements, and touches no other memory. */
INLINE Vec load_as(Type type, const void *from, int lanes) {
    if (is_half(type)) {
        Halves halves = load_halves(from, lanes);
        return type == TYPE_BF16 ? from_bf16(halves) : from_f16(halves);
    }
    if (lanes == LANES)
        return load_whole_as(type, from);
    if (type_bytes(type) == 4) {
        Vec values = load_partial(from, lanes);
        return load_whole_as(type, &values);
    }
#if defined(USE_AVX512)
    Halves bytes = (Halves)_mm256_maskz_loadu_epi8((1u << lanes * type_bytes(type)) - 1, from);
#else
    Halves bytes = load_first_bytes(from, lanes * type_bytes(type));
#endif
    return load_whole_as(type, &bytes);
}

INLINE void store_as(Type type, void *to, Vec value, int lanes) {
    if (is_half(type)) {
        store_halves(to, type == TYPE_BF16 ? to_bf16(value) : to_f16(value), lanes);
    } else if (lanes == LANES) {
        store_whole_as(type, to, value);
    } else if (type == TYPE_F32 || is_int8(type)) {
        Bits bits = type == TYPE_F32  ? (Bits)value
                    : type == TYPE_U8 ? (Bits)to_integer(value, 0, UINT8_MAX)
                                      : (Bits)to_integer(value, INT8_MIN, INT8_MAX) & 0xFF;
        store_bits(to, bits, type_bytes(type), lanes);
    } else {
        Vec staged = splat(0);
        store_whole_as(type, &staged, value);
        store_partial_bytes(to, staged, lanes * type_bytes(type));
    }
}
