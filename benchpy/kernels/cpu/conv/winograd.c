/* Winograd convolution, forward and backward by data. The channels of a group are innermost, and
 * winograd_filters_run must have run first.
 *
 * A task is a block of tiles by a set of panels. It transforms the block's input, does a matrix
 * product at each point, and transforms the results to outputs, all within the cache. The
 * transformed weights are read in memory order. A thread keeps its transformed input for its next
 * task, so that with few tiles the threads can split the weights between them instead. */
#include "common/epilogue.h"
#include "common/parallel.h"
#include "matmul/product.h"
#include "winograd_patches.h"

#define FILTER_TASK_ROWS 16

/* The block whose transformed input is in a thread's scratch memory, or -1. */
typedef struct {
    _Alignas(64) int64_t block;
} Cached;

typedef struct {
    const Winograd *conv;
    Cached *cached; /* per thread */
} Job;

static int64_t set_width(const Winograd *conv) { return conv->set_panels * conv->panel_width; }

static int64_t set_count(const Winograd *conv) {
    return ceil_div(folded_channels(&conv->out), set_width(conv));
}

static int64_t panel_size(const Winograd *conv) {
    return folded_channels(&conv->in) * conv->panel_width;
}

static float *filters_of(const Winograd *conv, int64_t group, int64_t set) {
    int64_t set_size = point_count(&conv->in) * conv->set_panels * panel_size(conv);
    return conv->filters + (group * set_count(conv) + set) * set_size;
}

/* Estimates the memory that the block `lead` tiles after this one touches. Tiles cover a tensor row
 * by row, so they advance through it at a steady rate. The range starts one row of tiles later,
 * because the earlier rows are already partly in cache. */
static PrefetchRange pixels_to_prefetch(const Patches *patches, Block block, int64_t lead) {
    double per_tile = (double)(patches->images * patches->image_step) / (double)tile_count(patches);
    int64_t first = min(block.first_tile + lead + patches->axes[2].tiles, tile_count(patches));
    per_tile *= type_bytes(patches->type) / 4.0;
    return (PrefetchRange){(float *)patches->data + (int64_t)(per_tile * (double)first),
                           (int64_t)(per_tile * (double)block.tiles)};
}

/* Removes `count` floats from the first range that is not used up, and returns them. */
static PrefetchRange dequeue(PrefetchRange queue[2], int64_t count) {
    PrefetchRange *rest = &queue[queue[0].count <= 0], taken = {rest->first, count};
    *rest = (PrefetchRange){rest->first + count, rest->count - count};
    return taken;
}

/* Multiplies at one point, and skips the phases whose filters are zero there. Forward, those are
 * input phases, which are left out of the sum. Backward, they are output phases, which get a sum of
 * depth 0. */
static void multiply_nonzero(const Winograd *conv, int64_t point, int64_t column, Product product) {
    if (phase_count(&conv->out) > 1) {
        product.depth *= next_nonzero_run(conv->nonzero, &conv->out, point,
                                          column + product.columns, &(Run){column, column});
        multiply_panel(&product);
        return;
    }
    for (Run run = {0, 0};
         next_nonzero_run(conv->nonzero, &conv->in, point, product.depth, &run);) {
        Product part = product;
        part.depth = run.stop - run.first;
        part.a += run.first;
        part.b += run.first * product.b_pitch;
        part.next_b = (PrefetchRange){product.next_b.first + run.first * product.b_pitch,
                                      part.depth * product.b_pitch};
        multiply_panel(&part);
        product.accumulates = true;
    }
}

/* Does the matrix product at each point, and prefetches the next weights meanwhile. It also
 * prefetches the next point's inputs or, with `prefetches_pixels`, the pixels that this block
 * writes and the next one reads. */
static void multiply_points(const Winograd *conv, Block block, Points in, const float *filters,
                            Points out) {
    int64_t size = panel_size(conv), width = conv->panel_width, points = point_count(&conv->in);
    int64_t panels = ceil_div(block.channels, width),
            share = ceil_div(block.tiles * in.pitch, panels);
    PrefetchRange pixels[] = {pixels_to_prefetch(&conv->out, block, 0),
                              pixels_to_prefetch(&conv->in, block, block.tiles)};
    pixels[0].count *= !conv->out.streams;
    int64_t pixel_share = ceil_div(pixels[0].count + pixels[1].count, points * panels);
    Product product = {.rows = block.tiles,
                       .depth = folded_channels(&conv->in),
                       .a_pitch = in.pitch,
                       .b_pitch = width,
                       .c_pitch = out.pitch};
    for (int64_t point = 0; point < points; point++) {
        product.a = in.data + point * in.point_step;
        for (int64_t panel = 0; panel < panels; panel++) {
            int64_t to_next = panel + 1 < panels ? 1 : conv->set_panels - panel;
            product.columns = (int)chunk_length(block.channels, width, panel);
            product.b = filters + (point * conv->set_panels + panel) * size;
            product.c = out.data + point * out.point_step + panel * width;
            product.next_a =
                conv->prefetches_pixels
                    ? dequeue(pixels, pixel_share)
                    : (PrefetchRange){product.a + in.point_step + panel * share, share};
            product.next_b = (PrefetchRange){product.b + to_next * size, size};
            multiply_nonzero(conv, point, block.first_channel + panel * width, product);
        }
    }
}

static void run_task(const void *data, int64_t task, int thread) {
    const Job *job = data;
    const Winograd *conv = job->conv;
    int64_t tiles = tile_count(&conv->in), blocks = ceil_div(tiles, conv->block_tiles);
    int64_t number = task / set_count(conv), set = task % set_count(conv);
    Block block = {.group = number / blocks,
                   .first_tile = number % blocks * conv->block_tiles,
                   .tiles = chunk_length(tiles, conv->block_tiles, number % blocks),
                   .channels = folded_channels(&conv->in)};
    Points in = points_of(&conv->transformed_in, thread), out = points_of(&conv->products, thread);
    if (job->cached[thread].block != number)
        transform_block(INPUT_TRANSFORM, &conv->in, block, in, NULL, NULL);
    job->cached[thread].block = number;

    block.first_channel = set * set_width(conv);
    block.channels = chunk_length(folded_channels(&conv->out), set_width(conv), set);
    multiply_points(conv, block, in, filters_of(conv, block.group, set), out);
    transform_block(OUTPUT_TRANSFORM, &conv->out, block, out, conv->bias,
                    conv->epilogue.dst ? &conv->epilogue : NULL);
}

void winograd_run(const Winograd *conv) {
    prepare_epilogue(&conv->epilogue);
    Cached cached[conv->threads];
    for (int thread = 0; thread < conv->threads; thread++)
        cached[thread].block = -1;
    int64_t blocks = conv->groups * ceil_div(tile_count(&conv->in), conv->block_tiles);
    parallel_for(conv->threads, blocks * set_count(conv), run_task, &(Job){conv, cached});
}

static void transform_filters(const void *job, int64_t task, int thread) {
    (void)thread;
    const Winograd *conv = job;
    int64_t depth = folded_channels(&conv->in), runs = ceil_div(depth, FILTER_TASK_ROWS);
    int64_t columns = folded_channels(&conv->out), width = conv->panel_width;
    Block block = {.group = task / runs,
                   .first_tile = task % runs * FILTER_TASK_ROWS,
                   .tiles = chunk_length(depth, FILTER_TASK_ROWS, task % runs)};
    for (int64_t panel = 0; panel * width < columns; panel++) {
        block.first_channel = panel * width;
        block.channels = chunk_length(columns, width, panel);
        float *first = filters_of(conv, block.group, panel / conv->set_panels) +
                       panel % conv->set_panels * panel_size(conv) + block.first_tile * width;
        Points points = {first, conv->set_panels * panel_size(conv), width};
        transform_block(FILTER_TRANSFORM, &conv->weights, block, points, NULL, NULL);
    }
}

void winograd_filters_run(const Winograd *conv) {
    int64_t tasks = conv->groups * ceil_div(folded_channels(&conv->in), FILTER_TASK_ROWS);
    parallel_for(conv->threads, tasks, transform_filters, conv);
}
