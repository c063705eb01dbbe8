/* The usual chain, a sum and then a relu, takes one pass through registers. Other post-ops take
 * a pass each over a block in L1, so that they are interpreted once per block, not per vector. */
#include "epilogue.h"

#include "convert.h"
#include "eltwise/eltwise.h"
#include "parallel.h"

#define BLOCK_ROWS 16
#define BLOCK_COLUMNS 64
#define TASK_FLOATS (1 << 14)

/* The lanes for the channels from `channel` on, of the element at `place`. */
INLINE Vec operand_at(Operand operand, int64_t place, int64_t channel, int lanes) {
    int64_t index = operand.spread == PER_ELEMENT ? place : channel;
    if (operand.spread == ONE_VALUE)
        return splat(load_as(operand.type, operand.data, 1)[0]);
    return load_as(operand.type, (const char *)operand.data + index * type_bytes(operand.type),
                   lanes);
}

static Vec for_channels(const Operand *operand, int64_t channel, int lanes, float absent) {
    return operand->data ? operand_at(*operand, 0, channel, lanes) : splat(absent);
}

INLINE float *table(const Epilogue *epilogue, int number) {
    return epilogue->tables + number * epilogue->table_size;
}

void start_epilogue(const Epilogue *epilogue) {
    const Epilogue *e = epilogue;
    for (int64_t c = 0; e->dst && e->computes && c < e->channels; c += LANES) {
        int lanes = (int)min(LANES, e->channels - c);
        store(table(e, GAINS) + c, for_channels(&e->src_scales, c, lanes, 1) *
                                       for_channels(&e->wei_scales, c, lanes, 1));
        store(table(e, BIASES) + c, for_channels(&e->bias, c, lanes, 0));
        store(table(e, DST_GAINS) + c, 1 / for_channels(&e->dst_scales, c, lanes, 1));
        store(table(e, DST_SHIFTS) + c, for_channels(&e->dst_zero_points, c, lanes, 0));
    }
}

/* The compile-time shape of one instance of the single pass. */
typedef struct {
    Type type;
    bool computes;
} Form;

/* What that pass needs of an Epilogue, where no store can alias it. */
typedef struct {
    bool takes_integers, scales_sums, adds_dst, scales_dst;
    float sum_scale, sum_zero_point, floor;
    const float *tables[EPILOGUE_TABLES];
} Chain;

INLINE Chain chain_of(const Epilogue *e, int64_t channel) {
    Chain chain = {.takes_integers = e->takes_integers,
                   .scales_sums = e->src_scales.data || e->wei_scales.data || e->bias.data,
                   .adds_dst = e->adds_dst,
                   .scales_dst = e->dst_scales.data || e->dst_zero_points.data,
                   .sum_scale = e->sum_scale,
                   .sum_zero_point = e->sum_zero_point,
                   .floor = e->clips_at_zero ? 0 : -INFINITY};
    UNROLLED
    for (int t = 0; t < EPILOGUE_TABLES; t++)
        chain.tables[t] = table(e, t) + channel;
    return chain;
}

INLINE Vec before_post_ops(const Chain *chain, Vec sums, int64_t c) {
    Vec value = chain->takes_integers ? __builtin_convertvector((Ints)sums, Vec) : sums;
    if (chain->scales_sums)
        value = value * load(chain->tables[GAINS] + c) + load(chain->tables[BIASES] + c);
    return value;
}

INLINE Vec after_post_ops(const Chain *chain, Vec value, int64_t c) {
    if (chain->scales_dst)
        value = value * load(chain->tables[DST_GAINS] + c) + load(chain->tables[DST_SHIFTS] + c);
    return value;
}

INLINE Vec whole_chain(Form form, const Chain *chain, const float *sums, const char *dst, int64_t c,
                       int lanes) {
    Vec value = before_post_ops(chain, load_some(sums + c, lanes), c);
    if (!form.computes)
        return value;
    if (chain->adds_dst)
        value += chain->sum_scale * (load_as(form.type, dst + c * type_bytes(form.type), lanes) -
                                     chain->sum_zero_point);
    return after_post_ops(chain, at_least(value, chain->floor), c);
}

INLINE const float *sums_of(const Results *results, int row) {
    return results->sums + (results->pitch ? row * results->pitch : results->places[row]);
}

INLINE void finish_in_one_pass(Form form, const Epilogue *epilogue, const Results *given) {
    /* Field by field: wider loads would wait for the caller's stores to reach the cache. */
    const Results results = {
        given->sums,    opaque_index(given->pitch),   given->places, given->rows,
        given->channel, opaque_index(given->columns), given->ahead};
    Chain chain = chain_of(epilogue, results.channel);
    chain.scales_sums &= form.computes;
    bool keeps_integers = chain.takes_integers && !form.computes;
    int size = type_bytes(form.type);
    char *const first = epilogue->dst;
    for (int r = 0; r < results.rows; r++) {
        const float *sums = sums_of(&results, r);
        char *dst = first + results.places[r] * size;
        int64_t c = 0;
        for (int64_t i = 0; results.ahead && i < results.columns * size; i += CACHE_LINE_BYTES)
            prefetch_bytes(dst, results.ahead * size + i);
        for (; c + 2 * LANES <= results.columns; c += 2 * LANES) {
            if (size == 1 && keeps_integers) {
                store_saturated(form.type, dst + c, (Ints)load(sums + c),
                                (Ints)load(sums + c + LANES));
            } else if (form.type == TYPE_S32 && keeps_integers) {
                memcpy(dst + c * size, sums + c, 2 * sizeof(Vec));
            } else {
                store_two_as(form.type, dst + c * size,
                             whole_chain(form, &chain, sums, dst, c, LANES),
                             whole_chain(form, &chain, sums, dst, c + LANES, LANES));
            }
        }
        for (; c < results.columns; c += LANES) {
            int lanes = (int)min(LANES, results.columns - c);
            if (form.type == TYPE_S32 && keeps_integers)
                store_some((float *)dst + c, load_some(sums + c, lanes), lanes);
            else
                store_as(form.type, dst + c * size, whole_chain(form, &chain, sums, dst, c, lanes),
                         lanes);
        }
    }
}

typedef void Instance(const Epilogue *epilogue, const Results *results);

#define DEFINE(type)                                                                               \
    static void plain_##type(const Epilogue *epilogue, const Results *results) {                   \
        finish_in_one_pass((Form){type, false}, epilogue, results);                                \
    }                                                                                              \
    static void computing_##type(const Epilogue *epilogue, const Results *results) {               \
        finish_in_one_pass((Form){type, true}, epilogue, results);                                 \
    }
#define LIST(type) [type] = {plain_##type, computing_##type},
EACH_TYPE(DEFINE)
static Instance *const instances[][2] = {EACH_TYPE(LIST)};

INLINE Vec truth(Ints mask) { return (Vec)(mask & (Ints)splat(1)); }

INLINE Vec combined(StepKind kind, Vec value, Vec operand, float scale, float zero_point) {
    switch (kind) {
    case STEP_SUM:
        return value + scale * (operand - zero_point);
    case STEP_PRELU:
        return if_greater(value, splat(0), value, value * operand);
    case STEP_ADD:
        return value + operand;
    case STEP_SUB:
        return value - operand;
    case STEP_MUL:
        return value * operand;
    case STEP_DIV:
        return value / operand;
    case STEP_MIN:
        return smaller(operand, value);
    case STEP_MAX:
        return larger(operand, value);
    case STEP_EQ:
        return truth(value == operand);
    case STEP_NE:
        return truth(value != operand);
    case STEP_LT:
        return truth(value < operand);
    case STEP_LE:
        return truth(value <= operand);
    case STEP_GT:
        return truth(value > operand);
    default:
        return truth(value >= operand);
    }
}

/* `block` has a row of `width` floats for each of the results' rows. */
static void take_step(const PostOp step, const Results *results, float *block, int64_t width) {
    if (step.kind == STEP_ELTWISE) {
        eltwise_in_place(step.function, step.alpha, step.beta, block, results->rows * width);
        return;
    }
    for (int64_t c = 0; c < width; c += LANES) {
        int lanes = (int)min(LANES, results->columns - c);
        Vec operand = splat(0);
        for (int r = 0; r < results->rows; r++) {
            if (r == 0 || step.operand.spread == PER_ELEMENT)
                operand =
                    operand_at(step.operand, results->places[r] + c, results->channel + c, lanes);
            float *values = block + r * width + c;
            store(values, combined(step.kind, load(values), operand, step.alpha, step.beta));
        }
    }
}

static void finish_block(const Epilogue *epilogue, const Results *results) {
    _Alignas(64) float block[BLOCK_ROWS * BLOCK_COLUMNS];
    Chain chain = chain_of(epilogue, results->channel);
    int64_t width = ceil_div(results->columns, LANES) * LANES;
    for (int r = 0; r < results->rows; r++) {
        for (int64_t c = 0; c < width; c += LANES) {
            Vec sums = load_some(sums_of(results, r) + c, (int)min(LANES, results->columns - c));
            store(block + r * width + c, before_post_ops(&chain, sums, c));
        }
    }
    for (int s = 0; s < epilogue->step_count; s++)
        take_step(epilogue->steps[s], results, block, width);
    Type type = epilogue->type;
    for (int r = 0; r < results->rows; r++) {
        for (int64_t c = 0; c < width; c += LANES) {
            Vec value = after_post_ops(&chain, load(block + r * width + c), c);
            store_as(type, (char *)epilogue->dst + (results->places[r] + c) * type_bytes(type),
                     epilogue->rounds_down ? rounded_down(type, value) : value,
                     (int)min(LANES, results->columns - c));
        }
    }
}

void finish(const Epilogue *epilogue, const Results *results) {
    if (!epilogue->step_count && !epilogue->rounds_down) {
        instances[epilogue->type][epilogue->computes](epilogue, results);
        return;
    }
    for (int row = 0; row < results->rows; row += BLOCK_ROWS) {
        for (int64_t c = 0; c < results->columns; c += BLOCK_COLUMNS) {
            int64_t places[BLOCK_ROWS];
            Results part = {.sums = results->sums + (results->pitch ? row * results->pitch + c : 0),
                            .pitch = results->pitch,
                            .places = places,
                            .rows = (int)min(BLOCK_ROWS, results->rows - row),
                            .channel = results->channel + c,
                            .columns = min(BLOCK_COLUMNS, results->columns - c)};
            for (int r = 0; r < part.rows; r++)
                places[r] = results->places[row + r] + c;
            finish_block(epilogue, &part);
        }
    }
}

void finish_run(const Epilogue *epilogue, const float *sums, int64_t place, int64_t rows,
                int64_t pitch, int64_t channel, int64_t columns) {
    int64_t places[BLOCK_ROWS];
    for (int64_t row = 0; row < rows; row += BLOCK_ROWS) {
        int count = (int)min(BLOCK_ROWS, rows - row);
        for (int r = 0; r < count; r++)
            places[r] = place + (row + r) * pitch;
        finish(epilogue, &(Results){sums + row * pitch, pitch, places, count, channel, columns, 0});
    }
}

static int64_t task_size(const Epilogue *epilogue) {
    return ceil_div(TASK_FLOATS, epilogue->channels) * epilogue->channels;
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Finishing *job = data;
    const Epilogue *epilogue = &job->epilogue;
    int64_t width = epilogue->channels, first = task * task_size(epilogue);
    int64_t count = run_length(job->count, task_size(epilogue), task);
    finish_run(epilogue, job->sums + first, first, count / width, width, 0, width);
    int64_t tail = first + count / width * width;
    finish_run(epilogue, job->sums + tail, tail, count % width > 0, width, 0, count % width);
}

void finishing_run(const Finishing *job) {
    start_epilogue(&job->epilogue);
    parallel_for(job->threads, ceil_div(job->count, task_size(&job->epilogue)), run_task, job);
}
