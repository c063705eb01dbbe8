/* Direct convolution, forward and backward for data, with channels last.
 *
 * A tile is six pixels of one region by one panel of out channels. A task is one box of pixels
 * by as many panels as fit in the L2 cache together: the weights stream from there, while a
 * tile's inputs stay in L1 from panel to panel. If even one panel is too large, the box is swept
 * once per chunk of in channels. */
#include "conv_shape.h"
#include "parallel.h"
#include "tile.h"

/* Panels are described ahead of the sweep, this many at a time. */
#define MOST_PANELS 64

typedef struct {
    const Conv *conv;
    int64_t first_channel, channels;
    int panel_count;
    Panel panels[MOST_PANELS];
} Sweep;

/* The pixels of a region, one after the other. */
typedef struct {
    int64_t in, out, index[4];
} Cursor;

INLINE void advance(Cursor *cursor, const Loop *pixels) {
    UNROLLED
    for (int i = 3; i >= 0; i--) {
        cursor->in += pixels[i].in_step;
        cursor->out += pixels[i].out_step;
        if (++cursor->index[i] < pixels[i].count)
            return;
        cursor->index[i] = 0;
        cursor->in -= pixels[i].count * pixels[i].in_step;
        cursor->out -= pixels[i].count * pixels[i].out_step;
    }
}

/* With few channels, neighbouring taps join the channels in one long inner loop. */
static void set_loops(Tile *tile, const Sweep *sweep, const Region *region) {
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = shape->groups * shape->in_channels;
    int64_t tap_size = summed_channels(shape) * shape->panel_width;
    for (int i = 0; i < 3; i++) {
        Loop taps = region->taps[i];
        tile->loops[i] = (Loop){taps.count, taps.in_step * in_pixel, taps.out_step * tap_size};
    }
    tile->loops[3] = (Loop){sweep->channels, 1, shape->panel_width};
    if (turns(region->taps, 3))
        tighten(tile->loops, 4);
}

static void convolve_region(const void *job, const Region *region) {
    const Sweep *sweep = job;
    const Conv *conv = sweep->conv;
    const ConvShape *shape = &conv->shape;
    int64_t in_pixel = shape->groups * shape->in_channels;
    int64_t out_pixel = shape->groups * shape->out_channels;
    int64_t first_weight = region->tap * summed_channels(shape) * shape->panel_width;

    Tile tile = {.columnwise = shape->depthwise, .accumulates = sweep->first_channel > 0};
    set_loops(&tile, sweep, region);
    Cursor cursor = {.in = region->in, .out = region->out};
    for (int64_t left = turns(region->pixels, 4); left > 0; left -= tile.rows) {
        tile.rows = next_tile_rows(left);
        for (int r = 0; r < tile.rows; r++) {
            tile.a[r] = conv->in + cursor.in * in_pixel;
            tile.c[r] = conv->out + cursor.out * out_pixel;
            advance(&cursor, region->pixels);
        }
        for (int p = 0; p < sweep->panel_count; p++) {
            Panel panel = sweep->panels[p];
            panel.b += first_weight;
            multiply_tile(&tile, &panel);
        }
    }
}

static void sweep_box(const Conv *conv, const Box *box, int64_t first_panel, int panels,
                      int64_t first_channel) {
    const ConvShape *shape = &conv->shape;
    Sweep sweep;
    sweep.conv = conv;
    sweep.first_channel = first_channel;
    sweep.channels = min(conv->channel_chunk, summed_channels(shape) - first_channel);
    sweep.panel_count = panels;
    for (int p = 0; p < panels; p++) {
        Channels channels = panel_channels(shape, first_panel + p);
        const float *weights = conv->weights + (first_panel + p) * panel_size(shape);
        sweep.panels[p] = (Panel){
            .columns = channels.count,
            .a_shift = channels.in + first_channel,
            .c_shift = channels.out,
            .b = weights + first_channel * shape->panel_width,
            .bias = conv->bias && !first_channel ? conv->bias + channels.out : NULL,
        };
    }
    for_each_region(&shape->window, box, convolve_region, &sweep);
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = job;
    const ConvShape *shape = &conv->shape;
    int64_t boxes = box_count(&shape->window);
    Box box = box_at(&shape->window, task % boxes);
    int64_t first = task / boxes * shape->task_panels;
    int64_t stop = min(first + shape->task_panels, panel_count(shape));
    for (int64_t panel = first; panel < stop; panel += MOST_PANELS)
        for (int64_t channel = 0; channel < summed_channels(shape); channel += conv->channel_chunk)
            sweep_box(conv, &box, panel, (int)min(MOST_PANELS, stop - panel), channel);
}

void conv_run(const Conv *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = ceil_div(panel_count(shape), shape->task_panels) * box_count(&shape->window);
    parallel_for(shape->threads, tasks, run_task, conv);
}
