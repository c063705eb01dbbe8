/* The Python interface of direct, depthwise and Winograd convolution. */
#pragma once

#include <stdint.h>

#include "common/api.h"
#include "matmul/api.h"

/* ---- Convolution ---- */

typedef struct {
    Window window;
    int threads;
    int64_t groups;                    /* in planes of their own, unless the window has just one */
    int64_t in_channels, out_channels; /* of one group */
    /* Weights are [group][panel][tap][in channel][panel_width], padded with zeros. */
    int64_t panel_width;
    int64_t task_panels;
} ConvShape;

/* The forward pass, and with the channels' roles swapped the backward pass for data. With integers,
 * the in channels and all sizes of `in` and `weights` count cells. */
typedef struct {
    ConvShape shape;
    ProductKind products;
    Arrangement arrangement;
    int64_t channel_chunk; /* in channels per sweep over a box */
    int is_memory_bound;   /* one tap, no padding and so few channels that memory sets the pace */
    const float *in, *weights, *bias;
    const float *zero_points; /* a vector of cells that hold the zero point of `in`, or NULL */
    /* With an epilogue, this only holds the sums between chunks of in channels. */
    float *out;
    Epilogue epilogue;
} Conv;

typedef struct {
    ConvShape shape;
    const float *src, *diff_dst;
    Totals totals;
    int64_t task_rows; /* in channels per task, of a pointwise convolution */
    float *packed;     /* [thread][packed_size] */
    int64_t packed_size;
} ConvWeights;

typedef enum { DEPTHWISE_DATA, DEPTHWISE_WEIGHTS } DepthwisePass;

/* Groups of `group_size` channels in and out, which divides the lanes of a vector. Tensors are
 * [image][block][pixel][channel]. Weights are
 * [block][tap][in channel of the group][out channel], in whole vectors. */
typedef struct {
    Window window;
    int threads;
    DepthwisePass pass;
    int group_size;
    /* The width has a single span, whose windows may overhang by up to half. Only the usual ones
     * do. */
    int whole_lines;
    int64_t channels, all_channels; /* of a block, and of the tensor */
    const float *in;
    float *out;    /* diff_dst in the pass for weights, which reads it */
    Totals totals; /* in a pass for data, the weights and the bias */
    Epilogue epilogue;
    /* If not 0, `out` is [thread][box_size], and holds a box at a time for the epilogue. If 0,
     * `out` is dst, and any epilogue is just a sum and a relu, which the kernel does in registers.
     */
    int64_t box_size;
} Depthwise;

/* Each byte, with its top bit flipped if asked; if it `widens`, as an unsigned word less `offset`.
 */
typedef struct {
    int threads, flips_signs, widens, offset;
    int64_t count, task_size;
    const uint8_t *in;
    uint8_t *out;
} Recoding;

void recode_run(const Recoding *recoding);

void conv_run(const Conv *conv);
void conv_weights_run(const ConvWeights *conv);
void pointwise_weights_run(const ConvWeights *conv);
void depthwise_run(const Depthwise *conv);

/* ---- Winograd convolution ---- */

/* One tile's pixels along one axis, in one phase. Those from `first` to `stop` exist. */
typedef struct {
    int64_t offset, first, stop;
    int64_t contiguous_phases; /* this many phases from here on lie as one run of channels */
} TileExtent;

typedef struct {
    int64_t points, length, step; /* a stretch has `length` pixels, `step` floats apart */
    int64_t tiles, phases;
    const TileExtent *extents; /* [tile][phase] */
} TiledAxis;

/* A tensor, cut into tiles as [image][axes' tiles][repeat] and with its channels folded as
 * [axes' phases][channel]. The first axis has one point, and the last has more. */
typedef struct {
    float *data;
    int streams;
    int64_t images, image_step, repeats, repeat_step, channels, group_step;
    TiledAxis axes[3];
} Patches;

/* Scratch memory, as [thread][point][row][column]. */
typedef struct {
    float *data;
    int64_t thread_step, point_step, pitch;
} Matrices;

/* The forward pass, or the backward pass for data. The weights have a tile for each folded
 * channel of `in`, and the folded channels of `out`. */
typedef struct {
    int threads;
    int prefetches_pixels; /* there is room in L2 to prefetch the tensors, which have one group */
    int64_t groups, block_tiles, panel_width, set_panels;
    Patches in, weights, out;
    const uint8_t *nonzero; /* [point][phase of in or of out]: 0 if its filters are zero; or NULL */
    float *bias;
    float *filters; /* [group][set][point][panel of the set][in channel][panel_width] */
    Matrices transformed_in, products;
    Epilogue epilogue; /* with one, `out` is only where to prefetch */
} Winograd;

typedef struct {
    int threads;
    int64_t groups, block_tiles, panel_width, set_panels, task_rows;
    Patches src, diff_dst, diff_weights;
    const uint8_t *nonzero; /* [point][phase of src]: 0 if no tap needs its sums; or NULL */
    Totals totals;
    Matrices transformed_in, transformed_diff_dst, sums;
} WinogradWeights;

void winograd_filters_run(const Winograd *conv);
void winograd_run(const Winograd *conv);
void winograd_weights_run(const WinogradWeights *conv);
