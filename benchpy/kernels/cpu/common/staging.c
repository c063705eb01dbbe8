/* The conversions of staging.h, with a loop for each common type. */
#include "staging.h"

bool has_bf16_instructions;

#if defined(USE_AVX512) && defined(ASSEMBLES_BF16)
#include <cpuid.h>

__attribute__((constructor)) static void probe_bf16(void) {
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    has_bf16_instructions = features >> 5 & 1;
}
#endif

INLINE void widen(Type type, const char *from, int64_t count, float *to) {
    FOR_EACH_VECTOR(count, {
        prefetch_bytes(from, (i + STREAM_AHEAD) * type_bytes(type));
        store_partial(to + i, load_as(type, from + i * type_bytes(type), lanes), lanes);
    });
}

INLINE void narrow(Type type, const float *from, int64_t count, char *to) {
    FOR_EACH_VECTOR(count, {
        prefetch_bytes(to, (i + STREAM_AHEAD) * type_bytes(type));
        store_as(type, to + i * type_bytes(type), load_partial(from + i, lanes), lanes);
    });
}

#define WIDEN(each)                                                                                \
    if (type == each)                                                                              \
        widen(each, from, count, to);
#define NARROW(each)                                                                               \
    if (type == each)                                                                              \
        narrow(each, from, count, to);

void convert_to_floats(Type type, const void *from, int64_t count, float *to) {
    EACH_TYPE(WIDEN)
    if (is_rare(type))
        widen(type, from, count, to);
}

void convert_from_floats(Type type, const float *from, int64_t count, void *to) {
    EACH_TYPE(NARROW)
    if (is_rare(type))
        narrow(type, from, count, to);
}
