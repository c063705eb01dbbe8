/* An element-wise operation on two tensors that may broadcast; also prelu's forward pass.
 *
 * The work is a nest of loops in the output's order. The innermost loop is a "run", along which an
 * input is either contiguous or constant. A constant is spread over a few vectors in memory and
 * read with a step of zero, so one loop serves every kind of broadcast. */
#include "api.h"
#include "common/operators.h"
#include "common/parallel.h"
#include "common/tensors.h"

/* For types that are converted. From memory, f32 is faster one vector at a time. */
#define STEP_VECTORS 4

enum { FIRST, SECOND, CONDITION, OUT };

/* Runs of one length, which the second loop of the nest steps through. */
typedef struct {
    int64_t at[BINARY_TENSORS], count, length;
} Runs;

/* One input along a run. `step` is 1, or 0 for a constant. */
typedef struct {
    Source values;
    int64_t step;
} Input;

INLINE Input input_at(Source source, int64_t at, int64_t step, Vec constant[STEP_VECTORS]) {
    if (step)
        return (Input){source_at(source, at), 1};
    uint32_t bits = 0;
    memcpy(&bits, source_at(source, at).data, (size_t)type_bytes(source.type));
    uint32_t copies = type_bytes(source.type) == 1   ? 0x01010101
                      : type_bytes(source.type) == 2 ? 0x10001
                                                     : 1;
    UNROLLED
    for (int v = 0; v < STEP_VECTORS; v++)
        constant[v] = (Vec)splat_int((int32_t)(bits * copies));
    return (Input){{constant, source.type}, 0};
}

/* `job` is a copy that no store can alias. */
INLINE void combine_runs(Type type, PostOpKind kind, Binary job, Runs runs) {
    const BinaryLoop along = job.loops[0], across = job.loops[1];
    Vec constants[OUT][STEP_VECTORS];
    Vec first_scale = splat(job.scales[FIRST] ? *job.scales[FIRST] : 1);
    Vec second_scale = splat(job.scales[SECOND] ? *job.scales[SECOND] : 1);
    const bool has_scales = job.scales[FIRST] || job.scales[SECOND];
    const int inputs = kind == POST_OP_SELECT ? 3 : 2;
    const Type shared = kind == POST_OP_SELECT ? ANY_TYPE : type; /* A condition has its own. */
    for (int64_t run = 0; run < runs.count; run++) {
        Input in[OUT];
        UNROLLED
        for (int t = 0; t < inputs; t++)
            in[t] = input_at(job.in[t], runs.at[t] + run * across.steps[t], along.steps[t],
                             constants[t]);
        Target out = target_at(job.out, runs.at[OUT] + run * across.steps[OUT]);
        out.type = fixed_type(type, out.type);
        FOR_EACH_STEP(runs.length, type == TYPE_F32 ? 1 : STEP_VECTORS, {
            Vec values[OUT][STEP_VECTORS], results[STEP_VECTORS];
            UNROLLED
            for (int t = 0; t < inputs; t++) {
                Source source = {in[t].values.data, t == CONDITION
                                                        ? in[t].values.type
                                                        : fixed_type(type, in[t].values.type)};
                prefetch_source(source, (i + STREAM_AHEAD) * in[t].step, vectors);
                read_unordered(shared, source, i * in[t].step, vectors, lanes, values[t]);
            }
            if (has_scales) {
                EACH_VECTOR_OF_STEP {
                    values[FIRST][v] *= first_scale;
                    values[SECOND][v] *= second_scale;
                }
            }
            EACH_VECTOR_OF_STEP {
                Vec a = values[FIRST][v], b = values[SECOND][v];
                results[v] = kind == POST_OP_SELECT ? if_equal(values[CONDITION][v], splat(0), b, a)
                                                    : apply_operator(kind, a, b);
            }
            write_unordered(shared, out, i, vectors, lanes, results);
        });
    }
}

typedef void Instance(const Binary *job, const Runs *runs);

#define EACH_KIND(X)                                                                               \
    X(PRELU) X(ADD) X(SUB) X(MUL) X(DIV) X(MIN) X(MAX) X(EQ) X(NE) X(LT) X(LE) X(GT) X(GE) X(SELECT)
#define DEFINE_ONE(type, kind)                                                                     \
    static void kind##_##type(const Binary *job, const Runs *runs) {                               \
        combine_runs(type, kind, *job, *runs);                                                     \
    }
#define LIST_ONE(type, kind) [kind][type] = kind##_##type,
#define DEFINE(kind) EACH_INSTANCE_TYPE(DEFINE_ONE, POST_OP_##kind)
#define LIST(kind) EACH_INSTANCE_TYPE(LIST_ONE, POST_OP_##kind)
EACH_KIND(DEFINE)
static Instance *const instances[][INSTANCE_TYPES] = {EACH_KIND(LIST)};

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
        instances[job->kind][instance_type(job->in[FIRST], job->in[SECOND], job->out)](job, &runs);
        piece += runs.count;
    }
    if (job->out.streams)
        end_streaming();
}

void binary_run(const Binary *job) {
    parallel_for(job->threads, ceil_div(piece_count(job), job->task_pieces), run_task, job);
}
