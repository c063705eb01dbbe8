/* Winograd's 1D transforms, with a channel in each lane.
 *
 * The interpolation points are 0, some pairs +p and -p, and infinity if their number is even. The
 * two points of a pair share the even and the odd part of each sum. Every coefficient is computed
 * at compile time. */
#include "winograd_lines.h"

#define MAX_PAIRS (MAX_POINTS / 2 - 1)

/* The compile-time parameters of one instance. */
typedef struct {
    Transform transform;
    int points, pixels;
} Variant;

INLINE int pairs(Variant variant) { return (variant.points - 1) / 2; }
INLINE bool has_infinity(Variant variant) { return variant.points % 2 == 0; }

/* The positive point of a pair. These values amplify rounding errors least, or nearly so; see
 * numerics/winograd_bounds.py. */
INLINE double point(Variant variant, int pair) {
    const double points[][MAX_PAIRS] = {[4] = {1},
                                        [5] = {0.8, 2.45},
                                        [6] = {0.7071067811865476, 1.4142135623730951},
                                        [7] = {0.6, 1.15, 3},
                                        [8] = {1, 2, 0.5}};
    return points[variant.points][pair];
}

INLINE double power(Variant variant, int pair, int exponent) {
    double product = 1;
    UNROLLED
    for (int i = 0; i < MAX_POINTS; i++)
        product *= i < exponent ? point(variant, pair) : 1;
    return product;
}

/* Computes the coefficients of the product of (t - p^2) over all pairs but `skipped`, lowest power
 * first. */
INLINE void polynomial_from_roots(Variant variant, int skipped,
                                  double coefficients[MAX_PAIRS + 1]) {
    UNROLLED
    for (int i = 0; i <= MAX_PAIRS; i++)
        coefficients[i] = i == 0;
    UNROLLED
    for (int pair = 0; pair < MAX_PAIRS; pair++) {
        UNROLLED
        for (int i = MAX_PAIRS; i >= 0; i--)
            if (pair < pairs(variant) && pair != skipped)
                coefficients[i] =
                    (i ? coefficients[i - 1] : 0) - power(variant, pair, 2) * coefficients[i];
    }
}

/* The dot product of those coefficients with every second pixel. */
INLINE Vec dot_coefficients(Variant variant, int skipped, const Vec *pixels) {
    double coefficients[MAX_PAIRS + 1];
    polynomial_from_roots(variant, skipped, coefficients);
    int degree = pairs(variant) - (skipped >= 0);
    Vec sum = pixels[2 * degree];
    UNROLLED
    for (int i = 0; i < degree; i++)
        sum += (float)coefficients[i] * pixels[2 * i];
    return sum;
}

/* Each point's row of this matrix holds the polynomial that is zero at all the other points. */
INLINE void transform_input(Variant variant, const Vec *pixels, Vec *points) {
    points[0] = dot_coefficients(variant, -1, pixels);
    if (has_infinity(variant))
        points[variant.points - 1] = dot_coefficients(variant, -1, pixels + 1);
    UNROLLED
    for (int pair = 0; pair < pairs(variant); pair++) {
        Vec odd = dot_coefficients(variant, pair, pixels + 1),
            even = dot_coefficients(variant, pair, pixels + 2);
        points[2 * pair + 1] = even + (float)point(variant, pair) * odd;
        points[2 * pair + 2] = even - (float)point(variant, pair) * odd;
    }
}

/* The value of that polynomial at its own point. A `pair` of -1 stands for the point 0. */
INLINE double lagrange_denominator(Variant variant, int pair) {
    double square = pair < 0 ? 0 : power(variant, pair, 2), product = pair < 0 ? 1 : 2 * square;
    UNROLLED
    for (int other = 0; other < pairs(variant); other++)
        product *= other == pair ? 1 : square - power(variant, other, 2);
    return product;
}

/* Evaluates the polynomial whose coefficients are the pixels at each point, and divides by
 * `lagrange_denominator`. */
INLINE void transform_filter(Variant variant, const Vec *pixels, Vec *points) {
    points[0] = (float)(1 / lagrange_denominator(variant, -1)) * pixels[0];
    if (has_infinity(variant))
        points[variant.points - 1] = pixels[variant.pixels - 1];
    UNROLLED
    for (int pair = 0; pair < pairs(variant); pair++) {
        Vec parts[2];
        UNROLLED
        for (int i = 0; i < variant.pixels; i++) {
            Vec term =
                (float)(power(variant, pair, i) / lagrange_denominator(variant, pair)) * pixels[i];
            parts[i % 2] = i < 2 ? term : parts[i % 2] + term;
        }
        points[2 * pair + 1] = parts[0] + parts[1];
        points[2 * pair + 2] = parts[0] - parts[1];
    }
}

/* Pixel i is the sum over the points of p^i times the value there. */
INLINE void transform_output(Variant variant, const Vec *points, Vec *pixels, Vec bias) {
    UNROLLED
    for (int i = 0; i < variant.pixels; i++) {
        pixels[i] = i == 0 ? bias + points[0] : bias;
        if (has_infinity(variant) && i == variant.pixels - 1)
            pixels[i] += points[variant.points - 1];
        UNROLLED
        for (int pair = 0; pair < pairs(variant); pair++) {
            Vec plus = points[2 * pair + 1], minus = points[2 * pair + 2];
            pixels[i] += (float)power(variant, pair, i) * (i % 2 ? plus - minus : plus + minus);
        }
    }
}

/* Transforms one vector of channels of one line. If `is_whole`, no pixel of the line is padding. */
INLINE void to_points(Variant variant, bool is_whole, const LineBatch *batch, const float *from,
                      float *to, int64_t channel, int lanes) {
    Vec pixels[MAX_POINTS], points[MAX_POINTS];
    UNROLLED
    for (int i = 0; i < variant.pixels; i++, from = opaque(from + batch->pixels.step)) {
        prefetch(from, batch->pixels.ahead);
        bool is_inside = i >= batch->first && i < batch->stop;
        pixels[i] = is_whole || is_inside ? in_register(load_partial(from, lanes)) : splat(0);
    }
    if (variant.transform == INPUT_TRANSFORM)
        transform_input(variant, pixels, points);
    else
        transform_filter(variant, pixels, points);
    UNROLLED
    for (int p = 0; p < variant.points; p++, to = opaque(to + batch->points.step)) {
        prefetch(to, batch->points.ahead);
        store_partial(to, points[p], lanes);
    }
    if (variant.transform == FILTER_TRANSFORM && batch->bias) {
        UNROLLED
        for (int i = 1; i < variant.pixels; i++)
            pixels[0] += pixels[i];
        store_partial(batch->bias + channel, load_partial(batch->bias + channel, lanes) + pixels[0],
                      lanes);
    }
}

INLINE void to_pixels(Variant variant, bool is_whole, const LineBatch *batch, const float *from,
                      float *to, int64_t channel, int lanes) {
    Vec pixels[MAX_POINTS], points[MAX_POINTS];
    UNROLLED
    for (int p = 0; p < variant.points; p++, from = opaque(from + batch->points.step)) {
        prefetch(from, batch->points.ahead);
        points[p] = in_register(load_partial(from, lanes));
    }
    transform_output(variant, points, pixels,
                     batch->bias ? load_partial(batch->bias + channel, lanes) : splat(0));
    UNROLLED
    for (int i = 0; i < variant.pixels; i++, to = opaque(to + batch->pixels.step)) {
        if (!batch->streams)
            prefetch(to, batch->pixels.ahead);
        if (is_whole && lanes == LANES && batch->streams)
            stream(to, pixels[i]);
        else if (is_whole || (i >= batch->first && i < batch->stop))
            store_partial(to, pixels[i], lanes);
    }
}

INLINE void transform_vector(Variant variant, bool is_whole, const LineBatch *batch, int64_t line,
                             int64_t channel, int lanes) {
    float *pixels = batch->pixels.data + line * batch->pixels.line_step + channel;
    float *points = batch->points.data + line * batch->points.line_step + channel;
    if (variant.transform == OUTPUT_TRANSFORM)
        to_pixels(variant, is_whole, batch, points, pixels, channel, lanes);
    else
        to_points(variant, is_whole, batch, pixels, points, channel, lanes);
}

/* `batch` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void transform_lines(Variant variant, LineBatch batch) {
    int64_t full = batch.channels / LANES * LANES;
    if (batch.first > 0 || batch.stop < variant.pixels) {
        for (int64_t c = 0; c < batch.channels; c += LANES)
            for (int64_t line = 0; line < batch.line_count; line++)
                transform_vector(variant, false, &batch, line, c,
                                 (int)min(LANES, batch.channels - c));
        return;
    }
    for (int64_t line = 0; full && line < batch.line_count; line++)
        for (int64_t c = 0; c < full; c += LANES)
            transform_vector(variant, true, &batch, line, c, LANES);
    for (int64_t line = 0; full < batch.channels && line < batch.line_count; line++)
        transform_vector(variant, true, &batch, line, full, (int)(batch.channels % LANES));
}

/* clang-format off */
#define EACH_TILING(X, transform)                                                                  \
    X(transform, 4, 2) X(transform, 4, 3)                                                          \
    X(transform, 5, 2) X(transform, 5, 3) X(transform, 5, 4)                                       \
    X(transform, 6, 2) X(transform, 6, 3) X(transform, 6, 4) X(transform, 6, 5)                    \
    X(transform, 7, 3) X(transform, 7, 4) X(transform, 7, 5)                                       \
    X(transform, 8, 3) X(transform, 8, 4) X(transform, 8, 5) X(transform, 8, 6)
#define EACH_VARIANT(X)                                                                            \
    X(INPUT_TRANSFORM, 4, 4) X(INPUT_TRANSFORM, 5, 5) X(INPUT_TRANSFORM, 6, 6)                     \
    X(INPUT_TRANSFORM, 7, 7) X(INPUT_TRANSFORM, 8, 8)                                              \
    EACH_TILING(X, FILTER_TRANSFORM) EACH_TILING(X, OUTPUT_TRANSFORM)
/* clang-format on */

#define DEFINE(transform, points, pixels)                                                          \
    static void transform##_##points##_##pixels(const LineBatch *batch) {                          \
        transform_lines((Variant){transform, points, pixels}, *batch);                             \
    }
#define LIST(transform, points, pixels)                                                            \
    [transform][points][pixels] = transform##_##points##_##pixels,
EACH_VARIANT(DEFINE)

LineTransform *line_transform(Transform transform, int64_t points, int64_t pixels) {
    static LineTransform *const instances[][MAX_POINTS + 1][MAX_POINTS + 1] = {EACH_VARIANT(LIST)};
    return instances[transform][points][pixels];
}
