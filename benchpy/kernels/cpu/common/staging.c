/* The conversions of staging.h, with a loop for each common type. */
#include "staging.h"

INLINE void widen(Type type, const char *from, int64_t count, float *to) {
    FOR_EACH_VECTOR(count, {
        prefetch_bytes(from, (i + STREAM_AHEAD) * type_bytes(type));
        store_partial(to + i, load_as(type, from + i * type_bytes(type), lanes), lanes);
    });
}

INLINE void narrow(Type type, const float *from, int64_t count, char *to) {
    FOR_EACH_VECTOR(
        count, store_as(type, to + i * type_bytes(type), load_partial(from + i, lanes), lanes));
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
