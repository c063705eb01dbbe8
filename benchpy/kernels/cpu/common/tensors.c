/* The parts of convert.h and tensors.h that are not inlined. */
#include "tensors.h"

bool has_bf16_instructions;

#if defined(USE_AVX512) && defined(ASSEMBLES_BF16)
#include <cpuid.h>

__attribute__((constructor)) static void probe_bf16(void) {
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    has_bf16_instructions = features >> 5 & 1;
}
#endif

typedef uint64_t Longs __attribute__((vector_size(sizeof(Halves))));

INLINE uint64_t load_piece(const char *from, int size) {
    uint64_t piece = 0;
    memcpy(&piece, from, (size_t)size);
    return piece;
}

/* Up to eight bytes, as two pieces that may overlap. A copy through memory would stall the wider
 * load that follows it. */
INLINE uint64_t load_up_to_8(const char *from, int count) {
    UNROLLED
    for (int size = 8; size; size /= 2)
        if (count >= size)
            return size == 8 ? load_piece(from, 8)
                             : load_piece(from, size) | load_piece(from + count - size, size)
                                                            << 8 * (count - size);
    return 0;
}

INLINE void store_up_to_8(char *to, uint64_t bytes, int count) {
    UNROLLED
    for (int size = 8; size; size /= 2) {
        if (count >= size) {
            memcpy(to, &bytes, (size_t)size);
            bytes >>= size == 8 ? 0 : 8 * (count - size);
            memcpy(to + min(count, 8) - size, &bytes, (size_t)size);
            return;
        }
    }
}

Halves load_first_bytes(const void *from, int count) {
    Longs longs = {0};
    UNROLLED
    for (int i = 0; i < (int)sizeof longs / 8; i++)
        longs[i] = count > 8 * i ? load_up_to_8((const char *)from + 8 * i, count - 8 * i) : 0;
    return (Halves)longs;
}

void store_first_bytes(void *to, Halves bytes, int count) {
    UNROLLED
    for (int i = 0; i < (int)sizeof bytes / 8; i++)
        if (count > 8 * i)
            store_up_to_8((char *)to + 8 * i, ((Longs)bytes)[i], count - 8 * i);
}

INLINE void read_all(Type type, const void *from, int64_t count, float *to) {
    FOR_EACH_STEP(count, 2, {
        Vec values[2];
        prefetch_vectors(from, type, i + STREAM_AHEAD, vectors);
        read_as(type, from, i, vectors, lanes, values);
        write_floats(target_of(to), i, vectors, lanes, values);
    });
}

INLINE void write_all(Type type, const float *from, int64_t count, Target target) {
    FOR_EACH_STEP(count, 2, {
        Vec values[2];
        read_vectors(source_of(from), i, vectors, lanes, values);
        write_as(type, target, i, vectors, lanes, values);
    });
}

#define READ(each)                                                                                 \
    case each:                                                                                     \
        read_all(each, source.data, count, to);                                                    \
        break;
#define WRITE(each)                                                                                \
    case each:                                                                                     \
        write_all(each, from, count, target);                                                      \
        break;

void convert_to_floats(Source source, int64_t count, float *to) {
    switch (source.type) {
        EACH_TYPE(READ)
    default:
        read_all(source.type, source.data, count, to);
    }
}

void convert_from_floats(const float *from, int64_t count, Target target) {
    switch (target.type) {
        EACH_TYPE(WRITE)
    default:
        write_all(target.type, from, count, target);
    }
}

void read_any(Source source, int count, int lanes, Vec *values) {
    if (lanes < LANES)
        *values = load_as(source.type, source.data, lanes);
    else
        convert_to_floats(source, count * LANES, (float *)values);
}

void write_any(Target target, int count, int lanes, const Vec *values) {
    if (lanes < LANES)
        store_as(target.type, target.data, *values, lanes);
    else
        convert_from_floats((const float *)values, count * LANES, target);
}
