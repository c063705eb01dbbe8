/* The vector code of pooling with channels last, written once for all variants.
 *
 * A step works on several independent vectors, called slots, to hide latency. The slots are
 * adjacent channels if there are enough, and otherwise adjacent pixels. A partial last vector is
 * moved back to overlap the one before it, so masks are needed only if a pixel has fewer channels
 * than a vector. */
#pragma once

#include <float.h>

#include "common/tensors.h"
#include "pool.h"

#define SLOTS 4
#define MAX_SLOTS (REGISTERS / 2)

/* The compile-time parameters of one instance. */
typedef struct {
    PoolPass pass;
    int argmax_bytes;
    Type type;
    int pixel_slots, channel_slots; /* at least one of them is 1 */
    /* A pixel has fewer channels than a vector has lanes. */
    bool narrow;
    int tap_rows, tap_columns; /* 0 if they are known only at run time */
    /* If `dense`, a pixel is one vector, taps are adjacent, and windows are `stride` pixels
     * apart. */
    bool dense;
    int stride;
} Variant;

/* Offsets into `in`, `out`, and the table that is indexed by dst: `scales` or `argmax`. */
typedef struct {
    int64_t in, out, table;
} Offsets;

typedef struct {
    int64_t count;
    Offsets step;
} PoolLoop;

/* A region whose steps have been converted from pixels to offsets. */
typedef struct {
    Source in;
    Target out;
    const float *scales;
    void *argmax;
    int64_t channels;
    bool prefetches;
    float lowest;
    Offsets start;
    PoolLoop pixels[4], taps[3];
    int32_t first_tap, tap_steps[3];
} Work;

typedef struct {
    Vec values[MAX_SLOTS];
    Ints argmax[MAX_SLOTS];
    Vec nan_probes[2];
} State;

INLINE Offsets advanced(Offsets offsets, Offsets step, int64_t times) {
    return (Offsets){offsets.in + times * step.in, offsets.out + times * step.out,
                     offsets.table + times * step.table};
}

INLINE int slots(Variant variant) { return variant.pixel_slots * variant.channel_slots; }

INLINE Offsets offsets_of(PoolPass pass, int64_t channels, int64_t in_pixel, int64_t out_pixel) {
    int64_t table_step = is_max(pass) ? max(channels, LANES) : 1;
    return (Offsets){in_pixel * channels, out_pixel * channels,
                     (is_backward(pass) ? in_pixel : out_pixel) * table_step};
}

INLINE int lanes_of(Variant variant, const Work *work) {
    return variant.narrow ? (int)work->channels : LANES;
}

/* The lanes must keep their order if they have an argmax. */
INLINE Type unordered_type(Variant variant) {
    return variant.argmax_bytes ? ANY_TYPE : variant.type;
}

INLINE Vec load_input(Variant variant, const Work *work, Offsets at) {
    return read_vector(work->in, at.in, lanes_of(variant, work));
}

INLINE Ints load_argmax(Variant variant, const Work *work, Offsets at) {
    return variant.argmax_bytes == 1 ? load_bytes((const uint8_t *)work->argmax + at.table)
                                     : (Ints)load((const float *)work->argmax + at.table);
}

INLINE void store_argmax(Variant variant, const Work *work, Offsets at, Ints argmax) {
    if (variant.pass == POOL_MAX && variant.argmax_bytes == 1)
        store_bytes((uint8_t *)work->argmax + at.table, argmax);
    if (variant.pass == POOL_MAX && variant.argmax_bytes == 4)
        store((float *)work->argmax + at.table, (Vec)argmax);
}

INLINE void accumulate_tap(Variant variant, const Work *work, State *state, Offsets at,
                           Offsets slot_step, int32_t tap, bool is_first) {
    Vec inputs[MAX_SLOTS];
    Type type = unordered_type(variant);
    bool reads_together =
        (variant.type == ANY_TYPE || type == TYPE_BF16) && variant.channel_slots > 1;
    if (reads_together)
        read_unordered(type, work->in, at.in, slots(variant), LANES, inputs);
    UNROLLED
    for (int s = 0; s < slots(variant); s++) {
        Offsets here = advanced(at, slot_step, s);
        Vec input = reads_together ? inputs[s] : load_input(variant, work, here),
            *value = &state->values[s];
        if (variant.pass == POOL_MAX && !variant.dense)
            input = in_register(input);
        inputs[s] = input;
        switch (variant.pass) {
        case POOL_MAX:
            state->argmax[s] = is_first
                                   ? splat_int(tap)
                                   : where_greater(input, *value, splat_int(tap), state->argmax[s]);
            *value = is_first ? input : vec_max(input, *value);
            break;
        case POOL_MAX_BACKWARD:
            *value =
                add_where_equal(*value, input, load_argmax(variant, work, here), splat_int(tap));
            break;
        case POOL_AVERAGE:
            *value += input;
            break;
        case POOL_AVERAGE_BACKWARD:
            *value += input * work->scales[here.table];
            break;
        }
    }
    /* One multiply-add detects a NaN in either of two vectors. A false alarm only costs time. */
    UNROLLED
    for (int s = 0; s < slots(variant); s += 2) {
        state->nan_probes[s / 2 % 2] += inputs[s] * inputs[min(s + 1, slots(variant) - 1)];
    }
}

/* The slow path for a window that may hold a NaN. The first NaN is its maximum. */
static void max_with_nan(const Work *work, Offsets at, int argmax_bytes) {
    Variant variant = {
        .pass = POOL_MAX, .argmax_bytes = argmax_bytes, .narrow = work->channels < LANES};
    const PoolLoop *taps = work->taps;
    Vec best = load_input(variant, work, at);
    Ints argmax = splat_int(work->first_tap);
    for (int32_t i = 0; i < taps[0].count; i++) {
        for (int32_t j = 0; j < taps[1].count; j++) {
            for (int32_t k = 0; k < taps[2].count; k++) {
                Offsets here = advanced(advanced(advanced(at, taps[0].step, i), taps[1].step, j),
                                        taps[2].step, k);
                int32_t tap =
                    i * work->tap_steps[0] + j * work->tap_steps[1] + k * work->tap_steps[2];
                Vec input = load_input(variant, work, here);
                Ints is_new_max = ~(input <= best) & (best == best);
                best = (Vec)blend(is_new_max, (Ints)input, (Ints)best);
                argmax = blend(is_new_max, splat_int(work->first_tap + tap), argmax);
            }
        }
    }
    write_vector(work->out, at.out, best, lanes_of(variant, work));
    store_argmax(variant, work, at, argmax);
}

/* Prefetches what these slots will need on the next line and do not touch on this one: the outputs,
 * and the inputs under the window's last taps. */
INLINE void prefetch_next_line(Variant variant, const Work *work, Offsets at) {
    if (variant.pixel_slots > 1 && !variant.dense)
        return;
    Offsets next = advanced(at, work->pixels[2].step, 1);
    int new_taps = is_backward(variant.pass) || variant.stride == 1 ? 1 : 2;
    prefetch_target(work->out, next.out, slots(variant));
    UNROLLED
    for (int j = 1; j <= min(new_taps, variant.tap_rows); j++) {
        Offsets row = advanced(next, work->taps[1].step, variant.tap_rows - j);
        if (variant.dense) {
            prefetch_source(work->in, row.in, slots(variant) * variant.stride);
            continue;
        }
        UNROLLED
        for (int k = 1; k <= min(new_taps, variant.tap_columns); k++)
            prefetch_source(work->in, advanced(row, work->taps[2].step, variant.tap_columns - k).in,
                            slots(variant));
    }
}

INLINE void pool_slots(Variant variant, const Work *work, const Work *in_memory, Offsets at,
                       Offsets slot_step) {
    State state = {0};
    UNROLLED
    for (int s = 0; s < slots(variant); s++) {
        state.values[s] = splat(variant.pass == POOL_MAX ? in_memory->lowest : 0);
    }
    const PoolLoop *taps = work->taps;
    const int32_t *steps = work->tap_steps;
    if (variant.tap_rows) {
        UNROLLED
        for (int j = 0; j < variant.tap_rows; j++) {
            UNROLLED
            for (int k = 0; k < variant.tap_columns; k++) {
                accumulate_tap(variant, work, &state,
                               advanced(advanced(at, taps[1].step, j), taps[2].step, k), slot_step,
                               work->first_tap + j * steps[1] + k * steps[2], j + k == 0);
            }
        }
    } else {
        for (int32_t i = 0; i < taps[0].count; i++) {
            for (int32_t j = 0; j < taps[1].count; j++) {
                Offsets row = advanced(advanced(at, taps[0].step, i), taps[1].step, j);
                int32_t tap = work->first_tap + i * steps[0] + j * steps[1];
                for (int32_t k = 0; k < taps[2].count; k++) {
                    accumulate_tap(variant, work, &state, advanced(row, taps[2].step, k), slot_step,
                                   tap + k * steps[2], i + j + k == 0);
                }
            }
        }
    }
    if (work->prefetches)
        prefetch_next_line(variant, work, at);
    UNROLLED
    for (int s = 0; s < slots(variant); s++) {
        Offsets here = advanced(at, slot_step, s);
        if (variant.pass == POOL_AVERAGE)
            state.values[s] *= work->scales[here.table];
        if (variant.channel_slots == 1)
            write_vector(work->out, here.out, state.values[s], lanes_of(variant, work));
        store_argmax(variant, work, here, state.argmax[s]);
    }
    if (variant.channel_slots > 1)
        write_unordered(unordered_type(variant), work->out, at.out, slots(variant), LANES,
                        state.values);
    if (variant.pass == POOL_MAX &&
        __builtin_expect(any_nan(state.nan_probes[0] + state.nan_probes[1]), 0))
        for (int s = 0; s < slots(variant); s++)
            max_with_nan(in_memory, advanced(at, slot_step, s), variant.argmax_bytes);
}

/* `work` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void pool_line(Variant variant, const Work *work, const Work *in_memory, Offsets start) {
    PoolLoop line = work->pixels[3];
    Offsets channel = {1, 1, is_max(variant.pass)}, vector = advanced((Offsets){0}, channel, LANES);
    int64_t channels = variant.narrow || variant.dense ? LANES : work->channels;
    Variant single = variant;
    single.pixel_slots = single.channel_slots = 1;
    int64_t p = 0;
    for (; variant.pixel_slots > 1 && p + variant.pixel_slots <= line.count;
         p += variant.pixel_slots) {
        for (int64_t c = 0; c < channels; c += LANES) {
            Offsets at = advanced(advanced(start, line.step, p), channel, min(c, channels - LANES));
            pool_slots(variant, work, in_memory, at, line.step);
        }
    }
    for (; p < line.count; p++) {
        Offsets pixel = advanced(start, line.step, p);
        int64_t c = 0, run = variant.channel_slots * LANES;
        for (; variant.channel_slots > 1 && c + run <= channels; c += run)
            pool_slots(variant, work, in_memory, advanced(pixel, channel, c), vector);
        for (; c < channels; c += LANES)
            pool_slots(single, work, in_memory, advanced(pixel, channel, min(c, channels - LANES)),
                       vector);
    }
}

INLINE void pool_lines(Variant variant, const Work *in_memory) {
    Work work = *in_memory;
    work.out.streams = false;
    fix_types(variant.type, &work.in, &work.in, &work.out);
    if (variant.dense) {
        /* These steps already have these values. As constants, they make addressing cheap and let
         * overlapping windows share loads. */
        work.taps[2].step = offsets_of(variant.pass, LANES, 1, 0);
        work.pixels[3].step.in = variant.stride * LANES;
        work.pixels[3].step.table = offsets_of(variant.pass, LANES, variant.stride, 1).table;
    }
    const PoolLoop *pixels = work.pixels;
    for (int64_t i = 0; i < pixels[0].count; i++) {
        for (int64_t j = 0; j < pixels[1].count; j++) {
            Offsets plane = advanced(advanced(work.start, pixels[0].step, i), pixels[1].step, j);
            for (int64_t k = 0; k < pixels[2].count; k++)
                pool_line(variant, &work, in_memory, advanced(plane, pixels[2].step, k));
        }
    }
}
