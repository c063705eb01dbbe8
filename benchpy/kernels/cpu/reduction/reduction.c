/* Reductions along any axes, in one pass over src in the order of its memory; see `Reduction`.
 *
 * "Along" a reduced run, several vectors of results stay in registers, and their lanes are combined
 * at the end. "Across" a kept run, a piece of the results stays in L1, and each visit to it takes
 * several rows of src. */
#include "api.h"
#include "common/operators.h"
#include "common/parallel.h"
#include "common/tensors.h"

/* The independent results along a run, and the rows that are taken at a time across one. */
#define WAYS 4
#define FINISH_TASK_FLOATS 8192

INLINE float neutral(ReductionKind kind) {
    return kind == REDUCE_MUL   ? 1
           : kind == REDUCE_MAX ? -INFINITY
           : kind == REDUCE_MIN ? INFINITY
                                : 0;
}

INLINE Vec combined(ReductionKind kind, Vec a, Vec b) {
    return kind == REDUCE_MUL   ? a * b
           : kind == REDUCE_MAX ? larger_of(a, b)
           : kind == REDUCE_MIN ? smaller_of(a, b)
                                : a + b;
}

/* Not inlined, because it is long. */
static Vec raised(Vec x, double exponent) { return power(x, exponent_of(exponent)); }

/* The terms of some vectors from element `at` on. Lanes past the end get the neutral value. */
INLINE void read_terms(ReductionKind kind, const Reduction *job, int64_t at, int vectors, int lanes,
                       const Vec *weights, Vec *terms) {
    prefetch_source(job->src, at + job->ahead, vectors);
    read_vectors(job->src, at, vectors, lanes, terms);
    if (kind == REDUCE_PRELU) {
        Vec gradients[WAYS];
        prefetch_source(job->diff_dst, at + job->ahead, vectors);
        read_vectors(job->diff_dst, at, vectors, lanes, gradients);
        EACH_VECTOR_OF_STEP {
            Vec x = terms[v];
            terms[v] = at_most(x, 0) * gradients[v];
            gradients[v] = if_greater(x, splat(0), gradients[v], gradients[v] * weights[v]);
        }
        write_vectors(job->diff_src, at, vectors, lanes, gradients);
        return;
    }
    EACH_VECTOR_OF_STEP {
        Vec x = first_lanes(terms[v], lanes, neutral(kind));
        terms[v] = kind == REDUCE_MAGNITUDES ? absolute(x)
                   : kind == REDUCE_SQUARES  ? x * x
                   : kind == REDUCE_POWERS   ? raised(absolute(x), job->p)
                                             : x;
    }
}

INLINE Vec finished(const Reduction *job, Vec results) {
    results = at_least(results * job->factor, job->least) + job->addend;
    return job->takes_root ? raised(results, 1.0 / job->p) : results;
}

/* Hands over `count` consecutive results: to the part's own, or finished to the output. */
static void write_results(const Reduction *job, int64_t part, int64_t at, float *results,
                          int64_t count) {
    if (job->parts > 1) {
        memcpy(job->partials + part * job->out_size + at, results, (size_t)count * sizeof(float));
        return;
    }
    if (job->factor != 1 || job->least != -INFINITY || job->addend || job->takes_root)
        FOR_EACH_VECTOR(count, store(results + i, finished(job, load_partial(results + i, lanes))));
    convert_from_floats(results, count, target_at(job->out, at));
}

/* A position in a nest of loops. */
typedef struct {
    const Loop *loops;
    int loop_count;
    int64_t index, innermost, in, out;
} Cursor;

static Cursor cursor_at(const Loop *loops, int loop_count, int64_t index) {
    Cursor cursor = {loops, loop_count, index, index ? index % loops[0].count : 0, 0, 0};
    for (int l = 0; l < loop_count && index; index /= loops[l++].count) {
        cursor.in += index % loops[l].count * loops[l].in_step;
        cursor.out += index % loops[l].count * loops[l].out_step;
    }
    return cursor;
}

INLINE void advance(Cursor *cursor) {
    cursor->index++;
    if (++cursor->innermost < cursor->loops[0].count) {
        cursor->in += cursor->loops[0].in_step;
        cursor->out += cursor->loops[0].out_step;
    } else if (cursor->loop_count > 1) {
        *cursor = cursor_at(cursor->loops, cursor->loop_count, cursor->index);
    }
}

static int64_t iterations(const Loop *loops, int loop_count) {
    int64_t count = 1;
    for (int l = 0; l < loop_count; l++)
        count *= loops[l].count;
    return count;
}

/* A range of tiles, and the range of their terms that one part has. The terms count rows, or pieces
 * of rows if the run is reduced. */
typedef struct {
    int64_t first_tile, stop_tile, first_term, stop_term;
    int64_t part;
} Share;

INLINE void reduce_along(ReductionKind kind, const Reduction *job, const Reduction *in_memory,
                         Share share) {
    _Alignas(64) float found[MAX_REDUCED_PIECE];
    int64_t pieces = ceil_div(job->length, job->piece_size), first_found = 0, count = 0;
    int64_t first_piece = share.first_term % pieces;
    const Cursor first_row = cursor_at(job->reduced, job->reduced_count, share.first_term / pieces);
    Cursor tile = cursor_at(job->kept, job->kept_count, share.first_tile);
    for (; tile.index < share.stop_tile; advance(&tile)) {
        Vec weights[WAYS], results[WAYS], terms[WAYS];
        UNROLLED
        for (int w = 0; w < WAYS; w++) {
            weights[w] = splat(kind == REDUCE_PRELU ? read_value(job->weights, tile.out) : 0);
            results[w] = splat(neutral(kind));
        }
        Cursor row = first_row;
        for (int64_t term = share.first_term, number = first_piece; term < share.stop_term;
             term++) {
            int64_t at = tile.in + row.in + number * job->piece_size;
            FOR_EACH_STEP(chunk_length(job->length, job->piece_size, number), WAYS, {
                read_terms(kind, job, at + i, vectors, lanes, weights, terms);
                EACH_VECTOR_OF_STEP
                    results[v] = combined(kind, results[v], terms[v]);
            });
            if (++number == pieces) {
                number = 0;
                advance(&row);
            }
        }
        Vec all = combined(kind, combined(kind, results[0], results[1]),
                           combined(kind, results[2], results[3]));
        UNROLLED
        for (int distance = LANES / 2; distance; distance /= 2)
            all = combined(kind, all, shuffle(all, all, lane_numbers() ^ distance));
        if (count == MAX_REDUCED_PIECE || tile.out != first_found + count) {
            write_results(in_memory, share.part, first_found, found, count);
            first_found = tile.out, count = 0;
        }
        found[count++] = all[0];
    }
    write_results(in_memory, share.part, first_found, found, count);
}

/* Combines `count` rows into the results, from the cursor's on. `slopes` are prelu's weights. */
INLINE void add_rows(ReductionKind kind, Type type, const Reduction *job, Cursor *row, int count,
                     int64_t in, const float *slopes, int64_t length, float *results) {
    int64_t at[WAYS];
    UNROLLED
    for (int r = 0; r < count; r++, advance(row))
        at[r] = in + row->in;
    FOR_EACH_STEP(length, type == TYPE_F32 ? 1 : 2, {
        Vec weights[2], sums[2], terms[2];
        if (kind == REDUCE_PRELU)
            read_vectors(source_of(slopes), i, vectors, lanes, weights);
        read_terms(kind, job, at[0] + i, vectors, lanes, weights, sums);
        UNROLLED
        for (int r = 1; r < count; r++) {
            read_terms(kind, job, at[r] + i, vectors, lanes, weights, terms);
            EACH_VECTOR_OF_STEP
                sums[v] = combined(kind, sums[v], terms[v]);
        }
        EACH_VECTOR_OF_STEP
            store(results + i + v * LANES, combined(kind, load(results + i + v * LANES), sums[v]));
    });
}

INLINE void reduce_across(ReductionKind kind, Type type, const Reduction *job,
                          const Reduction *in_memory, Share share) {
    _Alignas(64) float results[MAX_REDUCED_PIECE], converted[MAX_REDUCED_PIECE];
    int64_t pieces = ceil_div(job->length, job->piece_size), number = share.first_tile % pieces;
    const Cursor first_row = cursor_at(job->reduced, job->reduced_count, share.first_term);
    Cursor run = cursor_at(job->kept, job->kept_count, share.first_tile / pieces);
    for (int64_t tile = share.first_tile; tile < share.stop_tile; tile++) {
        int64_t in = run.in + number * job->piece_size, out = run.out + number * job->piece_size;
        int64_t length = chunk_length(job->length, job->piece_size, number);
        for (int64_t i = 0; i < length; i += LANES)
            store(results + i, splat(neutral(kind)));
        const float *slopes =
            kind == REDUCE_PRELU ? as_floats(job->weights, out, length, converted) : NULL;
        Cursor row = first_row;
        while (row.index + WAYS <= share.stop_term)
            add_rows(kind, type, job, &row, WAYS, in, slopes, length, results);
        while (row.index < share.stop_term)
            add_rows(kind, type, job, &row, 1, in, slopes, length, results);
        write_results(in_memory, share.part, out, results, length);
        if (++number == pieces) {
            number = 0;
            advance(&run);
        }
    }
}

INLINE void reduce(ReductionKind kind, Type type, const Reduction *in_memory, const Share *share) {
    Reduction job = *in_memory; /* No store can alias this copy. */
    fix_types(type, &job.src, &job.diff_dst, &job.diff_src);
    if (job.is_along)
        reduce_along(kind, &job, in_memory, *share);
    else
        reduce_across(kind, type, &job, in_memory, *share);
}

typedef void Instance(const Reduction *job, const Share *share);

#define EACH_KIND(X) X(SUM) X(MUL) X(MAX) X(MIN) X(MAGNITUDES) X(SQUARES) X(POWERS) X(PRELU)
#define DEFINE_ONE(type, kind)                                                                     \
    static void kind##_##type(const Reduction *job, const Share *share) {                          \
        reduce(kind, type, job, share);                                                            \
    }
#define LIST_ONE(type, kind) [kind][type] = kind##_##type,
#define DEFINE(kind) EACH_INSTANCE_TYPE(DEFINE_ONE, REDUCE_##kind)
#define LIST(kind) EACH_INSTANCE_TYPE(LIST_ONE, REDUCE_##kind)
EACH_KIND(DEFINE)
static Instance *const instances[][INSTANCE_TYPES] = {EACH_KIND(LIST)};

static int64_t tile_count(const Reduction *job) {
    int64_t per_run = job->is_along ? 1 : ceil_div(job->length, job->piece_size);
    return iterations(job->kept, job->kept_count) * per_run;
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Reduction *job = data;
    int64_t tiles = tile_count(job), tasks_per_part = ceil_div(tiles, job->task_tiles);
    int64_t part = task / tasks_per_part, first = task % tasks_per_part * job->task_tiles;
    int64_t per_row = job->is_along ? ceil_div(job->length, job->piece_size) : 1;
    int64_t terms = iterations(job->reduced, job->reduced_count) * per_row;
    Share share = {first, min(first + job->task_tiles, tiles), part_start(terms, job->parts, part),
                   part_start(terms, job->parts, part + 1), part};
    instances[job->kind][instance_type(job->src, job->diff_dst, job->diff_src)](job, &share);
    if (job->diff_src.streams)
        end_streaming();
}

static void finish_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Reduction *job = data;
    int64_t stop = min((task + 1) * FINISH_TASK_FLOATS, job->out_size);
    for (int64_t i = task * FINISH_TASK_FLOATS; i < stop; i += LANES) {
        int lanes = (int)min(LANES, stop - i);
        Vec result = load_partial(job->partials + i, lanes);
        for (int64_t part = 1; part < job->parts; part++)
            result = combined(job->kind, result,
                              load_partial(job->partials + part * job->out_size + i, lanes));
        write_vector(job->out, i, finished(job, result), lanes);
    }
}

void reduction_run(const Reduction *job) {
    parallel_for(job->threads, ceil_div(tile_count(job), job->task_tiles) * job->parts, run_task,
                 job);
    if (job->parts > 1)
        parallel_for(job->threads, ceil_div(job->out_size, FINISH_TASK_FLOATS), finish_task, job);
}
