/* Layer and RMS normalization of contiguous rows, forward and backward.
 *
 * A row is read from memory once, and its further passes find it in the cache. Meanwhile the pass
 * that writes prefetches the next row, so that memory is never idle for long. The variance is
 * summed from deviations, which cannot cancel. */
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"
#include "common/transpose.h"

/* Independent sums, which hide the latency of an addition. */
#define WAYS 4
/* Rows of up to LONGEST_SHORT_ROW channels are normalized SHORT_ROWS at a time. */
#define SHORT_ROWS 4
#define LONGEST_SHORT_ROW 512

/* Returns the sum of x - centre, or of its squares. */
INLINE float sum_of_row(Type type, Source x, int64_t count, float centre, bool squares) {
    Vec sums[WAYS] = {0}, values[WAYS];
    FOR_EACH_STEP(count, WAYS, {
        read_unordered(type, x, i, vectors, lanes, values);
        EACH_VECTOR_OF_STEP {
            Vec d = first_lanes(values[v] - centre, lanes, 0);
            sums[v] += squares ? d * d : d;
        }
    });
    Vec all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return add_across(&all, 1)[0];
}

/* What turns a value of a row into a normalized one. */
typedef struct {
    float mean, inverse_deviation;
} Statistics;

INLINE Statistics statistics_of(Type type, const Lnorm *job, int64_t row, Source x) {
    float mean = 0, variance, count = (float)job->channels;
    if (job->has_statistics) {
        mean = job->is_centred ? job->mean[row] : 0;
        variance = job->variance[row];
    } else {
        if (job->is_centred)
            mean = sum_of_row(type, x, job->channels, 0, false) / count;
        variance = sum_of_row(type, x, job->channels, mean, true) / count;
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

INLINE void write_normalized(const Lnorm *job, int64_t row, Statistics statistics, Parameter scale,
                             Parameter shift) {
    Source x = source_at(job->src, row * job->channels);
    Target out = target_at(job->out, row * job->channels);
    FOR_EACH_STEP(job->channels, 2, {
        Vec values[2];
        EACH_VECTOR_OF_STEP
            if (v * LANES % CACHE_LINE_FLOATS == 0)
                prefetch_source_l2(x, i + v * LANES + job->ahead);
        read_vectors(x, i, vectors, lanes, values);
        EACH_VECTOR_OF_STEP
            values[v] = (values[v] - statistics.mean) * statistics.inverse_deviation *
                            load_parameter(scale, i + v * LANES, lanes) +
                        load_parameter(shift, i + v * LANES, lanes);
        write_vectors(out, i, vectors, lanes, values);
    });
}

/* The sums of four rows, each in a lane. */
INLINE Vec sums_of_rows(Type type, Source x, int64_t count, Vec centres, bool squares) {
    Vec sums[SHORT_ROWS] = {0}, values[2];
    FOR_EACH_STEP(count, 2, {
        UNROLLED
        for (int r = 0; r < SHORT_ROWS; r++) {
            read_unordered(type, x, r * count + i, vectors, lanes, values);
            EACH_VECTOR_OF_STEP {
                Vec d = first_lanes(values[v] - centres[r], lanes, 0);
                sums[r] += squares ? d * d : d;
            }
        }
    });
    return add_across(sums, SHORT_ROWS);
}

/* A short row mostly waits for its sums, its root and its divisions, so several share those. */
INLINE void find_short_statistics(Type type, const Lnorm *job, int64_t row, Statistics *found) {
    Source x = source_at(job->src, row * job->channels);
    float count = (float)job->channels;
    Vec means =
        job->is_centred ? sums_of_rows(type, x, job->channels, splat(0), false) / count : splat(0);
    Vec variances = sums_of_rows(type, x, job->channels, means, true) / count;
    Vec inverses = 1 / square_root(variances + job->eps);
    if (job->mean)
        memcpy(job->mean + row, &means, SHORT_ROWS * sizeof(float));
    if (job->variance)
        memcpy(job->variance + row, &variances, SHORT_ROWS * sizeof(float));
    UNROLLED
    for (int r = 0; r < SHORT_ROWS; r++)
        found[r] = (Statistics){means[r], inverses[r]};
}

/* Gives each lane the sum of its row, which starts at lane `firsts`. */
INLINE Vec sums_within(Vec values, Ints firsts, int channels) {
    Vec sums = permute(values, firsts);
    for (int c = 1; c < channels; c++)
        sums += permute(values, (firsts + c) & (LANES - 1));
    return sums;
}

/* For rows so short that a vector holds several. */
INLINE void normalize_tiny_rows(const Lnorm *job, int64_t row, int64_t stop, Parameter scale,
                                Parameter shift) {
    int channels = (int)job->channels, most_rows = LANES / channels;
    Ints own_rows = lane_numbers() / channels, firsts = own_rows * channels;
    Ints starts = lane_numbers() * channels & (LANES - 1);
    Vec factors = permute(load_parameter(scale, 0, channels), lane_numbers() - firsts);
    Vec addends = permute(load_parameter(shift, 0, channels), lane_numbers() - firsts);
    for (; row < stop; row += most_rows) {
        int rows = (int)min(most_rows, stop - row);
        Vec x = read_vector(job->src, row * channels, rows * channels), variances;
        if (job->has_statistics) {
            if (job->is_centred)
                x -= permute(load_partial(job->mean + row, rows), own_rows);
            variances = permute(load_partial(job->variance + row, rows), own_rows);
        } else {
            Vec means =
                job->is_centred ? sums_within(x, firsts, channels) / (float)channels : splat(0);
            x -= means;
            variances = sums_within(x * x, firsts, channels) / (float)channels;
            if (job->mean)
                store_partial(job->mean + row, permute(means, starts), rows);
            if (job->variance)
                store_partial(job->variance + row, permute(variances, starts), rows);
        }
        x = x / square_root(variances + job->eps) * factors + addends;
        write_vector(job->out, row * channels, x, rows * channels);
    }
}

INLINE void normalize_rows(Type type, const Lnorm *job, int64_t row, int64_t stop, Parameter scale,
                           Parameter shift) {
    bool is_short = job->channels <= LONGEST_SHORT_ROW && !job->has_statistics;
    while (row < stop) {
        Statistics found[SHORT_ROWS];
        int rows = is_short && row + SHORT_ROWS <= stop ? SHORT_ROWS : 1;
        if (rows > 1)
            find_short_statistics(type, job, row, found);
        else
            found[0] = statistics_of(type, job, row, source_at(job->src, row * job->channels));
        for (int r = 0; r < rows; r++, row++)
            write_normalized(job, row, found[r], scale, shift);
    }
}

/* `sums` has this part's shares of diff_scale and of diff_shift, or is NULL. */
INLINE void backpropagate_row(Type type, const Lnorm *job, int64_t row, Parameter scale,
                              float *sums) {
    int64_t count = job->channels;
    Source x = source_at(job->src, row * count), diff_dst = source_at(job->diff_dst, row * count);
    Statistics statistics = statistics_of(type, job, row, x);
    /* The sums of t = diff_dst * scale, and of t * normalized. */
    Vec totals[2][2] = {0}, values[2], gradients[2];
    if (sums || !job->has_constant_statistics)
        FOR_EACH_STEP(count, 2, {
            read_vectors(x, i, vectors, lanes, values);
            read_vectors(diff_dst, i, vectors, lanes, gradients);
            EACH_VECTOR_OF_STEP {
                Vec d = first_lanes(values[v] - statistics.mean, lanes, 0);
                Vec product = gradients[v] * (d * statistics.inverse_deviation);
                Vec factor = load_parameter(scale, i + v * LANES, lanes);
                totals[v][0] += gradients[v] * factor;
                totals[v][1] += product * factor;
                if (sums) {
                    float *to = sums + i + v * LANES;
                    store(to, load(to) + product);
                    to += job->padded_channels;
                    store(to, load(to) + gradients[v]);
                }
            }
        });
    Vec both[] = {totals[0][0] + totals[1][0], totals[0][1] + totals[1][1]};
    Vec means = job->has_constant_statistics ? splat(0) : add_across(both, 2) / (float)count;
    float level = job->is_centred ? means[0] : 0, slope = means[1] * statistics.inverse_deviation;
    Target out = target_at(job->out, row * count);
    FOR_EACH_STEP(count, 2, {
        read_vectors(x, i, vectors, lanes, values);
        read_vectors(diff_dst, i, vectors, lanes, gradients);
        EACH_VECTOR_OF_STEP {
            if (v * LANES % CACHE_LINE_FLOATS == 0) {
                prefetch_source_l2(x, i + v * LANES + job->ahead);
                prefetch_source_l2(diff_dst, i + v * LANES + job->ahead);
            }
            Vec t = gradients[v] * load_parameter(scale, i + v * LANES, lanes);
            values[v] =
                (t - level - (values[v] - statistics.mean) * slope) * statistics.inverse_deviation;
        }
        write_vectors(out, i, vectors, lanes, values);
    });
}

/* `job` is a copy that no store can alias. */
INLINE void run_rows(Type type, bool is_backward, Lnorm job, int64_t part) {
    fix_types(type, &job.src, &job.diff_dst, &job.out);
    int64_t row = part_start(job.rows, job.parts, part),
            stop = part_start(job.rows, job.parts, part + 1);
    float *sums = job.sums ? job.sums + 2 * part * job.padded_channels : NULL;
    const Vec one = splat(1), zero = splat(0);
    Parameter scale = parameter_of(job.scale, &one), shift = parameter_of(job.shift, &zero);
    if (sums)
        memset(sums, 0, 2 * (size_t)job.padded_channels * sizeof(float));
    for (; row < stop && is_backward; row++)
        backpropagate_row(type, &job, row, scale, sums);
    if (!is_backward && 0 < job.channels && 2 * job.channels <= LANES)
        normalize_tiny_rows(&job, row, stop, scale, shift);
    else if (!is_backward)
        normalize_rows(type, &job, row, stop, scale, shift);
    if (job.out.streams)
        end_streaming();
}

/* Each is a separate function. In one huge function, GCC keeps stores that nothing reads. */
#define DEFINE(type, is_backward)                                                                  \
    static void type##_##is_backward(const Lnorm *job, int64_t part) {                             \
        run_rows(type, is_backward, *job, part);                                                   \
    }
#define LIST(type, is_backward) [type][is_backward] = type##_##is_backward,
EACH_INSTANCE_TYPE(DEFINE, 0)
EACH_INSTANCE_TYPE(DEFINE, 1)
static void (*const instances[INSTANCE_TYPES][2])(const Lnorm *, int64_t) = {
    EACH_INSTANCE_TYPE(LIST, 0) EACH_INSTANCE_TYPE(LIST, 1)};

static void run_part(const void *data, int64_t part, int thread) {
    (void)thread;
    const Lnorm *job = data;
    instances[instance_type(job->src, job->diff_dst, job->out)][job->diff_dst.data != NULL](job,
                                                                                            part);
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
