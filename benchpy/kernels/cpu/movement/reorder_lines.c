/* A reorder's type conversions and quantization, one line at a time. Contiguous lines use whole
 * vectors; others gather or scatter element by element. */
#include "reorder_lines.h"

#include "common/tensors.h"

INLINE char *element(const Reorder *reorder, int tensor, Type type, int64_t offset) {
    return (char *)reorder->data[tensor] + offset * type_bytes(type);
}

/* Loads elements that are not contiguous, such as those of a strided view. */
INLINE Vec gather(Type type, const char *base, const int64_t *offsets, int lanes) {
    char staged[sizeof(Vec)] __attribute__((aligned(sizeof(Vec)))) = {0};
    int size = type_bytes(type);
    for (int lane = 0; lane < lanes; lane++)
        memcpy(staged + lane * size, base + offsets[lane] * size, (size_t)size);
    return load_whole_as(type, staged);
}

INLINE void scatter(Type type, char *base, const int64_t *offsets, Vec value, int lanes) {
    char staged[sizeof(Vec)] __attribute__((aligned(sizeof(Vec))));
    int size = type_bytes(type);
    store_whole_as(type, staged, value);
    for (int lane = 0; lane < lanes; lane++)
        memcpy(base + offsets[lane] * size, staged + lane * size, (size_t)size);
}

INLINE void widen_as(Type type, const char *base, const int64_t *runs, int64_t count,
                     const int64_t *elements, int64_t length, float *to, int64_t pitch) {
    for (int64_t run = 0; run < count; run++) {
        const char *from = base + runs[run] * type_bytes(type);
        for (int64_t i = 0; i < length; i += LANES) {
            int lanes = (int)min(LANES, length - i);
            store(to + run * pitch + i, elements
                                            ? gather(type, from, elements + i, lanes)
                                            : load_as(type, from + i * type_bytes(type), lanes));
        }
    }
}

/* Loads one vector of a tensor, from element i of a line on. */
INLINE Vec operand(const Reorder *reorder, const Piece *piece, int tensor, Type type, int64_t line,
                   int64_t i, int lanes) {
    const char *base = element(reorder, tensor, type,
                               piece->starts[tensor] + reorder->across.offsets[tensor][line]);
    if (reorder->along.pitch[tensor] == 1)
        return load_as(type, base + i * type_bytes(type), lanes);
    if (tensor != COPY_OUT && reorder->along.pitch[tensor] == 0)
        return splat(type == TYPE_F32 ? *(const float *)base : (float)*(const int32_t *)base);
    return gather(type, base, reorder->along.offsets[tensor] + i, lanes);
}

INLINE Vec requantize(const Reorder *reorder, const Piece *piece, Type type, Vec value,
                      int64_t line, int64_t i, int lanes) {
    if (reorder->data[SRC_ZERO_POINTS])
        value -= operand(reorder, piece, SRC_ZERO_POINTS, TYPE_S32, line, i, lanes);
    if (reorder->data[SRC_SCALES])
        value *= operand(reorder, piece, SRC_SCALES, TYPE_F32, line, i, lanes);
    if (reorder->adds_dst)
        value += reorder->sum_scale * (operand(reorder, piece, COPY_OUT, type, line, i, lanes) -
                                       reorder->sum_zero_point);
    if (reorder->data[DST_SCALES])
        value /= operand(reorder, piece, DST_SCALES, TYPE_F32, line, i, lanes);
    if (reorder->data[DST_ZERO_POINTS])
        value += operand(reorder, piece, DST_ZERO_POINTS, TYPE_S32, line, i, lanes);
    return reorder->rounds_down ? rounded_down(type, value) : value;
}

/* `width` is the length of a line with its padding. */
INLINE void pad_lines(Type type, char *base, const int64_t *targets, const float *floats,
                      const int64_t *sources, int64_t pitch, Piece piece, int64_t width) {
    FOR_EACH_VECTOR(width, {
        int given = (int)max(0, min(lanes, piece.length - i));
        for (int64_t line = 0; line < piece.lines; line++) {
            const float *from = floats + (sources ? sources[line] : line * pitch) + (given ? i : 0);
            prefetch(from, STREAM_AHEAD); /* Masked loads do not start the CPU's own. */
            store_as(type, base + (targets[line] + i) * type_bytes(type), load_partial(from, given),
                     lanes);
        }
    });
}

/* For contiguous lines without arithmetic, which may be as short as one block of channels. A line's
 * last vector overlaps the one before it. */
INLINE void convert_lines(Type type, char *base, const int64_t *targets, const float *floats,
                          const int64_t *sources, int64_t pitch, Piece piece) {
    for (int64_t line = 0; line < piece.lines; line++) {
        const float *from = floats + (sources ? sources[line] : line * pitch);
        char *to = base + targets[line] * type_bytes(type);
        int64_t last = piece.length - LANES;
        if (last < 0) {
            store_as(type, to, load_partial(from, (int)piece.length), (int)piece.length);
            continue;
        }
        int64_t i = 0;
        for (; i + LANES < last; i += 2 * LANES)
            store_two_as(type, to + i * type_bytes(type), load(from + i), load(from + i + LANES));
        if (i < last)
            store_whole_as(type, to + i * type_bytes(type), load(from + i));
        store_whole_as(type, to + last * type_bytes(type), load(from + last));
    }
}

INLINE void narrow_as(Type type, const Reorder *restrict reorder, const Piece *restrict piece,
                      const float *floats, const int64_t *lines, int64_t pitch) {
    bool computes = has_arithmetic(reorder), is_dense = reorder->along.pitch[COPY_OUT] == 1;
    bool streams = type == TYPE_F32 && reorder->streams;
    if (reorder->padding) {
        pad_lines(type, element(reorder, COPY_OUT, type, piece->starts[COPY_OUT]),
                  reorder->across.offsets[COPY_OUT], floats, lines, pitch, *piece,
                  piece->length + reorder->padding);
        return;
    }
    if (!computes && is_dense && !streams) {
        convert_lines(type, element(reorder, COPY_OUT, type, piece->starts[COPY_OUT]),
                      reorder->across.offsets[COPY_OUT], floats, lines, pitch, *piece);
        return;
    }
    for (int64_t line = 0; line < piece->lines; line++) {
        const float *from = floats + (lines ? lines[line] : line * pitch);
        char *to = element(reorder, COPY_OUT, type,
                           piece->starts[COPY_OUT] + reorder->across.offsets[COPY_OUT][line]);
        int64_t i = 0;
        if (streams && !computes && is_dense && is_aligned((float *)to))
            for (; i + LANES <= piece->length; i += LANES)
                stream((float *)to + i, load(from + i));
        if (streams && !computes && is_dense)
            for (; i + LANES <= piece->length; i += LANES)
                store_whole_as(type, to + i * type_bytes(type), load(from + i));
        for (; i < piece->length; i += LANES) {
            int lanes = (int)min(LANES, piece->length - i);
            Vec value = load_partial(from + i, lanes);
            if (computes)
                value = requantize(reorder, piece, type, value, line, i, lanes);
            if (is_dense)
                store_as(type, to + i * type_bytes(type), value, lanes);
            else
                scatter(type, to, reorder->along.offsets[COPY_OUT] + i, value, lanes);
        }
    }
}

void widen(const Reorder *reorder, int64_t start, const int64_t *runs, int64_t count,
           const int64_t *elements, int64_t length, float *to, int64_t pitch) {
    const char *base = element(reorder, COPY_IN, reorder->in_type, start);
#define WIDEN(type)                                                                                \
    if (reorder->in_type == type)                                                                  \
        widen_as(type, base, runs, count, elements, length, to, pitch);
    EACH_TYPE(WIDEN)
    if (is_rare(reorder->in_type))
        widen_as(reorder->in_type, base, runs, count, elements, length, to, pitch);
}

void narrow(const Reorder *reorder, const Piece *piece, const float *from, const int64_t *lines,
            int64_t pitch) {
#define NARROW(type)                                                                               \
    if (reorder->out_type == type)                                                                 \
        narrow_as(type, reorder, piece, from, lines, pitch);
    EACH_TYPE(NARROW)
    if (is_rare(reorder->out_type))
        narrow_as(reorder->out_type, reorder, piece, from, lines, pitch);
}
