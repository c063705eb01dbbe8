/* An element-wise operation on two tensors that may broadcast; also prelu's forward pass.
 *
 * The work is a nest of loops in the output's order. The innermost loop is a "run", along which an
 * input is either contiguous or constant. A constant is spread over a vector in memory and read
 * with a step of zero, so one loop serves every kind of broadcast. */
#include "api.h"
#include "common/operators.h"
#include "common/parallel.h"
#include "common/staging.h"

enum { FIRST, SECOND, CONDITION, OUT };

/* Runs of one length, which the second loop of the nest steps through. */
typedef struct {
    int64_t at[BINARY_TENSORS], count, length;
} Runs;

/* One input along a run. `step` is 1, or 0 for a constant. */
typedef struct {
    const float *values;
    int64_t step;
} Input;

INLINE Input input_at(Source source, int64_t at, int64_t step, int64_t length, float *stage) {
    if (step)
        return (Input){read_run(source, at, length, stage), 1};
    store(stage, splat(*read_run(source, at, 1, stage)));
    return (Input){stage, 0};
}

INLINE Vec load_input(Input input, int64_t i, int lanes) {
    prefetch(input.values, (i + STREAM_AHEAD) * input.step);
    return load_partial(input.values + i * input.step, lanes);
}

INLINE void combine_runs(PostOpKind kind, const Binary *in_memory, Runs runs) {
    const Binary job = *in_memory; /* No store can alias this copy. */
    const BinaryLoop along = job.loops[0], across = job.loops[1];
    _Alignas(64) float stages[BINARY_TENSORS][STAGE_FLOATS];
    Vec first_scale = splat(job.scales[FIRST] ? *job.scales[FIRST] : 1);
    Vec second_scale = splat(job.scales[SECOND] ? *job.scales[SECOND] : 1);
    const int inputs = kind == POST_OP_SELECT ? 3 : 2;
    for (int64_t run = 0; run < runs.count; run++) {
        Input in[OUT];
        UNROLLED
        for (int t = 0; t < inputs; t++)
            in[t] = input_at(job.in[t], runs.at[t] + run * across.steps[t], along.steps[t],
                             runs.length, stages[t]);
        int64_t at = runs.at[OUT] + run * across.steps[OUT];
        float *out = begin_run(job.out, at, stages[OUT]);
        FOR_EACH_VECTOR(runs.length, {
            Vec a = load_input(in[FIRST], i, lanes) * first_scale;
            Vec b = load_input(in[SECOND], i, lanes) * second_scale;
            Vec result = kind == POST_OP_SELECT
                             ? if_equal(load_input(in[CONDITION], i, lanes), splat(0), b, a)
                             : apply_operator(kind, a, b);
            store_in_run(out + i, result, lanes, job.out.streams);
        });
        finish_run(job.out, at, runs.length, stages[OUT]);
    }
}

typedef void Instance(const Binary *job, const Runs *runs);

#define EACH_KIND(X)                                                                               \
    X(PRELU) X(ADD) X(SUB) X(MUL) X(DIV) X(MIN) X(MAX) X(EQ) X(NE) X(LT) X(LE) X(GT) X(GE) X(SELECT)
#define DEFINE(kind)                                                                               \
    static void combine_##kind(const Binary *job, const Runs *runs) {                              \
        combine_runs(POST_OP_##kind, job, *runs);                                                  \
    }
#define LIST(kind) [POST_OP_##kind] = combine_##kind,
EACH_KIND(DEFINE)
static Instance *const instances[] = {EACH_KIND(LIST)};

static int64_t pieces_per_run(const Binary *job) {
    return ceil_div(job->loops[0].count, job->piece_size);
}

static int64_t piece_count(const Binary *job) {
    int64_t count = pieces_per_run(job);
    for (int l = 1; l < job->loop_count; l++)
        count *= job->loops[l].count;
    return count;
}

/* Returns the pieces from `piece` on that one call can take, but no more than `most`. */
static Runs runs_at(const Binary *job, int64_t piece, int64_t most) {
    int64_t pieces = pieces_per_run(job), rest = piece / pieces;
    Runs runs = {.length = chunk_length(job->loops[0].count, job->piece_size, piece % pieces)};
    runs.count = pieces > 1 ? 1 : min(most, job->loops[1].count - rest % job->loops[1].count);
    for (int t = 0; t < BINARY_TENSORS; t++)
        runs.at[t] = job->starts[t] + piece % pieces * job->piece_size * job->loops[0].steps[t];
    for (int l = 1; l < job->loop_count; rest /= job->loops[l++].count)
        for (int t = 0; t < BINARY_TENSORS; t++)
            runs.at[t] += rest % job->loops[l].count * job->loops[l].steps[t];
    return runs;
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Binary *job = data;
    int64_t piece = task * job->task_pieces, stop = min(piece + job->task_pieces, piece_count(job));
    while (piece < stop) {
        Runs runs = runs_at(job, piece, stop - piece);
        instances[job->kind](job, &runs);
        piece += runs.count;
    }
    if (job->out.streams)
        end_streaming();
}

void binary_run(const Binary *job) {
    parallel_for(job->threads, ceil_div(piece_count(job), job->task_pieces), run_task, job);
}
