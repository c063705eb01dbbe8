/* What every kernel file starts from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef QUICK_BUILD
/* For tests: instances share one slow copy of their code, which compiles many times faster. */
#define INLINE static inline
#define UNROLLED
#else
/* A function whose constant arguments must fold into its caller. */
#define INLINE static inline __attribute__((always_inline))
/* Before a short loop with a constant bound, so that its arrays live in registers. */
#define UNROLLED _Pragma("GCC unroll 32")
#endif

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Where the part-th of `parts` near-equal parts of `count` starts. */
INLINE int64_t part_start(int64_t count, int64_t parts, int64_t part) {
    return count / parts * part + min(part, count % parts);
}

/* The index-th of the runs of `size` that `count` is cut into. */
INLINE int64_t chunk_length(int64_t count, int64_t size, int64_t index) {
    return min(size, count - index * size);
}

/* Keeps the compiler from giving each row a pointer of its own, more than it has registers for. */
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

/* The address may lie outside any buffer, so it is not formed as a pointer. */
INLINE void prefetch_bytes(const void *base, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)ahead));
}

INLINE void prefetch(const float *base, int64_t ahead) {
    prefetch_bytes(base, (int64_t)((uintptr_t)ahead * sizeof(float)));
}

/* Only as far as L2. */
INLINE void prefetch_l2(const float *base, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)ahead * sizeof(float)), 0, 2);
}

INLINE void prefetch_range(const float *base, int64_t ahead, int count) {
    UNROLLED
    for (int i = 0; i < count; i += CACHE_LINE_FLOATS)
        prefetch(base, ahead + i);
}
