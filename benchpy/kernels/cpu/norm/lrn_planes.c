/* f32 local response normalization across channels, in layout abx and in one pass. The window must
 * be 5, and beta 3/4. lrn.c has the formulas.
 *
 * A task takes a run of pixels through all channels. The values that later channels need are kept
 * in ring buffers of rows, which stay in L1. The oldest row of a ring is read just before the
 * newest replaces it. */
#include "api.h"
#include "common/parallel.h"
#include "lrn_powers.h"

#define RADIUS 2
#define RING (2 * RADIUS)
#define CHAINS (REGISTERS / 8)

/* The rows of scratch memory. Channels outside the data read ZEROS and write to SINK. */
enum { SQUARES = 0, TERMS = SQUARES + RING, DIRECT = TERMS + RING, ZEROS = DIRECT + RADIUS, SINK };
_Static_assert(SINK + 1 == LRN_ROWS, "api.h counts these rows");

/* A step reads the `newest` channel. That completes the base of the `middle` channel, RADIUS
 * earlier. Backward, it also completes the gradient of the `oldest`, another RADIUS earlier. */
typedef struct {
    const float *newest, *middle, *oldest, *diff_dst;
    float *out, *squares, *terms, *direct;
    int64_t ring_offset, row_step, plane_step;
    float weight, k;
} ChannelStep;

typedef struct {
    Vec square, term, direct, out;
} Results;

INLINE Vec ring_sum(const float *ring, int64_t row_step) {
    return load(ring) + load(ring + row_step) +
           (load(ring + 2 * row_step) + load(ring + 3 * row_step));
}

INLINE Results compute(bool backward, const ChannelStep *step, int64_t at, int lanes) {
    prefetch(step->newest, at + step->plane_step);
    prefetch(step->out, at + step->plane_step);
    Vec newest = load_partial(step->newest + at, lanes), x = load_partial(step->middle + at, lanes);
    Vec square = newest * newest, sum = square + ring_sum(step->squares + at, step->row_step);
    Powers powers = powers_for_3_4(base_of(sum, step->weight, step->k));
    if (!backward)
        return (Results){.square = square, .out = x * powers.factor};
    prefetch(step->diff_dst, at + step->plane_step);
    Vec direct = load_partial(step->diff_dst + at, lanes) * powers.factor;
    Vec term = direct * (x * powers.inverse);
    Vec terms = term + ring_sum(step->terms + at, step->row_step);
    Vec coefficient = 1.5f * step->weight * load_partial(step->oldest + at, lanes);
    return (Results){square, term, direct, load(step->direct + at) - coefficient * terms};
}

INLINE void store_results(bool backward, const ChannelStep *step, Results results, int64_t at,
                          int lanes) {
    store(step->squares + step->ring_offset + at, results.square);
    if (backward) {
        store(step->terms + step->ring_offset + at, results.term);
        store(step->direct + at, results.direct);
    }
    store_partial(step->out + at, results.out, lanes);
}

INLINE void run_step(bool backward, const ChannelStep *step, int64_t count) {
    int64_t at = 0;
    for (; at + CHAINS * LANES <= count; at += CHAINS * LANES) {
        Results results[CHAINS];
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            results[i] = compute(backward, step, at + i * LANES, LANES);
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            store_results(backward, step, results[i], at + i * LANES, LANES);
    }
    for (; at < count; at += LANES) {
        int lanes = min(LANES, count - at);
        store_results(backward, step, compute(backward, step, at, lanes), at, lanes);
    }
}

INLINE const float *plane(const LrnPlanes *lrn, const float *first, int64_t channel,
                          const float *outside) {
    return channel >= 0 && channel < lrn->channels ? first + channel * lrn->pixels : outside;
}

INLINE void walk(bool backward, const LrnPlanes *lrn, int64_t task, int thread) {
    int64_t run = lrn->run, runs = ceil_div(lrn->pixels, run), lag = backward ? RING : RADIUS;
    int64_t start = task / runs * lrn->channels * lrn->pixels + task % runs * run;
    float *rows = lrn->scratch + thread * LRN_ROWS * run, *zeros = rows + ZEROS * run;
    memset(rows, 0, SINK * run * sizeof(float));
    for (int64_t c = 0; c < lrn->channels + lag; c++) {
        ChannelStep step = {
            .newest = plane(lrn, lrn->src + start, c, zeros),
            .middle = plane(lrn, lrn->src + start, c - RADIUS, zeros),
            .oldest = plane(lrn, lrn->src + start, c - RING, zeros),
            .diff_dst = backward ? plane(lrn, lrn->diff_dst + start, c - RADIUS, zeros) : NULL,
            .out = c < lag ? rows + SINK * run : lrn->out + start + (c - lag) * lrn->pixels,
            .squares = rows + SQUARES * run,
            .terms = rows + TERMS * run,
            .direct = rows + (DIRECT + c % RADIUS) * run,
            .ring_offset = c % RING * run,
            .row_step = run,
            .plane_step = lrn->pixels,
            .weight = lrn->weight,
            .k = lrn->k,
        };
        run_step(backward, &step, chunk_length(lrn->pixels, run, task % runs));
    }
}

static void walk_forward(const void *job, int64_t task, int thread) {
    walk(false, job, task, thread);
}

static void walk_backward(const void *job, int64_t task, int thread) {
    walk(true, job, task, thread);
}

void lrn_planes_run(const LrnPlanes *lrn) {
    int64_t tasks = lrn->images * ceil_div(lrn->pixels, lrn->run);
    parallel_for(lrn->threads, tasks, lrn->diff_dst ? walk_backward : walk_forward, lrn);
}
