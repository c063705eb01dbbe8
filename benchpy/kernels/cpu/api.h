/* What Python sees of the kernels. cffi reads this file too, so it has no preprocessor lines.
 *
 * Python plans and allocates; C only executes. Sizes and steps count elements, not bytes. */

/* The floats in a vector, and the rows and vectors of the register tile. */
extern const int vector_lanes, tile_rows, tile_vectors;

typedef struct {
    int64_t count, in_step, out_step;
} Loop;

typedef enum { TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_S32, TYPE_S16, TYPE_S8, TYPE_U8 } Type;

/* ---- The epilogue: from sums to dst ---- */

typedef enum { ONE_VALUE, PER_CHANNEL, PER_ELEMENT } Spread;

/* With a value for each element, it has the layout of dst. `data` is NULL if it is absent. */
typedef struct {
    const void *data;
    Type type;
    Spread spread;
} Operand;

typedef enum {
    STEP_ELTWISE,
    STEP_SUM,
    STEP_PRELU,
    STEP_ADD,
    STEP_SUB,
    STEP_MUL,
    STEP_DIV,
    STEP_MIN,
    STEP_MAX,
    STEP_EQ,
    STEP_NE,
    STEP_LT,
    STEP_LE,
    STEP_GT,
    STEP_GE
} StepKind;

/* A post-op. A sum adds alpha * (operand - beta). */
typedef struct {
    StepKind kind;
    int function; /* from eltwise_find */
    float alpha, beta;
    Operand operand;
} PostOp;

enum { GAINS, BIASES, DST_GAINS, DST_SHIFTS, EPILOGUE_TABLES };

/* dst = post_ops(sums * src_scales * wei_scales + bias) / dst_scales + dst_zero_points */
typedef struct {
    void *dst; /* NULL if the kernel's own output is the result */
    Type type;
    int takes_integers; /* the sums are s32 */
    int computes;       /* there is more to do than to convert them */
    int rounds_down;
    int64_t channels;
    Operand src_scales, wei_scales, bias, dst_scales, dst_zero_points;
    float *tables; /* [EPILOGUE_TABLES][table_size], with a vector to spare in each */
    int64_t table_size;
    /* The post-ops: a sum and a relu, or else any steps. */
    int adds_dst, clips_at_zero;
    float sum_scale, sum_zero_point;
    int step_count;
    const PostOp *steps;
} Epilogue;

/* An epilogue by itself, over a flat buffer in which its channels repeat. */
typedef struct {
    int threads;
    int64_t count;
    const float *sums;
    Epilogue epilogue;
} Finishing;

void finishing_run(const Finishing *finishing);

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
    int64_t planes; /* of an image, if its channels are in blocks; the window walks the first */
    Axis axes[3];
    /* The outputs are cut into boxes of this many images, slices, rows and columns. */
    int64_t box[4];
} Window;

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

/* What the four bytes of a lane hold; see integers.h. WIDENED is WORDS from an input of bytes. */
typedef enum { FLOATS, WORDS, WIDENED, BYTE_PAIRS, BYTE_DOTS } Products;

int has_products(Products products);

/* What a vector of the input is in a register tile. */
typedef enum {
    BROADCAST, /* one in channel, for a vector of out channels */
    /* In channels, for very few out channels. Weights end in [vector of them][panel_width][lane].
     */
    DOTS,
    /* The channels of a depthwise convolution of integers. Weights end in [place in a cell][cell],
     * with zeros at the other places. */
    LANEWISE
} Arrangement;

/* The forward pass, and with the channels' roles swapped the backward pass for data. With integers,
 * the in channels and all sizes of `in` and `weights` count cells. */
typedef struct {
    ConvShape shape;
    Products products;
    Arrangement arrangement;
    int64_t channel_chunk; /* in channels per sweep over a box */
    int is_light;          /* one tap, no padding and so few channels that memory sets the pace */
    const float *in, *weights, *bias;
    const float *zero_points; /* a vector of cells that hold the zero point of `in`, or NULL */
    /* With an epilogue, this only holds the sums between chunks of in channels. */
    float *out;
    Epilogue epilogue;
} Conv;

/* The gradients of the weights and of the bias, which is NULL if there is none. Each part of the
 * pixels has sums of its own. All but the first's are in `partials`: weights, then bias. */
typedef struct {
    int64_t parts, part_step, weights_size, bias_size;
    float *weights, *bias, *partials;
} Totals;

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

/* Of a plain matrix. The sums are the totals' weights. */
typedef struct {
    int threads;
    int64_t rows;
    const float *in;
    Totals totals;
} ColumnSums;

void column_sums_run(const ColumnSums *sums);
void conv_run(const Conv *conv);
void conv_weights_run(const ConvWeights *conv);
void pointwise_weights_run(const ConvWeights *conv);
void depthwise_run(const Depthwise *conv);

/* ---- Winograd convolution ---- */

/* One tile's pixels along one axis, in one phase. Those from `first` to `stop` exist. */
typedef struct {
    int64_t offset, first, stop;
    int64_t joined; /* this many phases from here on lie as one run of channels */
} Stretch;

typedef struct {
    int64_t points, length, step; /* a stretch has `length` pixels, `step` floats apart */
    int64_t tiles, phases;
    const Stretch *stretches; /* [tile][phase] */
} Grid;

/* A tensor, cut into tiles as [image][axes' tiles][repeat] and with its channels folded as
 * [axes' phases][channel]. The first axis has one point, and the last has more. */
typedef struct {
    float *data;
    int streams;
    int64_t images, image_step, repeats, repeat_step, channels, group_step;
    Grid axes[3];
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
    int fetches_pixels; /* there is room in L2 to prefetch the tensors, which have one group */
    int64_t groups, block_tiles, panel_width, set_panels;
    Patches in, weights, out;
    const uint8_t *live; /* [point][phase of in or of out]: 0 if its filters are zero; or NULL */
    float *bias;
    float *filters; /* [group][set][point][panel of the set][in channel][panel_width] */
    Matrices expanded, products;
    Epilogue epilogue; /* with one, `out` is only where to prefetch */
} Winograd;

typedef struct {
    int threads;
    int64_t groups, block_tiles, panel_width, set_panels, task_rows;
    Patches src, diff_dst, diff_weights;
    const uint8_t *live; /* [point][phase of src]: 0 if no tap needs its sums; or NULL */
    Totals totals;
    Matrices expanded, spread, sums;
} WinogradWeights;

void winograd_filters_run(const Winograd *conv);
void winograd_run(const Winograd *conv);
void winograd_weights_run(const WinogradWeights *conv);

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
    float lowest;     /* the maximum of an empty window */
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

/* ---- Element-wise functions ---- */

typedef struct {
    int threads;
    int function; /* from eltwise_find */
    int streams;  /* the output bypasses the cache */
    float alpha, beta;
    int64_t count, task_size;
    const float *in, *diff_dst; /* diff_dst multiplies a derivative */
    float *out;
} Eltwise;

/* The number of an algorithm's function or derivative, or -1. */
int eltwise_find(const char *name, int derivative);
void eltwise_run(const Eltwise *eltwise);

/* ---- Local response normalization ---- */

/* One dimension of the data, of which a tile takes `piece` turns. The innermost counts
 * neighbouring vectors. */
typedef struct {
    int64_t size, piece, step, scratch_step;
} Level;

/* One axis of the window, as it lies in scratch memory. */
typedef struct {
    int64_t reach, step;
} Reach;

typedef struct {
    int threads, streams;
    float weight, beta, k; /* weight is alpha / n */
    Level levels[5];
    int last_lanes; /* of the innermost level's last vector */
    int axis_count;
    Reach axes[3];
    const float *src, *diff_dst; /* diff_dst is NULL forward */
    float *out;
    /* [thread][LRN_SHEETS][margin + extent + margin], all zero at first. */
    float *scratch;
    int64_t margin, extent;
} Lrn;

enum { LRN_SQUARES, LRN_TERMS, LRN_OWN, LRN_SUMS, LRN_SHEETS = 5 };

void lrn_run(const Lrn *lrn);

/* Across the separate planes of abx, for a window of 5 and a beta of 3/4. */
typedef struct {
    int threads;
    float weight, k;
    int64_t images, channels, pixels;
    int64_t run;                 /* the pixels of a task, a multiple of the lanes */
    const float *src, *diff_dst; /* diff_dst is NULL forward */
    float *out;
    float *scratch; /* [thread][LRN_ROWS][run] */
} LrnPlanes;

enum { LRN_ROWS = 12 };

void lrn_planes_run(const LrnPlanes *lrn);

/* ---- Batch normalization ---- */

/* A group is `block` channels: `runs` runs in which they repeat. A run is cut into rows of `width`
 * floats, and the per-lane tables of a group have `period` floats, which divides the width. */
typedef struct {
    int threads, streams;
    int relu, given_statistics;
    float eps;
    int64_t channels, values_per_channel;
    int64_t groups, group_step, block;
    int64_t runs, run_step, run_length;
    int64_t width, period;
    int64_t chunk_rows[2]; /* taken together when writing, and when summing */
    int64_t ahead;         /* how far to prefetch */
    /* With one part, a task takes whole groups, and has the slots of its thread. */
    int64_t parts, task_groups;
    int has_short_runs; /* then there is one part, and the period is one vector */
    /* What a pass lacks is NULL. `out` is dst or diff_src. */
    const float *src, *src_add, *scale, *shift, *diff_dst;
    float *out, *mean, *variance, *diff_src_add, *diff_scale, *diff_shift;
    int64_t table_size; /* the period in whole vectors */
    float *tables;      /* [slot or group][BNORM_TABLES][table_size], all zero at first */
    double *sums;       /* [slot or group][part][2][table_size] */
} Bnorm;

enum { BNORM_MEAN, BNORM_GAIN, BNORM_SHIFT, BNORM_SLOPE, BNORM_LEVEL, BNORM_TABLES };

void bnorm_run(const Bnorm *bnorm);

/* ---- Matrix products ---- */

/* c[part] = a * b[part], plus bias[part] and the old c if asked. Rows of a and c are contiguous. */
typedef struct {
    int threads, accumulates;
    int64_t rows, columns, depth, parts;
    const float *a, *b, *bias;
    float *c;
    int64_t a_row_step, c_row_step; /* part p of c and of bias starts at column p * columns */
    int64_t b_row_step, b_panel_step, b_part_step;
    int64_t batch, b_batch_step, c_batch_step; /* matmul_run takes several b, each with its c */
    const float *row_bias;                     /* a value per row to add, or NULL */
    int64_t panel_width, task_rows, depth_chunk;
    /* [thread][depth_chunk][panel_width], or NULL if b is read where it is, in whole vectors. */
    float *packed;
    Epilogue epilogue; /* for one part and no batch; its dst has the layout of c */
} Matmul;

void matmul_run(const Matmul *matmul);

/* ---- Recurrent networks ---- */

/* A matrix for each step. Absent ones have no data: they read as zero and ignore writes. */
typedef struct {
    float *data;
    int64_t time_step, row_step;
} Rows;

/* What the element-wise part of a step reads and writes. rnn_cells.c has the formulas. */
typedef struct {
    Rows product[4]; /* what this phase's matrix product has just given */
    Rows input[4];   /* the input's share of each gate, with the bias */
    Rows gate[4];    /* the gates' values, kept for the backward pass */
    Rows h, c, new_h, new_c;
    Rows inner; /* a GRU's r * h, or with linear before reset h * U + b */
    Rows peephole[3], reset_bias, attention;
    Rows above, dh, dc; /* the gradients from the layer above, and from the next step */
    Rows delta[4], iter_delta[3], total_dh;
    Rows peephole_terms[3], attention_terms;
    float relu_slope;
    /* Unless the scale is 0, states are rounded to those that int8 values stand for. */
    float state_scale, state_shift, state_least, state_most;
} Cell;

/* A product with what earlier phases wrote, then element-wise work on the same columns. */
typedef struct {
    Matmul product;
    int64_t a_time_step, c_time_step;
    int lags;     /* a is the step before's, and the first step has no product */
    int function; /* from rnn_find, or -1 */
    Cell cell;
} Phase;

typedef struct {
    int64_t steps;
    int phase_count;
    Phase phases[2];
} Recurrence;

int rnn_find(const char *name);
void rnn_run(const Recurrence *recurrence);

/* ---- Reorder ---- */

/* The tensors of a reorder. */
enum { COPY_IN, COPY_OUT, SRC_SCALES, SRC_ZERO_POINTS, DST_SCALES, DST_ZERO_POINTS, COPY_TENSORS };

typedef struct {
    int64_t count, steps[COPY_TENSORS];
} CopyLoop;

/* One side of a piece: some whole loops, and `piece` turns of one more. */
typedef struct {
    CopyLoop cut;
    int64_t piece, turn_size;
    const int64_t *offsets[COPY_TENSORS]; /* [piece * turn_size] */
    int64_t pitch[COPY_TENSORS];          /* between neighbouring offsets; -1 if it varies */
} Side;

/* A nest of loops that copies one element per turn. Lines are contiguous in `out` if any are. */
typedef struct {
    int threads, streams;
    Type in_type, out_type;
    Side along, across; /* the elements of a line, and the lines of a piece */
    int loop_count;
    const CopyLoop *loops;
    int64_t task_pieces;
    int across_first;         /* which side moves from one piece to the next */
    void *data[COPY_TENSORS]; /* NULL if absent; without an input, zeros are written */
    int sums, rounds_down;
    float sum_scale, sum_zero_point;
} Reorder;

/* The elements of a piece, with each side rounded up to whole vectors. */
enum { LARGEST_PIECE = 8192 };

void reorder_run(const Reorder *reorder);

/* ---- Softmax ---- */

/* Lines are [outer][inner]. Across, each of them is a vector of lines. */
typedef struct {
    int threads;
    int is_along; /* a line lies along its vectors */
    int is_log, keeps_empty_lines;
    int has_long_lines; /* several at a time would not stay in the cache */
    int64_t outer, outer_step, inner, inner_step;
    int64_t count, step; /* of the vectors of a line */
    int last_lanes;      /* along: of a line's last vector; across: of the last inner one */
    int64_t task_lines;
    const float *in, *diff_dst; /* backward, `in` is dst; forward, diff_dst is NULL */
    float *out;
} Softmax;

void softmax_run(const Softmax *softmax);

/* ---- Concatenation, shuffle and sum ---- */

/* The bytes from `first` to `stop` of each row of the output; never none. */
typedef struct {
    const void *source;
    int64_t row_step, first, stop;
} JoinedRun;

typedef struct {
    int threads, streams;
    int64_t rows, task_bytes, run_count;
    const JoinedRun *runs;
    void *out;
} Join;

void join_run(const Join *join);

/* Offsets count from a pixel's first channel. */
typedef struct {
    int64_t offset, length;
} Draw;

typedef struct {
    int64_t offset, length, draws;
} DrawnVector;

typedef struct {
    int threads;
    int64_t images, image_step, pixels, pixel_step, task_pixels, ahead;
    int64_t vector_count;
    const DrawnVector *vectors;
    const Draw *draws;    /* those of each vector in turn */
    const int32_t *picks; /* [draw][lane]: the place in the draw of a lane's value, or -1 */
    const float *in;
    float *out;
} Shuffle;

void shuffle_run(const Shuffle *shuffle);

typedef struct {
    const void *data;
    Type type;
    float scale;
} Addend;

typedef struct {
    int threads, streams;
    int64_t count, task_size, source_count;
    const Addend *sources;
    void *out;
    Type type;
} Sum;

void sum_run(const Sum *sum);

/* ---- The machine's limits ---- */

/* Returns the operations done. */
double peak_multiply_add(int threads, int64_t turns);
void peak_copy(int threads, const float *in, float *out, int64_t count);
