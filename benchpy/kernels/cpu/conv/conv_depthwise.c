/* f32 depthwise convolution, and convolution with groups narrower than a vector. The layout is
 * channels last or channel-blocked; see `Depthwise`. Integer depthwise convolution is in conv.c.
 *
 * The work is memory bound, so a region is processed line by line while the next line is
 * prefetched. A step takes a few adjacent pixels of one vector of channels; with the common window
 * sizes, those pixels share their loads. The weight gradient uses the same loops, but holds
 * diff_dst in registers and accumulates into the taps. With groups, each input channel in turn is
 * broadcast to the lanes of its group. */
#include "api.h"
#include "common/epilogue.h"
#include "common/parallel.h"
#include "common/partials.h"
#include "common/simd.h"
#include "common/window.h"

#define MAX_PIXELS 7
#define MAX_COLUMNS 5

/* The compile-time parameters of one instance. */
typedef struct {
    DepthwisePass pass;
    bool grouped;
    int pixels;
    int columns, stride; /* of the window; 0 in the generic instance, which takes any window */
} Variant;

/* A region of one channel block. All steps count floats. */
typedef struct {
    const float *in;
    float *out, *weights, *bias;
    int group_size;
    int64_t channels, bias_channels, in_channel_step;
    Loop pixels[4], taps[3];
    int64_t first, stop; /* the range of a line's or a step's inputs that is not padding */
    bool adds_dst, has_relu;
    float sum_scale;
} Work;

/* Accumulates one row of taps. `values` are the sums for DEPTHWISE_DATA, and diff_dst for
 * DEPTHWISE_WEIGHTS. */
INLINE void accumulate_row(Variant variant, const Work *work, Vec *values, const float *in,
                           float *weights, int lanes, Ints source_lanes, bool prefetches) {
    Loop taps = work->taps[2];
    Vec columns[MAX_COLUMNS];
    int count = variant.columns ? variant.columns : 1,
        stride = variant.columns ? variant.stride : 1;
    int inputs = (variant.pixels - 1) * stride + count;
    int64_t step = variant.columns ? taps.in_step : work->pixels[3].in_step;
    for (int64_t left = variant.columns ? 1 : taps.count; left > 0; left--) {
        UNROLLED
        for (int k = 0; k < count; k++)
            columns[k] =
                variant.pass == DEPTHWISE_DATA ? load(weights + k * taps.out_step) : splat(0);
        const float *from = in;
        UNROLLED
        for (int i = 0; i < inputs; i++, from = opaque(from + step)) {
            bool is_padding =
                (i < count / 2 && i < work->first) || (i >= inputs - count / 2 && i >= work->stop);
            Vec input = is_padding ? splat(0) : load_partial(from, lanes);
            if (variant.grouped)
                input = permute(input, source_lanes);
            if (prefetches)
                prefetch(from, work->pixels[2].in_step);
            UNROLLED
            for (int k = 0; k < count; k++) {
                int p = (i - k) / stride;
                if (i < k || (i - k) % stride || p >= variant.pixels)
                    continue;
                if (variant.pass == DEPTHWISE_DATA)
                    values[p] = accumulate(values[p], input, columns[k]);
                else
                    columns[k] = accumulate(columns[k], input, values[p]);
            }
        }
        UNROLLED
        for (int k = 0; k < count; k++)
            if (variant.pass == DEPTHWISE_WEIGHTS)
                store(weights + k * taps.out_step, load(weights + k * taps.out_step) + columns[k]);
        in += taps.in_step;
        weights += taps.out_step;
    }
}

INLINE void convolve_vector(Variant variant, const Work *work, const float *in, float *out,
                            int64_t channel, int lanes) {
    int bias_lanes = (int)max(0, min(LANES, work->bias_channels - channel));
    Vec values[MAX_PIXELS],
        bias = bias_lanes ? load_partial(work->bias + channel, bias_lanes) : splat(0);
    int64_t step = work->pixels[3].out_step;
    UNROLLED
    for (int p = 0; p < variant.pixels; p++) {
        prefetch(out + channel, p * step + work->pixels[2].out_step);
        values[p] =
            variant.pass == DEPTHWISE_DATA ? bias : load_partial(out + channel + p * step, lanes);
    }
    const Loop *taps = work->taps;
    /* The next line reuses some input rows of this one. Only the last `stride` rows prefetch, for
     * the rows that it adds. */
    int64_t cached_rows = taps[1].count - max(1, variant.stride);
    for (int64_t i = 0; i < taps[0].count; i++) {
        for (int64_t j = 0; j < taps[1].count; j++) {
            const float *row = in + channel + i * taps[0].in_step + j * taps[1].in_step;
            float *weights = work->weights + channel + i * taps[0].out_step + j * taps[1].out_step;
            Ints source_lanes = lane_numbers() & -work->group_size;
            for (int m = 0; m < (variant.grouped ? work->group_size : 1);
                 m++, weights += work->in_channel_step) {
                if (j < cached_rows || m > 0)
                    accumulate_row(variant, work, values, row, weights, lanes, source_lanes + m,
                                   false);
                else
                    accumulate_row(variant, work, values, row, weights, lanes, source_lanes, true);
            }
        }
    }
    if (variant.pass == DEPTHWISE_DATA && work->adds_dst) {
        UNROLLED
        for (int p = 0; p < variant.pixels; p++)
            values[p] += work->sum_scale * load_partial(out + channel + p * step, lanes);
    }
    if (variant.pass == DEPTHWISE_DATA && work->has_relu) {
        UNROLLED
        for (int p = 0; p < variant.pixels; p++)
            values[p] = at_least(values[p], 0);
    }
    UNROLLED
    for (int p = 0; p < variant.pixels; p++) {
        if (variant.pass == DEPTHWISE_DATA)
            store_partial(out + channel + p * step, values[p], lanes);
        else if (p > 0)
            values[0] += values[p];
    }
    if (variant.pass == DEPTHWISE_WEIGHTS && bias_lanes)
        store_partial(work->bias + channel, bias + values[0], bias_lanes);
}

/* Processes the line from pixel `done` on, in whole steps of `pixels`. Returns where it stopped. */
INLINE int64_t convolve_steps(Variant variant, int pixels, const Work *whole, const float *in,
                              float *out, int64_t done) {
    Work step = *whole, *work = &step;
    Loop line = work->pixels[3];
    variant.pixels = pixels;
    for (; done + variant.pixels <= line.count; done += variant.pixels) {
        const float *from = in + done * line.in_step;
        float *to = out + done * line.out_step;
        step.first = whole->first - done * variant.stride;
        step.stop = whole->stop - done * variant.stride;
        int64_t c = 0;
        for (; c + LANES <= work->channels; c += LANES)
            convolve_vector(variant, work, from, to, c, LANES);
        if (c < work->channels)
            convolve_vector(variant, work, from, to, c, (int)(work->channels - c));
    }
    return done;
}

/* `work` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void convolve_lines(Variant variant, Work work) {
    Loop lines[] = {{1, 0, 0}, work.pixels[0], work.pixels[1], work.pixels[2]};
    Cursor cursor = {0};
    for (int64_t left = trip_count(lines, 4); left > 0; left--, next_pixel(&cursor, lines)) {
        const float *in = work.in + cursor.in;
        float *out = work.out + cursor.out;
        int64_t done = convolve_steps(variant, MAX_PIXELS, &work, in, out, 0);
        done = convolve_steps(variant, 2, &work, in, out, done);
        convolve_steps(variant, 1, &work, in, out, done);
    }
}

typedef void Instance(const Work *work);

/* clang-format off */
#define EACH_WINDOW(X, pass)                                                                       \
    X(pass, 0, 0, 0) X(pass, 0, 3, 1) X(pass, 0, 3, 2) X(pass, 0, 5, 1)                            \
    X(pass, 1, 0, 0) X(pass, 1, 3, 1) X(pass, 1, 3, 2)
/* Backward by data, a window of 3 at stride 2 splits into windows of 1 and 2 at stride 1. */
#define EACH_VARIANT(X)                                                                            \
    EACH_WINDOW(X, DEPTHWISE_DATA) EACH_WINDOW(X, DEPTHWISE_WEIGHTS)                               \
    X(DEPTHWISE_DATA, 0, 1, 1) X(DEPTHWISE_DATA, 0, 2, 1)
/* clang-format on */

#define DEFINE(pass, grouped, columns, stride)                                                     \
    static void pass##_##grouped##_##columns##_##stride(const Work *work) {                        \
        convolve_lines((Variant){pass, grouped, 0, columns, stride}, *work);                       \
    }
#define LIST(pass, grouped, columns, stride)                                                       \
    [pass][grouped][columns][stride] = pass##_##grouped##_##columns##_##stride,
EACH_VARIANT(DEFINE)
static Instance *const instances[2][2][MAX_COLUMNS + 1][3] = {EACH_VARIANT(LIST)};

typedef struct {
    const Depthwise *conv;
    int64_t block;
    float *weights, *bias; /* of the block */
    int64_t bias_channels;
    float *out; /* holds the output's pixels from `first_out` on */
    int64_t first_out;
} Sweep;

static int64_t in_channel_step(const Depthwise *conv) {
    return ceil_div(conv->channels, LANES) * LANES;
}
static int64_t tap_size(const Depthwise *conv) { return conv->group_size * in_channel_step(conv); }

static void convolve_region(const void *job, const Region *region) {
    const Sweep *sweep = job;
    const Depthwise *conv = sweep->conv;
    int64_t channels = conv->channels;
    Work work = {.in = conv->in + (region->in + sweep->block * in_plane(&conv->window)) * channels,
                 .out = sweep->out + (region->out - sweep->first_out) * channels,
                 .weights = sweep->weights + region->tap * tap_size(conv),
                 .bias = sweep->bias,
                 .group_size = conv->group_size,
                 .in_channel_step = in_channel_step(conv),
                 .channels = channels,
                 .bias_channels = sweep->bias_channels,
                 .adds_dst = !conv->box_size && conv->epilogue.adds_dst,
                 .has_relu = !conv->box_size && conv->epilogue.has_relu,
                 .sum_scale = conv->epilogue.sum_scale};
    for (int i = 0; i < 4; i++) {
        Loop pixels = region->pixels[i];
        work.pixels[i] =
            (Loop){pixels.count, pixels.in_step * channels, pixels.out_step * channels};
    }
    for (int i = 0; i < 3; i++) {
        Loop taps = region->taps[i];
        work.taps[i] = (Loop){taps.count, taps.in_step * channels, taps.out_step * tap_size(conv)};
    }
    const Axis *width = &conv->window.axes[2];
    work.first = conv->whole_lines ? -width->spans->in : 0;
    work.stop = conv->whole_lines ? work.first + width->in_size : INT64_MAX;
    coalesce_loops(work.pixels, conv->whole_lines ? 3 : 4);
    int64_t step = work.pixels[3].in_step, columns = work.taps[2].count;
    int stride = step == work.taps[2].in_step ? 1 : step == 2 * work.taps[2].in_step ? 2 : 0;
    int grouped = conv->group_size > 1;
    Instance *specialized =
        columns <= MAX_COLUMNS ? instances[conv->pass][grouped][columns][stride] : NULL;
    (specialized ? specialized : instances[conv->pass][grouped][0][0])(&work);
}

/* DEPTHWISE_DATA has no partial sums, so each box is a part of its own. */
static int64_t part_count(const Depthwise *conv) {
    return conv->pass == DEPTHWISE_DATA ? box_count(&conv->window) : conv->totals.parts;
}

static void apply_epilogue_to_box(const Sweep *sweep, const Box *box) {
    const Depthwise *conv = sweep->conv;
    int64_t channels = conv->channels, plane = out_plane(&conv->window);
    for (int64_t image = 0; image < box->count[0]; image++) {
        int64_t pixel = image * conv->window.planes * plane;
        apply_epilogue_strided(&conv->epilogue, sweep->out + pixel * channels,
                               (sweep->first_out + sweep->block * plane + pixel) * channels,
                               pixel_count(box) / box->count[0], channels, sweep->block * channels,
                               chunk_length(conv->all_channels, channels, sweep->block));
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    const Depthwise *conv = job;
    int64_t block = task % conv->window.planes, part = task / conv->window.planes;
    int64_t sums = conv->pass == DEPTHWISE_DATA ? 0 : part;
    int64_t block_size = tap_count(&conv->window) * tap_size(conv);
    Sweep sweep = {.conv = conv,
                   .block = block,
                   .weights = part_weights(&conv->totals, sums) + block * block_size,
                   .out = conv->out + (conv->box_size
                                           ? thread * conv->box_size
                                           : block * out_plane(&conv->window) * conv->channels)};
    if (conv->totals.bias) {
        sweep.bias = part_bias(&conv->totals, sums) + block * conv->channels;
        sweep.bias_channels = chunk_length(conv->all_channels, conv->channels, block);
    }
    if (conv->pass == DEPTHWISE_WEIGHTS)
        memset(sweep.weights, 0, (size_t)block_size * sizeof(float));
    if (conv->pass == DEPTHWISE_WEIGHTS && sweep.bias)
        memset(sweep.bias, 0, (size_t)sweep.bias_channels * sizeof(float));
    int64_t boxes = box_count(&conv->window), stop = part_start(boxes, part_count(conv), part + 1);
    for (int64_t number = part_start(boxes, part_count(conv), part); number < stop; number++) {
        Box box = box_at(&conv->window, number);
        sweep.first_out = conv->box_size ? first_pixel(&conv->window, &box) : 0;
        for_each_region(&conv->window, &box, convolve_region, &sweep);
        if (conv->box_size)
            apply_epilogue_to_box(&sweep, &box);
    }
}

void depthwise_run(const Depthwise *conv) {
    prepare_epilogue(&conv->epilogue);
    parallel_for(conv->threads, conv->window.planes * part_count(conv), run_task, conv);
    add_parts(conv->threads, &conv->totals);
}
