/* f32 softmax, log-softmax and their gradients; `Softmax` describes the layouts. A line must not be
 * empty. The forward pass takes three sweeps over data that stays in cache: the maxima, the sums of
 * the exponentials, and the results. The backward pass takes two.
 *
 * A step works on CHAINS independent vectors, which hides the latency of exp. If a line runs along
 * the lanes, each chain is one line, and its lanes are reduced after each sweep. Otherwise every
 * lane is a line of its own, and the chains are adjacent vectors. */
#include "api.h"
#include "common/parallel.h"
#include "common/vector_math.h"

/* The compile-time parameters of one instance. */
typedef struct {
    bool is_along, is_log;
    int chains;
    bool is_ragged; /* across only: the vector is partial */
} Variant;

/* Element i of chain k of any tensor is at `starts[k] + i * step`. */
typedef struct {
    int64_t starts[CHAINS], step, count;
    int lanes; /* of the last vector along a line, or of each vector across lines */
    int64_t ahead;
} Lines;

INLINE Vec largest_lane(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = vec_max(value, shuffle(value, value, lane_numbers() ^ distance));
    return value;
}

INLINE Vec sum_of_lanes(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += shuffle(value, value, lane_numbers() ^ distance);
    return value;
}

/* exp(z) for z <= 0. Denormal results become zero, because each costs a CPU about a hundred
 * cycles. */
INLINE Vec exp_no_denormals(Vec z) {
    Vec low = splat(-87.33654f), zero = splat(0);
    return if_greater(low, z, zero, exp_reduced(reduced(if_greater(low, z, zero, z))));
}

typedef enum { MAXIMA, EXPONENTIALS, RESULTS, PRODUCTS, GRADIENTS } Sweep;

/* The maximum and the sum of one chain. */
typedef struct {
    Vec maximum, sum;
} LineStats;

INLINE Vec keep_lanes(Vec value, int lanes, float other) {
    if (__builtin_constant_p(lanes) && lanes == LANES)
        return value;
    return (Vec)blend(lane_numbers() < lanes, (Ints)value, (Ints)splat(other));
}

INLINE void process_vector(Variant variant, Sweep sweep, const Softmax *job, const Lines *lines,
                           int64_t at, int lanes, LineStats *line) {
    const float *from = sweep == RESULTS && !variant.is_log ? job->out : job->in;
    Vec value = load_partial(from + at, lanes);
    switch (sweep) {
    case MAXIMA:
        line->maximum = vec_max(keep_lanes(value, lanes, -INFINITY), line->maximum);
        break;
    case EXPONENTIALS:
        /* This sweep is compute bound, so it prefetches for the later ones. */
        prefetch(job->in + at, lines->ahead);
        prefetch(job->out + at, variant.is_log ? 0 : lines->ahead);
        value = exp_no_denormals(value - line->maximum);
        line->sum += keep_lanes(value, lanes, 0);
        if (!variant.is_log)
            store_partial(job->out + at, value, lanes);
        break;
    case RESULTS:
        store_partial(job->out + at,
                      variant.is_log ? (value - line->maximum) - line->sum : value * line->sum,
                      lanes);
        break;
    case PRODUCTS:
        prefetch(job->out + at, 0);
        line->sum += (variant.is_log ? splat(1) : value) * load_partial(job->diff_dst + at, lanes);
        break;
    case GRADIENTS:
        prefetch(job->in + at, lines->ahead);
        prefetch(job->diff_dst + at, lines->ahead);
        Vec gradient = load_partial(job->diff_dst + at, lanes);
        store_partial(job->out + at,
                      variant.is_log ? gradient - exponential(value) * line->sum
                                     : value * (gradient - line->sum),
                      lanes);
    }
}

INLINE void run_sweep(Variant variant, Sweep sweep, const Softmax *job, const Lines *lines,
                      LineStats *stats) {
    int64_t last = (lines->count - 1) * lines->step;
    int lanes = variant.is_ragged ? lines->lanes : LANES;
    for (int64_t at = 0; at < last; at += lines->step) {
        UNROLLED
        for (int k = 0; k < variant.chains; k++)
            process_vector(variant, sweep, job, lines, lines->starts[k] + at, lanes, &stats[k]);
    }
    UNROLLED
    for (int k = 0; k < variant.chains; k++) {
        process_vector(variant, sweep, job, lines, lines->starts[k] + last,
                       variant.is_along ? lines->lanes : lanes, &stats[k]);
        if (variant.is_along && sweep == MAXIMA)
            stats[k].maximum = largest_lane(stats[k].maximum);
        if (variant.is_along && (sweep == EXPONENTIALS || sweep == PRODUCTS))
            stats[k].sum = sum_of_lanes(stats[k].sum);
    }
}

/* `job` and `lines` are copies that no store can alias. */
INLINE void process_lines(Variant variant, const Softmax job, const Lines lines) {
    LineStats stats[CHAINS];
    UNROLLED
    for (int k = 0; k < variant.chains; k++)
        stats[k] = (LineStats){splat(-INFINITY), splat(0)};
    if (job.diff_dst) {
        run_sweep(variant, PRODUCTS, &job, &lines, stats);
        run_sweep(variant, GRADIENTS, &job, &lines, stats);
        return;
    }
    run_sweep(variant, MAXIMA, &job, &lines, stats);
    UNROLLED
    for (int k = 0; k < variant.chains; k++)
        stats[k].maximum = at_least(stats[k].maximum, job.inf_as_zero ? -FLT_MAX : -INFINITY);
    run_sweep(variant, EXPONENTIALS, &job, &lines, stats);
    UNROLLED
    for (int k = 0; k < variant.chains; k++) {
        /* The maximum's own term is 1, so only a line of -inf has a smaller sum. */
        Vec sum = stats[k].sum;
        stats[k].sum =
            variant.is_log ? logarithm(sum) : if_greater(splat(0.5f), sum, splat(0), 1 / sum);
    }
    run_sweep(variant, RESULTS, &job, &lines, stats);
}

INLINE int64_t line_start(const Softmax *job, int64_t line) {
    return line / job->inner * job->outer_step + line % job->inner * job->inner_step;
}

INLINE void process_task(Variant variant, const Softmax *job, int64_t task) {
    int64_t line = task * job->task_lines;
    int64_t stop = min(line + job->task_lines, job->outer * job->inner);
    Lines lines = {.step = job->step, .count = job->count, .lanes = job->last_lanes};
    while (line < stop) {
        /* Across lines, the last vector of `inner` may be partial, and is then processed alone. */
        int64_t in_row = job->inner - line % job->inner;
        int64_t whole =
            variant.is_along ? stop - line : min(stop - line, in_row - (job->last_lanes < LANES));
        int chains = whole >= CHAINS && !job->has_long_lines ? CHAINS : 1;
        for (int k = 0; k < chains; k++)
            lines.starts[k] = line_start(job, line + k);
        line += chains;
        lines.ahead = line_start(job, line) - lines.starts[0];
        if (chains == CHAINS)
            process_lines((Variant){variant.is_along, variant.is_log, CHAINS, false}, *job, lines);
        else if (whole > 0)
            process_lines((Variant){variant.is_along, variant.is_log, 1, false}, *job, lines);
        else if (!variant.is_along)
            process_lines((Variant){false, variant.is_log, 1, true}, *job, lines);
    }
}

#define DEFINE(name, is_along, is_log)                                                             \
    static void name(const void *job, int64_t task, int thread) {                                  \
        (void)thread;                                                                              \
        process_task((Variant){is_along, is_log, 0, false}, job, task);                            \
    }
DEFINE(across, false, false)
DEFINE(log_across, false, true)
DEFINE(along, true, false)
DEFINE(log_along, true, true)

void softmax_run(const Softmax *job) {
    static Task *const tasks[2][2] = {{across, log_across}, {along, log_along}};
    parallel_for(job->threads, ceil_div(job->outer * job->inner, job->task_lines),
                 tasks[job->is_along][job->is_log], job);
}
