/* The vector type, of LANES floats, and its basic operations. The build defines LANES and
 * REGISTERS, the number of vector registers.
 *
 * Every operation has a portable form, so any width builds for any CPU. Intrinsics are used only
 * where compilers make poor code from that form. */
#pragma once

#include <string.h>

#include "common.h"

#if LANES == 16 && defined(__AVX512F__)
#define USE_AVX512
#include <immintrin.h>
#elif LANES == 8 && defined(__AVX2__)
#define USE_AVX2
#include <immintrin.h>
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));
typedef double Doubles __attribute__((vector_size(4 * LANES), aligned(8), may_alias));
/* Use this only for loads and stores: accumulators of this type would not stay in registers. */
/* Pairs of narrow values go through this too, so it has no alignment at all. */
typedef float UnalignedVec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

INLINE Vec splat(float value) { return value - (Vec){0}; }
INLINE Ints splat_int(int32_t value) { return value + (Ints){0}; }
INLINE Vec load(const float *from) { return *(const UnalignedVec *)from; }
INLINE void store(float *to, Vec value) { *(UnalignedVec *)to = value; }

INLINE bool is_aligned(const float *pointer) { return (uintptr_t)pointer % sizeof(Vec) == 0; }

/* A non-temporal store, for outputs too large to stay in cache. A field named `streams` turns these
 * on. `to` must be aligned, and `end_streaming` must follow before another thread reads. */
INLINE void stream(float *to, Vec value) {
#if defined(USE_AVX512)
    _mm512_stream_ps(to, value);
#elif defined(USE_AVX2)
    _mm256_stream_ps(to, value);
#else
    store(to, value);
#endif
}

INLINE void end_streaming(void) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    _mm_sfence();
#endif
}

INLINE void add_to_doubles(double *sums, Vec terms) {
#if defined(USE_AVX512)
    ((Doubles *)sums)[0] += _mm512_cvtps_pd(_mm512_castps512_ps256(terms));
    ((Doubles *)sums)[1] += _mm512_cvtps_pd(_mm512_extractf32x8_ps(terms, 1));
#elif defined(USE_AVX2)
    ((Doubles *)sums)[0] += _mm256_cvtps_pd(_mm256_castps256_ps128(terms));
    ((Doubles *)sums)[1] += _mm256_cvtps_pd(_mm256_extractf128_ps(terms, 1));
#else
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        sums[lane] += terms[lane];
#endif
}

/* Pins a value in a register, so that the compiler does not reload it for each use. */
INLINE Vec in_register(Vec value) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* Returns sum + a * b. The assembly keeps the sum in its register and the instructions in source
 * order. Without it, GCC copies and spills sums when they take nearly all registers. */
INLINE Vec accumulate(Vec sum, Vec a, Vec b) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum += a * b;
#endif
    return sum;
}

INLINE Ints lane_numbers(void) {
#if LANES == 4
    return (Ints){0, 1, 2, 3};
#elif LANES == 8
    return (Ints){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (Ints){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#endif
}

/* Selects lanes by index: those of `a` from 0, those of `b` from LANES. It is fast if `lanes` is a
 * constant. */
INLINE Vec shuffle(Vec a, Vec b, Ints lanes) {
#if defined(__clang__)
    Vec picked;
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        picked[i] = lanes[i] < LANES ? a[lanes[i]] : b[lanes[i] - LANES];
    }
    return picked;
#else
    return __builtin_shuffle(a, b, lanes);
#endif
}

/* Selects lanes of one vector by indices that need not be constant. */
INLINE Vec permute(Vec value, Ints lanes) {
#if defined(USE_AVX512)
    return _mm512_permutexvar_ps((__m512i)lanes, value);
#elif defined(USE_AVX2)
    return _mm256_permutevar8x32_ps(value, (__m256i)lanes);
#else
    return shuffle(value, value, lanes);
#endif
}

INLINE Ints blend(Ints mask, Ints yes, Ints no) { return (mask & yes) | (~mask & no); }

/* Keeps the first `lanes`, and sets the rest to `other`. */
INLINE Vec first_lanes(Vec value, int lanes, float other) {
    if (__builtin_constant_p(lanes) && lanes == LANES)
        return value;
    return (Vec)blend(lane_numbers() < lanes, (Ints)value, (Ints)splat(other));
}

/* Loads the first `count` lanes and zeroes the rest. It touches no other memory. */
INLINE Vec load_partial(const float *from, int count) {
    if (__builtin_constant_p(count) && count == LANES)
        return load(from);
#if defined(USE_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(USE_AVX2)
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < count));
#else
    if (count == LANES)
        return load(from);
    float lanes[LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        memcpy(lanes + lane, from + lane, sizeof(float));
    return load(lanes);
#endif
}

/* Loads base[first + lane] where the mask is set. The rest get `other`, and touch no memory. */
INLINE Vec load_masked(const float *base, int64_t first, Ints mask, float other) {
#if defined(USE_AVX512)
    return _mm512_mask_loadu_ps(splat(other), _mm512_movepi32_mask((__m512i)mask), base + first);
#elif defined(USE_AVX2)
    return (Vec)((Ints)_mm256_maskload_ps(base + first, (__m256i)mask) |
                 (~mask & (Ints)splat(other)));
#else
    Vec values;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = mask[lane] ? base[first + lane] : other;
    return values;
#endif
}

INLINE void store_partial(float *to, Vec value, int count) {
#if defined(USE_AVX512)
    if (__builtin_constant_p(count) && count == LANES)
        store(to, value);
    else
        _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
#else
    if (count == LANES) {
        store(to, value);
        return;
    }
#if defined(USE_AVX2)
    /* Before Zen 4, AMD's masked store takes several times as long as these. */
    __m128 rest = _mm256_castps256_ps128(value);
    if (count < 0)
        return;
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(value, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), (__m128i)rest);
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(to + (count & 6), rest);
#else
    float lanes[LANES];
    store(lanes, value);
    for (int lane = 0; lane < count; lane++)
        memcpy(to + lane, lanes + lane, sizeof(float));
#endif
#endif
}

INLINE Ints load_bytes(const uint8_t *from) {
#if defined(USE_AVX512)
    return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif defined(USE_AVX2)
    return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
#else
    Bytes bytes;
    memcpy(&bytes, from, LANES);
    return __builtin_convertvector(bytes, Ints);
#endif
}

/* Each lane must be in 0..255. */
INLINE void store_bytes(uint8_t *to, Ints value) {
#if defined(USE_AVX2)
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(words, words));
#else
    Bytes bytes = __builtin_convertvector(value, Bytes);
    memcpy(to, &bytes, LANES);
#endif
}

/* a > b ? yes : no */
INLINE Ints where_greater(Vec a, Vec b, Ints yes, Ints no) {
#if defined(USE_AVX512)
    __mmask16 greater = _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
    return (Ints)_mm512_mask_blend_epi32(greater, (__m512i)no, (__m512i)yes);
#elif defined(USE_AVX2)
    return (Ints)_mm256_blendv_ps((Vec)no, (Vec)yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ));
#else
    return blend(a > b, yes, no);
#endif
}

/* a > b ? a : b, so b if either is NaN. */
INLINE Vec vec_max(Vec a, Vec b) {
#if defined(USE_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(USE_AVX2)
    return _mm256_max_ps(a, b);
#else
    return (Vec)blend(a > b, (Ints)a, (Ints)b);
#endif
}

/* a < b ? a : b, so b if either is NaN. */
INLINE Vec vec_min(Vec a, Vec b) {
#if defined(USE_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(USE_AVX2)
    return _mm256_min_ps(a, b);
#else
    return (Vec)blend(a < b, (Ints)a, (Ints)b);
#endif
}

/* These three propagate a NaN. */
INLINE Vec at_least(Vec value, float low) { return vec_max(splat(low), value); }
INLINE Vec at_most(Vec value, float high) { return vec_min(splat(high), value); }
INLINE Vec clamp(Vec value, float low, float high) { return at_most(at_least(value, low), high); }

/* a > b ? yes : no */
INLINE Vec if_greater(Vec a, Vec b, Vec yes, Vec no) {
    return (Vec)where_greater(a, b, (Ints)yes, (Ints)no);
}

/* a == b ? yes : no */
INLINE Vec if_equal(Vec a, Vec b, Vec yes, Vec no) {
#if defined(USE_AVX512)
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), no, yes);
#else
    return (Vec)blend(a == b, (Ints)yes, (Ints)no);
#endif
}

INLINE Vec absolute(Vec value) { return (Vec)((Ints)value & INT32_MAX); }
INLINE Vec with_sign(Vec magnitude, Vec sign) {
    return (Vec)((Ints)magnitude | ((Ints)sign & INT32_MIN));
}

/* These two give every lane the same result. */
INLINE Vec largest_lane(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = vec_max(value, shuffle(value, value, lane_numbers() ^ distance));
    return value;
}

INLINE Vec sum_of_lanes(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += shuffle(value, value, lane_numbers() ^ distance);
    return value;
}

INLINE Vec square_root(Vec value) {
#if defined(USE_AVX512)
    return _mm512_sqrt_ps(value);
#elif defined(USE_AVX2)
    return _mm256_sqrt_ps(value);
#else
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = __builtin_sqrtf(value[lane]);
    return value;
#endif
}

/* Approximates 1 / sqrt(value) to at least 11 bits. */
INLINE Vec rsqrt_estimate(Vec value) {
#if defined(USE_AVX512)
    return _mm512_rsqrt14_ps(value);
#elif defined(USE_AVX2)
    return _mm256_rsqrt_ps(value);
#else
    return 1 / square_root(value);
#endif
}

/* Returns a * b + c. With AVX2 or AVX-512, it is certain to be this product that is fused, and so
 * not rounded. */
INLINE Vec fmadd(Vec a, Vec b, Vec c) {
#if defined(USE_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(USE_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}

/* Returns value * 2^n, for integer n from -252 to 254. */
INLINE Vec times_pow2(Vec value, Vec n) {
#if defined(USE_AVX512)
    return _mm512_scalef_ps(value, n);
#else
    Bits twice = (Bits)(n + (0x1p23f + 254)) << 23, first = twice >> 24 << 23;
    return value * (Vec)first * (Vec)(twice - first);
#endif
}

/* The same, but faster, for n from -126 to 127. */
INLINE Vec times_normal_pow2(Vec value, Vec n) {
#if defined(USE_AVX512)
    return _mm512_scalef_ps(value, n);
#else
    return value * (Vec)((Bits)(n + (0x1p23f + 127)) << 23);
#endif
}

/* sum + (a == b ? term : 0) */
INLINE Vec add_where_equal(Vec sum, Vec term, Ints a, Ints b) {
#if defined(USE_AVX512)
    return _mm512_mask_add_ps(sum, _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b), sum, term);
#else
    return sum + (Vec)((a == b) & (Ints)term);
#endif
}

/* Returns a mask. Its set lanes are NaN as floats, so `any_nan` can test it. */
INLINE Ints either_is_nan(Vec a, Vec b) {
#if defined(USE_AVX512)
    return (Ints)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
#elif defined(USE_AVX2)
    return (Ints)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
#else
    return (a != a) | (b != b);
#endif
}

INLINE bool any_nan(Vec value) {
#if defined(USE_AVX512)
    return _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q);
#elif defined(USE_AVX2)
    return _mm256_movemask_ps(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
#else
    Ints is_nan = value != value;
    int32_t any = 0;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        any |= is_nan[lane];
    return any;
#endif
}
