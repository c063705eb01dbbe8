/* Softmax and its gradient, in three sweeps over data that stays in cache: the maxima, the sums of
 * the exponentials, and the results.
 *
 * A step takes CHAINS lines side by side, which hides the latency of exp. If a line lies along the
 * vectors, its lanes are combined after each sweep. Otherwise every lane is a line of its own, and
 * a step takes CHAINS neighbouring vectors. */
#include "api.h"
#include "common/parallel.h"
#include "common/vector_math.h"

/* The compile-time shape of one instance. */
typedef struct {
    bool is_along, is_log;
    int chains;
    bool is_ragged; /* across: the vector is partial */
} Form;

/* Element i of chain k of any tensor is at `starts[k] + i * step`. */
typedef struct {
    int64_t starts[CHAINS], step, count;
    int lanes; /* of the last vector along a line, or of each vector across lines */
    int64_t ahead;
} Lines;

INLINE Vec largest_lane(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = larger(value, shuffle(value, value, lane_numbers() ^ distance));
    return value;
}

INLINE Vec sum_of_lanes(Vec value) {
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += shuffle(value, value, lane_numbers() ^ distance);
    return value;
}

/* exp(z), for z up to 0. Making a denormal takes a CPU a hundred cycles, so those become zero. */
INLINE Vec normal_exp(Vec z) {
    Vec least = splat(-87.33654f), zero = splat(0);
    return if_greater(least, z, zero, exp_reduced(reduced(if_greater(least, z, zero, z))));
}

typedef enum { MAXIMA, POWERS, RESULTS, PRODUCTS, GRADIENTS } Sweep;

/* What the sweeps find of each chain. */
typedef struct {
    Vec maximum, sum;
} Line;

INLINE Vec keep_lanes(Vec value, int lanes, float other) {
    if (__builtin_constant_p(lanes) && lanes == LANES)
        return value;
    return (Vec)blend(lane_numbers() < lanes, (Ints)value, (Ints)splat(other));
}

INLINE void take_vector(Form form, Sweep sweep, const Softmax *job, const Lines *lines, int64_t at,
                        int lanes, Line *line) {
    const float *from = sweep == RESULTS && !form.is_log ? job->out : job->in;
    Vec value = load_some(from + at, lanes);
    switch (sweep) {
    case MAXIMA:
        line->maximum = larger(keep_lanes(value, lanes, -INFINITY), line->maximum);
        break;
    case POWERS:
        /* This sweep is bound by arithmetic, so it fetches the memory for the next ones. */
        prefetch(job->in + at, lines->ahead);
        prefetch(job->out + at, form.is_log ? 0 : lines->ahead);
        value = normal_exp(value - line->maximum);
        line->sum += keep_lanes(value, lanes, 0);
        if (!form.is_log)
            store_some(job->out + at, value, lanes);
        break;
    case RESULTS:
        store_some(job->out + at,
                   form.is_log ? (value - line->maximum) - line->sum : value * line->sum, lanes);
        break;
    case PRODUCTS:
        prefetch(job->out + at, 0);
        line->sum += (form.is_log ? splat(1) : value) * load_some(job->diff_dst + at, lanes);
        break;
    case GRADIENTS:
        prefetch(job->in + at, lines->ahead);
        prefetch(job->diff_dst + at, lines->ahead);
        Vec gradient = load_some(job->diff_dst + at, lanes);
        store_some(job->out + at,
                   form.is_log ? gradient - exponential(value) * line->sum
                               : value * (gradient - line->sum),
                   lanes);
    }
}

INLINE void take_sweep(Form form, Sweep sweep, const Softmax *job, const Lines *lines,
                       Line *found) {
    int64_t last = (lines->count - 1) * lines->step;
    int lanes = form.is_ragged ? lines->lanes : LANES;
    for (int64_t at = 0; at < last; at += lines->step) {
        UNROLLED
        for (int k = 0; k < form.chains; k++)
            take_vector(form, sweep, job, lines, lines->starts[k] + at, lanes, &found[k]);
    }
    UNROLLED
    for (int k = 0; k < form.chains; k++) {
        take_vector(form, sweep, job, lines, lines->starts[k] + last,
                    form.is_along ? lines->lanes : lanes, &found[k]);
        if (form.is_along && sweep == MAXIMA)
            found[k].maximum = largest_lane(found[k].maximum);
        if (form.is_along && (sweep == POWERS || sweep == PRODUCTS))
            found[k].sum = sum_of_lanes(found[k].sum);
    }
}

/* `job` and `lines` are copies that no store can alias. */
INLINE void take_lines(Form form, const Softmax job, const Lines lines) {
    Line found[CHAINS];
    UNROLLED
    for (int k = 0; k < form.chains; k++)
        found[k] = (Line){splat(-INFINITY), splat(0)};
    if (job.diff_dst) {
        take_sweep(form, PRODUCTS, &job, &lines, found);
        take_sweep(form, GRADIENTS, &job, &lines, found);
        return;
    }
    take_sweep(form, MAXIMA, &job, &lines, found);
    UNROLLED
    for (int k = 0; k < form.chains; k++)
        found[k].maximum = at_least(found[k].maximum, job.keeps_empty_lines ? -FLT_MAX : -INFINITY);
    take_sweep(form, POWERS, &job, &lines, found);
    UNROLLED
    for (int k = 0; k < form.chains; k++) {
        /* The maximum's own term is 1, so only a line of -inf has a smaller sum. */
        Vec sum = found[k].sum;
        found[k].sum =
            form.is_log ? logarithm(sum) : if_greater(splat(0.5f), sum, splat(0), 1 / sum);
    }
    take_sweep(form, RESULTS, &job, &lines, found);
}

INLINE int64_t line_start(const Softmax *job, int64_t line) {
    return line / job->inner * job->outer_step + line % job->inner * job->inner_step;
}

INLINE void take_task(Form form, const Softmax *job, int64_t task) {
    int64_t line = task * job->task_lines;
    int64_t stop = min(line + job->task_lines, job->outer * job->inner);
    Lines lines = {.step = job->step, .count = job->count, .lanes = job->last_lanes};
    while (line < stop) {
        /* Across lines, a row's last vector may be partial, and goes alone. */
        int64_t in_row = job->inner - line % job->inner;
        int64_t whole =
            form.is_along ? stop - line : min(stop - line, in_row - (job->last_lanes < LANES));
        int chains = whole >= CHAINS && !job->has_long_lines ? CHAINS : 1;
        for (int k = 0; k < chains; k++)
            lines.starts[k] = line_start(job, line + k);
        line += chains;
        lines.ahead = line_start(job, line) - lines.starts[0];
        if (chains == CHAINS)
            take_lines((Form){form.is_along, form.is_log, CHAINS, false}, *job, lines);
        else if (whole > 0)
            take_lines((Form){form.is_along, form.is_log, 1, false}, *job, lines);
        else if (!form.is_along)
            take_lines((Form){false, form.is_log, 1, true}, *job, lines);
    }
}

#define DEFINE(name, is_along, is_log)                                                             \
    static void name(const void *job, int64_t task, int thread) {                                  \
        (void)thread;                                                                              \
        take_task((Form){is_along, is_log, 0, false}, job, task);                                  \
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
