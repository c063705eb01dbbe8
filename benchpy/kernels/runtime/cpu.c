/* Which instruction sets this CPU has. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "api.h"

int cpu_runs(const char *isa) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (!strcmp(isa, "avx2"))
        return avx2;
    if (!strcmp(isa, "avx512"))
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#elif defined(__aarch64__)
    if (!strcmp(isa, "neon"))
        return true;
#endif
    return !strcmp(isa, "generic");
}
