/* Pooling with channels last. A channel-blocked tensor is such a tensor with an image per block.
 *
 * Backward passes gather too: each diff_src element is summed from the windows that cover it and
 * written once, so nothing is cleared first and no two tasks share an output.
 *
 * Four independent vectors hide the latency of each step. They are neighbouring channels if there
 * are enough, and neighbouring pixels if not. A ragged end overlaps the vectors before it, so
 * only pixels narrower than a vector need masks. */
#include "pool.h"

#include <float.h>

#include "parallel.h"
#include "simd.h"

#define SLOTS 4

/* The compile-time shape of one instance. */
typedef struct {
    PoolPass pass;
    int winner_bytes;
    int pixel_slots, channel_slots; /* at least one of them is 1 */
    bool narrow;
    int tap_rows, tap_columns; /* 0 if not known */
    /* If not 0, a pixel is one vector, taps are neighbours, and windows are this far apart. */
    int dense_stride;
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
    Place start;
    Stride pixels[4], taps[3];
    int32_t first_tap, tap_steps[3];
} Work;

typedef struct {
    Vec values[SLOTS];
    Ints winners[SLOTS];
    Vec nan_probe;
} State;

INLINE Place moved(Place place, Place step, int64_t times) {
    return (Place){place.in + times * step.in, place.out + times * step.out,
                   place.table + times * step.table};
}

INLINE int slots(Form form) { return form.pixel_slots * form.channel_slots; }

INLINE bool is_max(PoolPass pass) { return pass == POOL_MAX || pass == POOL_MAX_BACKWARD; }

INLINE bool is_backward(PoolPass pass) {
    return pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD;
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
    Vec inputs[SLOTS];
    UNROLLED for (int s = 0; s < slots(form); s++) {
        Place here = moved(at, slot_step, s);
        Vec input = inputs[s] = load_input(form, work, here), *value = &state->values[s];
        switch (form.pass) {
        case POOL_MAX:
            state->winners[s] = is_first ? splat_int(tap)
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
    if (slots(form) == SLOTS)
        state->nan_probe += inputs[0] * inputs[1] + inputs[2] * inputs[3];
    else
        state->nan_probe += inputs[0];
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
                Place here = moved(moved(moved(at, taps[0].step, i), taps[1].step, j), taps[2].step, k);
                int32_t tap = i * work->tap_steps[0] + j * work->tap_steps[1] + k * work->tap_steps[2];
                Vec input = load_input(form, work, here);
                Ints wins = ~(input <= best) & (best == best);
                best = (Vec)blend(wins, (Ints)input, (Ints)best);
                winners = blend(wins, splat_int(work->first_tap + tap), winners);
            }
        }
    }
    store_result(form, work, at, best, winners);
}

INLINE void pool_slots(Form form, const Work *work, const Work *in_memory, Place at, Place slot_step) {
    State state = {.nan_probe = splat(0)};
    UNROLLED for (int s = 0; s < slots(form); s++) {
        state.values[s] = splat(form.pass == POOL_MAX ? -FLT_MAX : 0);
    }
    const Stride *taps = work->taps;
    const int32_t *steps = work->tap_steps;
    if (form.tap_rows) {
        UNROLLED for (int j = 0; j < form.tap_rows; j++) {
            UNROLLED for (int k = 0; k < form.tap_columns; k++) {
                take_tap(form, work, &state, moved(moved(at, taps[1].step, j), taps[2].step, k),
                         slot_step, work->first_tap + j * steps[1] + k * steps[2], j + k == 0);
            }
        }
    } else {
        for (int32_t i = 0; i < taps[0].count; i++) {
            for (int32_t j = 0; j < taps[1].count; j++) {
                Place row = moved(moved(at, taps[0].step, i), taps[1].step, j);
                int32_t tap = work->first_tap + i * steps[0] + j * steps[1];
                for (int32_t k = 0; k < taps[2].count; k++)
                    take_tap(form, work, &state, moved(row, taps[2].step, k), slot_step,
                             tap + k * steps[2], i + j + k == 0);
            }
        }
    }
    UNROLLED for (int s = 0; s < slots(form); s++) {
        store_result(form, work, moved(at, slot_step, s), state.values[s], state.winners[s]);
    }
    if (form.pass == POOL_MAX && __builtin_expect(any_nan(state.nan_probe), 0))
        for (int s = 0; s < slots(form); s++)
            max_with_nan(in_memory, moved(at, slot_step, s), form.winner_bytes);
}

/* `work` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void pool_line(Form form, const Work *work, const Work *in_memory, Place start) {
    Stride line = work->pixels[3];
    Place channel = {1, 1, is_max(form.pass)};
    int64_t channels = form.narrow || form.dense_stride ? LANES : work->channels;
    int channel_run = form.channel_slots * LANES;
    Place slot_step = form.pixel_slots > 1 ? line.step : moved((Place){0}, channel, LANES);
    for (int64_t p = 0; p < line.count; p += form.pixel_slots) {
        Place pixel = moved(start, line.step, min(p, line.count - form.pixel_slots));
        for (int64_t c = 0; c < channels; c += channel_run) {
            Place at = moved(pixel, channel, min(c, channels - channel_run));
            pool_slots(form, work, in_memory, at, slot_step);
        }
    }
}

INLINE void pool_lines(Form form, const Work *in_memory) {
    Work work = *in_memory;
    if (form.dense_stride) {
        /* The same values as constants: addresses get cheap, and windows share their loads. */
        int64_t table_step = is_max(form.pass) ? LANES : 1;
        work.taps[2].step = (Place){LANES, 0, is_backward(form.pass) ? table_step : 0};
        work.pixels[3].step.in = form.dense_stride * LANES;
        work.pixels[3].step.table = table_step;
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

INLINE bool fits(Form form, const Work *work) {
    const Stride *taps = work->taps, *line = &work->pixels[3];
    if (form.narrow ? work->channels >= LANES : work->channels < form.channel_slots * LANES)
        return false;
    if (form.tap_rows && (form.winner_bytes == 4 || taps[0].count != 1 ||
                          taps[1].count != form.tap_rows || taps[2].count != form.tap_columns))
        return false;
    if (form.dense_stride &&
        (work->channels != LANES || line->step.in != form.dense_stride * LANES ||
         line->step.table != (is_max(form.pass) ? LANES : 1) ||
         (form.tap_columns > 1 && taps[2].step.in != LANES)))
        return false;
    return line->count >= form.pixel_slots;
}

/* Runs the region in this form if it can. */
INLINE bool attempt(Form form, const Work *work) {
    if (!fits(form, work))
        return false;
    pool_lines(form, work);
    return true;
}

/* Tries a window of known size. A stride of 0 stands for any. */
INLINE bool attempt_window(Form form, const Work *work, int rows, int columns, int stride) {
    form.tap_rows = rows;
    form.tap_columns = columns;
    form.dense_stride = stride;
    form.pixel_slots = stride ? SLOTS : 1;
    form.channel_slots = stride ? 1 : SLOTS;
    return attempt(form, work);
}

INLINE bool attempt_any_window(Form form, const Work *work, int pixels, int channels, bool narrow) {
    form.pixel_slots = pixels;
    form.channel_slots = channels;
    form.narrow = narrow;
    return attempt(form, work);
}

/* Picks the instance. The usual windows are unrolled, and backward their phases at stride 2. */
INLINE bool pool_work(PoolPass pass, int winner_bytes, const Work *work) {
    Form form = {.pass = pass, .winner_bytes = winner_bytes};
    if (attempt_window(form, work, 3, 3, 0) || attempt_window(form, work, 3, 3, 1) ||
        attempt_window(form, work, 2, 2, 0) || attempt_window(form, work, 2, 3, 1))
        return true;
    if (is_backward(pass)
            ? attempt_window(form, work, 1, 1, 0) || attempt_window(form, work, 1, 1, 1) ||
                  attempt_window(form, work, 1, 2, 0) || attempt_window(form, work, 1, 2, 1) ||
                  attempt_window(form, work, 2, 1, 0) || attempt_window(form, work, 2, 1, 1) ||
                  attempt_window(form, work, 2, 2, 1)
            : attempt_window(form, work, 3, 3, 2) || attempt_window(form, work, 2, 2, 2))
        return true;
    return attempt_any_window(form, work, 1, SLOTS, false) ||
           attempt_any_window(form, work, SLOTS, 1, false) ||
           attempt_any_window(form, work, 1, 1, false) ||
           attempt_any_window(form, work, SLOTS, 1, true) ||
           attempt_any_window(form, work, 1, 1, true);
}

static void pool_pass(PoolPass pass, int winner_bytes, const Work *work) {
    if (pass == POOL_AVERAGE)
        pool_work(POOL_AVERAGE, 0, work);
    else if (pass == POOL_AVERAGE_BACKWARD)
        pool_work(POOL_AVERAGE_BACKWARD, 0, work);
    else if (pass == POOL_MAX_BACKWARD && winner_bytes == 1)
        pool_work(POOL_MAX_BACKWARD, 1, work);
    else if (pass == POOL_MAX_BACKWARD)
        pool_work(POOL_MAX_BACKWARD, 4, work);
    else if (winner_bytes == 0)
        pool_work(POOL_MAX, 0, work);
    else if (winner_bytes == 1)
        pool_work(POOL_MAX, 1, work);
    else
        pool_work(POOL_MAX, 4, work);
}

typedef struct {
    const Pool *pool;
    const float *in;
    float *out;
    Place origin;
} Buffers;

static Place place_of(const Pool *pool, int64_t in_pixel, int64_t out_pixel) {
    int64_t table_step = is_max(pool->pass) ? max(pool->channels, LANES) : 1;
    return (Place){in_pixel * pool->channels, out_pixel * pool->channels,
                   (is_backward(pool->pass) ? in_pixel : out_pixel) * table_step};
}

static void pool_region(const void *job, const Region *untightened) {
    const Buffers *buffers = job;
    const Pool *pool = buffers->pool;
    Region region = *untightened;
    tighten(region.pixels, 4);
    Work work;
    work.in = buffers->in;
    work.out = buffers->out;
    work.scales = pool->scales;
    work.winners = pool->winners;
    work.channels = pool->channels;
    work.start = moved(place_of(pool, region.in, region.out), buffers->origin, -1);
    work.first_tap = (int32_t)region.tap;
    for (int i = 0; i < 4; i++) {
        Loop pixels = region.pixels[i];
        work.pixels[i] = (Stride){pixels.count, place_of(pool, pixels.in_step, pixels.out_step)};
    }
    for (int i = 0; i < 3; i++) {
        work.taps[i] = (Stride){region.taps[i].count, place_of(pool, region.taps[i].in_step, 0)};
        work.tap_steps[i] = (int32_t)region.taps[i].out_step;
    }
    pool_pass(pool->pass, pool->winner_bytes, &work);
}

void pool_box(const Pool *pool, const Box *box, const float *in, int64_t in_origin, float *out,
              int64_t out_origin) {
    /* Winners cover the whole tensor, but scales start again at each box's first image. */
    int64_t table_origin = is_max(pool->pass) ? 0 : box->first[0];
    for (const Axis *axis = pool->window.axes; axis < pool->window.axes + 3; axis++)
        table_origin *= is_backward(pool->pass) ? axis->in_size : axis->out_size;
    Place origin = {in_origin * pool->channels, out_origin * pool->channels, table_origin};
    for_each_region(&pool->window, box, pool_region, &(Buffers){pool, in, out, origin});
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Pool *pool = job;
    Box box = box_at(&pool->window, task);
    pool_box(pool, &box, pool->in, 0, pool->out, 0);
}

void pool_run(const Pool *pool) {
    parallel_for(pool->threads, box_count(&pool->window), run_task, pool);
}
