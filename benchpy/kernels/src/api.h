/* What Python sees of the kernels. cffi reads this file too, so it has no preprocessor lines.
 *
 * Python plans and allocates; C only executes. Sizes and steps count elements, not bytes. */

int cpu_runs(const char *isa);

/* The floats in a vector, and the rows and vectors of the register tile. */
extern const int vector_lanes, tile_rows, tile_vectors;

/* ---- Sliding windows, over tensors seen as [image][depth][height][width][channel] ---- */

/* Outputs along one axis for which the same taps fall inside the input. */
typedef struct {
    int64_t out, outputs; /* the first output, and how many */
    int64_t tap, taps;    /* the first of those taps, and how many */
    int64_t in;           /* the input under the first tap of the first output */
} Span;

/* "In" and "out" are what a kernel reads and writes: a backward pass swaps src and dst. */
typedef struct {
    int64_t in_size, out_size, kernel;
    int64_t out_step, in_step;     /* from one output of a span to the next */
    int64_t tap_step, tap_in_step; /* from one tap of a span to the next */
    int64_t span_count;
    const Span *spans;
} Axis;

typedef struct {
    int64_t images;
    Axis axes[3];
    /* The outputs are cut into boxes of this many images, slices, rows and columns. */
    int64_t box[4];
} Window;

/* ---- Convolution ---- */

typedef struct {
    Window window;
    int threads;
    int depthwise; /* then there is one group, and each channel is its own */
    int64_t groups;
    int64_t in_channels, out_channels; /* of one group */
    /* Weights are [group][panel][tap][in channel][panel_width], padded with zeros. */
    int64_t panel_width;
    int64_t task_panels;
} ConvShape;

/* The forward pass, and with the channels' roles swapped the backward pass for data. */
typedef struct {
    ConvShape shape;
    int64_t channel_chunk; /* in channels per sweep over a box */
    const float *in, *weights, *bias;
    float *out;
} Conv;

typedef struct {
    ConvShape shape;
    /* Each part of the boxes has sums of its own. All but the first's are in `partials`. */
    int64_t parts;
    const float *src, *diff_dst;
    float *diff_weights, *diff_bias;
    float *partials; /* [parts - 1][weights, then bias in whole panels] */
    float *packed;   /* [thread][pixel of a box][panel_width] */
} ConvWeights;

void conv_run(const Conv *conv);
void conv_weights_run(const ConvWeights *conv);

/* ---- Pooling ---- */

typedef enum { POOL_MAX, POOL_MAX_BACKWARD, POOL_AVERAGE, POOL_AVERAGE_BACKWARD } PoolPass;

typedef struct {
    Window window;
    int threads;
    PoolPass pass;
    int prefetches;
    int64_t channels;
    const float *in;
    float *out;
    /* Averages: one over the divisor, for each dst pixel of a box's images. */
    const float *scales;
    /* Maxima: the winning tap of each dst element, as [pixel][max(channels, lanes)]. */
    void *winners;
    int winner_bytes; /* 0 if they are not wanted, 1 or 4 */
} Pool;

/* The flat pixels of one plane that a box reads and writes. */
typedef struct {
    int64_t in, inputs, out, outputs;
} Band;

/* Pooling of separate planes. In `pool`, an image is one vector's worth of planes. */
typedef struct {
    Pool pool;
    int64_t planes;
    const Band *bands;
    int64_t band_count;
    float *scratch; /* [thread][scratch_size] */
    int64_t scratch_size;
} PlanarPool;

/* The average of whole planes. */
typedef struct {
    int threads;
    PoolPass pass;
    int64_t planes, size, task_planes;
    const float *in, *scale;
    float *out;
} GlobalPool;

/* Pooling of separate 2D planes with a small square window. */
typedef struct {
    int threads;
    PoolPass pass;
    int kernel, stride, top, left; /* top and left are padding */
    int64_t planes, src_height, src_width, dst_height, dst_width;
    int64_t steps, band_steps, task_bands;
    const float *in, *row_scales, *column_scales;
    float *out;
    uint8_t *winners; /* [plane][row][max(dst_width, lanes)] with margins around it, or NULL */
} StripPool;

void strip_pool_run(const StripPool *pool);
void global_pool_run(const GlobalPool *pool);
void pool_run(const Pool *pool);
void planar_pool_run(const PlanarPool *planar);

/* ---- Reorder ---- */

typedef struct {
    int64_t count, in_step, out_step;
} Loop;

/* A nest of loops that copies one element per turn. The first two are the innermost. */
typedef struct {
    int threads;
    int loop_count;
    const Loop *loops;
    int64_t piece[2]; /* the turns of the two inner loops that are taken together */
    int64_t task_pieces;
    const float *in; /* NULL writes zeros */
    float *out;
} Reorder;

void reorder_run(const Reorder *reorder);

/* ---- The machine's limits ---- */

/* Returns the operations done. */
double peak_multiply_add(int threads, int64_t turns);
void peak_copy(int threads, const float *in, float *out, int64_t count);
