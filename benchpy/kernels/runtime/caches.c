/* For --cold-cache: takes memory out of every cache of every core. */
#include <stdint.h>

#include "api.h"

#define CACHE_LINE_BYTES 64

void evict(const void *start, int64_t bytes) {
    const uintptr_t line = CACHE_LINE_BYTES, stop = (uintptr_t)start + bytes;
    for (uintptr_t at = (uintptr_t)start / line * line; at < stop; at += line) {
#if defined(__x86_64__)
        __builtin_ia32_clflush((const void *)at);
#elif defined(__aarch64__)
        __asm__ volatile("dc civac, %0" : : "r"(at) : "memory");
#endif
    }
#if defined(__x86_64__)
    __builtin_ia32_mfence();
#elif defined(__aarch64__)
    __asm__ volatile("dsb ish" : : : "memory");
#endif
}
