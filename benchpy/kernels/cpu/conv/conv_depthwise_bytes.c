/* Depthwise convolution of bytes, for the common windows; see `ByteDepthwise`.
 *
 * A dot product adds up the values in a dword, and adjacent channels must not be added. So the rows
 * under a window are stacked: a lane gets the same channel and column of several rows. One
 * instruction then takes a column of taps, and adjacent pixels share the stacked columns.
 *
 * Padding counts as the zero point, so all sums of a channel start from the same value. */
#include "api.h"
#include "common/epilogue.h"
#include "common/parallel.h"
#include "matmul/tile_sums.h"

#define STEP_PIXELS 7
#define MOST_STACKED_CHANNELS 256
#define MOST_STACKS ((LARGEST_STACKED_WINDOW + 1) / 2)
/* The sums that go through the epilogue together. */
#define BUFFER_FLOATS 4096
#define BUFFER_PIXELS (8 * STEP_PIXELS)

/* The compile-time parameters of one instance. */
typedef struct {
    ProductKind products;
    int columns, stride;
} Variant;

INLINE int rows_per_stack(ProductKind products) {
    return products == WORDS ? STACKED_WORDS : STACKED_BYTES;
}

typedef struct {
    const uint8_t *rows[STACKED_BYTES];
    Bits places[STACKED_BYTES];
    /* An exclusive or with this flips the rows' bytes, and puts the zero point in those of padding.
     */
    Bits pattern;
} Stack;

/* Some channels of one line of outputs. */
typedef struct {
    Stack stacks[MOST_STACKS];
    Vec padding;
    const float *weights, *starts;
    int64_t stack_count, first_channel, channels, pixel_size, in_width;
} Line;

INLINE Vec stacked_column(Variant variant, const Stack *stack, int64_t at) {
    Bits column = stack->pattern;
    UNROLLED
    for (int r = 0; r < rows_per_stack(variant.products); r++)
        column ^= load_bytes_to(stack->rows[r] + at, stack->places[r]);
    return (Vec)column;
}

/* Adds one stack's products to the sums of a step, whose first window starts at column `first`. */
INLINE void add_stack(Variant variant, bool is_inside, const Line *line, const Stack *stack,
                      const float *weights, int64_t first, int64_t channel, Vec *sums) {
    Vec taps[LARGEST_STACKED_WINDOW];
    UNROLLED
    for (int k = 0; k < variant.columns; k++)
        taps[k] = load(weights + k * line->pixel_size);
    int64_t at = opaque_index(first * line->pixel_size + channel);
    UNROLLED
    for (int i = 0; i < (STEP_PIXELS - 1) * variant.stride + variant.columns; i++) {
        bool is_padding = !is_inside && (uint64_t)(first + i) >= (uint64_t)line->in_width;
        Vec column = is_padding ? line->padding : stacked_column(variant, stack, at);
        at = opaque_index(at + line->pixel_size);
        UNROLLED
        for (int k = 0; k < variant.columns; k++) {
            int p = (i - k) / variant.stride;
            if (i >= k && (i - k) % variant.stride == 0 && p < STEP_PIXELS)
                sums[p] = add_product(variant.products, sums[p], column, taps[k]);
        }
    }
}

/* The last vector of a pixel may overlap the one before it. */
INLINE int64_t vector_start(const Line *line, int64_t c) { return min(c, line->channels - LANES); }

INLINE void convolve_step(Variant variant, bool is_inside, const Line *line, int64_t first,
                          float *to, int64_t pitch) {
    for (int64_t next = 0; next < line->channels; next += LANES) {
        int64_t c = vector_start(line, next), channel = line->first_channel + c;
        Vec sums[STEP_PIXELS];
        UNROLLED
        for (int p = 0; p < STEP_PIXELS; p++)
            sums[p] = load(line->starts + c);
        const float *weights = line->weights + channel;
        add_stack(variant, is_inside, line, line->stacks, weights, first, channel, sums);
        for (int64_t s = 1; s < line->stack_count; s++) {
            weights += variant.columns * line->pixel_size;
            add_stack(variant, is_inside, line, line->stacks + s, weights, first, channel, sums);
        }
        UNROLLED
        for (int p = 0; p < STEP_PIXELS; p++)
            store(to + p * pitch + c, sums[p]);
    }
}

/* Writes whole steps, so `to` needs room for more than `pixels`. */
INLINE void convolve_pixels(Variant variant, const Line *line, int64_t first, int64_t pixels,
                            float *to, int64_t pitch) {
    int64_t reach = (STEP_PIXELS - 1) * variant.stride + variant.columns;
    for (; pixels > 0; pixels -= STEP_PIXELS) {
        if (first >= 0 && first + reach <= line->in_width)
            convolve_step(variant, true, line, first, to, pitch);
        else
            convolve_step(variant, false, line, first, to, pitch);
        first += STEP_PIXELS * variant.stride;
        to += STEP_PIXELS * pitch;
    }
}

typedef void Instance(const Line *line, int64_t first, int64_t pixels, float *to, int64_t pitch);

#define EACH_WINDOW(X, products)                                                                   \
    X(products, 3, 1) X(products, 3, 2) X(products, 5, 1) X(products, 5, 2) X(products, 7, 1)
#define DEFINE(products, columns, stride)                                                          \
    static void products##_##columns##_##stride(const Line *restrict line, int64_t first,          \
                                                int64_t pixels, float *to, int64_t pitch) {        \
        convolve_pixels((Variant){products, columns, stride}, line, first, pixels, to, pitch);     \
    }
#define LIST(products, columns, stride)                                                            \
    [products == WORDS][columns][stride] = products##_##columns##_##stride,
EACH_WINDOW(DEFINE, WORDS)
EACH_WINDOW(DEFINE, BYTE_DOTS)
static Instance *const instances[2][LARGEST_STACKED_WINDOW + 1][3] = {
    EACH_WINDOW(LIST, WORDS) EACH_WINDOW(LIST, BYTE_DOTS)};

/* Points the stacks at the input rows of a line, which counts through all images. */
static void find_rows(const ByteDepthwise *conv, int64_t number, Line *line) {
    const AxisGeometry *height = &conv->height;
    int64_t row_size = conv->width.src * conv->channels;
    const uint8_t *image = conv->in + number / height->dst * height->src * row_size;
    int64_t row = number % height->dst * height->stride - height->padding;
    int rows = rows_per_stack(conv->products), bytes = 4 / terms_per_dword(conv->products);
    for (Stack *stack = line->stacks; stack < line->stacks + line->stack_count; stack++) {
        uint32_t pattern = 0;
        for (int r = 0; r < rows; r++, row += height->gap) {
            bool is_padding = row < 0 || row >= height->src;
            stack->rows[r] = image + (is_padding ? 0 : row) * row_size;
            stack->places[r] = is_padding ? no_byte_place() : byte_place(r * bytes);
            pattern |= (uint32_t)(is_padding ? conv->zero_point : conv->flip) << 8 * r * bytes;
        }
        stack->pattern = (Bits)splat_int((int32_t)pattern);
    }
}

/* The sums start from minus the zero point times the sum of the weights. */
static void find_starts(const ByteDepthwise *conv, const Line *line, float *starts) {
    int64_t columns = conv->zero_point ? line->stack_count * conv->width.kernel : 0;
    for (int64_t next = 0; next < line->channels; next += LANES) {
        int64_t c = vector_start(line, next);
        Vec sum = splat(0);
        for (int64_t k = 0; k < columns; k++)
            sum = add_product(conv->products == WORDS ? WORDS : BYTE_DOTS, sum, line->padding,
                              load(line->weights + k * conv->channels + line->first_channel + c));
        store(starts + c, (Vec)(0 - (Bits)sum));
    }
}

static void convolve_line(const ByteDepthwise *conv, const Line *line, int64_t number) {
    _Alignas(64) float sums[BUFFER_FLOATS];
    const AxisGeometry *width = &conv->width;
    int64_t pitch = ceil_div(line->channels, LANES) * LANES, offsets[BUFFER_PIXELS];
    int64_t most = min(BUFFER_PIXELS, BUFFER_FLOATS / pitch / STEP_PIXELS * STEP_PIXELS);
    /* Without arithmetic the channels do not matter, so whole pixels are one long row. */
    bool is_flat = !conv->epilogue.has_arithmetic && pitch == conv->channels;
    for (int64_t x = 0; x < width->dst; x += most) {
        int64_t pixels = min(most, width->dst - x), rows = is_flat ? 1 : pixels;
        instances[conv->products == WORDS][width->kernel][width->stride](
            line, x * width->stride - width->padding, pixels, sums, pitch);
        for (int64_t p = 0; p < rows; p++)
            offsets[p] = (number * width->dst + x + p) * conv->channels + line->first_channel;
        apply_epilogue(&conv->epilogue,
                       &(SumBlock){sums, pitch, offsets, (int)rows, line->first_channel,
                                   is_flat ? pixels * pitch : line->channels, 0});
    }
}

static int64_t channel_sets(const ByteDepthwise *conv) {
    return ceil_div(conv->channels, MOST_STACKED_CHANNELS);
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const ByteDepthwise *conv = job;
    _Alignas(64) float starts[MOST_STACKED_CHANNELS];
    int64_t sets = channel_sets(conv), set = task % sets, vectors = ceil_div(conv->channels, LANES);
    int64_t first = part_start(vectors, sets, set) * LANES;
    int64_t stop = min(conv->channels, part_start(vectors, sets, set + 1) * LANES);
    uint32_t copies = conv->products == WORDS ? 0x10001 : 0x01010101;
    Line line = {.padding = (Vec)splat_int((int32_t)((uint32_t)conv->zero_point * copies)),
                 .weights = conv->weights,
                 .starts = starts,
                 .stack_count = ceil_div(conv->height.kernel, rows_per_stack(conv->products)),
                 .first_channel = first,
                 .channels = stop - first,
                 .pixel_size = conv->channels,
                 .in_width = conv->width.src};
    find_starts(conv, &line, starts);
    int64_t lines = conv->images * conv->height.dst, part = task / sets;
    for (int64_t number = part_start(lines, conv->parts, part);
         number < part_start(lines, conv->parts, part + 1); number++) {
        find_rows(conv, number, &line);
        convolve_line(conv, &line, number);
    }
}

void byte_depthwise_run(const ByteDepthwise *conv) {
    prepare_epilogue(&conv->epilogue);
    parallel_for(conv->threads, conv->parts * channel_sets(conv), run_task, conv);
}
