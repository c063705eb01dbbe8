/* The vector code of pooling with channels last, as one template with many forms.
 *
 * Four independent vectors hide the latency of each step. They are neighbouring channels if there
 * are enough, and neighbouring pixels if not. A ragged last vector overlaps the one before it, so
 * only pixels narrower than a vector need masks. */
#pragma once

#include <float.h>

#include "common/simd.h"
#include "pool.h"

#define SLOTS 4
#define MOST_SLOTS (REGISTERS / 2)

/* The compile-time shape of one instance. */
typedef struct {
    PoolPass pass;
    int winner_bytes;
    int pixel_slots, channel_slots; /* at least one of them is 1 */
    bool narrow;
    int tap_rows, tap_columns; /* 0 if not known */
    /* A pixel is one vector, taps are neighbours, and windows are `stride` pixels apart. */
    bool dense;
    int stride;
} Form;

/* Offsets into `in` and `out`, and into the tables that belong to dst: `scales` or `winners`. */
typedef struct {
    int64_t in, out, table;
} Place;

typedef struct {
    int64_t count;
    Place step;
} Stride;

/* A region, with every step turned into offsets. */
typedef struct {
    const float *in, *scales;
    float *out;
    void *winners;
    int64_t channels;
    bool prefetches;
    float lowest;
    Place start;
    Stride pixels[4], taps[3];
    int32_t first_tap, tap_steps[3];
} Work;

typedef struct {
    Vec values[MOST_SLOTS];
    Ints winners[MOST_SLOTS];
    Vec nan_probes[2];
} State;

INLINE Place moved(Place place, Place step, int64_t times) {
    return (Place){place.in + times * step.in, place.out + times * step.out,
                   place.table + times * step.table};
}

INLINE int slots(Form form) { return form.pixel_slots * form.channel_slots; }

INLINE Place place_of(PoolPass pass, int64_t channels, int64_t in_pixel, int64_t out_pixel) {
    int64_t table_step = is_max(pass) ? max(channels, LANES) : 1;
    return (Place){in_pixel * channels, out_pixel * channels,
                   (is_backward(pass) ? in_pixel : out_pixel) * table_step};
}

INLINE Vec load_input(Form form, const Work *work, Place at) {
    return form.narrow ? load_some(work->in + at.in, (int)work->channels) : load(work->in + at.in);
}

INLINE Ints load_winners(Form form, const Work *work, Place at) {
    return form.winner_bytes == 1 ? load_bytes((const uint8_t *)work->winners + at.table)
                                  : (Ints)load((const float *)work->winners + at.table);
}

INLINE void store_result(Form form, const Work *work, Place at, Vec value, Ints winners) {
    if (form.pass == POOL_AVERAGE)
        value *= work->scales[at.table];
    if (form.narrow)
        store_some(work->out + at.out, value, (int)work->channels);
    else
        store(work->out + at.out, value);
    if (form.pass == POOL_MAX && form.winner_bytes == 1)
        store_bytes((uint8_t *)work->winners + at.table, winners);
    if (form.pass == POOL_MAX && form.winner_bytes == 4)
        store((float *)work->winners + at.table, (Vec)winners);
}

INLINE void take_tap(Form form, const Work *work, State *state, Place at, Place slot_step,
                     int32_t tap, bool is_first) {
    Vec inputs[MOST_SLOTS];
    UNROLLED
    for (int s = 0; s < slots(form); s++) {
        Place here = moved(at, slot_step, s);
        Vec input = load_input(form, work, here), *value = &state->values[s];
        if (form.pass == POOL_MAX && !form.dense)
            input = in_register(input);
        inputs[s] = input;
        switch (form.pass) {
        case POOL_MAX:
            state->winners[s] =
                is_first ? splat_int(tap)
                         : where_greater(input, *value, splat_int(tap), state->winners[s]);
            *value = is_first ? input : larger(input, *value);
            break;
        case POOL_MAX_BACKWARD:
            *value = add_where_equal(*value, input, load_winners(form, work, here), splat_int(tap));
            break;
        case POOL_AVERAGE:
            *value += input;
            break;
        case POOL_AVERAGE_BACKWARD:
            *value += input * work->scales[here.table];
            break;
        }
    }
    /* One multiply-add notices a NaN in either of two vectors. A false alarm only costs time. */
    UNROLLED
    for (int s = 0; s < slots(form); s += 2) {
        state->nan_probes[s / 2 % 2] += inputs[s] * inputs[min(s + 1, slots(form) - 1)];
    }
}

/* The slow way to a maximum, in which the first NaN wins. */
static void max_with_nan(const Work *work, Place at, int winner_bytes) {
    Form form = {.pass = POOL_MAX, .winner_bytes = winner_bytes, .narrow = work->channels < LANES};
    const Stride *taps = work->taps;
    Vec best = load_input(form, work, at);
    Ints winners = splat_int(work->first_tap);
    for (int32_t i = 0; i < taps[0].count; i++) {
        for (int32_t j = 0; j < taps[1].count; j++) {
            for (int32_t k = 0; k < taps[2].count; k++) {
                Place here =
                    moved(moved(moved(at, taps[0].step, i), taps[1].step, j), taps[2].step, k);
                int32_t tap =
                    i * work->tap_steps[0] + j * work->tap_steps[1] + k * work->tap_steps[2];
                Vec input = load_input(form, work, here);
                Ints wins = ~(input <= best) & (best == best);
                best = (Vec)blend(wins, (Ints)input, (Ints)best);
                winners = blend(wins, splat_int(work->first_tap + tap), winners);
            }
        }
    }
    store_result(form, work, at, best, winners);
}

/* Asks for what the same slots will newly touch one line further on: the window's last taps. */
INLINE void prefetch_next_line(Form form, const Work *work, Place at) {
    if (form.pixel_slots > 1 && !form.dense)
        return;
    Place next = moved(at, work->pixels[2].step, 1);
    int floats = slots(form) * LANES, fresh = is_backward(form.pass) || form.stride == 1 ? 1 : 2;
    prefetch_run(work->out, next.out, floats);
    UNROLLED
    for (int j = 1; j <= min(fresh, form.tap_rows); j++) {
        Place row = moved(next, work->taps[1].step, form.tap_rows - j);
        if (form.dense) {
            prefetch_run(work->in, row.in, floats * form.stride);
            continue;
        }
        UNROLLED
        for (int k = 1; k <= min(fresh, form.tap_columns); k++)
            prefetch_run(work->in, moved(row, work->taps[2].step, form.tap_columns - k).in, floats);
    }
}

INLINE void pool_slots(Form form, const Work *work, const Work *in_memory, Place at,
                       Place slot_step) {
    State state = {0};
    UNROLLED
    for (int s = 0; s < slots(form); s++) {
        state.values[s] = splat(form.pass == POOL_MAX ? in_memory->lowest : 0);
    }
    const Stride *taps = work->taps;
    const int32_t *steps = work->tap_steps;
    if (form.tap_rows) {
        UNROLLED
        for (int j = 0; j < form.tap_rows; j++) {
            UNROLLED
            for (int k = 0; k < form.tap_columns; k++) {
                take_tap(form, work, &state, moved(moved(at, taps[1].step, j), taps[2].step, k),
                         slot_step, work->first_tap + j * steps[1] + k * steps[2], j + k == 0);
            }
        }
    } else {
        for (int32_t i = 0; i < taps[0].count; i++) {
            for (int32_t j = 0; j < taps[1].count; j++) {
                Place row = moved(moved(at, taps[0].step, i), taps[1].step, j);
                int32_t tap = work->first_tap + i * steps[0] + j * steps[1];
                for (int32_t k = 0; k < taps[2].count; k++) {
                    take_tap(form, work, &state, moved(row, taps[2].step, k), slot_step,
                             tap + k * steps[2], i + j + k == 0);
                }
            }
        }
    }
    if (work->prefetches)
        prefetch_next_line(form, work, at);
    UNROLLED
    for (int s = 0; s < slots(form); s++) {
        store_result(form, work, moved(at, slot_step, s), state.values[s], state.winners[s]);
    }
    if (form.pass == POOL_MAX &&
        __builtin_expect(any_nan(state.nan_probes[0] + state.nan_probes[1]), 0))
        for (int s = 0; s < slots(form); s++)
            max_with_nan(in_memory, moved(at, slot_step, s), form.winner_bytes);
}

/* `work` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void pool_line(Form form, const Work *work, const Work *in_memory, Place start) {
    Stride line = work->pixels[3];
    Place channel = {1, 1, is_max(form.pass)}, vector = moved((Place){0}, channel, LANES);
    int64_t channels = form.narrow || form.dense ? LANES : work->channels;
    Form single = form;
    single.pixel_slots = single.channel_slots = 1;
    int64_t p = 0;
    for (; form.pixel_slots > 1 && p + form.pixel_slots <= line.count; p += form.pixel_slots) {
        for (int64_t c = 0; c < channels; c += LANES) {
            Place at = moved(moved(start, line.step, p), channel, min(c, channels - LANES));
            pool_slots(form, work, in_memory, at, line.step);
        }
    }
    for (; p < line.count; p++) {
        Place pixel = moved(start, line.step, p);
        int64_t c = 0, run = form.channel_slots * LANES;
        for (; form.channel_slots > 1 && c + run <= channels; c += run)
            pool_slots(form, work, in_memory, moved(pixel, channel, c), vector);
        for (; c < channels; c += LANES)
            pool_slots(single, work, in_memory, moved(pixel, channel, min(c, channels - LANES)),
                       vector);
    }
}

INLINE void pool_lines(Form form, const Work *in_memory) {
    Work work = *in_memory;
    if (form.dense) {
        /* The same values as constants: addresses get cheap, and windows share their loads. */
        work.taps[2].step = place_of(form.pass, LANES, 1, 0);
        work.pixels[3].step.in = form.stride * LANES;
        work.pixels[3].step.table = place_of(form.pass, LANES, form.stride, 1).table;
    }
    const Stride *pixels = work.pixels;
    for (int64_t i = 0; i < pixels[0].count; i++) {
        for (int64_t j = 0; j < pixels[1].count; j++) {
            Place plane = moved(moved(work.start, pixels[0].step, i), pixels[1].step, j);
            for (int64_t k = 0; k < pixels[2].count; k++)
                pool_line(form, &work, in_memory, moved(plane, pixels[2].step, k));
        }
    }
}
