/* Multiply-adds of 8-bit and 16-bit integers. Each 32-bit lane holds a dword of two words or four
 * bytes, and all their products are added to that lane's s32 sum. Dwords are typed as floats so
 * that they share the f32 kernels' code, but no floating-point operation touches them.
 *
 * The dot products are inline assembly, so the build needs no VNNI or dotprod compiler flag, and
 * still runs on CPUs that lack those instructions. */
#pragma once

#include "simd.h"

INLINE Vec splat_dword(const float *from) {
    int32_t dword;
    memcpy(&dword, from, sizeof dword);
    return (Vec)splat_int(dword);
}

/* Loads half a vector of unsigned bytes, and widens them to words. */
INLINE Vec load_widened(const float *from) {
#if defined(USE_AVX512)
    return (Vec)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif defined(USE_AVX2)
    return (Vec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
    uint8_t bytes __attribute__((vector_size(2 * LANES)));
    memcpy(&bytes, from, sizeof bytes);
    return (Vec) __builtin_convertvector(bytes, int16_t __attribute__((vector_size(4 * LANES))));
#endif
}

/* Loads a byte for each lane, to the position that `byte_place` names. The rest is zero, and with
 * `no_byte_place` all of it. */
#if defined(USE_AVX512) || defined(USE_AVX2)
INLINE Bits no_byte_place(void) { return 0x80808080 + (Bits){0}; }

INLINE Bits byte_place(int position) {
    return no_byte_place() ^ ((Bits)lane_numbers() | 0x80) << 8 * position;
}

INLINE Bits load_bytes_to(const uint8_t *from, Bits place) {
#if defined(USE_AVX512)
    __m512i copies = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)from));
    return (Bits)_mm512_shuffle_epi8(copies, (__m512i)place);
#else
    __m256i copies = _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)from));
    return (Bits)_mm256_shuffle_epi8(copies, (__m256i)place);
#endif
}
#else
INLINE Bits no_byte_place(void) { return (Bits){0}; }
INLINE Bits byte_place(int position) { return (1u << 8 * position) + (Bits){0}; }
INLINE Bits load_bytes_to(const uint8_t *from, Bits place) {
    return (Bits)load_bytes(from) * place;
}
#endif

INLINE Vec add_integers(Vec a, Vec b) { return (Vec)((Bits)a + (Bits)b); }

INLINE Vec add_word_products(Vec sum, Vec a, Vec b) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    Vec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(a), "v"(b));
    return sum;
#else
    Ints low = ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16);
    return (Vec)((Bits)sum + (Bits)low + (Bits)(((Ints)a >> 16) * ((Ints)b >> 16)));
#endif
}

#ifdef EMULATES_PRODUCTS
/* For tests, on a CPU without these instructions: the product of the bytes at one position. */
INLINE Ints byte_product(Vec a, Vec b, int position) {
    return (Ints)((Bits)a >> 8 * position & 255) * ((Ints)((Bits)b << (24 - 8 * position)) >> 24);
}
#endif

#if defined(USE_AVX2)
static const Ints WORDS_OF_ONE = {0x10001, 0x10001, 0x10001, 0x10001,
                                  0x10001, 0x10001, 0x10001, 0x10001};
#endif

/* The functions below may run only if `has_products` is true for their kind. */

/* a is u8 and b is s8. Each word gets the sum of two products, which saturates unless one factor is
 * small. */
INLINE Vec byte_pair_products(Vec a, Vec b) {
#if defined(EMULATES_PRODUCTS)
    Ints low = byte_product(a, b, 0) + byte_product(a, b, 1);
    Ints high = byte_product(a, b, 2) + byte_product(a, b, 3);
    a = (Vec)(((Bits)low & 0xFFFF) | (Bits)high << 16);
#elif defined(USE_AVX512)
    a = (Vec)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
#elif defined(USE_AVX2)
    a = (Vec)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#endif
    return a;
}

/* Adds those words to the s32 sums. */
INLINE Vec add_byte_pairs(Vec sum, Vec a, Vec b) {
#if defined(EMULATES_PRODUCTS)
    sum = add_word_products(sum, byte_pair_products(a, b), (Vec)splat_int(0x10001));
#elif defined(USE_AVX512) || defined(USE_AVX2)
    Vec products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
#if defined(USE_AVX512)
                     : "v"(a), "v"(b), "v"(splat_int(0x10001)));
#else /* AVX2 has no register left for the constant. */
                     : "v"(a), "v"(b), "m"(WORDS_OF_ONE));
#endif
#endif
    return sum;
}

#if defined(__aarch64__) && LANES == 4
#define DOTS_ARE_SIGNED true
#else
#define DOTS_ARE_SIGNED false
#endif

/* b is s8, and a is u8 unless DOTS_ARE_SIGNED. */
INLINE Vec add_byte_dots(Vec sum, Vec a, Vec b) {
#if defined(EMULATES_PRODUCTS)
    for (int position = 0; position < 4; position++)
        sum = add_integers(sum, (Vec)byte_product(a, b, position));
#elif defined(USE_AVX512)
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(USE_AVX2) && defined(ASSEMBLES_AVX_VNNI)
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__) && LANES == 4
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#endif
    return sum;
}

/* The dwords hold pairs of bf16, and the sums are f32. Denormals count as zero. */
INLINE Vec add_bf16_pairs(Vec sum, Vec a, Vec b) {
#if defined(EMULATES_PRODUCTS)
    sum += (Vec)((Bits)a & 0xFFFF0000) * (Vec)((Bits)b & 0xFFFF0000);
    sum += (Vec)((Bits)a << 16) * (Vec)((Bits)b << 16);
#elif defined(USE_AVX512) && defined(ASSEMBLES_BF16)
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}
