/* The weight and bias gradients of a direct convolution. The layouts are those of `ConvShape`.
 *
 * A register tile is six input channels of one tap by one panel of output channels, summed over the
 * pixels of a box. The box's diff_dst is packed first, because rows with a power-of-two pitch would
 * conflict in a few cache sets.
 *
 * Here a span is one tap with all the outputs for which it is valid. With few input channels, the
 * width axis has ordinary spans instead, and a tile's rows continue from one tap into the next.
 *
 * With pairs of adjacent pixels, a dword of either operand has one pixel and the next of its row.
 * So the sum takes every second pixel. What follows a row's last pixel is zero in one operand or
 * the other. Zero times an infinity or a NaN is not zero, so a box that has one is summed as
 * floats.
 *
 * A task is some panels over one part of the boxes. The parts are added up in a fixed order. */
#include "conv_weights.h"

#include "common/parallel.h"
#include "common/partials.h"
#include "common/tensors.h"
#include "matmul/tile.h"

/* This many input channels go through all taps before the next ones, so that src stays in cache. */
#define CHANNEL_CHUNK (8 * TILE_ROWS)

typedef struct {
    const ConvWeights *conv;
    const Box *box;
    const InputBand *band;
    ProductKind products;
    Channels channels;
    int64_t first_channel, channel_count;
    const float *packed;
    float *sums; /* of this panel */
} Sweep;

INLINE void pack_as(Type type, bool has_partners, const ConvWeights *conv, const Box *box,
                    Channels channels, float *packed, float *bias) {
    const ConvShape *shape = &conv->shape;
    int64_t first = first_pixel(&shape->window, box), pixels = pixel_count(box);
    int64_t pixel_size = out_pixel_size(shape);
    int lanes[TILE_VECTORS];
    Vec sums[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        lanes[v] = (int)max(0, min(LANES, channels.count - v * LANES));
        sums[v] = splat(0);
    }
    Source from = {conv->diff_dst.data, fixed_type(type, conv->diff_dst.type)};
    from = source_at(from, first * pixel_size + channels.out);
    int64_t other_planes = (shape->window.planes - 1) * out_plane(&shape->window) * pixel_size;
    int64_t image_pixels = pixels / box->count[0], image_end = image_pixels;
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        if (pixel == image_end) {
            from = source_at(from, other_planes);
            image_end += image_pixels;
        }
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++) {
            if (v * LANES >= shape->panel_width)
                continue;
            prefetch_source(from, (pixel + 16) * pixel_size + v * LANES, 1);
            if (has_partners) {
                int64_t at = pixel * pixel_size + v * LANES, partner = conv->diff_dst_partner;
                prefetch_source(from, at + 16 * pixel_size + partner, 1);
                Bits pairs = lanes[v] ? (Bits)read_pairs(from, at, partner, lanes[v]) : (Bits){0};
                store(packed + pixel * shape->panel_width + v * LANES, (Vec)pairs);
                sums[v] += (Vec)(pairs << 16) + (Vec)(pairs & 0xFFFF0000);
                continue;
            }
            Vec values = lanes[v] || type == TYPE_F32
                             ? read_vector(from, pixel * pixel_size + v * LANES, lanes[v])
                             : splat(0);
            store(packed + pixel * shape->panel_width + v * LANES, values);
            sums[v] += values;
        }
    }
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        if (bias && lanes[v] > 0) {
            float *to = bias + channels.bias + v * LANES;
            store_partial(to, load_partial(to, lanes[v]) + sums[v], lanes[v]);
        }
    }
}

void pack_diff_dst(const ConvWeights *conv, const Box *box, Channels channels, float *packed,
                   float *bias) {
    if (conv->diff_dst_partner)
        pack_as(TYPE_BF16, true, conv, box, channels, packed, bias);
    else
        WITH_CONSTANT_TYPE(min(conv->diff_dst.type, ANY_TYPE), pack_as, false, conv, box, channels,
                           packed, bias);
}

static void sum_region(const void *job, const Region *in_tensor) {
    const Sweep *sweep = job;
    const Region moved = in_band(in_tensor, sweep->band), *region = &moved;
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = in_pixel_size(shape), width = shape->panel_width;

    Tile tile = {.products = sweep->products, .accumulates = true};
    Panel panel = {.columns = sweep->channels.count, .b = sweep->packed};
    int64_t packed_step = width;
    for (int i = 3; i >= 0; i--) {
        Loop pixels = region->pixels[i];
        tile.loops[i] = (Loop){pixels.count, pixels.in_step * in_pixel, packed_step};
        panel.b += region->corner[i] * packed_step;
        packed_step *= sweep->box->count[i];
    }
    if (pairs_neighbours(sweep->conv, tile.products)) {
        Loop row = tile.loops[3];
        tile.loops[3] = (Loop){ceil_div(row.count, 2), 2 * row.in_step, 2 * row.out_step};
    }
    coalesce_loops(tile.loops, 4);

    const float *src = sweep->band->data + region->in * in_pixel + sweep->channels.in;
    float *sums = sweep->sums + region->tap * shape->in_channels * width;
    int64_t tap = 0, channel = 0;
    int64_t left = region->taps[2].count * sweep->channel_count;
    for (; left > 0; left -= tile.rows) {
        tile.rows = next_tile_rows(left);
        for (int r = 0; r < tile.rows; r++) {
            int64_t in_channel = sweep->first_channel + channel;
            tile.a[r] = src + tap * region->taps[2].in_step * in_pixel + in_channel;
            tile.c[r] = sums + (tap * shape->in_channels + in_channel) * width;
            if (++channel == sweep->channel_count) {
                channel = 0;
                tap++;
            }
        }
        (tile.products == FLOATS ? multiply_tile : multiply_integers)(&tile, &panel);
    }
}

/* Pairs each pixel of a packed panel with the next of its row. Returns whether all are finite. */
static bool pair_diff_dst(const Box *box, int64_t width, float *packed) {
    int64_t row = box->count[3] * width;
    bool are_finite = true;
    for (float *at = packed; at < packed + pixel_count(box) * width; at += row) {
        are_finite &= pair_up(at, at, at + width, row - width);
        are_finite &= pair_up(at + row - width, at + row - width, NULL, width);
    }
    return are_finite;
}

/* Sums a box for some panels that share a plane. */
static void sum_box(const ConvWeights *conv, const Box *box, int64_t first_panel, int64_t stop,
                    int64_t part, int thread) {
    const ConvShape *shape = &conv->shape;
    const Window *window = &shape->window;
    float *packed = conv->packed + thread * conv->packed_size;
    BandChannels inputs = channels_of_panels(shape, first_panel, stop);
    InputBand band = load_band(&conv->src, window, box, inputs, thread);
    Sweep sweep = {
        .conv = conv, .box = box, .band = &band, .products = conv->products, .packed = packed};
    bool are_finite = !pairs_neighbours(conv, sweep.products) ||
                      pair_pixels(&band, window, inputs, window->axes[2].in_step);
    for (int64_t panel = first_panel; panel < stop; panel++) {
        sweep.channels = panel_channels(shape, panel);
        sweep.sums = part_weights(&conv->totals, part) + panel * panel_size(shape);
        pack_diff_dst(conv, box, sweep.channels, packed,
                      conv->totals.bias ? part_bias(&conv->totals, part) : NULL);
        if (pairs_neighbours(conv, sweep.products) &&
            !(are_finite && pair_diff_dst(box, shape->panel_width, packed))) {
            sweep.products = FLOATS;
            band = load_band(&conv->src, window, box, inputs, thread);
            pack_diff_dst(conv, box, sweep.channels, packed, NULL);
        }
        for (int64_t first = 0; first < shape->in_channels; first += CHANNEL_CHUNK) {
            sweep.first_channel = first;
            sweep.channel_count = min(CHANNEL_CHUNK, shape->in_channels - first);
            for_each_region(window, box, sum_region, &sweep);
        }
    }
}

static void clear_panel(const ConvWeights *conv, int64_t panel, int64_t part) {
    int64_t size = panel_size(&conv->shape);
    memset(part_weights(&conv->totals, part) + panel * size, 0, (size_t)size * sizeof(float));
    Channels channels = panel_channels(&conv->shape, panel);
    if (conv->totals.bias)
        memset(part_bias(&conv->totals, part) + channels.bias, 0,
               (size_t)channels.count * sizeof(float));
}

static void run_task(const void *job, int64_t task, int thread) {
    const ConvWeights *conv = job;
    const ConvShape *shape = &conv->shape;
    int64_t part = task % conv->totals.parts,
            first = task / conv->totals.parts * shape->task_panels;
    int64_t stop = min(first + shape->task_panels, panel_count(shape));
    for (int64_t panel = first; panel < stop; panel++)
        clear_panel(conv, panel, part);
    int64_t boxes = box_count(&shape->window),
            last = part_start(boxes, conv->totals.parts, part + 1);
    for (int64_t number = part_start(boxes, conv->totals.parts, part); number < last; number++) {
        Box box = box_at(&shape->window, number);
        for (int64_t panel = first; panel < stop; panel = end_of_plane(shape, panel, stop))
            sum_box(conv, &box, panel, end_of_plane(shape, panel, stop), part, thread);
    }
}

void conv_weights_run(const ConvWeights *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = ceil_div(panel_count(shape), shape->task_panels) * conv->totals.parts;
    parallel_for(shape->threads, tasks, run_task, conv);
    add_parts(shape->threads, &conv->totals);
}
