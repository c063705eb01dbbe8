/* The weight and bias gradients by Winograd's method. The channels of a group are innermost.
 *
 * A task is some folded input channels by a set of output channels, over one part of the tiles. For
 * each block of tiles, it transforms src and diff_dst, and accumulates their products at each
 * point. At the end, the output transform turns those sums into taps. If a part is a single block,
 * a thread reuses either transform for as long as its next tasks need the same one. */
#include "common/parallel.h"
#include "common/partials.h"
#include "matmul/product.h"
#include "winograd_patches.h"

/* The blocks whose transforms are in a thread's scratch memory. */
typedef struct {
    _Alignas(64) Block src;
    Block diff_dst;
} Cached;

typedef struct {
    const WinogradWeights *conv;
    Cached *cached; /* per thread */
} Job;

static int64_t set_width(const WinogradWeights *conv) {
    return conv->set_panels * conv->panel_width;
}

static int64_t row_sets(const WinogradWeights *conv) {
    return ceil_div(folded_channels(&conv->src), conv->task_rows);
}

static int64_t column_sets(const WinogradWeights *conv) {
    return ceil_div(conv->diff_dst.channels, set_width(conv));
}

static void transform_unless_cached(Transform transform, const Patches *patches, Block block,
                                    Block *cached, Points points, float *bias) {
    if (bias || memcmp(&block, cached, sizeof block))
        transform_block(transform, patches, block, points, bias, NULL);
    *cached = block;
}

static void multiply_points(const WinogradWeights *conv, Block rows, Block columns, int thread,
                            bool accumulates) {
    Points a = points_of(&conv->transformed_in, thread),
           b = points_of(&conv->transformed_diff_dst, thread);
    Points c = points_of(&conv->sums, thread);
    int64_t width = conv->panel_width, panels = ceil_div(columns.channels, width);
    int64_t a_share = ceil_div(rows.tiles * a.pitch, panels);
    int64_t b_share = ceil_div(rows.tiles * b.pitch, panels);
    Product product = {.depth = rows.tiles,
                       .transposed = true,
                       .accumulates = accumulates,
                       .a_pitch = a.pitch,
                       .b_pitch = b.pitch,
                       .c_pitch = c.pitch};
    for (int64_t point = 0; point < point_count(&conv->src); point++) {
        const float *next_a = a.data + (point + 1) * a.point_step;
        const float *next_b = b.data + (point + 1) * b.point_step;
        for (int64_t panel = 0; panel < panels; panel++) {
            product.columns = (int)chunk_length(columns.channels, width, panel);
            product.b = b.data + point * b.point_step + panel * width;
            product.next_a = (PrefetchRange){next_a + panel * a_share, a_share};
            product.next_b = (PrefetchRange){next_b + panel * b_share, b_share};
            Run run = {rows.first_channel, rows.first_channel};
            while (next_nonzero_run(conv->nonzero, &conv->src, point,
                                    rows.first_channel + rows.channels, &run)) {
                int64_t row = run.first - rows.first_channel;
                product.rows = run.stop - run.first;
                product.a = a.data + point * a.point_step + row;
                product.c = c.data + point * c.point_step + row * c.pitch + panel * width;
                multiply_panel(&product);
            }
        }
    }
}

static void run_task(const void *data, int64_t task, int thread) {
    const Job *job = data;
    const WinogradWeights *conv = job->conv;
    int64_t row_set = task % row_sets(conv), set = task / row_sets(conv) % column_sets(conv);
    int64_t rest = task / row_sets(conv) / column_sets(conv);
    int64_t group = rest % conv->groups, part = rest / conv->groups;
    Block rows = {.group = group,
                  .first_channel = row_set * conv->task_rows,
                  .channels = chunk_length(folded_channels(&conv->src), conv->task_rows, row_set)};
    Block columns = {.group = group,
                     .first_channel = set * set_width(conv),
                     .channels = chunk_length(conv->diff_dst.channels, set_width(conv), set)};
    float *bias = NULL;
    if (conv->totals.bias && row_set == 0) {
        bias = part_bias(&conv->totals, part);
        memset(bias + group * conv->diff_dst.channels + columns.first_channel, 0,
               (size_t)columns.channels * sizeof(float));
    }

    int64_t tiles = tile_count(&conv->src), first = part_start(tiles, conv->totals.parts, part);
    int64_t count = part_start(tiles, conv->totals.parts, part + 1) - first;
    int64_t blocks = ceil_div(count, conv->block_tiles);
    Cached *cached = &job->cached[thread];
    for (int64_t block = 0; block < blocks; block++) {
        int64_t start = part_start(count, blocks, block);
        rows.first_tile = columns.first_tile = first + start;
        rows.tiles = columns.tiles = part_start(count, blocks, block + 1) - start;
        transform_unless_cached(INPUT_TRANSFORM, &conv->src, rows, &cached->src,
                                points_of(&conv->transformed_in, thread), NULL);
        transform_unless_cached(FILTER_TRANSFORM, &conv->diff_dst, columns, &cached->diff_dst,
                                points_of(&conv->transformed_diff_dst, thread), bias);
        multiply_points(conv, rows, columns, thread, block > 0);
    }
    Patches taps = conv->diff_weights;
    taps.data = part_weights(&conv->totals, part);
    Block sums = {group, rows.first_channel, rows.channels, columns.first_channel,
                  columns.channels};
    transform_block(OUTPUT_TRANSFORM, &taps, sums, points_of(&conv->sums, thread), NULL, NULL);
}

void winograd_weights_run(const WinogradWeights *conv) {
    Cached cached[conv->threads];
    memset(cached, 0, sizeof cached);
    int64_t tasks = conv->totals.parts * conv->groups * column_sets(conv) * row_sets(conv);
    parallel_for(conv->threads, tasks, run_task, &(Job){conv, cached});
    add_parts(conv->threads, &conv->totals);
}
