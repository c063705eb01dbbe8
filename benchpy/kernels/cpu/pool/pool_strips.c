/* The usual 2D pooling of separate planes (abx): 3x3 at stride 1 or 2, and 2x2 at stride 2.
 * Every window must touch the input.
 *
 * A vector is neighbouring outputs of one row, and walks down its strip of a band of rows. Each
 * row is read once per strip and then stays in registers for all the windows that share it. The
 * last strip overlaps the one before, so stores need masks only if a row is under a vector wide.
 * The walk is not in memory order, so each step prefetches its share of the next band. */
#include <math.h>

#include "common/parallel.h"
#include "common/simd.h"
#include "pool.h"

#define LARGEST_KERNEL 3

/* The compile-time shape of one instance. */
typedef struct {
    PoolPass pass;
    int kernel, stride;
    bool at_edge; /* some lanes fall outside the rows that are read */
} Form;

/* One strip of one band of one plane. A step is a row of dst, and `stride` rows of src. */
typedef struct {
    const float *in;
    float *out;
    uint8_t *winners;
    int64_t column, first_step, stop_step;
    int64_t in_ahead, out_ahead;
} Strip;

INLINE int64_t winners_pitch(const StripPool *pool) { return max(pool->dst_width, LANES); }

INLINE Ints inside(int64_t first_column, int64_t width) {
    Ints lanes = lane_numbers();
    return (lanes >= (int32_t)-min(first_column, 0)) &
           (lanes < (int32_t)min(width - first_column, LANES));
}

INLINE Vec read(Form form, const float *row, int64_t column, Ints mask, float outside) {
    return form.at_edge ? load_where(row, column, mask, outside) : load(row + column);
}

/* ---- Forward ---- */

/* At stride 2, lanes stay in the order that the cheapest shuffle leaves until they are stored. */
INLINE Vec every_other(Vec low, Vec high, int first) {
    Ints lane = lane_numbers();
    return shuffle(low, high, (lane & ~3) + (lane & 1) * 2 + (lane & 2) * (LANES / 2) + first);
}

INLINE Vec in_order(Form form, Vec value) {
    Ints lane = lane_numbers(), pair = lane % (LANES / 2) / 2;
    return form.stride == 1 ? value
                            : shuffle(value, value, pair * 4 + lane / (LANES / 2) * 2 + lane % 2);
}

/* The sum or maximum of some taps, and which of them is the maximum. */
typedef struct {
    Vec value;
    Ints tap;
} Partial;

typedef struct {
    int64_t column;
    Ints masks[LARGEST_KERNEL + 1];
    Ints first_tap; /* the first that is not padding: it wins if all are -infinity */
    Ints nans;
} RowReader;

/* Where the i-th vector that a row needs starts. */
INLINE int read_offset(Form form, int i) { return form.stride == 1 ? i : i / 2 + i % 2 * LANES; }

INLINE Partial combine(Form form, Partial so_far, Vec value, Ints tap) {
    if (form.pass == POOL_AVERAGE)
        return (Partial){.value = so_far.value + value};
    return (Partial){larger(value, so_far.value),
                     where_greater(value, so_far.value, tap, so_far.tap)};
}

INLINE Partial pool_row(Form form, const StripPool *pool, const float *plane, int64_t y,
                        RowReader *reader) {
    float outside = form.pass == POOL_MAX ? -INFINITY : 0;
    if ((uint64_t)y >= (uint64_t)pool->src_height)
        return (Partial){splat(outside), reader->first_tap};
    Vec taps[LARGEST_KERNEL + 1] = {0};
    int reads = form.stride == 1 ? form.kernel : 2 * form.kernel - 2;
    UNROLLED
    for (int i = 0; i < reads; i++) {
        taps[i] = read(form, plane + y * pool->src_width, reader->column + read_offset(form, i),
                       reader->masks[i], outside);
    }
    if (form.stride == 2) {
        Vec low = taps[0], high = taps[1];
        taps[0] = every_other(low, high, 0);
        taps[1] = every_other(low, high, 1);
        if (form.kernel == 3)
            taps[2] = every_other(taps[2], taps[3], 1);
    }
    Partial row = {taps[0], reader->first_tap};
    UNROLLED
    for (int k = 1; k < form.kernel; k++)
        row = combine(form, row, taps[k], splat_int(k));
    /* `larger` carries a NaN in the first tap through to the result, and drops later ones. */
    Vec later = form.kernel == 3 ? taps[1] + taps[2] : taps[1];
    reader->nans |= either_is_nan(row.value, later);
    return row;
}

/* The slow way to a strip's maxima, in which the first NaN wins. */
static void max_with_nan(const StripPool *pool, const Strip *strip) {
    for (int64_t y = strip->first_step; y < strip->stop_step; y++) {
        for (int64_t x = strip->column; x < min(strip->column + LANES, pool->dst_width); x++) {
            for (int tap = pool->kernel * pool->kernel - 1; tap >= 0; tap--) {
                int64_t row = y * pool->stride - pool->top + tap / pool->kernel;
                int64_t column = x * pool->stride - pool->left + tap % pool->kernel;
                if (row < 0 || row >= pool->src_height || column < 0 || column >= pool->src_width ||
                    !isnan(strip->in[row * pool->src_width + column]))
                    continue;
                strip->out[y * pool->dst_width + x] = NAN;
                if (strip->winners)
                    strip->winners[y * winners_pitch(pool) + x] = (uint8_t)tap;
            }
        }
    }
}

INLINE void forward_strip(Form form, const StripPool *in_memory, const Strip *strip_in_memory) {
    const StripPool pool = *in_memory;
    const Strip strip = *strip_in_memory;
    int lanes = form.at_edge ? (int)min(LANES, pool.dst_width) : LANES;
    RowReader reader = {.column = strip.column * form.stride - pool.left};
    if (form.at_edge) {
        UNROLLED
        for (int i = 0; i <= LARGEST_KERNEL; i++) {
            reader.masks[i] = inside(reader.column + read_offset(form, i), pool.src_width);
        }
        Ints overhang = (int32_t)-min(reader.column, 0) - lane_numbers() * form.stride;
        /* Only the first lane can start in padding at stride 2, and it is first in either order. */
        reader.first_tap = overhang & (overhang > 0);
    }
    Vec scales =
        form.pass == POOL_MAX ? splat(0) : load_some(pool.column_scales + strip.column, lanes);

    int shared = form.kernel - form.stride;
    int64_t y = strip.first_step * form.stride - pool.top;
    Partial rows[LARGEST_KERNEL];
    UNROLLED
    for (int j = 0; j < shared; j++) {
        rows[j + form.stride] = pool_row(form, &pool, strip.in, y + j, &reader);
    }
    for (int64_t step = strip.first_step; step < strip.stop_step; step++, y += form.stride) {
        int64_t done = step - strip.first_step, in_share = form.stride * form.stride * LANES;
        prefetch_run(strip.in, strip.in_ahead + done * in_share, (int)in_share);
        prefetch(strip.out, strip.out_ahead + done * LANES);
        UNROLLED
        for (int j = 0; j < form.kernel; j++) {
            rows[j] = j < shared ? rows[j + form.stride]
                                 : pool_row(form, &pool, strip.in, y + j, &reader);
        }
        Partial window = rows[0];
        if (y < 0)
            window.tap += (int32_t)-y * form.kernel;
        UNROLLED
        for (int j = 1; j < form.kernel; j++) {
            window = combine(form, window, rows[j].value, rows[j].tap + j * form.kernel);
        }
        Vec result = in_order(form, window.value);
        if (form.pass == POOL_AVERAGE)
            result *= scales * pool.row_scales[step];
        store_some(strip.out + step * pool.dst_width + strip.column, result, lanes);
        if (form.pass == POOL_MAX && strip.winners)
            store_bytes(strip.winners + step * winners_pitch(&pool) + strip.column,
                        (Ints)in_order(form, (Vec)window.tap));
    }
    if (form.pass == POOL_MAX && any_nan((Vec)reader.nans))
        max_with_nan(in_memory, strip_in_memory);
}

/* ---- Backward ---- */

/* A row of a strip of diff_src. Tap k adds to phase k % stride, which is every other column. */
typedef struct {
    Vec phases[2];
} RowSums;

/* The window whose tap k falls on the first column of that tap's phase. */
INLINE int64_t first_window(Form form, int64_t padded_column, int k) {
    return form.stride == 1 ? padded_column - k : (padded_column - k + 1) >> 1;
}

INLINE void store_row(Form form, float *to, RowSums row, bool starts_odd, int64_t width) {
    if (form.stride == 1) {
        store_some(to, row.phases[0], form.at_edge ? (int)min(LANES, width) : LANES);
        return;
    }
    Vec first = starts_odd ? row.phases[1] : row.phases[0];
    Vec second = starts_odd ? row.phases[0] : row.phases[1];
    Ints alternate = lane_numbers() / 2 + lane_numbers() % 2 * LANES;
    store(to, shuffle(first, second, alternate));
    store_some(to + LANES, shuffle(first, second, alternate + LANES / 2),
               form.at_edge ? (int)min(LANES, width - LANES) : LANES);
}

INLINE void backward_strip(Form form, const StripPool *in_memory, const Strip *strip_in_memory) {
    const StripPool pool = *in_memory;
    const Strip strip = *strip_in_memory;
    int64_t padded_column = strip.column + pool.left, windows[LARGEST_KERNEL];
    Ints masks[LARGEST_KERNEL];
    Vec scales[LARGEST_KERNEL];
    UNROLLED
    for (int k = 0; k < form.kernel; k++) {
        windows[k] = first_window(form, padded_column, k);
        masks[k] = inside(windows[k], pool.dst_width);
        if (form.pass == POOL_AVERAGE_BACKWARD)
            scales[k] = read(form, pool.column_scales, windows[k], masks[k], 0);
    }
    RowSums rows[LARGEST_KERNEL + 2] = {0};
    /* Earlier windows reach into the band's first rows. */
    int64_t step = max(0, strip.first_step - (form.kernel - 1) / form.stride);
    for (; step < strip.stop_step; step++) {
        int64_t done = step - strip.first_step, out_share = form.stride * form.stride * LANES;
        prefetch(strip.in, strip.in_ahead + done * LANES);
        prefetch_run(strip.out, strip.out_ahead + done * out_share, (int)out_share);
        UNROLLED
        for (int j = 0; j < form.kernel; j++)
            rows[j] = rows[j + form.stride];
        if (step < pool.dst_height) {
            RowSums shares = {0};
            UNROLLED
            for (int k = 0; k < form.kernel; k++) {
                Vec gradient =
                    read(form, strip.in + step * pool.dst_width, windows[k], masks[k], 0);
                if (form.pass == POOL_AVERAGE_BACKWARD) {
                    shares.phases[k % form.stride] += gradient * scales[k];
                    continue;
                }
                Ints winners = load_bytes(strip.winners + step * winners_pitch(&pool) + windows[k]);
                UNROLLED
                for (int j = 0; j < form.kernel; j++) {
                    Vec *sum = &rows[j].phases[k % form.stride];
                    *sum = add_where_equal(*sum, gradient, winners, splat_int(j * form.kernel + k));
                }
            }
            UNROLLED
            for (int i = 0; i < form.kernel * form.stride; i++) {
                if (form.pass == POOL_AVERAGE_BACKWARD)
                    rows[i / form.stride].phases[i % form.stride] +=
                        shares.phases[i % form.stride] * pool.row_scales[step];
            }
        }
        UNROLLED
        for (int j = 0; j < form.stride; j++) {
            int64_t y = step * form.stride - pool.top + j;
            if (done >= 0 && (uint64_t)y < (uint64_t)pool.src_height)
                store_row(form, strip.out + y * pool.src_width + strip.column, rows[j],
                          padded_column & 1, pool.src_width);
        }
    }
}

/* ---- Strips, bands and planes ---- */

INLINE bool reaches_edge(Form form, const StripPool *pool, int64_t column) {
    if (is_backward(form.pass))
        return first_window(form, column + pool->left, form.kernel - 1) < 0 ||
               first_window(form, column + pool->left, 0) + LANES > pool->dst_width ||
               pool->src_width < form.stride * LANES;
    int64_t first = column * form.stride - pool->left;
    return first < 0 || first + (LANES - 1) * form.stride + form.kernel > pool->src_width ||
           pool->dst_width < LANES;
}

INLINE void pool_band(Form form, const StripPool *pool, int64_t plane, int64_t band) {
    bool backward = is_backward(form.pass);
    int64_t src_plane = plane * pool->src_height * pool->src_width;
    int64_t dst_plane = plane * pool->dst_height * pool->dst_width;
    Strip strip = {.in = pool->in + (backward ? dst_plane : src_plane),
                   .out = pool->out + (backward ? src_plane : dst_plane),
                   .first_step = band * pool->band_steps,
                   .stop_step = min((band + 1) * pool->band_steps, pool->steps)};
    if (pool->winners)
        strip.winners = pool->winners + plane * pool->dst_height * winners_pitch(pool);
    int64_t src_ahead = min(strip.stop_step * form.stride, pool->src_height) * pool->src_width;
    int64_t dst_ahead = min(strip.stop_step, pool->dst_height) * pool->dst_width;
    int64_t width = backward ? pool->src_width : pool->dst_width;
    int64_t strip_width = backward ? form.stride * LANES : LANES;
    for (int64_t column = 0; column < width; column += strip_width) {
        strip.column = max(0, min(column, width - strip_width));
        strip.in_ahead = backward ? dst_ahead : src_ahead;
        strip.out_ahead = backward ? src_ahead : dst_ahead;
        Form edge = form;
        edge.at_edge = true;
        if (reaches_edge(form, pool, strip.column))
            backward ? backward_strip(edge, pool, &strip) : forward_strip(edge, pool, &strip);
        else
            backward ? backward_strip(form, pool, &strip) : forward_strip(form, pool, &strip);
        int64_t floats = (strip.stop_step - strip.first_step) * LANES;
        src_ahead += floats * form.stride * form.stride;
        dst_ahead += floats;
    }
}

INLINE void pool_bands(PoolPass pass, const StripPool *pool, int64_t task) {
    int64_t bands = ceil_div(pool->steps, pool->band_steps), first = task * pool->task_bands;
    int64_t plane = first / bands, band = first % bands;
    for (int64_t i = 0; i < pool->task_bands && plane < pool->planes; i++) {
        if (pool->kernel == 2)
            pool_band((Form){pass, 2, 2, false}, pool, plane, band);
        else if (pool->stride == 2)
            pool_band((Form){pass, 3, 2, false}, pool, plane, band);
        else
            pool_band((Form){pass, 3, 1, false}, pool, plane, band);
        if (++band == bands) {
            band = 0;
            plane++;
        }
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const StripPool *pool = job;
    if (pool->pass == POOL_MAX)
        pool_bands(POOL_MAX, pool, task);
    else if (pool->pass == POOL_MAX_BACKWARD)
        pool_bands(POOL_MAX_BACKWARD, pool, task);
    else if (pool->pass == POOL_AVERAGE)
        pool_bands(POOL_AVERAGE, pool, task);
    else
        pool_bands(POOL_AVERAGE_BACKWARD, pool, task);
}

void strip_pool_run(const StripPool *pool) {
    int64_t bands = pool->planes * ceil_div(pool->steps, pool->band_steps);
    parallel_for(pool->threads, ceil_div(bands, pool->task_bands), run_task, pool);
}
