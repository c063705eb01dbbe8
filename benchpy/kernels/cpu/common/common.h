/* Small helpers that every kernel file uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef QUICK_BUILD
/* For tests: without forced inlining, all variants of a kernel share one slow copy of the code,
 * which compiles many times faster. */
#define INLINE static inline
#define UNROLLED
#else
/* Forces inlining, so that constant arguments specialize the function. Most kernels are written
 * once, as an inline function with a `Variant` argument of compile-time constants. Macros then
 * define one instance of it for each variant. */
#define INLINE static inline __attribute__((always_inline))
/* Unrolls a short loop with a constant bound, so that the arrays it indexes stay in registers. */
#define UNROLLED _Pragma("GCC unroll 32")
#endif

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Splits `count` items into `parts` near-equal parts, and returns the first item of `part`. */
INLINE int64_t part_start(int64_t count, int64_t parts, int64_t part) {
    return count / parts * part + min(part, count % parts);
}

/* Splits `count` items into chunks of `size`, and returns the length of chunk `index`. */
INLINE int64_t chunk_length(int64_t count, int64_t size, int64_t index) {
    return min(size, count - index * size);
}

/* Hides a pointer's value from the optimizer. Otherwise it would keep a separate pointer for each
 * row of an unrolled loop, and run out of registers. */
INLINE float *opaque(const float *pointer) {
    __asm__("" : "+r"(pointer));
    return (float *)pointer;
}

INLINE int64_t opaque_index(int64_t index) {
    __asm__("" : "+r"(index));
    return index;
}

#define CACHE_LINE_FLOATS 16
#define CACHE_LINE_BYTES 64

/* Prefetches `base + ahead`. That address may be outside any buffer, where pointer arithmetic is
 * undefined, so it is computed as an integer. */
INLINE void prefetch_bytes(const void *base, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)ahead));
}

INLINE void prefetch(const float *base, int64_t ahead) {
    prefetch_bytes(base, (int64_t)((uintptr_t)ahead * sizeof(float)));
}

/* These two prefetch into L2, but not into L1. */
INLINE void prefetch_bytes_l2(const void *base, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)ahead), 0, 2);
}

INLINE void prefetch_l2(const float *base, int64_t ahead) {
    prefetch_bytes_l2(base, (int64_t)((uintptr_t)ahead * sizeof(float)));
}

INLINE void prefetch_range(const float *base, int64_t ahead, int count) {
    UNROLLED
    for (int i = 0; i < count; i += CACHE_LINE_FLOATS)
        prefetch(base, ahead + i);
}
