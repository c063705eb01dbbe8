/* Softmax, log-softmax and their gradients; `Softmax` describes the layouts. A line must not be
 * empty. The forward pass takes three sweeps over data that stays in cache: the maxima, the sums of
 * the exponentials, and the results. The backward pass takes two.
 *
 * A step works on CHAINS independent vectors, which hides the latency of exp. If a line runs along
 * the lanes, each chain is one line, and its lanes are reduced after each sweep. Otherwise every
 * lane is a line of its own, and the chains are adjacent vectors.
 *
 * A few long lines are split into parts. All parts are summed, each from its own maximum, before
 * any takes its last sweep. */
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"

/* The compile-time parameters of one instance. */
typedef struct {
    bool is_along;
    Type type;
    int chains;
    bool is_ragged; /* across only: the vector is partial */
} Variant;

/* The maximum and the sum of one chain. In the last sweep the sum is ready to apply. */
typedef struct {
    Vec maximum, sum;
} LineStats;

/* Vector i of chain k of any tensor is at `starts[k] + i * step`. */
typedef struct {
    int64_t starts[CHAINS], step, count;
    int lanes; /* of the last vector along a line, or of each vector across lines */
    int64_t ahead;
    float *exponentials; /* scratch for them, or NULL */
    /* For a part of a line: the statistics of all its parts, and whether they are known yet. */
    LineStats *parts;
    int64_t part;
    bool is_summed;
} Lines;

/* exp(z) for z <= 0. Denormal results become zero, because each costs a CPU about a hundred
 * cycles. */
INLINE Vec exp_no_denormals(Vec z) {
    Vec low = splat(-87.33654f), zero = splat(0);
    Reduced split = reduced(vec_max(low, z));
    return if_greater(low, z, zero, times_normal_pow2(exp_of_remainder(split.r), split.n));
}

/* The exponentials are kept for KEPT_RESULTS: in the output if that is f32, or else in scratch. */
typedef enum {
    MAXIMA,
    EXPONENTIALS,
    KEPT_RESULTS,
    RESULTS,
    LOGARITHMS,
    PRODUCTS,
    GRADIENTS,
    LOG_GRADIENTS
} Sweep;

/* Processes adjacent vectors of one chain, or one vector of each of several chains. `kept_at` is
 * their place in the scratch memory. */
INLINE void process_step(Variant variant, Sweep sweep, const Softmax *job, const Lines *lines,
                         int64_t at, int64_t kept_at, int vectors, int lanes, LineStats *stats) {
    Vec values[MAX_SOFTMAX_CHAINS], gradients[MAX_SOFTMAX_CHAINS];
    float *kept =
        variant.type == TYPE_F32 ? (float *)job->out.data + at : lines->exponentials + kept_at;
    int kept_lanes = variant.type == TYPE_F32 ? lanes : LANES;
    if (sweep == KEPT_RESULTS)
        read_vectors(source_of(kept), 0, vectors, kept_lanes, values);
    else
        read_vectors(job->in, at, vectors, lanes, values);
    if (sweep >= PRODUCTS)
        read_vectors(job->diff_dst, at, vectors, lanes, gradients);
    /* A sweep that is compute bound, or the last, prefetches for the later ones. */
    if (sweep == EXPONENTIALS || sweep >= GRADIENTS)
        prefetch_source(job->in, at + lines->ahead, vectors);
    if (sweep == EXPONENTIALS || sweep == PRODUCTS)
        prefetch_target(job->out, at + (sweep == PRODUCTS ? 0 : lines->ahead), vectors);
    if (sweep >= GRADIENTS)
        prefetch_source(job->diff_dst, at + lines->ahead, vectors);
    EACH_VECTOR_OF_STEP {
        LineStats *line = variant.is_along ? stats : stats + v;
        Vec x = values[v];
        if (sweep == MAXIMA) {
            line->maximum = vec_max(first_lanes(x, lanes, -INFINITY), line->maximum);
        } else if (sweep == EXPONENTIALS) {
            values[v] = exp_no_denormals(x - line->maximum);
            line->sum += first_lanes(values[v], lanes, 0);
        } else if (sweep == KEPT_RESULTS) {
            values[v] = x * line->sum;
        } else if (sweep == RESULTS) {
            values[v] = exp_no_denormals(x - line->maximum) * line->sum;
        } else if (sweep == LOGARITHMS) {
            values[v] = (x - line->maximum) - line->sum;
        } else if (sweep == PRODUCTS) {
            line->sum += (job->is_log ? splat(1) : x) * gradients[v];
        } else {
            values[v] = sweep == LOG_GRADIENTS ? gradients[v] - exponential(x) * line->sum
                                               : x * (gradients[v] - line->sum);
        }
    }
    if (sweep == EXPONENTIALS && !job->is_log && (variant.type == TYPE_F32 || lines->exponentials))
        write_vectors(target_of(kept), 0, vectors, kept_lanes, values);
    if (sweep != MAXIMA && sweep != EXPONENTIALS && sweep != PRODUCTS)
        write_vectors(job->out, at, vectors, lanes, values);
}

/* Processes `vectors` of every chain, from its vector i on. */
INLINE void process_chains(Variant variant, Sweep sweep, const Softmax *job, const Lines *lines,
                           int64_t i, int vectors, int lanes, LineStats *stats) {
    if (!variant.is_along) {
        process_step(variant, sweep, job, lines, lines->starts[0] + i * lines->step,
                     i * variant.chains * LANES, variant.chains, lanes, stats);
        return;
    }
    UNROLLED
    for (int k = 0; k < variant.chains; k++)
        process_step(variant, sweep, job, lines, lines->starts[k] + i * lines->step,
                     (k * lines->count + i) * LANES, vectors, lanes, &stats[k]);
}

INLINE void run_sweep(Variant variant, Sweep sweep, const Softmax *job, const Lines *lines,
                      LineStats *stats) {
    int64_t i = 0, whole = lines->count - (variant.is_along && lines->lanes < LANES);
    /* A narrow type is cheaper two vectors at a time, but exp has no registers for that. */
    bool takes_pairs = variant.is_along && variant.type != TYPE_F32 && sweep != LOG_GRADIENTS &&
                       sweep != RESULTS && sweep != EXPONENTIALS && lines->step == LANES;
    for (; takes_pairs && i + 2 <= whole; i += 2)
        process_chains(variant, sweep, job, lines, i, 2, LANES, stats);
    for (; i < whole; i++)
        process_chains(variant, sweep, job, lines, i, 1, variant.is_ragged ? lines->lanes : LANES,
                       stats);
    if (variant.is_along && i < lines->count)
        process_chains(variant, sweep, job, lines, i, 1, lines->lanes, stats);
    UNROLLED
    for (int k = 0; k < variant.chains; k++) {
        if (variant.is_along && sweep == MAXIMA)
            stats[k].maximum = largest_lane(stats[k].maximum);
        if (variant.is_along && (sweep == EXPONENTIALS || sweep == PRODUCTS))
            stats[k].sum = sum_of_lanes(stats[k].sum);
    }
}

/* The statistics of a line from those of its parts, which are added in a fixed order. */
static LineStats of_whole_line(const Softmax *job, const LineStats *parts) {
    LineStats line = {parts[0].maximum, splat(0)};
    for (int64_t part = 1; part < job->parts; part++)
        line.maximum = vec_max(parts[part].maximum, line.maximum);
    for (const LineStats *part = parts; part < parts + job->parts; part++)
        line.sum += job->diff_dst.data ? part->sum
                                       : part->sum * exp_no_denormals(part->maximum - line.maximum);
    if (!job->diff_dst.data && !job->inf_as_zero) /* Only a line of -inf has no sum. */
        line.sum = if_equal(line.sum, splat(0), splat(NAN), line.sum);
    return line;
}

INLINE void sum_lines(Variant variant, const Softmax *job, const Lines *lines, LineStats *stats) {
    UNROLLED
    for (int k = 0; k < variant.chains; k++)
        stats[k] = (LineStats){splat(-INFINITY), splat(0)};
    if (job->diff_dst.data) {
        run_sweep(variant, PRODUCTS, job, lines, stats);
        return;
    }
    run_sweep(variant, MAXIMA, job, lines, stats);
    UNROLLED
    for (int k = 0; k < variant.chains; k++)
        stats[k].maximum =
            at_least(stats[k].maximum, job->inf_as_zero || lines->parts ? -FLT_MAX : -INFINITY);
    run_sweep(variant, EXPONENTIALS, job, lines, stats);
}

/* `job` and `lines` are copies that no store can alias. */
INLINE void process_lines(Variant variant, const Softmax job, const Lines lines) {
    LineStats stats[MAX_SOFTMAX_CHAINS];
    bool is_part = variant.chains == 1 && lines.parts;
    if (is_part && lines.is_summed)
        stats[0] = of_whole_line(&job, lines.parts);
    else
        sum_lines(variant, &job, &lines, stats);
    if (is_part && !lines.is_summed) {
        lines.parts[lines.part] = stats[0];
        return;
    }
    if (job.diff_dst.data) {
        if (job.is_log)
            run_sweep(variant, LOG_GRADIENTS, &job, &lines, stats);
        else
            run_sweep(variant, GRADIENTS, &job, &lines, stats);
        return;
    }
    UNROLLED
    for (int k = 0; k < variant.chains; k++) {
        /* The maximum's own term is 1, so only a line of -inf has a smaller sum. */
        Vec sum = stats[k].sum;
        stats[k].sum =
            job.is_log ? logarithm(sum) : if_greater(splat(0.5f), sum, splat(0), 1 / sum);
    }
    if (job.is_log) {
        run_sweep(variant, LOGARITHMS, &job, &lines, stats);
        return;
    }
    if (variant.type != TYPE_F32 && !lines.exponentials) {
        run_sweep(variant, RESULTS, &job, &lines, stats);
        return;
    }
    if (is_part)
        stats[0].sum *= exp_no_denormals(lines.parts[lines.part].maximum - stats[0].maximum);
    run_sweep(variant, KEPT_RESULTS, &job, &lines, stats);
}

INLINE int64_t line_start(const Softmax *job, int64_t line) {
    return job->inner == 1
               ? line * job->outer_step
               : line / job->inner * job->outer_step + line % job->inner * job->inner_step;
}

typedef struct {
    const Softmax *job;
    bool is_summed;
} Round;

/* What all lines of a task have in common. Their start is to be added to `starts[0]`. */
INLINE Lines lines_of_task(const Round *round, int64_t task, int thread) {
    const Softmax *job = round->job;
    Lines lines = {.step = job->step, .count = job->count, .lanes = job->last_lanes};
    if (job->exponentials)
        lines.exponentials = job->exponentials + thread * job->exponentials_step;
    if (job->parts > 1) {
        lines.part = task % job->parts;
        lines.parts = (LineStats *)job->part_statistics + task - lines.part;
        lines.is_summed = round->is_summed;
        int64_t first = part_start(job->count, job->parts, lines.part);
        lines.starts[0] = first * job->step;
        lines.count = part_start(job->count, job->parts, lines.part + 1) - first;
        if (job->is_along && lines.part + 1 < job->parts)
            lines.lanes = LANES;
    }
    return lines;
}

INLINE void process_task(Variant variant, const Softmax job, Lines lines, int64_t task) {
    int64_t line = task / job.parts * job.task_lines, skipped = lines.starts[0];
    int64_t stop = min(line + job.task_lines, job.outer * job.inner);
    /* A step across lines of a narrow type should not take only a part of a cache line. */
    const int most = variant.is_along || variant.type == TYPE_F32 ? CHAINS : MAX_SOFTMAX_CHAINS;
    while (line < stop) {
        /* Across lines, the last vector of `inner` may be partial, and is then processed alone. */
        int64_t whole = stop - line;
        if (!variant.is_along)
            whole = min(whole, job.inner - line % job.inner - (job.last_lanes < LANES));
        int chains = whole >= most && !job.has_long_lines ? most : 1;
        for (int k = 0; k < (variant.is_along ? chains : 1); k++)
            lines.starts[k] = line_start(&job, line + k) + skipped;
        line += chains;
        lines.ahead =
            job.parts > 1 ? lines.count * lines.step : line_start(&job, line) - lines.starts[0];
        Variant full = variant, single = variant, ragged = variant;
        full.chains = most;
        single.chains = ragged.chains = 1;
        ragged.is_ragged = true;
        if (chains == most)
            process_lines(full, job, lines);
        else if (variant.is_along || whole > 0)
            process_lines(single, job, lines);
        else
            process_lines(ragged, job, lines);
    }
}

INLINE void run_task(Type type, bool is_along, const Round *round, int64_t task, int thread) {
    Softmax job = *round->job;
    job.out.streams = false;
    fix_types(type, &job.in, &job.diff_dst, &job.out);
    process_task((Variant){is_along, type, 0, false}, job, lines_of_task(round, task, thread),
                 task);
}

#define DEFINE(type, is_along)                                                                     \
    static void run_##type##_##is_along(const void *round, int64_t task, int thread) {             \
        run_task(type, is_along, round, task, thread);                                             \
    }
#define LIST(type, is_along) [type][is_along] = run_##type##_##is_along,
EACH_INSTANCE_TYPE(DEFINE, 0)
EACH_INSTANCE_TYPE(DEFINE, 1)
static Task *const instances[][2] = {EACH_INSTANCE_TYPE(LIST, 0) EACH_INSTANCE_TYPE(LIST, 1)};

void softmax_run(const Softmax *job) {
    Task *run = instances[instance_type(job->in, job->diff_dst, job->out)][job->is_along];
    int64_t tasks = ceil_div(job->outer * job->inner, job->task_lines) * job->parts;
    parallel_for(job->threads, tasks, run, &(Round){job, false});
    if (job->parts > 1)
        parallel_for_reversed(job->threads, tasks, run, &(Round){job, true});
}
