/* Layer and RMS normalization of contiguous rows, forward and backward.
 *
 * A row is read from memory once, and its further passes find it in the cache. Meanwhile the pass
 * that writes prefetches the next row, so that memory is never idle for long. The variance is
 * summed from deviations, which cannot cancel. */
#include "api.h"
#include "common/parallel.h"
#include "common/staging.h"
#include "common/transpose.h"

/* Independent sums, which hide the latency of an addition. */
#define WAYS 4
/* Rows of up to LONGEST_SHORT_ROW channels are normalized SHORT_ROWS at a time. */
#define SHORT_ROWS 4
#define LONGEST_SHORT_ROW (STAGE_FLOATS / SHORT_ROWS)

/* Returns the sum of x - centre, or of its squares. */
INLINE float sum_of_row(const float *x, int64_t count, float centre, bool squares) {
    Vec sums[WAYS] = {0};
    int64_t i = 0;
    for (; i + WAYS * LANES <= count; i += WAYS * LANES) {
        UNROLLED
        for (int w = 0; w < WAYS; w++) {
            Vec d = load(x + i + w * LANES) - centre;
            sums[w] += squares ? d * d : d;
        }
    }
    for (; i < count; i += LANES) {
        Vec d = load_masked(x, i, lane_numbers() < (int)min(LANES, count - i), centre) - centre;
        sums[0] += squares ? d * d : d;
    }
    Vec all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return add_across(&all, 1)[0];
}

/* What turns a value of a row into a normalized one. */
typedef struct {
    float mean, inverse_deviation;
} Statistics;

INLINE Statistics statistics_of(const Lnorm *job, int64_t row, const float *x) {
    float mean = 0, variance, count = (float)job->channels;
    if (job->has_statistics) {
        mean = job->is_centred ? job->mean[row] : 0;
        variance = job->variance[row];
    } else {
        if (job->is_centred)
            mean = sum_of_row(x, job->channels, 0, false) / count;
        variance = sum_of_row(x, job->channels, mean, true) / count;
        if (job->mean)
            job->mean[row] = mean;
        if (job->variance)
            job->variance[row] = variance;
    }
    return (Statistics){mean, 1 / __builtin_sqrtf(variance + job->eps)};
}

/* A scale or a shift. One that is absent is one vector of a constant, which a mask of 0 makes every
 * index read. That spares the loops a branch. */
typedef struct {
    const float *values;
    int64_t mask;
} Parameter;

INLINE Parameter parameter_of(const float *values, const Vec *otherwise) {
    return (Parameter){opaque(values ? values : (const float *)otherwise),
                       opaque_index(values ? -1 : 0)};
}

INLINE Vec load_parameter(Parameter parameter, int64_t i, int lanes) {
    return load_partial(parameter.values + (i & parameter.mask), lanes);
}

INLINE void normalize_row(const Lnorm *job, int64_t row, Parameter scale, Parameter shift,
                          float *stages) {
    int64_t count = job->channels, at = row * count;
    const float *x = read_run(job->src, at, count, stages);
    Statistics statistics = statistics_of(job, row, x);
    float *out = begin_run(job->out, at, stages);
    FOR_EACH_VECTOR(count, {
        prefetch_l2(x, i + job->ahead);
        Vec normalized =
            (load_partial(x + i, lanes) - statistics.mean) * statistics.inverse_deviation;
        Vec result = normalized * load_parameter(scale, i, lanes) + load_parameter(shift, i, lanes);
        store_in_run(out + i, result, lanes, job->out.streams);
    });
    finish_run(job->out, at, count, stages);
}

/* The sums of four rows, each in a lane. */
INLINE Vec sums_of_rows(const float *x, int64_t count, Vec centres, bool squares) {
    Vec sums[SHORT_ROWS] = {0};
    FOR_EACH_VECTOR(count, {
        UNROLLED
        for (int r = 0; r < SHORT_ROWS; r++) {
            Vec d = load_masked(x, r * count + i, lane_numbers() < lanes, centres[r]) - centres[r];
            sums[r] += squares ? d * d : d;
        }
    });
    return add_across(sums, SHORT_ROWS);
}

/* A short row mostly waits for its sums, its root and its divisions, so several share those. They
 * are also converted many at a time. Returns the first row that is left. */
INLINE int64_t normalize_short_rows(const Lnorm *job, int64_t row, int64_t stop, Parameter scale,
                                    Parameter shift) {
    _Alignas(64) float stage[STAGE_FLOATS];
    int64_t count = job->channels, most = STAGE_FLOATS / count / SHORT_ROWS * SHORT_ROWS, rows;
    for (; (rows = min(most, (stop - row) / SHORT_ROWS * SHORT_ROWS)) > 0; row += rows) {
        const float *x = read_run(job->src, row * count, rows * count, stage);
        float *out = begin_run(job->out, row * count, stage);
        for (int64_t first = row; first < row + rows; first += SHORT_ROWS) {
            Vec means =
                job->is_centred ? sums_of_rows(x, count, splat(0), false) / (float)count : splat(0);
            Vec variances = sums_of_rows(x, count, means, true) / (float)count;
            Vec inverses = 1 / square_root(variances + job->eps);
            if (job->mean)
                store_partial(job->mean + first, means, SHORT_ROWS);
            if (job->variance)
                store_partial(job->variance + first, variances, SHORT_ROWS);
            FOR_EACH_VECTOR(count, {
                Vec results[SHORT_ROWS];
                UNROLLED
                for (int r = 0; r < SHORT_ROWS; r++) {
                    prefetch(x, r * count + i + STREAM_AHEAD);
                    Vec normalized =
                        (load_partial(x + r * count + i, lanes) - means[r]) * inverses[r];
                    results[r] = normalized * load_parameter(scale, i, lanes) +
                                 load_parameter(shift, i, lanes);
                }
                UNROLLED
                for (int r = 0; r < SHORT_ROWS; r++)
                    store_partial(out + r * count + i, results[r], lanes);
            });
            x += SHORT_ROWS * count;
            out += SHORT_ROWS * count;
        }
        finish_run(job->out, row * count, rows * count, stage);
    }
    return row;
}

/* `sums` has this part's shares of diff_scale and of diff_shift, or is NULL. */
INLINE void backpropagate_row(const Lnorm *job, int64_t row, Parameter scale, float *stages,
                              float *sums) {
    int64_t count = job->channels, at = row * count;
    const float *x = read_run(job->src, at, count, stages);
    const float *diff_dst = read_run(job->diff_dst, at, count, stages + job->padded_channels);
    Statistics statistics = statistics_of(job, row, x);
    /* The sums of t = diff_dst * scale, and of t * normalized. */
    Vec totals[2] = {0};
    if (sums || !job->has_constant_statistics)
        FOR_EACH_VECTOR(count, {
            Vec d = load_masked(x, i, lane_numbers() < lanes, statistics.mean) - statistics.mean;
            Vec gradient = load_partial(diff_dst + i, lanes);
            Vec product = gradient * (d * statistics.inverse_deviation);
            Vec factor = load_parameter(scale, i, lanes);
            totals[0] += gradient * factor;
            totals[1] += product * factor;
            if (sums) {
                store(sums + i, load(sums + i) + product);
                float *shift_sums = sums + job->padded_channels;
                store(shift_sums + i, load(shift_sums + i) + gradient);
            }
        });
    Vec means = job->has_constant_statistics ? splat(0) : add_across(totals, 2) / (float)count;
    float level = job->is_centred ? means[0] : 0, slope = means[1] * statistics.inverse_deviation;
    float *out = begin_run(job->out, at, stages);
    FOR_EACH_VECTOR(count, {
        prefetch_l2(x, i + job->ahead);
        prefetch_l2(diff_dst, i + job->ahead);
        Vec t = load_partial(diff_dst + i, lanes) * load_parameter(scale, i, lanes);
        Vec result = t - level - (load_partial(x + i, lanes) - statistics.mean) * slope;
        store_in_run(out + i, result * statistics.inverse_deviation, lanes, job->out.streams);
    });
    finish_run(job->out, at, count, stages);
}

static void run_part(const void *data, int64_t part, int thread) {
    const Lnorm job = *(const Lnorm *)data; /* No store can alias this copy. */
    int64_t row = part_start(job.rows, job.parts, part),
            stop = part_start(job.rows, job.parts, part + 1);
    float *stages = job.stages + 2 * thread * job.padded_channels;
    float *sums = job.sums ? job.sums + 2 * part * job.padded_channels : NULL;
    const Vec one = splat(1), zero = splat(0);
    Parameter scale = parameter_of(job.scale, &one), shift = parameter_of(job.shift, &zero);
    if (sums)
        memset(sums, 0, 2 * (size_t)job.padded_channels * sizeof(float));
    for (; row < stop && job.diff_dst.data; row++)
        backpropagate_row(&job, row, scale, stages, sums);
    if (job.channels <= LONGEST_SHORT_ROW && !job.has_statistics)
        row = normalize_short_rows(&job, row, stop, scale, shift);
    for (; row < stop; row++)
        normalize_row(&job, row, scale, shift, stages);
    if (job.out.streams)
        end_streaming();
}

static void add_up_parts(const Lnorm *job, const float *sums, float *total) {
    FOR_EACH_VECTOR(job->channels, {
        Vec sum = splat(0);
        for (int64_t part = 0; part < job->parts; part++)
            sum += load(sums + 2 * part * job->padded_channels + i);
        store_partial(total + i, sum, lanes);
    });
}

void lnorm_run(const Lnorm *job) {
    parallel_for(job->threads, job->parts, run_part, job);
    if (job->diff_scale)
        add_up_parts(job, job->sums, job->diff_scale);
    if (job->diff_shift)
        add_up_parts(job, job->sums + job->padded_channels, job->diff_shift);
}
