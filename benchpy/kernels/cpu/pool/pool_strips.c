/* f32 2D pooling in layout abx, for the common windows: 3x3 at stride 1 or 2, and 2x2 at stride 2.
 * Every window must have a valid tap.
 *
 * A vector holds adjacent outputs of one row, and moves down a vertical strip of a band of rows.
 * Each row is read once per strip, and stays in registers for all the windows that share it. The
 * last strip overlaps the one before it, so stores need masks only if a row is narrower than a
 * vector. This order is not memory order, so each step prefetches its share of the next band. */
#include <math.h>

#include "common/parallel.h"
#include "common/simd.h"
#include "pool.h"

#define MAX_KERNEL 3

/* The compile-time parameters of one instance. */
typedef struct {
    PoolPass pass;
    int kernel, stride;
    bool at_edge; /* some lanes fall outside the rows that are read */
} Variant;

/* One strip of one band of one plane. A step is a row of dst, and `stride` rows of src. */
typedef struct {
    const float *in;
    float *out;
    uint8_t *argmax;
    int64_t column, first_step, stop_step;
    int64_t in_ahead, out_ahead;
} Strip;

INLINE int64_t argmax_pitch(const StripPool *pool) { return max(pool->dst_width, LANES); }

INLINE Ints inside(int64_t first_column, int64_t width) {
    Ints lanes = lane_numbers();
    return (lanes >= (int32_t)-min(first_column, 0)) &
           (lanes < (int32_t)min(width - first_column, LANES));
}

INLINE Vec read(Variant variant, const float *row, int64_t column, Ints mask, float outside) {
    return variant.at_edge ? load_masked(row, column, mask, outside) : load(row + column);
}

/* ---- Forward ---- */

/* Selects the even or the odd elements of two vectors. The lanes come out in the order of the
 * cheapest shuffle, and `in_order` sorts them just before the store. */
INLINE Vec every_other(Vec low, Vec high, int first) {
    Ints lane = lane_numbers();
    return shuffle(low, high, (lane & ~3) + (lane & 1) * 2 + (lane & 2) * (LANES / 2) + first);
}

INLINE Vec in_order(Variant variant, Vec value) {
    Ints lane = lane_numbers(), pair = lane % (LANES / 2) / 2;
    return variant.stride == 1
               ? value
               : shuffle(value, value, pair * 4 + lane / (LANES / 2) * 2 + lane % 2);
}

/* The sum or maximum of some taps, and which of them is the maximum. */
typedef struct {
    Vec value;
    Ints tap;
} Partial;

typedef struct {
    int64_t column;
    Ints masks[MAX_KERNEL + 1];
    Ints first_tap; /* the first valid tap, which is the argmax if all inputs are -infinity */
    Ints nans;
} RowReader;

/* The column offset of the i-th vector that is loaded from a row. */
INLINE int read_offset(Variant variant, int i) {
    return variant.stride == 1 ? i : i / 2 + i % 2 * LANES;
}

INLINE Partial combine(Variant variant, Partial so_far, Vec value, Ints tap) {
    if (variant.pass == POOL_AVERAGE)
        return (Partial){.value = so_far.value + value};
    return (Partial){vec_max(value, so_far.value),
                     where_greater(value, so_far.value, tap, so_far.tap)};
}

INLINE Partial pool_row(Variant variant, const StripPool *pool, const float *plane, int64_t y,
                        RowReader *reader) {
    float outside = variant.pass == POOL_MAX ? -INFINITY : 0;
    if ((uint64_t)y >= (uint64_t)pool->src_height)
        return (Partial){splat(outside), reader->first_tap};
    Vec taps[MAX_KERNEL + 1] = {0};
    int reads = variant.stride == 1 ? variant.kernel : 2 * variant.kernel - 2;
    UNROLLED
    for (int i = 0; i < reads; i++) {
        taps[i] = read(variant, plane + y * pool->src_width,
                       reader->column + read_offset(variant, i), reader->masks[i], outside);
    }
    if (variant.stride == 2) {
        Vec low = taps[0], high = taps[1];
        taps[0] = every_other(low, high, 0);
        taps[1] = every_other(low, high, 1);
        if (variant.kernel == 3)
            taps[2] = every_other(taps[2], taps[3], 1);
    }
    Partial row = {taps[0], reader->first_tap};
    UNROLLED
    for (int k = 1; k < variant.kernel; k++)
        row = combine(variant, row, taps[k], splat_int(k));
    /* `vec_max` propagates a NaN only from the first tap, so the others are tested here. */
    Vec later = variant.kernel == 3 ? taps[1] + taps[2] : taps[1];
    reader->nans |= either_is_nan(row.value, later);
    return row;
}

/* The slow path for a strip that may hold a NaN. A window's first NaN is its maximum. */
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
                if (strip->argmax)
                    strip->argmax[y * argmax_pitch(pool) + x] = (uint8_t)tap;
            }
        }
    }
}

INLINE void forward_strip(Variant variant, const StripPool *in_memory,
                          const Strip *strip_in_memory) {
    const StripPool pool = *in_memory;
    const Strip strip = *strip_in_memory;
    int lanes = variant.at_edge ? (int)min(LANES, pool.dst_width) : LANES;
    RowReader reader = {.column = strip.column * variant.stride - pool.left};
    if (variant.at_edge) {
        UNROLLED
        for (int i = 0; i <= MAX_KERNEL; i++) {
            reader.masks[i] = inside(reader.column + read_offset(variant, i), pool.src_width);
        }
        Ints overhang = (int32_t)-min(reader.column, 0) - lane_numbers() * variant.stride;
        /* Only the first lane can start in padding at stride 2, and it is first in either order. */
        reader.first_tap = overhang & (overhang > 0);
    }
    Vec scales = variant.pass == POOL_MAX ? splat(0)
                                          : load_partial(pool.column_scales + strip.column, lanes);

    int shared = variant.kernel - variant.stride;
    int64_t y = strip.first_step * variant.stride - pool.top;
    Partial rows[MAX_KERNEL];
    UNROLLED
    for (int j = 0; j < shared; j++) {
        rows[j + variant.stride] = pool_row(variant, &pool, strip.in, y + j, &reader);
    }
    for (int64_t step = strip.first_step; step < strip.stop_step; step++, y += variant.stride) {
        int64_t done = step - strip.first_step, in_share = variant.stride * variant.stride * LANES;
        prefetch_range(strip.in, strip.in_ahead + done * in_share, (int)in_share);
        prefetch(strip.out, strip.out_ahead + done * LANES);
        UNROLLED
        for (int j = 0; j < variant.kernel; j++) {
            rows[j] = j < shared ? rows[j + variant.stride]
                                 : pool_row(variant, &pool, strip.in, y + j, &reader);
        }
        Partial window = rows[0];
        if (y < 0)
            window.tap += (int32_t)-y * variant.kernel;
        UNROLLED
        for (int j = 1; j < variant.kernel; j++) {
            window = combine(variant, window, rows[j].value, rows[j].tap + j * variant.kernel);
        }
        Vec result = in_order(variant, window.value);
        if (variant.pass == POOL_AVERAGE)
            result *= scales * pool.row_scales[step];
        store_partial(strip.out + step * pool.dst_width + strip.column, result, lanes);
        if (variant.pass == POOL_MAX && strip.argmax)
            store_bytes(strip.argmax + step * argmax_pitch(&pool) + strip.column,
                        (Ints)in_order(variant, (Vec)window.tap));
    }
    if (variant.pass == POOL_MAX && any_nan((Vec)reader.nans))
        max_with_nan(in_memory, strip_in_memory);
}

/* ---- Backward ---- */

/* One row of a strip of diff_src. At stride 2, the two phases hold alternate columns, and tap k
 * adds to phase k % stride. */
typedef struct {
    Vec phases[2];
} RowSums;

/* The dst column whose tap k falls on the strip's first column of that tap's phase. */
INLINE int64_t first_window(Variant variant, int64_t padded_column, int k) {
    return variant.stride == 1 ? padded_column - k : (padded_column - k + 1) >> 1;
}

INLINE void store_row(Variant variant, float *to, RowSums row, bool starts_odd, int64_t width) {
    if (variant.stride == 1) {
        store_partial(to, row.phases[0], variant.at_edge ? (int)min(LANES, width) : LANES);
        return;
    }
    Vec first = starts_odd ? row.phases[1] : row.phases[0];
    Vec second = starts_odd ? row.phases[0] : row.phases[1];
    Ints alternate = lane_numbers() / 2 + lane_numbers() % 2 * LANES;
    store(to, shuffle(first, second, alternate));
    store_partial(to + LANES, shuffle(first, second, alternate + LANES / 2),
                  variant.at_edge ? (int)min(LANES, width - LANES) : LANES);
}

INLINE void backward_strip(Variant variant, const StripPool *in_memory,
                           const Strip *strip_in_memory) {
    const StripPool pool = *in_memory;
    const Strip strip = *strip_in_memory;
    int64_t padded_column = strip.column + pool.left, windows[MAX_KERNEL];
    Ints masks[MAX_KERNEL];
    Vec scales[MAX_KERNEL];
    UNROLLED
    for (int k = 0; k < variant.kernel; k++) {
        windows[k] = first_window(variant, padded_column, k);
        masks[k] = inside(windows[k], pool.dst_width);
        if (variant.pass == POOL_AVERAGE_BACKWARD)
            scales[k] = read(variant, pool.column_scales, windows[k], masks[k], 0);
    }
    RowSums rows[MAX_KERNEL + 2] = {0};
    /* Earlier windows reach into the band's first rows. */
    int64_t step = max(0, strip.first_step - (variant.kernel - 1) / variant.stride);
    for (; step < strip.stop_step; step++) {
        int64_t done = step - strip.first_step, out_share = variant.stride * variant.stride * LANES;
        prefetch(strip.in, strip.in_ahead + done * LANES);
        prefetch_range(strip.out, strip.out_ahead + done * out_share, (int)out_share);
        UNROLLED
        for (int j = 0; j < variant.kernel; j++)
            rows[j] = rows[j + variant.stride];
        if (step < pool.dst_height) {
            RowSums shares = {0};
            UNROLLED
            for (int k = 0; k < variant.kernel; k++) {
                Vec gradient =
                    read(variant, strip.in + step * pool.dst_width, windows[k], masks[k], 0);
                if (variant.pass == POOL_AVERAGE_BACKWARD) {
                    shares.phases[k % variant.stride] += gradient * scales[k];
                    continue;
                }
                Ints argmax = load_bytes(strip.argmax + step * argmax_pitch(&pool) + windows[k]);
                UNROLLED
                for (int j = 0; j < variant.kernel; j++) {
                    Vec *sum = &rows[j].phases[k % variant.stride];
                    *sum =
                        add_where_equal(*sum, gradient, argmax, splat_int(j * variant.kernel + k));
                }
            }
            UNROLLED
            for (int i = 0; i < variant.kernel * variant.stride; i++) {
                if (variant.pass == POOL_AVERAGE_BACKWARD)
                    rows[i / variant.stride].phases[i % variant.stride] +=
                        shares.phases[i % variant.stride] * pool.row_scales[step];
            }
        }
        UNROLLED
        for (int j = 0; j < variant.stride; j++) {
            int64_t y = step * variant.stride - pool.top + j;
            if (done >= 0 && (uint64_t)y < (uint64_t)pool.src_height)
                store_row(variant, strip.out + y * pool.src_width + strip.column, rows[j],
                          padded_column & 1, pool.src_width);
        }
    }
}

/* ---- Strips, bands and planes ---- */

INLINE bool reaches_edge(Variant variant, const StripPool *pool, int64_t column) {
    if (is_backward(variant.pass))
        return first_window(variant, column + pool->left, variant.kernel - 1) < 0 ||
               first_window(variant, column + pool->left, 0) + LANES > pool->dst_width ||
               pool->src_width < variant.stride * LANES;
    int64_t first = column * variant.stride - pool->left;
    return first < 0 || first + (LANES - 1) * variant.stride + variant.kernel > pool->src_width ||
           pool->dst_width < LANES;
}

INLINE void pool_band(Variant variant, const StripPool *pool, int64_t plane, int64_t band) {
    bool backward = is_backward(variant.pass);
    int64_t src_plane = plane * pool->src_height * pool->src_width;
    int64_t dst_plane = plane * pool->dst_height * pool->dst_width;
    Strip strip = {.in = (const float *)pool->in.data + (backward ? dst_plane : src_plane),
                   .out = (float *)pool->out.data + (backward ? src_plane : dst_plane),
                   .first_step = band * pool->band_steps,
                   .stop_step = min((band + 1) * pool->band_steps, pool->steps)};
    if (pool->argmax)
        strip.argmax = pool->argmax + plane * pool->dst_height * argmax_pitch(pool);
    int64_t src_ahead = min(strip.stop_step * variant.stride, pool->src_height) * pool->src_width;
    int64_t dst_ahead = min(strip.stop_step, pool->dst_height) * pool->dst_width;
    int64_t width = backward ? pool->src_width : pool->dst_width;
    int64_t strip_width = backward ? variant.stride * LANES : LANES;
    for (int64_t column = 0; column < width; column += strip_width) {
        strip.column = max(0, min(column, width - strip_width));
        strip.in_ahead = backward ? dst_ahead : src_ahead;
        strip.out_ahead = backward ? src_ahead : dst_ahead;
        Variant edge = variant;
        edge.at_edge = true;
        if (reaches_edge(variant, pool, strip.column))
            backward ? backward_strip(edge, pool, &strip) : forward_strip(edge, pool, &strip);
        else
            backward ? backward_strip(variant, pool, &strip) : forward_strip(variant, pool, &strip);
        int64_t floats = (strip.stop_step - strip.first_step) * LANES;
        src_ahead += floats * variant.stride * variant.stride;
        dst_ahead += floats;
    }
}

INLINE void pool_bands(PoolPass pass, const StripPool *pool, int64_t task) {
    int64_t bands = ceil_div(pool->steps, pool->band_steps), first = task * pool->task_bands;
    int64_t plane = first / bands, band = first % bands;
    for (int64_t i = 0; i < pool->task_bands && plane < pool->planes; i++) {
        if (pool->kernel == 2)
            pool_band((Variant){pass, 2, 2, false}, pool, plane, band);
        else if (pool->stride == 2)
            pool_band((Variant){pass, 3, 2, false}, pool, plane, band);
        else
            pool_band((Variant){pass, 3, 1, false}, pool, plane, band);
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
