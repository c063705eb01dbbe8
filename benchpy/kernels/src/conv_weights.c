/* The gradients of convolution weights and bias, with channels last.
 *
 * A tile is six in channels of one tap by one panel of out channels, summed over the pixels of a
 * box. The box's diff_dst is first packed, because rows of a power-of-two length would crowd a
 * few cache sets. Here a span is one tap with all the outputs that it reaches; with few channels
 * the width has ordinary spans, and a tile's rows run on from one tap into the next.
 *
 * A task is some panels over one part of the boxes. The parts are added up in a fixed order. */
#include "conv_shape.h"
#include "parallel.h"
#include "tile.h"

/* In channels that go through all taps before the next ones do, so that src stays in cache. */
#define CHANNEL_CHUNK (8 * TILE_ROWS)
#define REDUCTION_CHUNK 8192

typedef struct {
    const ConvWeights *conv;
    const Box *box;
    Channels channels;
    int64_t first_channel, channel_count;
    const float *packed;
    float *sums; /* of this panel */
} Sweep;

static int64_t weights_size(const ConvShape *shape) {
    return panel_count(shape) * panel_size(shape);
}

static int64_t bias_size(const ConvShape *shape) { return shape->groups * shape->out_channels; }

static float *part_weights(const ConvWeights *conv, int64_t part) {
    int64_t size = weights_size(&conv->shape) + panel_count(&conv->shape) * conv->shape.panel_width;
    return part ? conv->partials + (part - 1) * size : conv->diff_weights;
}

static float *part_bias(const ConvWeights *conv, int64_t part) {
    return part ? part_weights(conv, part) + weights_size(&conv->shape) : conv->diff_bias;
}

/* Copies one panel of a box's diff_dst, and adds its column sums to `bias` unless that is NULL.
 * A box is whole along every axis inside the one that it cuts, so its pixels are consecutive. */
static void pack(const ConvWeights *conv, const Box *box, Channels channels, float *packed,
                 float *bias) {
    const ConvShape *shape = &conv->shape;
    int64_t first = box->first[0], pixels = box->count[0], pixel_size = bias_size(shape);
    for (int a = 0; a < 3; a++) {
        first = first * shape->window.axes[a].out_size + box->first[a + 1];
        pixels *= box->count[a + 1];
    }
    int lanes[TILE_VECTORS];
    Vec sums[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        lanes[v] = (int)min(LANES, channels.count - v * LANES);
        sums[v] = splat(0);
    }
    const float *from = conv->diff_dst + first * pixel_size + channels.out;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++) {
            if (lanes[v] <= 0)
                continue;
            prefetch(from, (pixel + 16) * pixel_size + v * LANES);
            Vec values = load_some(from + pixel * pixel_size + v * LANES, lanes[v]);
            store(packed + pixel * shape->panel_width + v * LANES, values);
            sums[v] += values;
        }
    }
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        if (bias && lanes[v] > 0) {
            float *to = bias + channels.out + v * LANES;
            store_some(to, load_some(to, lanes[v]) + sums[v], lanes[v]);
        }
    }
}

static void sum_region(const void *job, const Region *region) {
    const Sweep *sweep = job;
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = shape->groups * shape->in_channels, width = shape->panel_width;

    Tile tile = {.columnwise = shape->depthwise, .accumulates = true};
    Panel panel = {.columns = sweep->channels.count, .b = sweep->packed};
    int64_t packed_step = width;
    for (int i = 3; i >= 0; i--) {
        Loop pixels = region->pixels[i];
        tile.loops[i] = (Loop){pixels.count, pixels.in_step * in_pixel, packed_step};
        panel.b += region->corner[i] * packed_step;
        packed_step *= sweep->box->count[i];
    }
    tighten(tile.loops, 4);

    const float *src = sweep->conv->src + region->in * in_pixel + sweep->channels.in;
    float *sums = sweep->sums + region->tap * summed_channels(shape) * width;
    int64_t tap = 0, channel = 0;
    int64_t left = region->taps[2].count * sweep->channel_count;
    for (; left > 0; left -= tile.rows) {
        tile.rows = next_tile_rows(left);
        for (int r = 0; r < tile.rows; r++) {
            int64_t in_channel = sweep->first_channel + channel;
            tile.a[r] = src + tap * region->taps[2].in_step * in_pixel + in_channel;
            tile.c[r] = sums + (tap * summed_channels(shape) + in_channel) * width;
            if (++channel == sweep->channel_count) {
                channel = 0;
                tap++;
            }
        }
        multiply_tile(&tile, &panel);
    }
}

static void sum_box(const ConvWeights *conv, const Box *box, int64_t panel, int64_t part,
                    float *packed) {
    const ConvShape *shape = &conv->shape;
    Sweep sweep = {.conv = conv,
                   .box = box,
                   .channels = panel_channels(shape, panel),
                   .packed = packed,
                   .sums = part_weights(conv, part) + panel * panel_size(shape)};
    pack(conv, box, sweep.channels, packed, conv->diff_bias ? part_bias(conv, part) : NULL);
    for (; sweep.first_channel < summed_channels(shape); sweep.first_channel += CHANNEL_CHUNK) {
        sweep.channel_count = min(CHANNEL_CHUNK, summed_channels(shape) - sweep.first_channel);
        for_each_region(&shape->window, box, sum_region, &sweep);
    }
}

static void clear_panel(const ConvWeights *conv, int64_t panel, int64_t part) {
    int64_t size = panel_size(&conv->shape);
    memset(part_weights(conv, part) + panel * size, 0, (size_t)size * sizeof(float));
    Channels channels = panel_channels(&conv->shape, panel);
    if (conv->diff_bias)
        memset(part_bias(conv, part) + channels.out, 0, (size_t)channels.count * sizeof(float));
}

static void run_task(const void *job, int64_t task, int thread) {
    const ConvWeights *conv = job;
    const ConvShape *shape = &conv->shape;
    const int64_t *size = shape->window.box;
    float *packed =
        conv->packed + thread * size[0] * size[1] * size[2] * size[3] * shape->panel_width;
    int64_t part = task % conv->parts, first = task / conv->parts * shape->task_panels;
    int64_t stop = min(first + shape->task_panels, panel_count(shape));
    for (int64_t panel = first; panel < stop; panel++)
        clear_panel(conv, panel, part);
    int64_t boxes = box_count(&shape->window), last = part_start(boxes, conv->parts, part + 1);
    for (int64_t number = part_start(boxes, conv->parts, part); number < last; number++) {
        Box box = box_at(&shape->window, number);
        for (int64_t panel = first; panel < stop; panel++)
            sum_box(conv, &box, panel, part, packed);
    }
}

static void add_to(float *sums, const float *terms, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int lanes = (int)min(LANES, count - i);
        store_some(sums + i, load_some(sums + i, lanes) + load_some(terms + i, lanes), lanes);
    }
}

static void add_parts(const void *job, int64_t task, int thread) {
    (void)thread;
    const ConvWeights *conv = job;
    int64_t first = task * REDUCTION_CHUNK;
    int64_t count = min(REDUCTION_CHUNK, weights_size(&conv->shape) - first);
    for (int64_t part = 1; part < conv->parts; part++) {
        add_to(conv->diff_weights + first, part_weights(conv, part) + first, count);
        if (conv->diff_bias && task == 0)
            add_to(conv->diff_bias, part_bias(conv, part), bias_size(&conv->shape));
    }
}

void conv_weights_run(const ConvWeights *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = ceil_div(panel_count(shape), shape->task_panels) * conv->parts;
    parallel_for(shape->threads, tasks, run_task, conv);
    if (conv->parts > 1)
        parallel_for(shape->threads, ceil_div(weights_size(shape), REDUCTION_CHUNK), add_parts,
                     conv);
}
