/* Loads a vector of floats from memory of any data type, and stores it back. Stores round to
 * nearest, ties to even. Integer stores saturate, and turn NaN into the type's lowest value. */
#pragma once

#include "api.h"
#include "vector_math.h"

typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

/* The common types, for which kernels have loops of their own. The others are called rare. */
#define EACH_TYPE(X)                                                                               \
    X(TYPE_F32) X(TYPE_BF16) X(TYPE_F16) X(TYPE_S32) X(TYPE_S16) X(TYPE_S8) X(TYPE_U8)

INLINE bool is_rare(Type type) { return type > TYPE_U8; }
INLINE bool is_int8(Type type) { return type == TYPE_S8 || type == TYPE_U8; }

INLINE int type_bytes(Type type) {
    return type == TYPE_F32 || type == TYPE_S32 ? 4 : type >= TYPE_S8 ? 1 : 2;
}

/* These are in rare_types.c, so that they add little code where the type is not a constant. */
Vec load_rare(Type type, const void *from);
void store_rare(Type type, void *to, Vec value);

INLINE Bits load_halves(const void *from) {
#if defined(USE_AVX512)
    return (Bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif defined(USE_AVX2)
    return (Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
    Halves halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, Bits);
#endif
}

/* Each lane must be in 0..65535. */
INLINE void store_halves(void *to, Bits value) {
#if defined(USE_AVX2)
    _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                          _mm256_extracti128_si256((__m256i)value, 1)));
#else
    Halves halves = __builtin_convertvector(value, Halves);
    memcpy(to, &halves, sizeof halves);
#endif
}

INLINE Vec load_f16(const void *from) {
#if defined(USE_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(USE_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#else
    /* Multiplying by 2^112 corrects the exponent's bias, and normalizes a denormal. */
    Bits half = load_halves(from);
    Vec magnitude = (Vec)((half & 0x7FFF) << 13) * 0x1p112f;
    magnitude = if_greater(magnitude, splat(65504), (Vec)((Bits)magnitude | 0x7F800000), magnitude);
    return with_sign(magnitude, (Vec)(half << 16));
#endif
}

INLINE void store_f16(void *to, Vec value) {
#if defined(USE_AVX512)
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(USE_AVX2)
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#else
    /* Adding 2^13 times the leading bit rounds off the 13 bits that f16 lacks. */
    Vec magnitude = at_most(absolute(value), 65536);
    Vec rounder = at_least((Vec)((Bits)magnitude & 0x7F800000), 0x1p-14f) * 0x1p13f;
    Bits half = (Bits)(((magnitude + rounder) - rounder) * 0x1p-112f) >> 13;
    half = (Bits)if_equal(value, value, (Vec)half, (Vec)splat_int(0x7E00));
    store_halves(to, half | ((Bits)value >> 31 << 15));
#endif
}

INLINE Bits to_bf16(Vec value) {
    Bits bits = (Bits)value, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (Bits)if_equal(value, value, (Vec)rounded, splat(NAN)) >> 16;
}

/* Whether this build and this CPU have the instructions of AVX512_BF16. */
extern bool has_bf16_instructions;

INLINE void store_bf16(void *to, Vec value) {
#if defined(USE_AVX512) && defined(ASSEMBLES_BF16)
    enum { DENORMAL = 0x20 }; /* The instruction would make it zero. */
    if (__builtin_expect(has_bf16_instructions && !_mm512_fpclass_ps_mask(value, DENORMAL), 1)) {
        __m256i halves;
        __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
        _mm256_storeu_si256(to, halves);
        return;
    }
#endif
    store_halves(to, to_bf16(value));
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
        return (Vec)(load_halves(from) << 16);
    case TYPE_F16:
        return load_f16(from);
    case TYPE_S32:
        return __builtin_convertvector((Ints)load(from), Vec);
    case TYPE_S16:
        return __builtin_convertvector((Ints)(load_halves(from) << 16) >> 16, Vec);
    case TYPE_S8:
        return __builtin_convertvector((Ints)((Bits)load_bytes(from) << 24) >> 24, Vec);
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
        store_bf16(to, value);
        break;
    case TYPE_F16:
        store_f16(to, value);
        break;
    case TYPE_S32: /* The upper end is the largest float below 2^31. */
        store(to, (Vec)to_integer(value, -0x1p31f, 2147483520.0f));
        break;
    case TYPE_S16:
        store_halves(to, (Bits)to_integer(value, INT16_MIN, INT16_MAX) & 0xFFFF);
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

/* Copies `count` bytes, which must be from 1 to the size of a vector. */
INLINE void copy_bytes(void *to, const void *from, int count) {
#if defined(USE_AVX512)
    __mmask64 mask = ~0ull >> (64 - count);
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
#else
    memcpy(to, from, (size_t)count);
#endif
}

/* These two move elements of `size` bytes unchanged, each in the low bits of a lane. */
INLINE Bits load_bits(const void *from, int size, int lanes) {
    if (size == 4)
        return (Bits)load_partial(from, lanes);
#if defined(USE_AVX512)
    __mmask16 mask = (__mmask16)((1u << lanes) - 1);
    return (Bits)(size == 1 ? _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(mask, from))
                            : _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from)));
#else
    Vec staged = splat(0);
    if (lanes < LANES) {
        copy_bytes(&staged, from, lanes * size);
        from = &staged;
    }
    return size == 1 ? (Bits)load_bytes(from) : load_halves(from);
#endif
}

INLINE void store_bits(void *to, Bits value, int size, int lanes) {
    if (size == 4) {
        store_partial(to, (Vec)value, lanes);
        return;
    }
#if defined(USE_AVX512)
    __mmask16 mask = (__mmask16)((1u << lanes) - 1);
    if (size == 1)
        _mm_mask_storeu_epi8(to, mask, _mm512_cvtepi32_epi8((__m512i)value));
    else
        _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16((__m512i)value));
#else
    Vec staged;
    if (size == 1)
        store_bytes(lanes == LANES ? to : &staged, (Ints)value);
    else
        store_halves(lanes == LANES ? to : &staged, value);
    if (lanes < LANES)
        copy_bytes(to, &staged, lanes * size);
#endif
}

/* Loads the first `lanes` elements, and touches no other memory. */
INLINE Vec load_as(Type type, const void *from, int lanes) {
    if (lanes == LANES)
        return load_whole_as(type, from);
#if defined(USE_AVX512)
    Vec staged = (Vec)_mm512_maskz_loadu_epi8(~0ull >> (64 - lanes * type_bytes(type)), from);
#else
    Vec staged = splat(0);
    copy_bytes(&staged, from, lanes * type_bytes(type));
#endif
    return load_whole_as(type, &staged);
}

INLINE void store_as(Type type, void *to, Vec value, int lanes) {
    if (lanes < LANES &&
        (type == TYPE_F32 || type == TYPE_BF16 || type == TYPE_U8 || type == TYPE_S8)) {
        Bits bits = type == TYPE_F32    ? (Bits)value
                    : type == TYPE_BF16 ? to_bf16(value)
                    : type == TYPE_U8   ? (Bits)to_integer(value, 0, UINT8_MAX)
                                        : (Bits)to_integer(value, INT8_MIN, INT8_MAX) & 0xFF;
        store_bits(to, bits, type_bytes(type), lanes);
        return;
    }
    Vec staged = splat(0);
    store_whole_as(type, lanes == LANES ? to : &staged, value);
    if (lanes < LANES)
        copy_bytes(to, &staged, lanes * type_bytes(type));
}
