/* Winograd's F(2x2, 3x3) on integers, which has 16 products where a direct sum has 36.
 *
 * The data's transform only adds and subtracts, so bytes become words without any error. That of
 * the filters has halves, so the filters are taken four times, and the results are shifted back. */
#include "api.h"
#include "common/convert.h"
#include "common/epilogue.h"
#include "common/parallel.h"
#include "matmul/product.h"

#define SIDE 4
#define POINTS (SIDE * SIDE)

#define WORD_LANES (2 * LANES)

/* A tile's first output pixel. */
typedef struct {
    int64_t image, row, column;
} Corner;

static int64_t tile_count(const IntegerWinograd *conv) {
    return conv->images * ceil_div(conv->out_height, 2) * ceil_div(conv->out_width, 2);
}

static Corner corner_of(const IntegerWinograd *conv, int64_t tile) {
    int64_t rows = ceil_div(conv->out_height, 2), columns = ceil_div(conv->out_width, 2);
    return (Corner){tile / columns / rows, tile / columns % rows * 2, tile % columns * 2};
}

INLINE Corner next_corner(const IntegerWinograd *conv, Corner at) {
    if (at.column + 2 < conv->out_width)
        return (Corner){at.image, at.row, at.column + 2};
    return at.row + 2 < conv->out_height ? (Corner){at.image, at.row + 2, 0}
                                         : (Corner){at.image + 1, 0, 0};
}

INLINE Words load_words(const uint8_t *from, int count, uint16_t flip, uint16_t offset) {
    Vec staged = splat(0);
    if (count < WORD_LANES)
        staged = load_partial_bytes(from, count);
    return ((Words)load_widened(count < WORD_LANES ? (const float *)&staged : (const float *)from) ^
            flip) -
           offset;
}

INLINE void transform_line(Words *d, int step) {
    Words first = d[0] - d[2 * step], last = d[step] - d[3 * step];
    Words sum = d[step] + d[2 * step], difference = d[2 * step] - d[step];
    d[0] = first, d[step] = sum, d[2 * step] = difference, d[3 * step] = last;
}

/* `is_whole` says that no pixel of the tile lies in the padding. */
INLINE void transform_tile(const IntegerWinograd *conv, Corner at, bool is_whole, float *to) {
    int64_t top = at.row - conv->top, left = at.column - conv->left, channels = conv->in_channels;
    int64_t first = ((at.image * conv->in_height + top) * conv->in_width + left) * channels;
    uint16_t flip = conv->is_signed ? 0x80 : 0, offset = (uint16_t)(conv->zero_point + flip);
    for (int64_t c = 0; c < channels; c += WORD_LANES, to += LANES) {
        Words d[POINTS];
        UNROLLED
        for (int p = 0; p < POINTS; p++) {
            int64_t row = top + p / SIDE, column = left + p % SIDE;
            bool is_inside = is_whole || (row >= 0 && row < conv->in_height && column >= 0 &&
                                          column < conv->in_width);
            int64_t place = first + (p / SIDE * conv->in_width + p % SIDE) * channels + c;
            d[p] = is_inside ? load_words(conv->in + place, (int)min(WORD_LANES, channels - c),
                                          flip, offset)
                             : (Words){0};
        }
        UNROLLED
        for (int i = 0; i < SIDE; i++)
            transform_line(d + i, SIDE);
        UNROLLED
        for (int i = 0; i < SIDE; i++)
            transform_line(d + i * SIDE, 1);
        UNROLLED
        for (int p = 0; p < POINTS; p++)
            store(to + p * conv->transformed_in.point_step, (Vec)d[p]);
    }
}

static void transform_block(const IntegerWinograd *given, Corner at, int64_t tiles, float *to) {
    const IntegerWinograd conv = *given; /* No store can alias this copy. */
    for (; tiles > 0; tiles--, to += conv.transformed_in.pitch, at = next_corner(&conv, at)) {
        int64_t top = at.row - conv.top, left = at.column - conv.left;
        if (top >= 0 && left >= 0 && top + SIDE <= conv.in_height && left + SIDE <= conv.in_width)
            transform_tile(&conv, at, true, to);
        else
            transform_tile(&conv, at, false, to);
    }
}

/* Sums may wrap around on the way, but four times a result fits. */
INLINE void combine_line(const Bits *m, int step, Bits *first, Bits *second) {
    *first = m[0] + m[step] + m[2 * step];
    *second = m[step] - m[2 * step] - m[3 * step];
}

static void finish_tile(const IntegerWinograd *conv, Corner at, const float *products,
                        int64_t channel, int columns) {
    _Alignas(64) float sums[4][PANEL_FLOATS];
    int64_t offsets[4], step = conv->products.point_step;
    int count = 0, places[4];
    for (int i = 0; i < 4; i++) { /* A pixel beyond dst goes to the last row, which is then free. */
        int64_t row = at.row + i / 2, column = at.column + i % 2;
        bool is_inside = row < conv->out_height && column < conv->out_width;
        offsets[count] =
            ((at.image * conv->out_height + row) * conv->out_width + column) * conv->out_channels +
            channel;
        places[i] = is_inside ? count++ : 3;
    }
    for (int c = 0; c < columns; c += LANES) {
        Bits m[POINTS], halves[2 * SIDE], results[4];
        UNROLLED
        for (int p = 0; p < POINTS; p++)
            m[p] = (Bits)load(products + p * step + c);
        UNROLLED
        for (int i = 0; i < SIDE; i++)
            combine_line(m + i, SIDE, &halves[i], &halves[SIDE + i]);
        combine_line(halves, 1, &results[0], &results[1]);
        combine_line(halves + SIDE, 1, &results[2], &results[3]);
        UNROLLED
        for (int i = 0; i < 4; i++)
            store(sums[places[i]] + c, (Vec)((Ints)results[i] >> 2));
    }
    apply_epilogue(&conv->epilogue,
                   &(SumBlock){sums[0], PANEL_FLOATS, offsets, count, channel, columns, 0});
}

static int64_t panel_count(const IntegerWinograd *conv) {
    return ceil_div(conv->out_channels, conv->panel_width);
}

static void run_task(const void *job, int64_t task, int thread) {
    const IntegerWinograd *conv = job;
    int64_t blocks = ceil_div(tile_count(conv), conv->block_tiles), width = conv->panel_width;
    int64_t tiles = chunk_length(tile_count(conv), conv->block_tiles, task % blocks);
    float *in = conv->transformed_in.data + thread * conv->transformed_in.thread_step;
    float *products = conv->products.data + thread * conv->products.thread_step;
    Corner first = corner_of(conv, task % blocks * conv->block_tiles);
    transform_block(conv, first, tiles, in);
    int64_t panel = task / blocks * conv->set_panels, size = conv->depth * width;
    for (int64_t stop = min(panel + conv->set_panels, panel_count(conv)); panel < stop; panel++) {
        for (int p = 0; p < POINTS; p++) {
            const float *b = conv->filters + (panel * POINTS + p) * size;
            multiply_panel(&(Product){.rows = tiles,
                                      .products = WORDS,
                                      .depth = conv->depth,
                                      .columns = (int)width,
                                      .a = in + p * conv->transformed_in.point_step,
                                      .b = b,
                                      .c = products + p * conv->products.point_step,
                                      .a_pitch = conv->transformed_in.pitch,
                                      .b_pitch = width,
                                      .c_pitch = width,
                                      .next_b = {b + size, size}});
        }
        Corner at = first;
        int columns = (int)chunk_length(conv->out_channels, width, panel);
        for (int64_t tile = 0; tile < tiles; tile++, at = next_corner(conv, at))
            finish_tile(conv, at, products + tile * width, panel * width, columns);
    }
}

void integer_winograd_run(const IntegerWinograd *conv) {
    int64_t sets = ceil_div(panel_count(conv), conv->set_panels);
    prepare_epilogue(&conv->epilogue);
    parallel_for(conv->threads, sets * ceil_div(tile_count(conv), conv->block_tiles), run_task,
                 conv);
}
