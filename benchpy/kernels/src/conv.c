/* Direct convolution, forward and backward for data, with channels last.
 *
 * A tile is six pixels of one region by one panel of out channels. A task is one box of pixels
 * by as many panels as fit in the L2 cache together: the weights stream from there, while a
 * tile's inputs stay in L1 from panel to panel. If even one panel is too large, the box is swept
 * once per chunk of in channels. */
#include "conv_shape.h"
#include "parallel.h"
#include "product.h"
#include "tile.h"

/* Panels are described ahead of the sweep, this many at a time. */
#define MOST_PANELS 64
#define LINE_ROWS (4 * TILE_ROWS)

typedef struct {
    const Conv *conv;
    int64_t first_channel, channels;
    int panel_count;
    Panel panels[MOST_PANELS];
} Sweep;

/* With few channels, neighbouring taps join the channels in one long inner loop. */
static void set_loops(Tile *tile, const Sweep *sweep, const Region *region) {
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    int64_t tap_size = shape->in_channels * shape->panel_width;
    for (int i = 0; i < 3; i++) {
        Loop taps = region->taps[i];
        tile->loops[i] = (Loop){taps.count, taps.in_step * in_pixel, taps.out_step * tap_size};
    }
    int64_t step = tile->dots ? LANES : 1;
    tile->loops[3] = (Loop){sweep->channels / step, step, step * shape->panel_width};
    if (turns(region->taps, 3))
        tighten(tile->loops, 4);
}

/* With one tap, evenly spaced pixels are the rows of a plain product. Few channels make that light
 * work for the memory that it touches, so it fetches the next rows' inputs and outputs meanwhile.
 */
static void multiply_line(const Sweep *sweep, const Region *region, Loop line) {
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    int64_t out_pixel = out_pixel_size(shape);
    Product product = {.depth = sweep->channels,
                       .accumulates = sweep->first_channel > 0,
                       .a_pitch = line.in_step * in_pixel,
                       .b_pitch = shape->panel_width,
                       .c_pitch = line.out_step * out_pixel};
    bool reads_all = product.a_pitch == sweep->channels;
    bool writes_all = line.out_step == 1 && sweep->panel_count == panel_count(shape);
    int64_t blocks = ceil_div(line.count, LINE_ROWS);
    for (int64_t row = 0; row < line.count; row += product.rows, blocks--) {
        product.rows = blocks > 1 ? LINE_ROWS : line.count - row;
        const float *in = sweep->conv->in + region->in * in_pixel + row * product.a_pitch;
        float *out = sweep->conv->out + region->out * out_pixel + row * product.c_pitch;
        int64_t in_share = reads_all * product.rows * in_pixel / sweep->panel_count;
        int64_t out_share = writes_all * product.rows * out_pixel / sweep->panel_count;
        for (int p = 0; p < sweep->panel_count; p++) {
            Panel panel = sweep->panels[p];
            product.columns = panel.columns;
            product.a = in + panel.a_shift;
            product.b = panel.b;
            product.bias = panel.bias;
            product.c = out + panel.c_shift;
            product.next_a = (Upcoming){in + product.rows * in_pixel + p * in_share, in_share};
            product.next_b = (Upcoming){out + product.rows * out_pixel + p * out_share, out_share};
            multiply_panel(&product);
        }
    }
}

static void convolve_region(const void *job, const Region *region) {
    const Sweep *sweep = job;
    const Conv *conv = sweep->conv;
    const ConvShape *shape = &conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    int64_t out_pixel = out_pixel_size(shape);
    int64_t first_weight = region->tap * shape->in_channels * shape->panel_width;

    Region line = *region;
    if (conv->is_light)
        tighten(line.pixels, 4);
    if (conv->is_light && turns(line.pixels, 3) == 1 && turns(region->taps, 3)) {
        multiply_line(sweep, region, line.pixels[3]);
        return;
    }
    Tile tile = {.dots = conv->dots, .accumulates = sweep->first_channel > 0};
    set_loops(&tile, sweep, region);
    Cursor cursor = {.in = region->in, .out = region->out};
    for (int64_t left = turns(region->pixels, 4); left > 0; left -= tile.rows) {
        tile.rows = next_tile_rows(left);
        for (int r = 0; r < tile.rows; r++) {
            tile.a[r] = conv->in + cursor.in * in_pixel;
            tile.c[r] = conv->out + cursor.out * out_pixel;
            next_pixel(&cursor, region->pixels);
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
    sweep.channels = min(conv->channel_chunk, shape->in_channels - first_channel);
    sweep.panel_count = panels;
    for (int p = 0; p < panels; p++) {
        Channels channels = panel_channels(shape, first_panel + p);
        const float *weights = conv->weights + (first_panel + p) * panel_size(shape);
        sweep.panels[p] = (Panel){
            .columns = channels.count,
            .a_shift = channels.in + first_channel,
            .c_shift = channels.out,
            .b = weights + first_channel * shape->panel_width,
            .bias = conv->bias && !first_channel ? conv->bias + channels.bias : NULL,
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
        for (int64_t channel = 0; channel < shape->in_channels; channel += conv->channel_chunk)
            sweep_box(conv, &box, panel, (int)min(MOST_PANELS, stop - panel), channel);
}

void conv_run(const Conv *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = ceil_div(panel_count(shape), shape->task_panels) * box_count(&shape->window);
    parallel_for(shape->threads, tasks, run_task, conv);
}
