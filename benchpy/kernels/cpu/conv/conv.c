/* Direct convolution, forward and backward by data. The channels of a group are innermost; see
 * `ConvShape` for the layouts. Integers need an epilogue, and a single chunk of channels.
 *
 * A register tile is six pixels of one region by one panel of output channels. A task is one box of
 * pixels by as many panels as fit in L2 together. The weights stream from L2, while a tile's inputs
 * stay in L1 from panel to panel. If even one panel is too large, the box is swept once per chunk
 * of input channels. With an epilogue, a tile's final sums reach it through a buffer in L1. */
#include "common/epilogue.h"
#include "common/parallel.h"
#include "common/tensors.h"
#include "conv_shape.h"
#include "matmul/product.h"
#include "matmul/tile.h"
#include "matmul/tile_bytes.h"

/* The size of a sweep's table of panels. A task with more panels takes several sweeps. */
#define MAX_PANELS 64
#define LINE_ROWS (4 * TILE_ROWS)
#define EPILOGUE_COLUMNS 256

/* One pass over a box, for some panels and one chunk of input channels. */
typedef struct {
    const Conv *conv;
    InputBand band;
    float *out; /* the output from pixel `first_out` on, or the box's sums between chunks */
    int64_t first_out;
    int64_t first_channel, channels;
    bool runs_epilogue; /* this is the last chunk, and there is an epilogue */
    bool writes_bytes;  /* whole tiles run the epilogue themselves */
    int panel_count;
    Panel panels[MAX_PANELS];
    int runs[MAX_PANELS]; /* from adjacent_panels, at the first panel of each run */
} Sweep;

static int64_t tap_size(const Conv *conv) {
    int64_t dwords = conv->arrangement == LANEWISE ? conv->group_dwords : conv->shape.in_channels;
    return dwords * conv->shape.panel_width;
}

/* Sets the tile's loops over taps and channels. Contiguous taps merge with the channels into one
 * long inner loop, which matters if the channels are few. */
static void set_loops(Tile *tile, const Sweep *sweep, const Region *region) {
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    for (int i = 0; i < 3; i++) {
        Loop taps = region->taps[i];
        tile->loops[i] =
            (Loop){taps.count, taps.in_step * in_pixel, taps.out_step * tap_size(sweep->conv)};
    }
    int64_t step = tile->arrangement == BROADCAST ? 1
                   : tile->arrangement == DOTS    ? LANES
                                                  : sweep->channels;
    tile->loops[3] = (Loop){sweep->channels / step, step, step * shape->panel_width};
    if (trip_count(region->taps, 3))
        coalesce_loops(tile->loops, 4);
}

/* With one tap, evenly spaced pixels are the rows of a plain matrix product. With few channels that
 * product is memory bound, so it prefetches the inputs and outputs of the next rows. */
static void multiply_line(const Sweep *sweep, const Region *region, Loop line) {
    const ConvShape *shape = &sweep->conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    int64_t out_pixel = out_pixel_size(shape), row_step = line.out_step * out_pixel;
    const Epilogue *epilogue = &sweep->conv->epilogue;
    Product product = {.depth = sweep->channels,
                       .products = sweep->conv->products,
                       .accumulates = sweep->first_channel > 0,
                       .a_pitch = line.in_step * in_pixel,
                       .b_pitch = shape->panel_width,
                       .c_pitch = sweep->runs_epilogue ? PANEL_FLOATS : row_step};
    Target dst = sweep->runs_epilogue ? (Target){epilogue->dst, epilogue->type, false}
                                      : target_of(sweep->out);
    bool reads_all = product.a_pitch == sweep->channels;
    bool writes_all = line.out_step == 1 && sweep->panel_count == panel_count(shape);
    /* An output of bytes moves too little memory to need prefetching. */
    writes_all &= type_bytes(dst.type) > 1;
    _Alignas(64) float sums[LINE_ROWS][PANEL_FLOATS];
    int64_t blocks = ceil_div(line.count, LINE_ROWS);
    for (int64_t row = 0; row < line.count; row += product.rows, blocks--) {
        product.rows = blocks > 1 ? LINE_ROWS : line.count - row;
        const float *in = sweep->band.data + region->in * in_pixel + row * product.a_pitch;
        int64_t out = region->out * out_pixel + row * row_step;
        int64_t in_share = reads_all * product.rows * in_pixel / sweep->panel_count;
        int64_t out_share =
            product.rows * out_pixel * type_bytes(dst.type) / 4 / sweep->panel_count;
        const float *next_out = target_at(dst, out + product.rows * out_pixel).data;
        for (int p = 0; p < sweep->panel_count; p++) {
            Panel panel = sweep->panels[p];
            product.columns = panel.columns;
            product.a = in + panel.a_shift;
            product.b = panel.b;
            product.bias = panel.bias;
            product.c = sweep->runs_epilogue ? sums[0] : sweep->out + out + panel.c_shift;
            product.next_a = (PrefetchRange){in + product.rows * in_pixel + p * in_share, in_share};
            if (writes_all)
                product.next_b = (PrefetchRange){next_out + p * out_share, out_share};
            multiply_panel(&product);
            if (!sweep->runs_epilogue)
                continue;
            int64_t offsets[LINE_ROWS];
            for (int r = 0; r < product.rows; r++)
                offsets[r] = out + r * row_step + panel.c_shift;
            apply_epilogue(epilogue, &(SumBlock){sums[0], PANEL_FLOATS, offsets, (int)product.rows,
                                                 sweep->panels[p].channel, panel.columns, 0});
        }
    }
}

/* A product has no zero points, and unlike a tile cannot write the final type from registers. */
static bool suits_lines(const Sweep *sweep) {
    return sweep->conv->is_memory_bound && !sweep->conv->zero_points && !sweep->writes_bytes;
}

/* Computes the zero-point compensation, -zero_point * (the sum of the region's weights). The
 * region's sums start from it. */
static void compute_compensation(const Sweep *sweep, Tile tile, int64_t first_weight,
                                 float compensation[][PANEL_FLOATS]) {
    tile.rows = 1;
    tile.accumulates = false;
    tile.a[0] = sweep->conv->zero_points;
    for (int i = 0; i < 4; i++)
        tile.loops[i].in_step = 0;
    for (int p = 0; p < sweep->panel_count; p++) {
        Panel panel = sweep->panels[p];
        tile.c[0] = compensation[p];
        multiply_integers(&tile, &(Panel){.columns = panel.columns, .b = panel.b + first_weight});
        for (int c = 0; c < panel.columns; c += LANES)
            store(compensation[p] + c, (Vec) - (Bits)load(compensation[p] + c));
    }
}

/* Counts the panels, from `first` on, that are adjacent in dst and share one call of the
 * epilogue. */
static int adjacent_panels(const Sweep *sweep, int first) {
    const Panel *panels = sweep->panels + first;
    int count = 1, width = (int)sweep->conv->shape.panel_width;
    while (first + count < sweep->panel_count && (count + 1) * width <= EPILOGUE_COLUMNS &&
           panels[count - 1].columns == width &&
           panels[count].c_shift == panels->c_shift + count * width)
        count++;
    return count;
}

/* Computes a tile's sums into a buffer, and runs the epilogue from there to `pixels` in dst. */
static void multiply_with_epilogue(const Sweep *sweep, Tile *tile, const Panel *panels,
                                   const int64_t *pixels) {
    const Conv *conv = sweep->conv;
    _Alignas(64) float sums[TILE_ROWS][EPILOGUE_COLUMNS + CACHE_LINE_FLOATS];
    int64_t offsets[TILE_ROWS], width = conv->shape.panel_width;
    int size = type_bytes(conv->epilogue.type);
    for (int p = 0; p < sweep->panel_count; p += sweep->runs[p]) {
        int64_t columns = (sweep->runs[p] - 1) * width + panels[p + sweep->runs[p] - 1].columns;
        for (int r = 0; r < tile->rows; r++) {
            offsets[r] = pixels[r] + sweep->panels[p].c_shift;
            tile->c[r] = sums[r];
            for (int64_t i = 0; i < columns * size; i += CACHE_LINE_BYTES)
                prefetch_bytes(conv->epilogue.dst, offsets[r] * size + i);
            if (tile->accumulates)
                memcpy(sums[r],
                       sweep->out + (offsets[r] - sweep->first_out * out_pixel_size(&conv->shape)),
                       (size_t)columns * sizeof(float));
        }
        for (int i = 0; i < sweep->runs[p]; i++)
            (conv->products == FLOATS ? multiply_tile : multiply_integers)(tile, &panels[p + i]);
        apply_epilogue(&conv->epilogue,
                       &(SumBlock){sums[0], sizeof sums[0] / sizeof(float), offsets, tile->rows,
                                   sweep->panels[p].channel, columns, 0});
    }
}

/* Copies the sweep's panels, and adjusts their weights, initial sums and output offsets for one
 * region. */
static void panels_for_region(const Sweep *sweep, int64_t first_weight,
                              float compensation[][PANEL_FLOATS], Panel *panels) {
    for (int p = 0; p < sweep->panel_count; p += sweep->runs[p]) {
        for (int i = 0; i < sweep->runs[p]; i++) {
            Panel *panel = &panels[p + i];
            *panel = sweep->panels[p + i];
            panel->b += first_weight;
            panel->bias = sweep->conv->zero_points ? compensation[p + i] : panel->bias;
            panel->c_shift -= sweep->runs_epilogue ? sweep->panels[p].c_shift : 0;
        }
    }
}

/* How many tiles along a line go through one panel before the next; see tile.h. */
static int64_t most_repeats(const Sweep *sweep, const Tile *tile) {
    if (tile->arrangement != BROADCAST || trip_count(tile->loops, 2) != 1)
        return 1;
    return sweep->panel_count == 1 ? INT64_MAX : LINE_ROWS / TILE_ROWS;
}

/* Takes whole tiles of a region's pixels straight to dst. Returns how many pixels are left. */
static int64_t multiply_into_bytes(const Sweep *sweep, const Region *region, Tile tile,
                                   const Panel *shifted, Cursor *at) {
    const Conv *conv = sweep->conv;
    int64_t in_pixel = in_pixel_size(&conv->shape), out_pixel = out_pixel_size(&conv->shape);
    int64_t offsets[TILE_ROWS];
    Panel panels[MAX_PANELS];
    for (int p = 0; p < sweep->panel_count; p++) {
        panels[p] = shifted[p];
        panels[p].c_shift = sweep->panels[p].c_shift;
    }
    tile.rows = TILE_ROWS;
    tile.bytes = &conv->epilogue;
    tile.offsets = offsets;
    Cursor cursor = *at;
    const Loop pixels[] = {region->pixels[0], region->pixels[1], region->pixels[2],
                           region->pixels[3]};
    const Loop line = pixels[3];
    int64_t most = most_repeats(sweep, &tile);
    tile.repeats =
        (Loop){1, TILE_ROWS * line.in_step * in_pixel, TILE_ROWS * line.out_step * out_pixel};
    int64_t left = trip_count(pixels, 4);
    for (; next_tile_rows(left) == TILE_ROWS; left -= tile.repeats.count * TILE_ROWS) {
        tile.repeats.count = max(1, min(most, (line.count - cursor.index[3]) / TILE_ROWS));
        UNROLLED
        for (int r = 0; r < TILE_ROWS; r++) {
            tile.a[r] = sweep->band.data + cursor.in * in_pixel;
            offsets[r] = cursor.out * out_pixel;
            if (r == TILE_ROWS - 1)
                skip_in_line(&cursor, line, (tile.repeats.count - 1) * TILE_ROWS);
            next_pixel(&cursor, pixels);
        }
        for (int p = 0; p < sweep->panel_count; p++)
            multiply_integers(&tile, &panels[p]);
    }
    *at = cursor;
    return left;
}

static void convolve_region(const void *job, const Region *in_tensor) {
    const Sweep *sweep = job;
    Region moved = in_band(in_tensor, &sweep->band), *region = &moved;
    const Conv *conv = sweep->conv;
    const ConvShape *shape = &conv->shape;
    int64_t in_pixel = in_pixel_size(shape);
    int64_t out_pixel = out_pixel_size(shape);
    int64_t first_weight = region->tap * tap_size(conv);

    coalesce_loops(region->pixels, 4);
    if (suits_lines(sweep) && trip_count(region->taps, 3) && trip_count(region->pixels, 3) == 1) {
        multiply_line(sweep, region, region->pixels[3]);
        return;
    }
    Tile tile = {.products = conv->products,
                 .arrangement = conv->arrangement,
                 .group_dwords = conv->group_dwords,
                 .accumulates = sweep->first_channel > 0};
    set_loops(&tile, sweep, region);
    _Alignas(64) float compensation[MAX_PANELS][PANEL_FLOATS];
    if (conv->zero_points)
        compute_compensation(sweep, tile, first_weight, compensation);
    Panel panels[MAX_PANELS];
    panels_for_region(sweep, first_weight, compensation, panels);
    Cursor cursor = {.in = region->in, .out = region->out};
    int64_t left = sweep->writes_bytes ? multiply_into_bytes(sweep, region, tile, panels, &cursor)
                                       : trip_count(region->pixels, 4);
    for (; left > 0; left -= tile.rows) {
        tile.rows = next_tile_rows(left);
        int64_t pixels[TILE_ROWS];
        for (int r = 0; r < tile.rows; r++) {
            pixels[r] = cursor.out * out_pixel;
            tile.a[r] = sweep->band.data + cursor.in * in_pixel;
            tile.c[r] = sweep->runs_epilogue
                            ? NULL
                            : sweep->out + (pixels[r] - sweep->first_out * out_pixel);
            next_pixel(&cursor, region->pixels);
        }
        if (sweep->runs_epilogue)
            multiply_with_epilogue(sweep, &tile, panels, pixels);
        else
            for (int p = 0; p < sweep->panel_count; p++)
                multiply_tile(&tile, &panels[p]);
    }
}

static void sweep_box(const Conv *conv, const Box *box, InputBand band, int thread,
                      int64_t first_panel, int panels, int64_t first_channel) {
    const ConvShape *shape = &conv->shape;
    Sweep sweep;
    sweep.conv = conv;
    sweep.band = band;
    sweep.out = conv->sums.data ? own(conv->sums, thread) : conv->out;
    sweep.first_out = conv->sums.data ? first_pixel(&shape->window, box) : 0;
    sweep.first_channel = first_channel;
    sweep.channels = min(conv->channel_chunk, shape->in_channels - first_channel);
    sweep.runs_epilogue =
        conv->epilogue.dst && first_channel + sweep.channels == shape->in_channels;
    sweep.writes_bytes =
        sweep.runs_epilogue && stores_from_registers(&conv->epilogue, conv->products);
    sweep.panel_count = panels;
    for (int p = 0; p < panels; p++) {
        Channels channels = panel_channels(shape, first_panel + p);
        const float *weights =
            conv->weights + (first_panel + p) * tap_count(&shape->window) * tap_size(conv);
        if (conv->arrangement == LANEWISE) /* The last block of channels may be partial. */
            channels.count = (int)min(channels.count, conv->epilogue.channels - channels.bias);
        sweep.panels[p] = (Panel){
            .columns = channels.count,
            .a_shift = channels.in + first_channel,
            .c_shift = channels.out,
            .channel = channels.bias,
            .b = weights + first_channel * shape->panel_width,
            .bias = conv->bias && !first_channel ? conv->bias + channels.bias : NULL,
        };
    }
    for (int p = 0; p < panels; p += sweep.runs[p])
        sweep.runs[p] = adjacent_panels(&sweep, p);
    for_each_region(&shape->window, box, convolve_region, &sweep);
}

static void run_task(const void *job, int64_t task, int thread) {
    const Conv *conv = job;
    const ConvShape *shape = &conv->shape;
    int64_t boxes = box_count(&shape->window);
    Box box = box_at(&shape->window, task % boxes);
    int64_t first = task / boxes * shape->task_panels;
    int64_t stop = min(first + shape->task_panels, panel_count(shape));
    for (int64_t end; first < stop; first = end) {
        end = min(end_of_plane(shape, first, stop), first + MAX_PANELS);
        InputBand band = load_band(&conv->in, &shape->window, &box,
                                   channels_of_panels(shape, first, end), thread);
        for (int64_t channel = 0; channel < shape->in_channels; channel += conv->channel_chunk)
            sweep_box(conv, &box, band, thread, first, (int)(end - first), channel);
    }
}

void conv_run(const Conv *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = ceil_div(panel_count(shape), shape->task_panels) * box_count(&shape->window);
    prepare_epilogue(&conv->epilogue);
    parallel_for(shape->threads, tasks, run_task, conv);
}
