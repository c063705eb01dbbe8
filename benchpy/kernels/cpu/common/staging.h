/* Lets a kernel that computes in f32 take any data type. A short run of elements is converted into
 * a "stage", a buffer that stays in L1. A run of f32 is read or written where it lies. */
#pragma once

#include "convert.h"

/* How far ahead of a stream of loads or stores to prefetch, in floats. */
#define STREAM_AHEAD 512

void convert_to_floats(Type type, const void *from, int64_t count, float *to);
void convert_from_floats(Type type, const float *from, int64_t count, void *to);

/* Returns `count` elements from `at` on, as floats. */
INLINE const float *read_run(Source source, int64_t at, int64_t count, float *stage) {
    if (source.type == TYPE_F32)
        return (const float *)source.data + at;
    convert_to_floats(source.type, (const char *)source.data + at * type_bytes(source.type), count,
                      stage);
    return stage;
}

/* Returns where to write the elements from `at` on. `finish_run` must follow. */
INLINE float *begin_run(Target target, int64_t at, float *stage) {
    return target.type == TYPE_F32 ? (float *)target.data + at : stage;
}

INLINE void finish_run(Target target, int64_t at, int64_t count, const float *stage) {
    if (target.type != TYPE_F32)
        convert_from_floats(target.type, stage, count,
                            (char *)target.data + at * type_bytes(target.type));
}

/* Stores the first `lanes` of a vector into a run. A loop that streams waits for memory anyway, so
 * it is the one to take the jumps. */
INLINE void store_in_run(float *to, Vec value, int lanes, bool streams) {
    if (__builtin_expect(streams, 0) && lanes == LANES && is_aligned(to))
        stream(to, value);
    else
        store_partial(to, value, lanes);
}

/* Runs a statement for each vector of `count` floats. In it, `i` is the vector's first index and
 * `lanes` its length, which is a constant for all but the last. */
#define FOR_EACH_VECTOR(count, ...)                                                                \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int lanes = LANES; i + LANES <= (count); i += LANES) {                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const int lanes = (int)((count) - i);                                                      \
        if (lanes) {                                                                               \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)
