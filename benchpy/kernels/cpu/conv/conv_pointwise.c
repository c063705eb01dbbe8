/* The weight and bias gradients of a convolution with one tap and no padding, as a matrix product
 * that sums over the pixels. The layouts are those of `ConvShape`.
 *
 * Each element of src is used by one tile per panel, and its pixels are far apart, so both operands
 * are packed. A task is some input channels by some panels of one group, over one part of the
 * boxes. */
#include "common/parallel.h"
#include "common/partials.h"
#include "common/tensors.h"
#include "conv_weights.h"
#include "matmul/product.h"

/* Packed src has layout [chunk][pixel][CHUNK]. A chunk stays in L1 for all the panels. */
#define CHUNK (8 * TILE_ROWS)

typedef struct {
    Source src; /* the first channel wanted, in the first pixel */
    int64_t partner, pixel_size, channels;
    float *packed;
} Packing;

INLINE Vec read_src(bool has_partners, Source from, int64_t at, int64_t partner, int lanes) {
    return has_partners ? read_pairs(from, at, partner, lanes) : read_vector(from, at, lanes);
}

INLINE void pack_as(Type type, bool has_partners, Packing packing, const Region *region) {
    packing.src.type = fixed_type(type, packing.src.type);
    int64_t pixels = trip_count(region->pixels, 4);
    int64_t ahead = 4 * region->pixels[3].in_step * packing.pixel_size;
    Cursor cursor = {.in = region->in};
    for (int64_t pixel = 0; pixel < pixels; pixel++, next_pixel(&cursor, region->pixels)) {
        Source from = source_at(packing.src, cursor.in * packing.pixel_size);
        float *to = packing.packed + pixel * CHUNK;
        int64_t left = packing.channels;
        for (; left >= CHUNK; left -= CHUNK, from = source_at(from, CHUNK), to += pixels * CHUNK) {
            prefetch_source(from, ahead, CHUNK / LANES);
            if (has_partners)
                prefetch_source(from, ahead + packing.partner, CHUNK / LANES);
            UNROLLED
            for (int i = 0; i < CHUNK; i += LANES)
                store(to + i, read_src(has_partners, from, i, packing.partner, LANES));
        }
        for (int i = 0; i < left; i += LANES) {
            prefetch_source(from, ahead + i, 1);
            store(to + i,
                  read_src(has_partners, from, i, packing.partner, (int)min(LANES, left - i)));
        }
    }
}

static void pack_src(const void *job, const Region *region) {
    const Packing *packing = job;
    if (packing->partner)
        pack_as(TYPE_BF16, true, *packing, region);
    else
        WITH_CONSTANT_TYPE(min(packing->src.type, ANY_TYPE), pack_as, false, *packing, region);
}

/* Turns each of some packed blocks from rows of floats into half as many rows of pairs. */
static void pair_rows(float *block, int64_t blocks, int64_t rows, int64_t width) {
    for (; blocks > 0; blocks--, block += rows * width)
        for (int64_t row = 0; row < rows; row += 2)
            pair_up(block + row / 2 * width, block + row * width,
                    row + 1 < rows ? block + (row + 1) * width : NULL, width);
}

typedef struct {
    int64_t part, first_row, rows, first_panel, panels;
} TaskRange;

static void sum_box(const ConvWeights *conv, TaskRange range, const Box *box, bool accumulates,
                    float *packed) {
    const ConvShape *shape = &conv->shape;
    int64_t pixels = pixel_count(box), width = shape->panel_width;
    float *packed_src = packed + range.panels * pixels * width;
    float *bias =
        conv->totals.bias && !range.first_row ? part_bias(&conv->totals, range.part) : NULL;
    for (int64_t p = 0; p < range.panels; p++) {
        Channels channels = panel_channels(shape, range.first_panel + p);
        if (bias && !accumulates)
            memset(bias + channels.bias, 0, (size_t)channels.count * sizeof(float));
        pack_diff_dst(conv, box, channels, packed + p * pixels * width, bias);
    }
    BandChannels group = channels_of_panels(shape, range.first_panel, range.first_panel + 1);
    int64_t first = group.plane * in_plane(&shape->window) * group.pixel_size + group.first;
    Packing packing = {source_at(conv->src.tensor, first + range.first_row), conv->src.partner,
                       in_pixel_size(shape), range.rows, packed_src};
    for_each_region(&shape->window, box, pack_src, &packing);
    bool halves_depth = pairs_neighbours(conv, conv->products);
    if (halves_depth) {
        pair_rows(packed, range.panels, pixels, width);
        pair_rows(packed_src, ceil_div(range.rows, CHUNK), pixels, CHUNK);
    }

    float *sums = part_weights(&conv->totals, range.part) + range.first_panel * panel_size(shape);
    for (int64_t row = 0; row < range.rows; row += CHUNK) {
        for (int64_t p = 0; p < range.panels; p++) {
            /* The product covers whole panels, so that their padding is written too. */
            multiply_panel(
                &(Product){.rows = min(CHUNK, range.rows - row),
                           .depth = halves_depth ? ceil_div(pixels, 2) : pixels,
                           .products = conv->products,
                           .columns = (int)width,
                           .transposed = true,
                           .accumulates = accumulates,
                           .a = packed_src + row * pixels,
                           .b = packed + p * pixels * width,
                           .c = sums + p * panel_size(shape) + (range.first_row + row) * width,
                           .a_pitch = CHUNK,
                           .b_pitch = width,
                           .c_pitch = width});
        }
    }
}

static int64_t row_sets(const ConvWeights *conv) {
    return ceil_div(conv->shape.in_channels, conv->task_rows);
}

static int64_t panel_sets(const ConvShape *shape) {
    return ceil_div(group_panels(shape), shape->task_panels);
}

static void run_task(const void *job, int64_t task, int thread) {
    const ConvWeights *conv = job;
    const ConvShape *shape = &conv->shape;
    int64_t row_set = task % row_sets(conv), set = task / row_sets(conv) % panel_sets(shape);
    int64_t rest = task / row_sets(conv) / panel_sets(shape), parts = conv->totals.parts;
    TaskRange range = {.part = rest / shape->groups,
                       .first_row = row_set * conv->task_rows,
                       .rows = chunk_length(shape->in_channels, conv->task_rows, row_set),
                       .first_panel =
                           rest % shape->groups * group_panels(shape) + set * shape->task_panels,
                       .panels = chunk_length(group_panels(shape), shape->task_panels, set)};
    int64_t boxes = box_count(&shape->window), first = part_start(boxes, parts, range.part);
    for (int64_t number = first; number < part_start(boxes, parts, range.part + 1); number++) {
        Box box = box_at(&shape->window, number);
        sum_box(conv, range, &box, number > first, conv->packed + thread * conv->packed_size);
    }
}

void pointwise_weights_run(const ConvWeights *conv) {
    const ConvShape *shape = &conv->shape;
    int64_t tasks = conv->totals.parts * shape->groups * panel_sets(shape) * row_sets(conv);
    parallel_for(shape->threads, tasks, run_task, conv);
    add_parts(shape->threads, &conv->totals);
}
