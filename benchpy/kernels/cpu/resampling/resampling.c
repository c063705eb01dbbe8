/* Nearest and linear resampling, one row of outputs at a time; see `Resampling`.
 *
 * The input rows that it needs are first mixed into one, which is plain vector arithmetic. That row
 * is then resampled along its width: with whole vectors of channels if a pixel has enough, and
 * otherwise with shuffles that Python has worked out. No loop gathers single elements. Wide pixels
 * that are only copied keep their bits, and are never converted. */
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"

/* The vectors of a wide pixel that are mixed at a time. */
#define PIXEL_VECTORS 4

enum { DEPTH, HEIGHT, WIDTH };
/* The scratch rows that belong to one row of outputs. */
enum { MIXED, FIRST_STAGE, SECOND_STAGE };

/* The terms of one output along one axis. */
typedef struct {
    int64_t first, count;
    const float *weights;
} Taps;

INLINE Taps taps_of(const Interpolation *axis, int64_t out) {
    return (Taps){axis->firsts[out], axis->starts[out + 1] - axis->starts[out],
                  axis->weights + axis->starts[out]};
}

/* sums = a * a_weight + b * b_weight, and also the old sums if it `adds`. */
INLINE void mix_two(float *sums, bool adds, const float *a, float a_weight, const float *b,
                    float b_weight, int64_t length) {
    /* No input is read while a batch is shuffled, so the prefetches reach beyond one. */
    int64_t ahead = max(2 * length, 4 * STREAM_AHEAD);
    FOR_EACH_VECTOR(length, {
        prefetch(a, i + ahead);
        prefetch(b, i + ahead);
        Vec sum = load_partial(a + i, lanes) * a_weight + load_partial(b + i, lanes) * b_weight;
        store(sums + i, adds ? sum + load(sums + i) : sum);
    });
}

/* Returns the weighted sum of input rows: in `scratch`, or the input itself if that is all. */
INLINE const float *mixed_row(const Resampling *job, int64_t plane, Taps depth, Taps height,
                              float *scratch) {
    float *mixed = scratch + MIXED * job->row_floats;
    int64_t length = job->axes[WIDTH].in_size * job->channels;
    if (depth.count == 1 && height.count == 1 && *depth.weights * *height.weights == 1) {
        int64_t slice = plane * job->axes[DEPTH].in_size + depth.first;
        return as_floats(job->in, (slice * job->axes[HEIGHT].in_size + height.first) * length,
                         length, mixed);
    }
    if (depth.count == 1 && height.count == 2 && job->in.type == TYPE_F32) {
        int64_t slice = plane * job->axes[DEPTH].in_size + depth.first;
        const float *a = (const float *)job->in.data +
                         (slice * job->axes[HEIGHT].in_size + height.first) * length;
        mix_two(mixed, false, a, *depth.weights * height.weights[0], a + length,
                *depth.weights * height.weights[1], length);
        return mixed;
    }
    if (!depth.count || !height.count)
        return memset(mixed, 0, (size_t)length * sizeof(float));
    for (int64_t d = 0; d < depth.count; d++) {
        int64_t slice = plane * job->axes[DEPTH].in_size + depth.first + d;
        int64_t at = (slice * job->axes[HEIGHT].in_size + height.first) * length;
        for (int64_t h = 0; h < height.count; h += 2, at += 2 * length) {
            const float *a =
                            as_floats(job->in, at, length, scratch + FIRST_STAGE * job->row_floats),
                        *b = a;
            float a_weight = depth.weights[d] * height.weights[h], b_weight;
            if (h + 1 < height.count) {
                b = as_floats(job->in, at + length, length,
                              scratch + SECOND_STAGE * job->row_floats);
                b_weight = depth.weights[d] * height.weights[h + 1];
            } else { /* An odd row counts twice, by half. A weight of zero would make inf NaN. */
                b_weight = a_weight /= 2;
            }
            if (d || h)
                mix_two(mixed, true, a, a_weight, b, b_weight, length);
            else
                mix_two(mixed, false, a, a_weight, b, b_weight, length);
        }
    }
    return mixed;
}

/* The rows that wide pixels are mixed from: one, or two adjacent ones with their weights. */
typedef struct {
    int count;
    int64_t step;
    float weights[2];
} Rows;

/* Mixes `vectors` of the channels of the pixels under the taps. */
INLINE void mix_vectors(Source in, Rows rows, Taps taps, int64_t channels, Target out, int vectors,
                        int lanes) {
    Vec sums[PIXEL_VECTORS] = {0};
    for (int64_t t = 0; t < taps.count; t++) {
        UNROLLED
        for (int r = 0; r < rows.count; r++) {
            Vec values[PIXEL_VECTORS];
            read_vectors(in, r * rows.step + (taps.first + t) * channels, vectors, lanes, values);
            EACH_VECTOR_OF_STEP
                sums[v] += values[v] * (rows.weights[r] * taps.weights[t]);
        }
    }
    write_vectors(out, 0, vectors, lanes, sums);
}

INLINE void mix_pixels(Source in, Rows rows, Taps taps, int64_t channels, Target out) {
    int64_t c = 0;
    for (; c + PIXEL_VECTORS * LANES <= channels; c += PIXEL_VECTORS * LANES)
        mix_vectors(source_at(in, c), rows, taps, channels, target_at(out, c), PIXEL_VECTORS,
                    LANES);
    FOR_EACH_STEP(channels - c, 2,
                  mix_vectors(source_at(in, c + i), rows, taps, channels, target_at(out, c + i),
                              vectors, lanes));
}

INLINE void mix_row(const Resampling *job, Source in, Rows rows, int64_t channels, Target out) {
    const Interpolation width = job->axes[WIDTH];
    for (int64_t o = 0; o < width.out_size; o++, out = target_at(out, channels)) {
        Taps taps = taps_of(&width, o);
        /* The usual counts are constants, which unrolls their loops. */
        if (taps.count == 1)
            mix_pixels(in, rows, (Taps){taps.first, 1, taps.weights}, channels, out);
        else if (taps.count == 2)
            mix_pixels(in, rows, (Taps){taps.first, 2, taps.weights}, channels, out);
        else
            mix_pixels(in, rows, taps, channels, out);
    }
}

INLINE void resample_wide_pixels(const Resampling *job, Source in, Rows rows, Target out) {
    if (job->channels == LANES) /* As in a blocked layout. */
        mix_row(job, in, rows, LANES, out);
    else
        mix_row(job, in, rows, job->channels, out);
}

INLINE void mix_two_rows(Type type, const Resampling *job, Source in, Rows rows, Target out) {
    if (type != ANY_TYPE)
        resample_wide_pixels(job, (Source){in.data, type}, rows,
                             (Target){out.data, type, out.streams});
}

/* Bilinear resampling within one type of floats reads its two rows where they lie. That saves a
 * pass, in which no store to the output would be under way. */
static void resample_two_rows(const Resampling *job, int64_t plane, Taps height, Target out) {
    int64_t length = job->axes[WIDTH].in_size * job->channels;
    Source in = source_at(job->in, (plane * job->axes[HEIGHT].in_size + height.first) * length);
    Rows rows = {2, length, {height.weights[0], height.weights[1]}};
    WITH_CONSTANT_TYPE(out.type, mix_two_rows, job, in, rows, out);
}

/* Resamples several rows, which share the loads of the tables. `in_lanes` is LANES, unless a whole
 * input row is shorter. */
INLINE void resample_by_shuffles(const Resampling *job, const float *const *in, int in_lanes,
                                 Target out, int rows) {
    const Shuffles shuffles = job->shuffles;
    int64_t length = job->axes[WIDTH].out_size * job->channels, s = 0;
    FOR_EACH_VECTOR(length, {
        Vec sums[RESAMPLING_BATCH] = {0};
        for (int64_t stop = shuffles.starts[(uint64_t)i / LANES + 1]; s < stop; s++) {
            Ints order = (Ints)load((const float *)shuffles.lanes + s * LANES);
            Vec weights = load(shuffles.weights + s * LANES);
            UNROLLED
            for (int r = 0; r < rows; r++) {
                Vec values = permute(load_partial(in[r] + shuffles.offsets[s], in_lanes), order);
                sums[r] = if_equal(weights, splat(0), sums[r], sums[r] + values * weights);
            }
        }
        UNROLLED
        for (int r = 0; r < rows; r++) {
            prefetch(in[r], i + STREAM_AHEAD);
            if (!out.streams)
                prefetch_target(out, i + (r + 2 * RESAMPLING_BATCH) * length, 1);
            write_vector(out, r * length + i, sums[r], lanes);
        }
    });
}

INLINE void shuffle_rows(const Resampling *job, const float *const *in, Target out, int rows) {
    int64_t in_length = job->axes[WIDTH].in_size * job->channels;
    int64_t length = job->axes[WIDTH].out_size * job->channels;
    if (rows == RESAMPLING_BATCH && in_length >= LANES)
        resample_by_shuffles(job, in, LANES, out, RESAMPLING_BATCH);
    else if (rows == RESAMPLING_BATCH)
        resample_by_shuffles(job, in, (int)in_length, out, RESAMPLING_BATCH);
    else
        for (int r = 0; r < rows; r++)
            resample_by_shuffles(job, in + r, (int)min(in_length, LANES),
                                 target_at(out, r * length), 1);
}

/* The rows of `out` are consecutive. */
INLINE void resample_as(Type type, const Resampling *job, const float *const *in, Target out,
                        int rows) {
    out.type = fixed_type(type, out.type);
    if (job->shuffles.starts)
        shuffle_rows(job, in, out, rows);
    else
        resample_wide_pixels(job, source_of(in[0]), (Rows){1, 0, {1}}, out);
}

static void resample_rows(const Resampling *job, const float *const *in, Target out, int rows) {
    WITH_CONSTANT_TYPE(min(out.type, ANY_TYPE), resample_as, job, in, out, rows);
}

INLINE void copy_pixels(const Interpolation *width, const char *in, char *out, int64_t bytes,
                        bool streams) {
    const int64_t size = sizeof(Vec), whole = bytes / size * size, *firsts = width->firsts;
    for (int64_t left = width->out_size; left > 0; left--, out += bytes) {
        const char *pixel = in + *firsts++ * bytes;
        for (int64_t i = 0; i < whole; i += size)
            write_vector((Target){out + i, TYPE_F32, streams}, 0, load((const float *)(pixel + i)),
                         LANES);
        if (bytes == size / 2)
            memcpy(out, pixel, size / 2);
        else if (whole < bytes)
            copy_bytes(out + whole, pixel + whole, (int)(bytes - whole));
    }
}

static void copy_row(const Resampling *job, int64_t plane, int64_t d, int64_t h, Target out) {
    const Interpolation *axes = job->axes;
    int64_t slice = plane * axes[DEPTH].in_size + axes[DEPTH].firsts[d];
    int64_t row = slice * axes[HEIGHT].in_size + axes[HEIGHT].firsts[h];
    const char *in = source_at(job->in, row * axes[WIDTH].in_size * job->channels).data;
    int64_t bytes = job->channels * type_bytes(out.type);
    if (bytes == sizeof(Vec) / 2) /* These two are the usual blocks. */
        copy_pixels(&axes[WIDTH], in, out.data, sizeof(Vec) / 2, false);
    else if (bytes == sizeof(Vec))
        copy_pixels(&axes[WIDTH], in, out.data, sizeof(Vec), out.streams);
    else
        copy_pixels(&axes[WIDTH], in, out.data, bytes, out.streams && bytes % sizeof(Vec) == 0);
}

static void run_task(const void *data, int64_t task, int thread) {
    const Resampling copy = *(const Resampling *)data, *job = &copy; /* No store can alias it. */
    float *scratch = job->scratch + thread * RESAMPLING_BATCH * RESAMPLING_ROWS * job->row_floats;
    int64_t depth = job->axes[DEPTH].out_size, height = job->axes[HEIGHT].out_size;
    int64_t length = job->axes[WIDTH].out_size * job->channels, row = task * job->task_rows;
    int64_t stop = min(row + job->task_rows, job->planes * depth * height);
    int64_t h = row % height, d = row / height % depth, plane = row / height / depth;
    bool reads_in_place = !job->shuffles.starts && depth == 1 && job->axes[DEPTH].in_size == 1 &&
                          instance_type(job->in, job->in, job->out) != ANY_TYPE;
    while (row < stop) {
        int rows = job->shuffles.starts ? (int)min(RESAMPLING_BATCH, stop - row) : 1;
        const float *in[RESAMPLING_BATCH];
        Target out = target_at(job->out, row * length);
        bool is_done = false;
        for (int r = 0; r < rows; r++) {
            float *own = scratch + r * RESAMPLING_ROWS * job->row_floats;
            Taps above = taps_of(&job->axes[HEIGHT], h);
            is_done = job->copies || (reads_in_place && above.count == 2);
            if (job->copies)
                copy_row(data, plane, d, h, out);
            else if (is_done)
                resample_two_rows(data, plane, above, out);
            else
                in[r] = mixed_row(job, plane, taps_of(&job->axes[DEPTH], d), above, own);
            if (++h == height) {
                h = 0;
                d = d + 1 < depth ? d + 1 : 0;
                plane += !d;
            }
        }
        if (!is_done)
            resample_rows(data, in, out, rows);
        row += rows;
    }
    if (job->out.streams)
        end_streaming();
}

void resampling_run(const Resampling *job) {
    int64_t rows = job->planes * job->axes[DEPTH].out_size * job->axes[HEIGHT].out_size;
    parallel_for(job->threads, ceil_div(rows, job->task_rows), run_task, job);
}
