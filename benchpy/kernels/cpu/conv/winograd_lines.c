/* The points are 0, some pairs +p and -p, and if their number is even, infinity. The two of a pair
 * share the even and the odd part of each sum. Every coefficient folds at compile time. */
#include "winograd_lines.h"

#define MOST_PAIRS (MOST_POINTS / 2 - 1)

/* The compile-time shape of one instance. */
typedef struct {
    Transform transform;
    int points, pixels;
} Form;

INLINE int pairs(Form form) { return (form.points - 1) / 2; }
INLINE bool has_infinity(Form form) { return form.points % 2 == 0; }

/* Those that amplify rounding errors least, or nearly: see the gain in drivers/conv_bounds.py. */
INLINE double point(Form form, int pair) {
    const double points[][MOST_PAIRS] = {[4] = {1},
                                         [5] = {0.8, 2.45},
                                         [6] = {0.7071067811865476, 1.4142135623730951},
                                         [7] = {0.6, 1.15, 3},
                                         [8] = {1, 2, 0.5}};
    return points[form.points][pair];
}

INLINE double power(Form form, int pair, int exponent) {
    double product = 1;
    UNROLLED
    for (int i = 0; i < MOST_POINTS; i++)
        product *= i < exponent ? point(form, pair) : 1;
    return product;
}

/* Multiplies out the product of (t - p^2) over all pairs but `skipped`, lowest power first. */
INLINE void multiply_out(Form form, int skipped, double coefficients[MOST_PAIRS + 1]) {
    UNROLLED
    for (int i = 0; i <= MOST_PAIRS; i++)
        coefficients[i] = i == 0;
    UNROLLED
    for (int pair = 0; pair < MOST_PAIRS; pair++) {
        UNROLLED
        for (int i = MOST_PAIRS; i >= 0; i--)
            if (pair < pairs(form) && pair != skipped)
                coefficients[i] =
                    (i ? coefficients[i - 1] : 0) - power(form, pair, 2) * coefficients[i];
    }
}

/* That product, with every second pixel in place of a power of t. */
INLINE Vec weigh(Form form, int skipped, const Vec *pixels) {
    double coefficients[MOST_PAIRS + 1];
    multiply_out(form, skipped, coefficients);
    int degree = pairs(form) - (skipped >= 0);
    Vec sum = pixels[2 * degree];
    UNROLLED
    for (int i = 0; i < degree; i++)
        sum += (float)coefficients[i] * pixels[2 * i];
    return sum;
}

/* Each point's row is the polynomial that vanishes at all the other points. */
INLINE void expand(Form form, const Vec *pixels, Vec *points) {
    points[0] = weigh(form, -1, pixels);
    if (has_infinity(form))
        points[form.points - 1] = weigh(form, -1, pixels + 1);
    UNROLLED
    for (int pair = 0; pair < pairs(form); pair++) {
        Vec odd = weigh(form, pair, pixels + 1), even = weigh(form, pair, pixels + 2);
        points[2 * pair + 1] = even + (float)point(form, pair) * odd;
        points[2 * pair + 2] = even - (float)point(form, pair) * odd;
    }
}

/* The value of such a polynomial at its own point, which is 0 for a `pair` of -1. */
INLINE double own_value(Form form, int pair) {
    double square = pair < 0 ? 0 : power(form, pair, 2), product = pair < 0 ? 1 : 2 * square;
    UNROLLED
    for (int other = 0; other < pairs(form); other++)
        product *= other == pair ? 1 : square - power(form, other, 2);
    return product;
}

/* Evaluates the pixels as a polynomial at each point, and divides by `own_value`. */
INLINE void spread(Form form, const Vec *pixels, Vec *points) {
    points[0] = (float)(1 / own_value(form, -1)) * pixels[0];
    if (has_infinity(form))
        points[form.points - 1] = pixels[form.pixels - 1];
    UNROLLED
    for (int pair = 0; pair < pairs(form); pair++) {
        Vec parts[2];
        UNROLLED
        for (int i = 0; i < form.pixels; i++) {
            Vec term = (float)(power(form, pair, i) / own_value(form, pair)) * pixels[i];
            parts[i % 2] = i < 2 ? term : parts[i % 2] + term;
        }
        points[2 * pair + 1] = parts[0] + parts[1];
        points[2 * pair + 2] = parts[0] - parts[1];
    }
}

/* Pixel i is the sum over the points of p^i times the value there. */
INLINE void collect(Form form, const Vec *points, Vec *pixels, Vec bias) {
    UNROLLED
    for (int i = 0; i < form.pixels; i++) {
        pixels[i] = i == 0 ? bias + points[0] : bias;
        if (has_infinity(form) && i == form.pixels - 1)
            pixels[i] += points[form.points - 1];
        UNROLLED
        for (int pair = 0; pair < pairs(form); pair++) {
            Vec plus = points[2 * pair + 1], minus = points[2 * pair + 2];
            pixels[i] += (float)power(form, pair, i) * (i % 2 ? plus - minus : plus + minus);
        }
    }
}

/* Of one vector. If `is_whole`, all the line's pixels are there. */
INLINE void to_points(Form form, bool is_whole, const Pass *pass, const float *from, float *to,
                      int64_t channel, int lanes) {
    Vec pixels[MOST_POINTS], points[MOST_POINTS];
    UNROLLED
    for (int i = 0; i < form.pixels; i++, from = opaque(from + pass->pixels.step)) {
        prefetch(from, pass->pixels.ahead);
        bool is_inside = i >= pass->first && i < pass->stop;
        pixels[i] = is_whole || is_inside ? in_register(load_some(from, lanes)) : splat(0);
    }
    if (form.transform == EXPAND)
        expand(form, pixels, points);
    else
        spread(form, pixels, points);
    UNROLLED
    for (int p = 0; p < form.points; p++, to = opaque(to + pass->points.step)) {
        prefetch(to, pass->points.ahead);
        store_some(to, points[p], lanes);
    }
    if (form.transform == SPREAD && pass->bias) {
        UNROLLED
        for (int i = 1; i < form.pixels; i++)
            pixels[0] += pixels[i];
        store_some(pass->bias + channel, load_some(pass->bias + channel, lanes) + pixels[0], lanes);
    }
}

INLINE void to_pixels(Form form, bool is_whole, const Pass *pass, const float *from, float *to,
                      int64_t channel, int lanes) {
    Vec pixels[MOST_POINTS], points[MOST_POINTS];
    UNROLLED
    for (int p = 0; p < form.points; p++, from = opaque(from + pass->points.step)) {
        prefetch(from, pass->points.ahead);
        points[p] = in_register(load_some(from, lanes));
    }
    collect(form, points, pixels, pass->bias ? load_some(pass->bias + channel, lanes) : splat(0));
    UNROLLED
    for (int i = 0; i < form.pixels; i++, to = opaque(to + pass->pixels.step)) {
        if (!pass->streams)
            prefetch(to, pass->pixels.ahead);
        if (is_whole && lanes == LANES && pass->streams)
            stream(to, pixels[i]);
        else if (is_whole || (i >= pass->first && i < pass->stop))
            store_some(to, pixels[i], lanes);
    }
}

INLINE void transform_vector(Form form, bool is_whole, const Pass *pass, int64_t line,
                             int64_t channel, int lanes) {
    float *pixels = pass->pixels.data + line * pass->pixels.line_step + channel;
    float *points = pass->points.data + line * pass->points.line_step + channel;
    if (form.transform == COLLECT)
        to_pixels(form, is_whole, pass, points, pixels, channel, lanes);
    else
        to_points(form, is_whole, pass, pixels, points, channel, lanes);
}

/* `pass` is a copy that no store can alias, so that its fields stay in registers. */
INLINE void transform_lines(Form form, Pass pass) {
    int64_t full = pass.channels / LANES * LANES;
    if (pass.first > 0 || pass.stop < form.pixels) {
        for (int64_t c = 0; c < pass.channels; c += LANES)
            for (int64_t line = 0; line < pass.line_count; line++)
                transform_vector(form, false, &pass, line, c, (int)min(LANES, pass.channels - c));
        return;
    }
    for (int64_t line = 0; full && line < pass.line_count; line++)
        for (int64_t c = 0; c < full; c += LANES)
            transform_vector(form, true, &pass, line, c, LANES);
    for (int64_t line = 0; full < pass.channels && line < pass.line_count; line++)
        transform_vector(form, true, &pass, line, full, (int)(pass.channels % LANES));
}

/* clang-format off */
#define EACH_TILING(X, transform)                                                                  \
    X(transform, 4, 2) X(transform, 4, 3)                                                          \
    X(transform, 5, 2) X(transform, 5, 3) X(transform, 5, 4)                                       \
    X(transform, 6, 2) X(transform, 6, 3) X(transform, 6, 4) X(transform, 6, 5)                    \
    X(transform, 7, 3) X(transform, 7, 4) X(transform, 7, 5)                                       \
    X(transform, 8, 3) X(transform, 8, 4) X(transform, 8, 5) X(transform, 8, 6)
#define EACH_FORM(X)                                                                               \
    X(EXPAND, 4, 4) X(EXPAND, 5, 5) X(EXPAND, 6, 6) X(EXPAND, 7, 7) X(EXPAND, 8, 8)                \
    EACH_TILING(X, SPREAD) EACH_TILING(X, COLLECT)
/* clang-format on */

#define DEFINE(transform, points, pixels)                                                          \
    static void transform##_##points##_##pixels(const Pass *pass) {                                \
        transform_lines((Form){transform, points, pixels}, *pass);                                 \
    }
#define LIST(transform, points, pixels)                                                            \
    [transform][points][pixels] = transform##_##points##_##pixels,
EACH_FORM(DEFINE)

LineTransform *line_transform(Transform transform, int64_t points, int64_t pixels) {
    static LineTransform *const instances[][MOST_POINTS + 1][MOST_POINTS + 1] = {EACH_FORM(LIST)};
    return instances[transform][points][pixels];
}
