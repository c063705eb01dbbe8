/* Depthwise convolution of floats, and convolution with groups narrower than a vector. The layout
 * is channels last or channel-blocked; see `Depthwise`.
 *
 * The work is memory bound, so a region is processed line by line while the next line is
 * prefetched. A step takes a few adjacent pixels of one or two vectors of channels; with the common
 * window sizes, those pixels share their loads. Whole vectors of bf16 and f16 are converted in
 * registers. Other tensors of other types than f32 go through scratch memory, a box at a time.
 *
 * The weight gradient uses the same loops, but holds diff_dst in registers and accumulates into the
 * taps. With groups, each input channel in turn is broadcast to the lanes of its group. */
#include "bands.h"
#include "common/epilogue.h"
#include "common/parallel.h"
#include "common/partials.h"
#include "common/tensors.h"

#define MAX_PIXELS 7
#define MAX_COLUMNS 7
#define MAX_VECTORS (REGISTERS / 16)

/* The compile-time parameters of one instance. */
typedef struct {
    Type type; /* of both tensors: f32, bf16 or f16 */
    DepthwisePass pass;
    bool grouped;
    int pixels, vectors; /* of a step; only DEPTHWISE_DATA takes several vectors */
    int columns, stride; /* of the window; 0 in the generic instance, which takes any window */
} Variant;

/* A region of one channel block. All steps count elements. */
typedef struct {
    Source in;
    Target out;
    float *weights, *bias;
    int group_size;
    int64_t channels, bias_channels, in_channel_step;
    Loop pixels[4], taps[3];
    int64_t first, stop; /* the range of a line's or a step's inputs that is not padding */
    bool adds_dst, has_relu;
    float sum_scale;
} Work;

/* What a step holds for each of its pixels: the sums for DEPTHWISE_DATA, and diff_dst for
 * DEPTHWISE_WEIGHTS. */
typedef Vec Values[MAX_PIXELS][MAX_VECTORS];

/* Accumulates one row of taps. */
INLINE void accumulate_row(Variant variant, const Work *work, Values values, Source in,
                           float *weights, int lanes, Ints source_lanes, bool prefetches) {
    Loop taps = work->taps[2];
    Vec columns[MAX_COLUMNS][MAX_VECTORS];
    int count = variant.columns ? variant.columns : 1,
        stride = variant.columns ? variant.stride : 1;
    int inputs = (variant.pixels - 1) * stride + count, vectors = variant.vectors;
    int64_t step = variant.columns ? taps.in_step : work->pixels[3].in_step;
    for (int64_t left = variant.columns ? 1 : taps.count; left > 0; left--) {
        UNROLLED
        for (int k = 0; k < count; k++) {
            EACH_VECTOR_OF_STEP
                columns[k][v] = variant.pass == DEPTHWISE_DATA
                                    ? load(weights + k * taps.out_step + v * LANES)
                                    : splat(0);
        }
        Source from = in;
        UNROLLED
        for (int i = 0; i < inputs; i++, from.data = opaque(source_at(from, step).data)) {
            bool is_padding =
                (i < count / 2 && i < work->first) || (i >= inputs - count / 2 && i >= work->stop);
            Vec input[MAX_VECTORS] = {0};
            if (!is_padding)
                read_vectors(from, 0, vectors, lanes, input);
            if (variant.grouped)
                *input = permute(*input, source_lanes);
            if (prefetches)
                prefetch_source(from, work->pixels[2].in_step, vectors);
            UNROLLED
            for (int k = 0; k < count; k++) {
                int p = (i - k) / stride;
                if (i < k || (i - k) % stride || p >= variant.pixels)
                    continue;
                EACH_VECTOR_OF_STEP {
                    if (variant.pass == DEPTHWISE_DATA)
                        values[p][v] = accumulate(values[p][v], input[v], columns[k][v]);
                    else
                        columns[k][v] = accumulate(columns[k][v], input[v], values[p][v]);
                }
            }
        }
        UNROLLED
        for (int k = 0; k < count; k++)
            if (variant.pass == DEPTHWISE_WEIGHTS)
                store(weights + k * taps.out_step, load(weights + k * taps.out_step) + *columns[k]);
        in = source_at(in, taps.in_step);
        weights += taps.out_step;
    }
}

INLINE void accumulate_window(Variant variant, const Work *work, Values values, Source in,
                              int64_t channel, int lanes) {
    const Loop *taps = work->taps;
    /* The next line reuses some input rows of this one. Only the last `stride` rows prefetch, for
     * the rows that it adds. */
    int64_t cached_rows = taps[1].count - max(1, variant.stride);
    for (int64_t i = 0; i < taps[0].count; i++) {
        for (int64_t j = 0; j < taps[1].count; j++) {
            Source row = source_at(in, channel + i * taps[0].in_step + j * taps[1].in_step);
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
}

/* Applies the sum and the relu to pixels that are `step` apart, and writes them. */
INLINE void write_sums(Variant variant, const Work *work, Values sums, Target out, int64_t step,
                       int lanes) {
    int vectors = variant.vectors;
    if (work->adds_dst) {
        UNROLLED
        for (int p = 0; p < variant.pixels; p++) {
            EACH_VECTOR_OF_STEP
                sums[p][v] += work->sum_scale * read_vector((Source){out.data, out.type},
                                                            p * step + v * LANES, lanes);
        }
    }
    if (work->has_relu) {
        UNROLLED
        for (int p = 0; p < variant.pixels; p++) {
            EACH_VECTOR_OF_STEP
                sums[p][v] = at_least(sums[p][v], 0);
        }
    }
    UNROLLED
    for (int p = 0; p < variant.pixels; p++)
        write_vectors(out, p * step, vectors, lanes, sums[p]);
}

INLINE int bias_lanes(const Work *work, int64_t channel) {
    return (int)max(0, min(LANES, work->bias_channels - channel));
}

INLINE void convolve_vectors(Variant variant, int vectors, const Work *work, Source in, Target out,
                             int64_t channel, int lanes) {
    variant.vectors = vectors;
    Values values;
    Vec bias[MAX_VECTORS];
    EACH_VECTOR_OF_STEP {
        int count = bias_lanes(work, channel + v * LANES);
        bias[v] = count ? load_partial(work->bias + channel + v * LANES, count) : splat(0);
    }
    /* Otherwise GCC keeps an address for each pixel, and lets those displace vectors. */
    int64_t step = opaque_index(work->pixels[3].out_step + channel) - channel;
    out = target_at(out, channel);
    UNROLLED
    for (int p = 0; p < variant.pixels; p++) {
        prefetch_target(out, p * step + work->pixels[2].out_step, vectors);
        EACH_VECTOR_OF_STEP
            values[p][v] = variant.pass == DEPTHWISE_DATA
                               ? bias[v]
                               : read_vector((Source){out.data, out.type}, p * step, lanes);
    }
    accumulate_window(variant, work, values, in, channel, lanes);
    if (variant.pass == DEPTHWISE_DATA) {
        write_sums(variant, work, values, out, step, lanes);
    } else if (bias_lanes(work, channel)) {
        UNROLLED
        for (int p = 1; p < variant.pixels; p++)
            *values[0] += *values[p];
        store_partial(work->bias + channel, *bias + *values[0], bias_lanes(work, channel));
    }
}

/* Processes the line from pixel `done` on, in whole steps of `pixels`. Returns where it stopped. */
INLINE int64_t convolve_steps(Variant variant, int pixels, const Work *whole, Source in, Target out,
                              int64_t done) {
    Work step = *whole, *work = &step;
    Loop line = work->pixels[3];
    variant.pixels = pixels;
    /* Two vectors of 16 bits fill a cache line, and are rounded together. */
    bool pairs_vectors =
        MAX_VECTORS == 2 && is_half(variant.type) && variant.pass == DEPTHWISE_DATA;
    for (; done + variant.pixels <= line.count; done += variant.pixels) {
        Source from = source_at(in, done * line.in_step);
        Target to = target_at(out, done * line.out_step);
        step.first = whole->first - done * variant.stride;
        step.stop = whole->stop - done * variant.stride;
        int64_t c = 0;
        for (; pairs_vectors && c + 2 * LANES <= work->channels; c += 2 * LANES)
            convolve_vectors(variant, MAX_VECTORS, work, from, to, c, LANES);
        for (; c + LANES <= work->channels; c += LANES)
            convolve_vectors(variant, 1, work, from, to, c, LANES);
        if (variant.type == TYPE_F32 && c < work->channels)
            convolve_vectors(variant, 1, work, from, to, c, (int)(work->channels - c));
    }
    return done;
}

/* `work` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void convolve_lines(Variant variant, Work work) {
    Loop lines[] = {{1, 0, 0}, work.pixels[0], work.pixels[1], work.pixels[2]};
    Cursor cursor = {0};
    for (int64_t left = trip_count(lines, 4); left > 0; left--, next_pixel(&cursor, lines)) {
        Source in = source_at((Source){work.in.data, variant.type}, cursor.in);
        Target out = target_at((Target){work.out.data, variant.type, false}, cursor.out);
        int64_t done = convolve_steps(variant, MAX_PIXELS, &work, in, out, 0);
        done = convolve_steps(variant, 2, &work, in, out, done);
        convolve_steps(variant, 1, &work, in, out, done);
    }
}

typedef void Instance(const Work *work);

/* clang-format off */
#define EACH_WINDOW(X, ...)                                                                        \
    X(__VA_ARGS__, 0, 0) X(__VA_ARGS__, 3, 1) X(__VA_ARGS__, 3, 2)
/* Backward by data, a window of 3 at stride 2 splits into windows of 1 and 2 at stride 1. */
#define EACH_DEPTHWISE(X, type)                                                                    \
    EACH_WINDOW(X, type, DEPTHWISE_DATA, 0) X(type, DEPTHWISE_DATA, 0, 5, 1)                       \
    EACH_WINDOW(X, type, DEPTHWISE_WEIGHTS, 0) X(type, DEPTHWISE_WEIGHTS, 0, 5, 1)                 \
    X(type, DEPTHWISE_DATA, 0, 1, 1) X(type, DEPTHWISE_DATA, 0, 2, 1)                              \
    X(type, DEPTHWISE_DATA, 0, 7, 1)
#define EACH_VARIANT(X)                                                                            \
    EACH_DEPTHWISE(X, TYPE_F32) EACH_DEPTHWISE(X, TYPE_BF16) EACH_DEPTHWISE(X, TYPE_F16)           \
    EACH_WINDOW(X, TYPE_F32, DEPTHWISE_DATA, 1) EACH_WINDOW(X, TYPE_F32, DEPTHWISE_WEIGHTS, 1)
/* clang-format on */

#define DEFINE(type, pass, grouped, columns, stride)                                               \
    static void type##_##pass##_##grouped##_##columns##_##stride(const Work *work) {               \
        convolve_lines((Variant){type, pass, grouped, 0, 0, columns, stride}, *work);              \
    }
#define LIST(type, pass, grouped, columns, stride)                                                 \
    [type][pass][grouped][columns][stride] = type##_##pass##_##grouped##_##columns##_##stride,
EACH_VARIANT(DEFINE)
static Instance *const instances[ANY_TYPE][2][2][MAX_COLUMNS + 1][3] = {EACH_VARIANT(LIST)};

typedef struct {
    const Depthwise *conv;
    int64_t block;
    float *weights, *bias; /* of the block */
    int64_t bias_channels;
    float *out; /* holds the output's pixels from `first_out` on */
    int64_t first_out;
    InputBand band;
} Sweep;

static int64_t in_channel_step(const Depthwise *conv) {
    return ceil_div(conv->channels, LANES) * LANES;
}
static int64_t tap_size(const Depthwise *conv) { return conv->group_size * in_channel_step(conv); }

static void convolve_region(const void *job, const Region *in_tensor) {
    const Sweep *sweep = job;
    const Depthwise *conv = sweep->conv;
    Region moved = in_band(in_tensor, &sweep->band), *region = &moved;
    if (conv->box_size) /* In scratch memory, a box's images follow one another. */
        moved.pixels[0].out_step = out_plane(&conv->window);
    int64_t channels = conv->channels;
    Work work = {.in = source_at((Source){sweep->band.data, conv->in.type}, region->in * channels),
                 .out = target_at((Target){sweep->out, conv->in.type, false},
                                  (region->out - sweep->first_out) * channels),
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
    Instance *specialized = columns <= MAX_COLUMNS
                                ? instances[conv->in.type][conv->pass][grouped][columns][stride]
                                : NULL;
    (specialized ? specialized : instances[conv->in.type][conv->pass][grouped][0][0])(&work);
}

/* DEPTHWISE_DATA has no partial sums, so each box is a part of its own. */
static int64_t part_count(const Depthwise *conv) {
    return conv->pass == DEPTHWISE_DATA ? box_count(&conv->window) : conv->totals.parts;
}

static void apply_epilogue_to_box(const Sweep *sweep, const Box *box) {
    const Depthwise *conv = sweep->conv;
    int64_t channels = conv->channels, plane = out_plane(&conv->window);
    int64_t pixels = pixel_count(box) / box->count[0];
    /* Without arithmetic the channels do not matter, so an image's part is one long row. */
    bool is_flat = !conv->epilogue.has_arithmetic;
    for (int64_t image = 0; image < box->count[0]; image++) {
        int64_t pixel = image * conv->window.planes * plane;
        apply_epilogue_strided(&conv->epilogue, sweep->out + image * plane * channels,
                               (sweep->first_out + sweep->block * plane + pixel) * channels,
                               is_flat ? 1 : pixels, channels, sweep->block * channels,
                               is_flat ? pixels * channels
                                       : chunk_length(conv->all_channels, channels, sweep->block));
    }
}

static void load_diff_dst(const Sweep *sweep, const Box *box) {
    const Depthwise *conv = sweep->conv;
    int64_t channels = conv->channels, plane = out_plane(&conv->window);
    for (int64_t image = 0; image < box->count[0]; image++) {
        int64_t pixel = sweep->first_out + (image * conv->window.planes + sweep->block) * plane;
        convert_to_floats(source_at(conv->diff_dst, pixel * channels),
                          pixel_count(box) / box->count[0] * channels,
                          sweep->out + image * plane * channels);
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    const Depthwise *conv = job;
    int64_t block = task % conv->window.planes, part = task / conv->window.planes;
    int64_t sums = conv->pass == DEPTHWISE_DATA ? 0 : part;
    int64_t block_size = tap_count(&conv->window) * tap_size(conv);
    int64_t first_out = conv->box_size ? thread * conv->box_size
                                       : block * out_plane(&conv->window) * conv->channels;
    Sweep sweep = {.conv = conv,
                   .block = block,
                   .weights = part_weights(&conv->totals, sums) + block * block_size,
                   .out = target_at((Target){conv->out, conv->in.type, false}, first_out).data};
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
        int64_t dwords = conv->channels * type_bytes(conv->in.type) / 4;
        BandChannels channels = {block, dwords, 0, dwords};
        sweep.band = load_band(&conv->in, &conv->window, &box, channels, thread);
        if (conv->box_size && conv->pass == DEPTHWISE_WEIGHTS)
            load_diff_dst(&sweep, &box);
        for_each_region(&conv->window, &box, convolve_region, &sweep);
        if (conv->box_size && conv->pass == DEPTHWISE_DATA)
            apply_epilogue_to_box(&sweep, &box);
    }
}

void depthwise_run(const Depthwise *conv) {
    prepare_epilogue(&conv->epilogue);
    parallel_for(conv->threads, conv->window.planes * part_count(conv), run_task, conv);
    add_parts(conv->threads, &conv->totals);
}
