/* The epilogue, on blocks of sums with layout [row][channel].
 *
 * The common chain, a sum and then a relu, runs in a single pass through registers. Any other chain
 * takes one pass per post-op over a block in L1, so that each post-op is dispatched once per block
 * and not once per vector. */
#include "epilogue.h"

#include "convert.h"
#include "eltwise/eltwise.h"
#include "operators.h"
#include "parallel.h"

#define BLOCK_ROWS 16
#define BLOCK_COLUMNS 64
#define TASK_FLOATS (1 << 14)

/* Loads an operand for the vector that starts at `offset` in dst, and at channel `channel`. */
INLINE Vec operand_at(Operand operand, int64_t offset, int64_t channel, int lanes) {
    int64_t index = operand.granularity == PER_ELEMENT ? offset : channel;
    if (operand.granularity == ONE_VALUE)
        return splat(load_as(operand.type, operand.data, 1)[0]);
    return load_as(operand.type, (const char *)operand.data + index * type_bytes(operand.type),
                   lanes);
}

static Vec for_channels(const Operand *operand, int64_t channel, int lanes, float fallback) {
    return operand->data ? operand_at(*operand, 0, channel, lanes) : splat(fallback);
}

INLINE float *table(const Epilogue *epilogue, int number) {
    return epilogue->tables + number * epilogue->table_size;
}

void prepare_epilogue(const Epilogue *epilogue) {
    const Epilogue *e = epilogue;
    for (int64_t c = 0; e->dst && e->has_arithmetic && c < e->channels; c += LANES) {
        int lanes = (int)min(LANES, e->channels - c);
        store(table(e, TABLE_SCALE) + c, for_channels(&e->src_scales, c, lanes, 1) *
                                             for_channels(&e->wei_scales, c, lanes, 1));
        store(table(e, TABLE_BIAS) + c, for_channels(&e->bias, c, lanes, 0));
        store(table(e, TABLE_DST_FACTOR) + c, 1 / for_channels(&e->dst_scales, c, lanes, 1));
        store(table(e, TABLE_DST_ZERO_POINT) + c, for_channels(&e->dst_zero_points, c, lanes, 0));
    }
}

/* The compile-time parameters of the single pass. */
typedef struct {
    Type type;
    bool has_arithmetic;
} Variant;

/* A local copy of the Epilogue's fields. No store can alias it, so it stays in registers. */
typedef struct {
    bool has_integer_sums, scales_sums, adds_dst, scales_dst;
    float sum_scale, sum_zero_point, floor;
    const float *tables[EPILOGUE_TABLES];
} Chain;

INLINE Chain chain_of(const Epilogue *e, int64_t channel) {
    Chain chain = {.has_integer_sums = e->has_integer_sums,
                   .scales_sums = e->src_scales.data || e->wei_scales.data || e->bias.data,
                   .adds_dst = e->adds_dst,
                   .scales_dst = e->dst_scales.data || e->dst_zero_points.data,
                   .sum_scale = e->sum_scale,
                   .sum_zero_point = e->sum_zero_point,
                   .floor = e->has_relu ? 0 : -INFINITY};
    UNROLLED
    for (int t = 0; t < EPILOGUE_TABLES; t++)
        chain.tables[t] = table(e, t) + channel;
    return chain;
}

INLINE Vec before_post_ops(const Chain *chain, Vec sums, int64_t c) {
    Vec value = chain->has_integer_sums ? __builtin_convertvector((Ints)sums, Vec) : sums;
    if (chain->scales_sums)
        value = value * load(chain->tables[TABLE_SCALE] + c) + load(chain->tables[TABLE_BIAS] + c);
    return value;
}

INLINE Vec after_post_ops(const Chain *chain, Vec value, int64_t c) {
    if (chain->scales_dst)
        value = value * load(chain->tables[TABLE_DST_FACTOR] + c) +
                load(chain->tables[TABLE_DST_ZERO_POINT] + c);
    return value;
}

INLINE Vec whole_chain(Variant variant, const Chain *chain, const float *sums, const char *dst,
                       int64_t c, int lanes) {
    Vec value = before_post_ops(chain, load_partial(sums + c, lanes), c);
    if (!variant.has_arithmetic)
        return value;
    if (chain->adds_dst)
        value +=
            chain->sum_scale * (load_as(variant.type, dst + c * type_bytes(variant.type), lanes) -
                                chain->sum_zero_point);
    return after_post_ops(chain, at_least(value, chain->floor), c);
}

INLINE const float *sums_of(const SumBlock *results, int row) {
    return results->sums + (results->pitch ? row * results->pitch : results->offsets[row]);
}

INLINE void apply_in_one_pass(Variant variant, const Epilogue *epilogue, const SumBlock *given) {
    /* Copied field by field: the caller has just stored these, and wider loads would defeat store
     * forwarding. */
    const SumBlock results = {
        given->sums,    opaque_index(given->pitch),   given->offsets, given->rows,
        given->channel, opaque_index(given->columns), given->ahead};
    Chain chain = chain_of(epilogue, results.channel);
    chain.scales_sums &= variant.has_arithmetic;
    bool keeps_integers = chain.has_integer_sums && !variant.has_arithmetic;
    int size = type_bytes(variant.type);
    char *const first = epilogue->dst;
    for (int r = 0; r < results.rows; r++) {
        const float *sums = sums_of(&results, r);
        char *dst = first + results.offsets[r] * size;
        int64_t c = 0;
        for (int64_t i = 0; results.ahead && i < results.columns * size; i += CACHE_LINE_BYTES)
            prefetch_bytes(dst, results.ahead * size + i);
        for (; c + 2 * LANES <= results.columns; c += 2 * LANES) {
            if (is_int8(variant.type) && keeps_integers) {
                store_saturated(variant.type, dst + c, (Ints)load(sums + c),
                                (Ints)load(sums + c + LANES));
            } else if (variant.type == TYPE_S32 && keeps_integers) {
                memcpy(dst + c * size, sums + c, 2 * sizeof(Vec));
            } else {
                store_two_as(variant.type, dst + c * size,
                             whole_chain(variant, &chain, sums, dst, c, LANES),
                             whole_chain(variant, &chain, sums, dst, c + LANES, LANES));
            }
        }
        for (; c < results.columns; c += LANES) {
            int lanes = (int)min(LANES, results.columns - c);
            if (variant.type == TYPE_S32 && keeps_integers)
                store_partial((float *)dst + c, load_partial(sums + c, lanes), lanes);
            else
                store_as(variant.type, dst + c * size,
                         whole_chain(variant, &chain, sums, dst, c, lanes), lanes);
        }
    }
}

typedef void Instance(const Epilogue *epilogue, const SumBlock *results);

#define DEFINE(type)                                                                               \
    static void plain_##type(const Epilogue *epilogue, const SumBlock *results) {                  \
        apply_in_one_pass((Variant){type, false}, epilogue, results);                              \
    }                                                                                              \
    static void computing_##type(const Epilogue *epilogue, const SumBlock *results) {              \
        apply_in_one_pass((Variant){type, true}, epilogue, results);                               \
    }
#define LIST(type) [type] = {plain_##type, computing_##type},
EACH_TYPE(DEFINE)
static Instance *const instances[][2] = {EACH_TYPE(LIST)};

/* Applies one post-op in place. `block` has `results->rows` rows of `width` floats. */
static void apply_post_op(const PostOp post_op, const SumBlock *results, float *block,
                          int64_t width) {
    if (post_op.kind == POST_OP_ELTWISE) {
        eltwise_in_place(post_op.function, post_op.alpha, post_op.beta, block,
                         results->rows * width);
        return;
    }
    for (int64_t c = 0; c < width; c += LANES) {
        int lanes = (int)min(LANES, results->columns - c);
        Vec operand = splat(0);
        for (int r = 0; r < results->rows; r++) {
            if (r == 0 || post_op.operand.granularity == PER_ELEMENT)
                operand = operand_at(post_op.operand, results->offsets[r] + c, results->channel + c,
                                     lanes);
            float *values = block + r * width + c;
            Vec value = load(values);
            if (post_op.kind == POST_OP_SELECT) {
                Vec condition = operand_at(post_op.condition, results->offsets[r] + c,
                                           results->channel + c, lanes);
                value = if_equal(condition, splat(0), operand, value);
            } else if (post_op.kind == POST_OP_SUM) {
                value += post_op.alpha * (operand - post_op.beta);
            } else {
                value = apply_operator(post_op.kind, value, operand);
            }
            store(values, value);
        }
    }
}

static void apply_in_stages(const Epilogue *epilogue, const SumBlock *results) {
    _Alignas(64) float block[BLOCK_ROWS * BLOCK_COLUMNS];
    Chain chain = chain_of(epilogue, results->channel);
    int64_t width = ceil_div(results->columns, LANES) * LANES;
    for (int r = 0; r < results->rows; r++) {
        for (int64_t c = 0; c < width; c += LANES) {
            Vec sums = load_partial(sums_of(results, r) + c, (int)min(LANES, results->columns - c));
            store(block + r * width + c, before_post_ops(&chain, sums, c));
        }
    }
    for (int s = 0; s < epilogue->post_op_count; s++)
        apply_post_op(epilogue->post_ops[s], results, block, width);
    Type type = epilogue->type;
    for (int r = 0; r < results->rows; r++) {
        for (int64_t c = 0; c < width; c += LANES) {
            Vec value = after_post_ops(&chain, load(block + r * width + c), c);
            store_as(type, (char *)epilogue->dst + (results->offsets[r] + c) * type_bytes(type),
                     epilogue->rounds_down ? rounded_down(type, value) : value,
                     (int)min(LANES, results->columns - c));
        }
    }
}

void apply_epilogue(const Epilogue *epilogue, const SumBlock *results) {
    if (!epilogue->post_op_count && !epilogue->rounds_down && !is_rare(epilogue->type)) {
        instances[epilogue->type][epilogue->has_arithmetic](epilogue, results);
        return;
    }
    for (int row = 0; row < results->rows; row += BLOCK_ROWS) {
        for (int64_t c = 0; c < results->columns; c += BLOCK_COLUMNS) {
            int64_t offsets[BLOCK_ROWS];
            SumBlock part = {.sums =
                                 results->sums + (results->pitch ? row * results->pitch + c : 0),
                             .pitch = results->pitch,
                             .offsets = offsets,
                             .rows = (int)min(BLOCK_ROWS, results->rows - row),
                             .channel = results->channel + c,
                             .columns = min(BLOCK_COLUMNS, results->columns - c)};
            for (int r = 0; r < part.rows; r++)
                offsets[r] = results->offsets[row + r] + c;
            apply_in_stages(epilogue, &part);
        }
    }
}

void apply_epilogue_strided(const Epilogue *epilogue, const float *sums, int64_t offset,
                            int64_t rows, int64_t pitch, int64_t channel, int64_t columns) {
    int64_t offsets[BLOCK_ROWS];
    for (int64_t row = 0; row < rows; row += BLOCK_ROWS) {
        int count = (int)min(BLOCK_ROWS, rows - row);
        for (int r = 0; r < count; r++)
            offsets[r] = offset + (row + r) * pitch;
        apply_epilogue(epilogue,
                       &(SumBlock){sums + row * pitch, pitch, offsets, count, channel, columns, 0});
    }
}

static int64_t task_size(const Epilogue *epilogue) {
    return ceil_div(TASK_FLOATS, epilogue->channels) * epilogue->channels;
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const EpiloguePass *job = data;
    const Epilogue *epilogue = &job->epilogue;
    int64_t width = epilogue->channels, first = task * task_size(epilogue);
    int64_t count = chunk_length(job->count, task_size(epilogue), task);
    apply_epilogue_strided(epilogue, job->sums + first, first, count / width, width, 0, width);
    int64_t tail = first + count / width * width;
    apply_epilogue_strided(epilogue, job->sums + tail, tail, count % width > 0, width, 0,
                           count % width);
}

void epilogue_run(const EpiloguePass *job) {
    prepare_epilogue(&job->epilogue);
    parallel_for(job->threads, ceil_div(job->count, task_size(&job->epilogue)), run_task, job);
}
