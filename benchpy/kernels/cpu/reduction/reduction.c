/* Reductions along any axes, in one pass over src in the order of its memory; see `Reduction`.
 *
 * "Along" a reduced run, several vectors of results stay in registers, and their lanes are combined
 * at the end. "Across" a kept run, a piece of the results stays in L1, and each visit to it takes
 * several rows of src. */
#include "api.h"
#include "common/operators.h"
#include "common/parallel.h"
#include "common/staging.h"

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

/* One piece of a run, as floats. Only prelu has the gradients. */
typedef struct {
    const float *src, *diff_dst;
    float *diff_src;
} Piece;

typedef struct {
    _Alignas(64) float src[STAGE_FLOATS], diff_dst[STAGE_FLOATS], diff_src[STAGE_FLOATS];
} Stages;

INLINE Piece begin_piece(ReductionKind kind, const Reduction *job, int64_t at, int64_t length,
                         Stages *stages) {
    Piece piece = {.src = read_run(job->src, at, length, stages->src)};
    if (kind == REDUCE_PRELU) {
        piece.diff_dst = read_run(job->diff_dst, at, length, stages->diff_dst);
        piece.diff_src = begin_run(job->diff_src, at, stages->diff_src);
    }
    return piece;
}

INLINE void finish_piece(ReductionKind kind, const Reduction *job, int64_t at, int64_t length,
                         const Stages *stages) {
    if (kind == REDUCE_PRELU)
        finish_run(job->diff_src, at, length, stages->diff_src);
}

/* The terms of one vector. Lanes past the end get the neutral value. */
INLINE Vec terms_at(ReductionKind kind, const Reduction *job, Piece piece, int64_t i, int lanes,
                    Vec weights) {
    prefetch(piece.src, i + job->ahead);
    Vec x = lanes == LANES ? load(piece.src + i)
                           : load_masked(piece.src, i, lane_numbers() < lanes, neutral(kind));
    if (kind == REDUCE_PRELU) {
        prefetch(piece.diff_dst, i + job->ahead);
        Vec gradient = load_partial(piece.diff_dst + i, lanes);
        store_in_run(piece.diff_src + i, if_greater(x, splat(0), gradient, gradient * weights),
                     lanes, job->diff_src.streams);
        return at_most(x, 0) * gradient;
    }
    return kind == REDUCE_MAGNITUDES ? absolute(x)
           : kind == REDUCE_SQUARES  ? x * x
           : kind == REDUCE_POWERS   ? raised(absolute(x), job->p)
                                     : x;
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
    float *results;
} Share;

INLINE void reduce_along(ReductionKind kind, const Reduction *job, Share share, Stages *stages) {
    int64_t pieces = ceil_div(job->length, job->piece_size);
    int64_t first_piece = share.first_term % pieces;
    const Cursor first_row = cursor_at(job->reduced, job->reduced_count, share.first_term / pieces);
    Cursor tile = cursor_at(job->kept, job->kept_count, share.first_tile);
    for (; tile.index < share.stop_tile; advance(&tile)) {
        Vec weights = splat(kind == REDUCE_PRELU ? job->weights[tile.out] : 0), results[WAYS];
        UNROLLED
        for (int w = 0; w < WAYS; w++)
            results[w] = splat(neutral(kind));
        Cursor row = first_row;
        for (int64_t term = share.first_term, number = first_piece; term < share.stop_term;
             term++) {
            int64_t at = tile.in + row.in + number * job->piece_size, i = 0;
            int64_t length = chunk_length(job->length, job->piece_size, number);
            Piece piece = begin_piece(kind, job, at, length, stages);
            for (; i + WAYS * LANES <= length; i += WAYS * LANES) {
                UNROLLED
                for (int w = 0; w < WAYS; w++)
                    results[w] =
                        combined(kind, results[w],
                                 terms_at(kind, job, piece, i + w * LANES, LANES, weights));
            }
            for (; i < length; i += LANES)
                results[0] =
                    combined(kind, results[0],
                             terms_at(kind, job, piece, i, (int)min(LANES, length - i), weights));
            finish_piece(kind, job, at, length, stages);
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
        share.results[tile.out] = all[0];
    }
}

/* Combines `count` rows into the results, from the cursor's on. */
INLINE void add_rows(ReductionKind kind, const Reduction *job, Cursor *row, int count, int64_t in,
                     int64_t out, int64_t length, float *results, Stages *stages) {
    Piece pieces[WAYS];
    int64_t at[WAYS];
    UNROLLED
    for (int r = 0; r < count; r++, advance(row)) {
        at[r] = in + row->in;
        pieces[r] = begin_piece(kind, job, at[r], length, &stages[r]);
    }
    FOR_EACH_VECTOR(length, {
        Vec weights = kind == REDUCE_PRELU ? load_partial(job->weights + out + i, lanes) : splat(0);
        Vec terms = terms_at(kind, job, pieces[0], i, lanes, weights);
        UNROLLED
        for (int r = 1; r < count; r++)
            terms = combined(kind, terms, terms_at(kind, job, pieces[r], i, lanes, weights));
        store(results + i, combined(kind, load(results + i), terms));
    });
    UNROLLED
    for (int r = 0; r < count; r++)
        finish_piece(kind, job, at[r], length, &stages[r]);
}

INLINE void reduce_across(ReductionKind kind, const Reduction *job, Share share, Stages *stages) {
    _Alignas(64) float results[STAGE_FLOATS];
    int64_t pieces = ceil_div(job->length, job->piece_size), number = share.first_tile % pieces;
    const Cursor first_row = cursor_at(job->reduced, job->reduced_count, share.first_term);
    Cursor run = cursor_at(job->kept, job->kept_count, share.first_tile / pieces);
    for (int64_t tile = share.first_tile; tile < share.stop_tile; tile++) {
        int64_t in = run.in + number * job->piece_size, out = run.out + number * job->piece_size;
        int64_t length = chunk_length(job->length, job->piece_size, number);
        for (int64_t i = 0; i < length; i += LANES)
            store(results + i, splat(neutral(kind)));
        Cursor row = first_row;
        while (row.index + WAYS <= share.stop_term)
            add_rows(kind, job, &row, WAYS, in, out, length, results, stages);
        while (row.index < share.stop_term)
            add_rows(kind, job, &row, 1, in, out, length, results, stages);
        FOR_EACH_VECTOR(length, store_partial(share.results + out + i, load(results + i), lanes));
        if (++number == pieces) {
            number = 0;
            advance(&run);
        }
    }
}

INLINE void reduce(ReductionKind kind, const Reduction *in_memory, const Share *share) {
    const Reduction job = *in_memory; /* No store can alias this copy. */
    Stages stages[WAYS];
    if (job.is_along)
        reduce_along(kind, &job, *share, stages);
    else
        reduce_across(kind, &job, *share, stages);
}

typedef void Instance(const Reduction *job, const Share *share);

#define EACH_KIND(X) X(SUM) X(MUL) X(MAX) X(MIN) X(MAGNITUDES) X(SQUARES) X(POWERS) X(PRELU)
#define DEFINE(kind)                                                                               \
    static void reduce_##kind(const Reduction *job, const Share *share) {                          \
        reduce(REDUCE_##kind, job, share);                                                         \
    }
#define LIST(kind) [REDUCE_##kind] = reduce_##kind,
EACH_KIND(DEFINE)
static Instance *const instances[] = {EACH_KIND(LIST)};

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
                   part_start(terms, job->parts, part + 1),
                   part ? job->partials + (part - 1) * job->out_size : job->out};
    instances[job->kind](job, &share);
    if (job->diff_src.streams)
        end_streaming();
}

static void finish_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Reduction *job = data;
    int64_t stop = min((task + 1) * FINISH_TASK_FLOATS, job->out_size);
    for (int64_t i = task * FINISH_TASK_FLOATS; i < stop; i += LANES) {
        int lanes = (int)min(LANES, stop - i);
        Vec result = load_partial(job->out + i, lanes);
        for (int64_t part = 0; part < job->parts - 1; part++)
            result = combined(job->kind, result,
                              load_partial(job->partials + part * job->out_size + i, lanes));
        result = at_least(result * job->factor, job->least) + job->addend;
        store_partial(job->out + i, job->takes_root ? raised(result, 1.0 / job->p) : result, lanes);
    }
}

void reduction_run(const Reduction *job) {
    parallel_for(job->threads, ceil_div(tile_count(job), job->task_tiles) * job->parts, run_task,
                 job);
    if (job->parts > 1 || job->factor != 1 || job->least > -INFINITY || job->addend ||
        job->takes_root)
        parallel_for(job->threads, ceil_div(job->out_size, FINISH_TASK_FLOATS), finish_task, job);
}
