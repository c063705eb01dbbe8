/* Vectors of 16-bit floats, and their conversions to and from f32. A conversion rounds to nearest,
 * ties to even. Two vectors at a time take fewer instructions than each by itself. */
#pragma once

#include "vector_math.h"

/* As many 16-bit values as a Vec has lanes, and twice as many. */
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef uint16_t Words __attribute__((vector_size(4 * LANES)));

/* Whether this build and this CPU have the instructions of AVX512_BF16. */
extern bool has_bf16_instructions;

INLINE Bits widened(Halves halves) {
#if defined(USE_AVX512)
    return (Bits)_mm512_cvtepu16_epi32((__m256i)halves);
#elif defined(USE_AVX2)
    return (Bits)_mm256_cvtepu16_epi32((__m128i)halves);
#else
    return __builtin_convertvector(halves, Bits);
#endif
}

/* Each lane must be in 0..65535. */
INLINE Halves narrowed(Bits value) {
#if defined(USE_AVX2)
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
#else
    return __builtin_convertvector(value, Halves);
#endif
}

INLINE Words joined(Halves first, Halves second) {
#if defined(USE_AVX512)
    return (Words)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)first), (__m256i)second, 1);
#elif defined(USE_AVX2)
    return (Words)_mm256_set_m128i((__m128i)second, (__m128i)first);
#else
    Words both;
    memcpy(&both, &first, sizeof first);
    memcpy((char *)&both + sizeof first, &second, sizeof second);
    return both;
#endif
}

INLINE Vec from_f16(Halves halves) {
#if defined(USE_AVX512)
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(USE_AVX2)
    return _mm256_cvtph_ps((__m128i)halves);
#else
    /* Multiplying by 2^112 corrects the exponent's bias, and normalizes a denormal. */
    Bits half = widened(halves);
    Vec magnitude = (Vec)((half & 0x7FFF) << 13) * 0x1p112f;
    magnitude = if_greater(magnitude, splat(65504), (Vec)((Bits)magnitude | 0x7F800000), magnitude);
    return with_sign(magnitude, (Vec)(half << 16));
#endif
}

INLINE Halves to_f16(Vec value) {
#if defined(USE_AVX512)
    return (Halves)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(USE_AVX2)
    return (Halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
    /* Adding 2^13 times the leading bit rounds off the 13 bits that f16 lacks. */
    Vec magnitude = at_most(absolute(value), 65536);
    Vec rounder = at_least((Vec)((Bits)magnitude & 0x7F800000), 0x1p-14f) * 0x1p13f;
    Bits half = (Bits)(((magnitude + rounder) - rounder) * 0x1p-112f) >> 13;
    half = (Bits)if_equal(value, value, (Vec)half, (Vec)splat_int(0x7E00));
    return narrowed(half | ((Bits)value >> 31 << 15));
#endif
}

INLINE Vec from_bf16(Halves halves) {
#if defined(USE_AVX512)
    return (Vec)_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, (__m512i)(lane_numbers() << 16),
                                               _mm512_castsi256_si512((__m256i)halves));
#elif defined(USE_AVX2)
    /* From memory, the broadcast is part of the load, which leaves one instruction. */
    Ints bytes = lane_numbers() * 0x02020000 + 0x01008080;
    return (Vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)halves), (__m256i)bytes);
#else
    return (Vec)(widened(halves) << 16);
#endif
}

/* Rounding would carry some NaNs into the exponent or the sign. It leaves this one as it is. */
INLINE Vec with_plain_nans(Vec value) { return if_equal(value, value, value, splat(NAN)); }

#if defined(USE_AVX512) && defined(ASSEMBLES_BF16)
/* The CPU's own conversion would make a denormal zero. */
INLINE bool cpu_converts(Vec first, Vec second) {
    enum { DENORMAL = 0x20 };
    return __builtin_expect(has_bf16_instructions &&
                                _kortestz_mask16_u8(_mm512_fpclass_ps_mask(first, DENORMAL),
                                                    _mm512_fpclass_ps_mask(second, DENORMAL)),
                            1);
}
#endif

INLINE Halves to_bf16(Vec value) {
#if defined(USE_AVX512) && defined(ASSEMBLES_BF16)
    if (cpu_converts(value, value)) {
        Halves halves;
        __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value));
        return halves;
    }
#endif
    Bits bits = (Bits)with_plain_nans(value);
    return narrowed((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

INLINE Words two_to_bf16(Vec first, Vec second) {
#if defined(USE_AVX512)
#if defined(ASSEMBLES_BF16)
    if (cpu_converts(first, second)) {
        Words both;
        __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
        return both;
    }
#endif
    Bits a = (Bits)with_plain_nans(first), b = (Bits)with_plain_nans(second);
    Ints odd_words = lane_numbers() * 0x00040004 + 0x00030001;
    return (Words)_mm512_permutex2var_epi16((__m512i)(a + 0x7FFF + (a >> 16 & 1)),
                                            (__m512i)odd_words,
                                            (__m512i)(b + 0x7FFF + (b >> 16 & 1)));
#elif defined(USE_AVX2)
    /* The upper and the lower halves each get a vector, so that both are rounded at once. */
    if (__builtin_expect(_mm256_movemask_ps((Vec)either_is_nan(first, second)), 0))
        first = with_plain_nans(first), second = with_plain_nans(second);
    __m256i apart = _mm256_set_epi64x(0x0F0E0B0A07060302, 0x0D0C090805040100, 0x0F0E0B0A07060302,
                                      0x0D0C090805040100);
    __m256i a = _mm256_shuffle_epi8((__m256i)first, apart);
    __m256i b = _mm256_shuffle_epi8((__m256i)second, apart);
    Words upper = (Words)_mm256_unpackhi_epi64(a, b), lower = (Words)_mm256_unpacklo_epi64(a, b);
    Words carry =
        (Words)_mm256_avg_epu16((__m256i)(lower | (upper & 1)), _mm256_set1_epi16(0x7FFE));
    return (Words)_mm256_permute4x64_epi64((__m256i)(upper + (carry >> 15)), 0xD8);
#else
    return joined(to_bf16(first), to_bf16(second));
#endif
}
