/* Reads and writes tensors of any type as vectors of floats, converting in registers.
 *
 * A kernel has an instance for each of the float types, in which all its tensors have that type as
 * a constant, and one for any types, which calls a function for each step's conversions. */
#pragma once

#include "convert.h"

/* How far ahead of a stream of loads or stores to prefetch, in elements. */
#define STREAM_AHEAD 512
#define MAX_STEP_VECTORS (REGISTERS / 2)

INLINE Source source_of(const float *floats) { return (Source){floats, TYPE_F32}; }
INLINE Target target_of(float *floats) { return (Target){floats, TYPE_F32, false}; }

INLINE float *own(PerThread scratch, int thread) { return scratch.data + thread * scratch.step; }

/* The same tensor, from element `at` on. */
INLINE Source source_at(Source source, int64_t at) {
    return (Source){(const char *)source.data + at * type_bytes(source.type), source.type};
}

INLINE Target target_at(Target target, int64_t at) {
    return (Target){(char *)target.data + at * type_bytes(target.type), target.type,
                    target.streams};
}

#define ANY_TYPE ((Type)(TYPE_F16 + 1))
#define INSTANCE_TYPES (ANY_TYPE + 1)
#define EACH_INSTANCE_TYPE(X, ...)                                                                 \
    X(TYPE_F32, __VA_ARGS__)                                                                       \
    X(TYPE_BF16, __VA_ARGS__) X(TYPE_F16, __VA_ARGS__) X(ANY_TYPE, __VA_ARGS__)

/* Calls an inline function with such a type as a constant first argument. */
#define CALL_IF_TYPE(each, type, function, ...)                                                    \
    if ((type) == each)                                                                            \
        function(each, __VA_ARGS__);
#define WITH_CONSTANT_TYPE(...)                                                                    \
    do {                                                                                           \
        EACH_INSTANCE_TYPE(CALL_IF_TYPE, __VA_ARGS__)                                              \
    } while (0)

/* Which instance suits these tensors. The second and the target may be absent. */
INLINE Type instance_type(Source first, Source second, Target out) {
    bool is_shared =
        (!second.data || second.type == first.type) && (!out.data || out.type == first.type);
    return is_shared && first.type < ANY_TYPE ? first.type : ANY_TYPE;
}

/* The type of a tensor in the instance for `type`: a constant, unless that is ANY_TYPE. */
INLINE Type fixed_type(Type type, Type own) { return type == ANY_TYPE ? own : type; }

/* In the instance for `type`, makes the types of a local copy of those tensors constants. */
INLINE void fix_types(Type type, Source *first, Source *second, Target *out) {
    if (type != ANY_TYPE)
        first->type = second->type = out->type = type;
}

/* `read_vectors` and `write_vectors` as calls. */
void read_any(Source source, int count, int lanes, Vec *values);
void write_any(Target target, int count, int lanes, const Vec *values);

INLINE void read_as(Type type, const void *data, int64_t at, int count, int lanes, Vec *values) {
    UNROLLED
    for (int v = 0; v < count; v++)
        values[v] = load_as(type, (const char *)data + (at + v * LANES) * type_bytes(type), lanes);
}

/* Reads `count` vectors, a constant, from element `at` on. `lanes` must be LANES unless the count
 * is
 * 1. Then the other lanes are 0. */
INLINE void read_vectors(Source source, int64_t at, int count, int lanes, Vec *values) {
    if (source.type == TYPE_F32) {
        UNROLLED
        for (int v = 0; v < count; v++)
            values[v] = load_partial((const float *)source.data + at + v * LANES, lanes);
    } else if (__builtin_constant_p(source.type)) {
        read_as(source.type, source.data, at, count, lanes, values);
    } else {
        Vec in_memory[MAX_STEP_VECTORS];
        read_any(source_at(source, at), count, lanes, in_memory);
        UNROLLED
        for (int v = 0; v < count; v++)
            values[v] = in_memory[v];
    }
}

INLINE Vec read_vector(Source source, int64_t at, int lanes) {
    Vec value;
    read_vectors(source, at, 1, lanes, &value);
    return value;
}

INLINE float read_value(Source source, int64_t at) {
    if (source.type == TYPE_F32)
        return ((const float *)source.data)[at];
    if (!is_half(source.type))
        return read_vector(source, at, 1)[0];
    Halves half = {((const uint16_t *)source.data)[at]};
    return (source.type == TYPE_BF16 ? from_bf16(half) : from_f16(half))[0];
}

/* A loop that streams waits for memory anyway, so it is the one to take the jumps. */
INLINE bool streams_to(Target target, const void *to) {
    return __builtin_expect(target.streams, 0) && is_aligned(to);
}

INLINE void write_as(Type type, Target target, int64_t at, int count, int lanes,
                     const Vec *values) {
    char *to = (char *)target.data + at * type_bytes(type);
    UNROLLED
    for (int v = 0; v + 1 < count; v += 2, to += 2 * LANES * type_bytes(type)) {
        Vec first = values[v], second = values[v + 1];
        if (type == TYPE_BF16) {
            Vec both = (Vec)two_to_bf16(first, second);
            streams_to(target, to) ? stream((float *)to, both) : store((float *)to, both);
        } else if (type == TYPE_F16 && streams_to(target, to)) {
            stream((float *)to, (Vec)joined(to_f16(first), to_f16(second)));
        } else {
            store_two_as(type, to, first, second);
        }
    }
    if (count % 2)
        store_as(type, to, values[count - 1], lanes);
}

INLINE void write_floats(Target target, int64_t at, int count, int lanes, const Vec *values) {
    float *to = (float *)target.data + at;
    if (lanes == LANES && streams_to(target, to)) {
        UNROLLED
        for (int v = 0; v < count; v++)
            stream(to + v * LANES, values[v]);
    } else {
        UNROLLED
        for (int v = 0; v < count; v++)
            store_partial(to + v * LANES, values[v], lanes);
    }
}

/* The counterpart of `read_vectors`. If the target streams, `end_streaming` must follow. */
INLINE void write_vectors(Target target, int64_t at, int count, int lanes, const Vec *values) {
    if (target.type == TYPE_F32) {
        write_floats(target, at, count, lanes, values);
    } else if (__builtin_constant_p(target.type)) {
        write_as(target.type, target, at, count, lanes, values);
    } else {
        Vec in_memory[MAX_STEP_VECTORS];
        UNROLLED
        for (int v = 0; v < count; v++)
            in_memory[v] = values[v];
        write_any(target_at(target, at), count, lanes, in_memory);
    }
}

INLINE void write_vector(Target target, int64_t at, Vec value, int lanes) {
    write_vectors(target, at, 1, lanes, &value);
}

/* These two are for work that treats all lanes alike, in the instance for `type`. With AVX-512,
 * they keep two vectors of bf16 in the order that is the cheapest to widen. */
INLINE void read_unordered(Type type, Source source, int64_t at, int count, int lanes,
                           Vec *values) {
#if defined(USE_AVX512)
    if (type == TYPE_BF16 && count % 2 == 0) {
        UNROLLED
        for (int v = 0; v < count; v += 2) {
            __m512i words = (__m512i)in_register(load(source_at(source, at + v * LANES).data));
            values[v] = (Vec)_mm512_unpacklo_epi16(_mm512_setzero_si512(), words);
            values[v + 1] = (Vec)_mm512_unpackhi_epi16(_mm512_setzero_si512(), words);
        }
        return;
    }
#endif
    read_vectors(source, at, count, lanes, values);
}

INLINE void write_unordered(Type type, Target target, int64_t at, int count, int lanes,
                            const Vec *values) {
#if defined(USE_AVX512)
    if (type == TYPE_BF16 && count % 2 == 0) {
        Ints order = lane_numbers() / 4 * 2 + lane_numbers() % 2 + (lane_numbers() & 2) * 4;
        UNROLLED
        for (int v = 0; v < count; v += 2) {
            float *to = target_at(target, at + v * LANES).data;
            Vec both = permute((Vec)two_to_bf16(values[v], values[v + 1]), order);
            streams_to(target, to) ? stream(to, both) : store(to, both);
        }
        return;
    }
#endif
    write_vectors(target, at, count, lanes, values);
}

/* Prefetches `count` vectors from element `at` on. A type that is not a constant counts as 16 bits
 * for the number of cache lines. */
INLINE void prefetch_vectors(const void *data, Type type, int64_t at, int count) {
    int bytes = count * LANES * (__builtin_constant_p(type) ? type_bytes(type) : 2);
    UNROLLED
    for (int i = 0; i < bytes; i += CACHE_LINE_BYTES)
        prefetch_bytes(data, at * type_bytes(type) + i);
}

INLINE void prefetch_source(Source source, int64_t at, int count) {
    prefetch_vectors(source.data, source.type, at, count);
}

INLINE void prefetch_target(Target target, int64_t at, int count) {
    prefetch_vectors(target.data, target.type, at, count);
}

/* Prefetches one cache line into L2, but not into L1. */
INLINE void prefetch_source_l2(Source source, int64_t at) {
    prefetch_bytes_l2(source.data, at * type_bytes(source.type));
}

/* Converts `count` elements, for a kernel that uses each of them many times. */
void convert_to_floats(Source source, int64_t count, float *to);
void convert_from_floats(const float *from, int64_t count, Target target);

/* Returns `count` elements from `at` on as floats: where they lie, or converted into `stage`. */
INLINE const float *as_floats(Source source, int64_t at, int64_t count, float *stage) {
    if (source.type == TYPE_F32)
        return (const float *)source.data + at;
    convert_to_floats(source_at(source, at), count, stage);
    return stage;
}

/* Runs a statement for each vector of `count` elements. In it, `i` is the vector's first index and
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

/* The same, with `step` whole vectors at a time for as long as they fit, and then one at a time.
 * `vectors` says how many, and is a constant. */
#define FOR_EACH_STEP(count, step, ...)                                                            \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (const int vectors = (step), lanes = LANES; i + vectors * LANES <= (count);            \
             i += vectors * LANES) {                                                               \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        for (const int vectors = 1; i < (count); i += LANES) {                                     \
            const int lanes = (int)min(LANES, (count) - i);                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* Within a step, runs a statement for each vector `v`. */
#define EACH_VECTOR_OF_STEP                                                                        \
    UNROLLED                                                                                       \
    for (int v = 0; v < vectors; v++)
