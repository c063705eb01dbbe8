/* The Python interface of direct, depthwise and Winograd convolution. */
#pragma once

#include <stdint.h>

#include "common/api.h"
#include "matmul/api.h"

/* ---- Direct convolution ---- */

/* The tensor that the windows slide over. If `bands.data` is not NULL, each box's input is
 * converted there to `type`, which for integers adds `shift`; see bands.h. If `partner` is not 0,
 * each value of bf16 instead shares its dword with the one that is so many elements further. */
typedef struct {
    Source tensor;
    Type type;
    int shift;
    int64_t partner;
    PerThread bands;
} BandedInput;

/* The most pixels that the band of any box has. */
int64_t largest_band(const Window *window);

typedef struct {
    Window window;
    int threads;
    int64_t groups; /* each in its own plane if window.planes > 1; otherwise channels last */
    int64_t in_channels, out_channels; /* of one group */
    /* A panel is the output channels of one register tile. The weights have layout
     * [group][panel][tap][input channel][panel_width], padded with zeros. */
    int64_t panel_width;
    /* How many panels one task takes. */
    int64_t task_panels;
} ConvShape;

/* The forward pass, or backward by data with the roles of the channels swapped. For integers, the
 * input channels and all sizes of `in` and `weights` count dwords; see common/integers.h. */
typedef struct {
    ConvShape shape;
    ProductKind products;
    Arrangement arrangement;
    int group_dwords;      /* for LANEWISE, how many the inputs of a group take */
    int64_t channel_chunk; /* input channels per sweep over a box */
    int is_memory_bound;   /* one tap, no padding and few channels */
    BandedInput in;
    const float *weights, *bias;
    const float *zero_points; /* one vector filled with the zero point of `in`, or NULL */
    float *out;               /* NULL if there is an epilogue */
    /* With an epilogue: a box's sums between chunks of input channels, in a single plane. */
    PerThread sums;
    Epilogue epilogue;
} Conv;

/* BF16_PAIRS sums two pixels at once. If there are partners, the window has only the first half of
 * the batch, and they are the same pixels of the second half. If not, they are adjacent ones. */
typedef struct {
    ConvShape shape;
    ProductKind products; /* FLOATS or BF16_PAIRS */
    BandedInput src;      /* the pointwise kernel packs it instead */
    Source diff_dst;
    int64_t diff_dst_partner;
    Totals totals;
    int64_t task_rows; /* input channels per task; pointwise only */
    float *packed;     /* [thread][packed_size] */
    int64_t packed_size;
} ConvWeights;

typedef enum { DEPTHWISE_DATA, DEPTHWISE_WEIGHTS } DepthwisePass;

/* Each group has `group_size` input and output channels, which must divide the lanes of a vector.
 * Tensors have layout [image][block][pixel][channel]. The weights, padded to whole vectors, have
 * layout [block][tap][input channel of the group][output channel]. */
typedef struct {
    Window window;
    int threads;
    DepthwisePass pass;
    int group_size;
    /* If set, the width axis is a single span, and the kernel itself skips up to half a window of
     * padding at each end. Only the instances for a fixed window width support this. */
    int whole_lines;
    int64_t channels, all_channels; /* of a block, and of the tensor */
    BandedInput in;                 /* if its `type` is not f32, `out` has that type too */
    void *out;
    Source diff_dst; /* for DEPTHWISE_WEIGHTS */
    Totals totals;   /* DEPTHWISE_DATA reads the weights and the bias from here */
    Epilogue epilogue;
    /* If not 0, `out` is scratch with layout [thread][box_size], which holds one box for the
     * epilogue, or of diff_dst. If 0, `out` is that tensor, and the epilogue is at most a sum and a
     * relu, which the kernel applies in registers. */
    int64_t box_size;
} Depthwise;

/* Tap j of dst[o] reads src[o * stride - padding + j * gap]. */
typedef struct {
    int64_t src, dst, kernel, stride, padding, gap;
} AxisGeometry;

/* How many rows of a window share a dword, as bytes and as words. */
enum { STACKED_BYTES = 3, STACKED_WORDS = 2, LARGEST_STACKED_WINDOW = 7 };

/* The forward pass on bytes, with channels last and at least a vector of them. A task is one of
 * `parts` ranges of lines, for some of the channels. */
typedef struct {
    int threads;
    ProductKind products; /* BYTE_DOTS or WORDS */
    int64_t images, channels, parts;
    AxisGeometry height, width;
    const uint8_t *in;
    /* An exclusive or with `flip` gives a byte the sign that the products take. The zero point is
     * a byte of that kind. */
    int flip, zero_point;
    const float *weights; /* [stack of rows][column][channel] */
    Epilogue epilogue;
} ByteDepthwise;

void conv_run(const Conv *conv);
void conv_weights_run(const ConvWeights *conv);
void pointwise_weights_run(const ConvWeights *conv);
void depthwise_run(const Depthwise *conv);
void byte_depthwise_run(const ByteDepthwise *conv);

/* ---- Winograd convolution ---- */

/* One tile's pixels along one axis, in one phase. Those in [first, stop) are inside the tensor.
 *
 * Strides, dilation and long filters are reduced to several short stride-1 filters, called phases,
 * which are treated as extra channels. The folded channels are [phase][channel]. See
 * backends/native/conv/winograd_tiles.py. */
typedef struct {
    int64_t offset, first, stop;
    int64_t contiguous_phases; /* how many phases, from this one on, are contiguous in memory */
} TileExtent;

typedef struct {
    int64_t points, length, step; /* a tile has `length` pixels, `step` floats apart */
    int64_t tiles, phases;
    const TileExtent *extents; /* [tile][phase] */
} TiledAxis;

/* A tensor split into tiles, which are numbered as [image][tile of each axis][repeat]. Its channels
 * are folded as [phase of each axis][channel]. Only weights have several repeats, one for each
 * input channel. The first axis is never transformed (it has one point), and the last always is. */
typedef struct {
    void *data;
    Type type; /* f32 unless it is only read */
    int streams;
    int64_t images, image_step, repeats, repeat_step, channels, group_step;
    TiledAxis axes[3];
} Patches;

/* Scratch memory with a matrix for each point: [thread][point][row][column]. */
typedef struct {
    float *data;
    int64_t thread_step, point_step, pitch;
} Matrices;

/* The forward pass, or backward by data. `weights` has a tile for each folded channel of `in`, and
 * its channels are the folded channels of `out`. A task takes `block_tiles` tiles and a set of
 * `set_panels` panels. */
typedef struct {
    int threads;
    int prefetches_pixels; /* needs a single group, and room in L2 */
    int64_t groups, block_tiles, panel_width, set_panels;
    Patches in, weights, out;
    /* [point][phase of in or out]: 0 if its filters are all zero; or NULL */
    const uint8_t *nonzero;
    float *bias;
    float *filters; /* [group][set][point][panel of the set][input channel][panel_width] */
    Matrices transformed_in, products;
    Epilogue epilogue; /* if there is one, `out` is not written directly */
} Winograd;

typedef struct {
    int threads;
    int64_t groups, block_tiles, panel_width, set_panels, task_rows;
    Patches src, diff_dst, diff_weights;
    const uint8_t *nonzero; /* [point][phase of src]: 0 if no tap needs its sums; or NULL */
    Totals totals;
    Matrices transformed_in, transformed_diff_dst, sums;
} WinogradWeights;

/* Transforms `weights` into `filters`, which winograd_run reads. */
void winograd_filters_run(const Winograd *conv);
void winograd_run(const Winograd *conv);
void winograd_weights_run(const WinogradWeights *conv);

/* Exact F(2x2, 3x3) on bytes, with channels last and one group. A task is `block_tiles` tiles by
 * `set_panels` panels. `depth` counts the dwords of a pixel's words. */
typedef struct {
    int threads, is_signed, zero_point;
    int64_t images, in_height, in_width, out_height, out_width, top, left;
    int64_t in_channels, out_channels, depth;
    int64_t panel_width, block_tiles, set_panels;
    const uint8_t *in;
    const float *filters; /* [panel][point][depth][panel_width], four times the true ones */
    Matrices transformed_in, products;
    Epilogue epilogue;
} IntegerWinograd;

void integer_winograd_run(const IntegerWinograd *conv);
