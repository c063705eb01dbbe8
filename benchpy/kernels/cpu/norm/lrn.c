/* Local response normalization, for any window, in layout abx, axb or channel-blocked.
 * lrn_planes.c is faster for the cases that it supports.
 *
 * A tile spans the whole of the window's axes. Its squares go to a scratch buffer with zeros around
 * each axis, so a window's sum is a few loads at fixed offsets, without bounds checks or masks. A
 * window with several axes is summed along one at a time.
 *
 * With base = k + weight * (the window's sum of squares), dst = src * base^-beta. Backward,
 * GRADIENT_TERMS stores direct = diff_dst * base^-beta and term = direct * src / base. Then
 * GRADIENT_SUM writes direct - 2 * beta * weight * src * (the window's sum of terms). Computing the
 * base again is cheaper than reading it from a workspace. */
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"
#include "lrn_powers.h"

#define LOOPS 5
#define LINE_CHAINS (REGISTERS / 8)

typedef enum { SQUARE, NORMALIZE, GRADIENT_TERMS, GRADIENT_SUM, STAGES } Stage;
typedef enum {
    ANY_TYPE_AND_POWER,
    BF16_DATA,
    F16_DATA,
    ANY_POWER,
    ANY_RADIUS,
    RADIUS_1,
    RADIUS_2,
    STRIDED_RADIUS_2,
    THREE_BY_THREE,
    NARROW_THREE_BY_THREE,
    KINDS
} Kind;

INLINE Type type_of(Kind kind) {
    return kind == BF16_DATA            ? TYPE_BF16
           : kind == F16_DATA           ? TYPE_F16
           : kind == ANY_TYPE_AND_POWER ? ANY_TYPE
                                        : TYPE_F32;
}

INLINE bool is_square(Kind kind) { return kind == THREE_BY_THREE || kind == NARROW_THREE_BY_THREE; }

/* The compile-time parameters of one instance. */
typedef struct {
    Stage stage;
    int radius; /* 0 if it is known only at run time */
    bool beta_is_3_4;
    bool square;  /* a 3x3 window, summed at once */
    bool narrow;  /* the 3x3 window's columns are less than a vector apart */
    bool strided; /* a line's vectors need not be adjacent in the scratch buffers */
    Type type;
} Variant;

typedef struct {
    Source src, diff_dst;
    Target out;
    float *buffers[LRN_BUFFERS];
    const float *summands; /* already summed along the outer axes, unless the window is 3x3 */
    WindowAxis last_axis;
    int64_t row_step, vector_step;
    TileLoop lines;
    int64_t counts[LOOPS], next_tile;
    int last_lanes;
    float weight, k, coefficient;
    Exponent exponent;
} Tile;

INLINE Vec window_sum(int known_radius, const float *centre, WindowAxis axis) {
    Vec sum = load(centre);
    for (int64_t i = 1; i <= (known_radius ? known_radius : axis.radius); i++)
        sum += load(centre - i * axis.step) + load(centre + i * axis.step);
    return sum;
}

/* Sums a 3x3 window with shuffles, instead of loads that would each straddle two cache lines. */
INLINE Vec narrow_square_sum(const Tile *tile, const float *centre) {
    WindowAxis rows = {1, tile->row_step};
    Vec before = window_sum(1, centre - LANES, rows), middle = window_sum(1, centre, rows);
    Vec after = window_sum(1, centre + LANES, rows);
    int32_t distance = tile->last_axis.step;
    return middle + shuffle(before, middle, lane_numbers() + (LANES - distance)) +
           shuffle(middle, after, lane_numbers() + distance);
}

INLINE Vec whole_sum(Variant variant, const Tile *tile, const float *centre) {
    if (variant.narrow)
        return narrow_square_sum(tile, centre);
    Vec sum = window_sum(variant.radius, centre, tile->last_axis);
    if (variant.square)
        sum += window_sum(1, centre - tile->row_step, tile->last_axis) +
               window_sum(1, centre + tile->row_step, tile->last_axis);
    return sum;
}

/* The results for one vector. Only GRADIENT_TERMS has a `term`. */
typedef struct {
    Vec value, term;
} Results;

INLINE Results compute(Variant variant, const Tile *tile, int64_t at, int64_t in_buffer,
                       int lanes) {
    Vec x = read_vector(tile->src, at, lanes);
    if (variant.stage == SQUARE)
        return (Results){.value = x * x};
    Vec sum = whole_sum(variant, tile, tile->summands + in_buffer);
    if (variant.stage == GRADIENT_SUM) {
        prefetch_source_l2(tile->diff_dst, at + tile->next_tile);
        return (Results){.value = load(tile->buffers[LRN_DIRECT] + in_buffer) -
                                  tile->coefficient * x * sum};
    }
    prefetch_source_l2(tile->src, at + tile->next_tile);
    if (!tile->out.streams)
        prefetch_source_l2((Source){tile->out.data, tile->out.type},
                           at + (variant.stage == NORMALIZE ? tile->next_tile : 0));
    Vec base = base_of(sum, tile->weight, tile->k);
    Powers powers = variant.beta_is_3_4 ? powers_for_3_4(base) : any_powers(base, tile->exponent);
    if (variant.stage == NORMALIZE)
        return (Results){.value = x * powers.factor};
    Vec dy = read_vector(tile->diff_dst, at, lanes);
    return (Results){dy * powers.factor, dy * powers.factor * (x * powers.inverse)};
}

INLINE void store_results(Variant variant, const Tile *tile, Results results, int64_t at,
                          int64_t in_buffer, int lanes) {
    if (variant.stage == SQUARE) {
        store(tile->buffers[LRN_SQUARES] + in_buffer, results.value);
    } else if (variant.stage == GRADIENT_TERMS) {
        store(tile->buffers[LRN_DIRECT] + in_buffer, results.value);
        store_partial(tile->buffers[LRN_TERMS] + in_buffer, results.term, lanes);
    } else {
        write_vector(tile->out, at, results.value, lanes);
    }
}

INLINE void visit_run(Variant variant, const Tile *restrict tile, int chains, int64_t at,
                      int64_t in_buffer) {
    int64_t step = variant.strided ? tile->vector_step : LANES;
    Results results[LINE_CHAINS];
    UNROLLED
    for (int i = 0; i < chains; i++)
        results[i] = compute(variant, tile, at + i * LANES, in_buffer + i * step, LANES);
    bool writes_together = variant.stage == NORMALIZE || variant.stage == GRADIENT_SUM;
    Vec values[LINE_CHAINS];
    UNROLLED
    for (int i = 0; i < chains; i++) {
        values[i] = results[i].value;
        if (!writes_together)
            store_results(variant, tile, results[i], at + i * LANES, in_buffer + i * step, LANES);
    }
    if (writes_together)
        write_vectors(tile->out, at, chains, LANES, values);
}

INLINE void visit_line(Variant variant, const Tile *restrict tile, int64_t at, int64_t in_buffer) {
    int64_t count = tile->counts[LOOPS - 1], whole = count - (tile->last_lanes < LANES), v = 0;
    int64_t step = variant.strided ? tile->vector_step : LANES;
    for (; v + LINE_CHAINS <= whole; v += LINE_CHAINS)
        visit_run(variant, tile, LINE_CHAINS, at + v * LANES, in_buffer + v * step);
    if (LINE_CHAINS > 2 && v + 2 <= whole) {
        visit_run(variant, tile, 2, at + v * LANES, in_buffer + v * step);
        v += 2;
    }
    for (; v < count; v++) {
        int lanes = v < whole ? LANES : tile->last_lanes;
        Results results = compute(variant, tile, at + v * LANES, in_buffer + v * step, lanes);
        store_results(variant, tile, results, at + v * LANES, in_buffer + v * step, lanes);
    }
}

INLINE void visit_each_line(Variant variant, const Tile *tile, int64_t at, int64_t in_buffer) {
    for (int64_t i = 0; i < tile->counts[LOOPS - 2]; i++)
        visit_line(variant, tile, at + i * tile->lines.step,
                   in_buffer + i * tile->lines.scratch_step);
}

INLINE void visit_lines(Variant variant, const Tile *shared, int64_t at, int64_t in_buffer) {
    Tile tile = *shared; /* A copy that no store can alias stays in registers. */
    fix_types(variant.type, &tile.src, &tile.diff_dst, &tile.out);
    /* With a constant window, its loads share one pointer. This one is the usual. */
    bool is_usual = (is_half(variant.type) || variant.radius == 2) && variant.stage != SQUARE &&
                    tile.last_axis.radius == 2 && tile.last_axis.step == 1;
    if (is_usual) {
        variant.radius = 2;
        tile.last_axis.step = 1;
        visit_each_line(variant, &tile, at, in_buffer);
    } else {
        visit_each_line(variant, &tile, at, in_buffer);
    }
}

/* Each instance is a separate function, which keeps register allocation simple. */
typedef void Visitor(const Tile *tile, int64_t at, int64_t in_buffer);

/* clang-format off */
#define EACH_KIND(X, stage)                                                                        \
    X(stage, ANY_TYPE_AND_POWER, 0, false, true) X(stage, BF16_DATA, 0, true, true) \
    X(stage, F16_DATA, 0, true, true)\
    X(stage, ANY_POWER, 0, false, true) X(stage, ANY_RADIUS, 0, true, true)                        \
    X(stage, RADIUS_1, 1, true, false) X(stage, RADIUS_2, 2, true, false)                          \
    X(stage, STRIDED_RADIUS_2, 2, true, true) X(stage, THREE_BY_THREE, 1, true, false)             \
    X(stage, NARROW_THREE_BY_THREE, 1, true, false)
#define EACH_VARIANT(X)                                                                            \
    EACH_KIND(X, SQUARE) EACH_KIND(X, NORMALIZE)                                                   \
    EACH_KIND(X, GRADIENT_TERMS) EACH_KIND(X, GRADIENT_SUM)
/* clang-format on */

#define DEFINE(stage, kind, radius, beta_is_3_4, strided)                                          \
    static void visit_##stage##_##kind(const Tile *restrict tile, int64_t at, int64_t in_buffer) { \
        visit_lines((Variant){stage, radius, beta_is_3_4, is_square(kind),                         \
                              kind == NARROW_THREE_BY_THREE, strided, type_of(kind)},              \
                    tile, at, in_buffer);                                                          \
    }
EACH_VARIANT(DEFINE)

#define LIST(stage, kind, radius, beta_is_3_4, strided) [stage][kind] = visit_##stage##_##kind,
static Visitor *const visitors[STAGES][KINDS] = {EACH_VARIANT(LIST)};

static Kind kind_of(const Lrn *lrn) {
    int64_t radius = lrn->axes[lrn->axis_count - 1].radius;
    Type type = instance_type(lrn->src, lrn->diff_dst, lrn->out);
    if (is_half(type) && lrn->beta == 0.75f)
        return type == TYPE_BF16 ? BF16_DATA : F16_DATA;
    if (type != TYPE_F32)
        return ANY_TYPE_AND_POWER;
    if (lrn->beta != 0.75f)
        return ANY_POWER;
    if (lrn->loops[LOOPS - 1].scratch_step != LANES)
        return radius == 2 ? STRIDED_RADIUS_2 : ANY_RADIUS;
    if (radius == 1 && lrn->axis_count == 2 && lrn->axes[0].radius == 1) {
        bool is_narrow = LANES == CACHE_LINE_FLOATS && lrn->axes[1].step < LANES;
        return is_narrow ? NARROW_THREE_BY_THREE : THREE_BY_THREE;
    }
    if (radius == 1)
        return RADIUS_1;
    return radius == 2 ? RADIUS_2 : ANY_RADIUS;
}

static void visit_all(Visitor *visit, const TileLoop *loops, const Tile *tile) {
    for (int64_t i = 0; i < tile->counts[0]; i++) {
        for (int64_t j = 0; j < tile->counts[1]; j++) {
            for (int64_t k = 0; k < tile->counts[2]; k++) {
                int64_t at = i * loops[0].step + j * loops[1].step + k * loops[2].step;
                int64_t in_buffer = i * loops[0].scratch_step + j * loops[1].scratch_step +
                                    k * loops[2].scratch_step;
                visit(tile, at, in_buffer);
            }
        }
    }
}

INLINE void sum_buffer(int known_radius, const float *from, float *to, int64_t extent,
                       WindowAxis axis) {
    for (int64_t i = 0; i < extent; i += LANES)
        store(to + i, window_sum(known_radius, from + i, axis));
}

/* Sums along all axes but the last. Going from the outermost inward keeps the zero padding of the
 * inner axes intact. */
static const float *sum_outer_axes(const Lrn *lrn, const Tile *tile, int buffer) {
    const float *from = tile->buffers[buffer];
    for (int a = 0; a < lrn->axis_count - 1; a++) {
        float *to = tile->buffers[LRN_SUMS + a];
        if (lrn->axes[a].radius == 1)
            sum_buffer(1, from, to, lrn->extent, lrn->axes[a]);
        else
            sum_buffer(0, from, to, lrn->extent, lrn->axes[a]);
        from = to;
    }
    return from;
}

static void run_stage(Stage stage, const Lrn *lrn, Tile *tile) {
    Kind kind = kind_of(lrn);
    int buffer = stage == GRADIENT_SUM ? LRN_TERMS : LRN_SQUARES;
    if (stage != SQUARE)
        tile->summands =
            is_square(kind) ? tile->buffers[buffer] : sum_outer_axes(lrn, tile, buffer);
    visit_all(visitors[stage][kind], lrn->loops, tile);
}

/* Returns the offset of a tile, and sets its trip count for each loop. */
static int64_t locate(const Lrn *lrn, int64_t number, int64_t *counts, int *last_lanes) {
    int64_t start = 0;
    for (int i = LOOPS - 1; i >= 0; i--) {
        TileLoop loop = lrn->loops[i];
        int64_t first = 0;
        if (loop.tile_size < loop.size) {
            int64_t tiles = ceil_div(loop.size, loop.tile_size);
            first = number % tiles * loop.tile_size;
            number /= tiles;
        }
        start += first * loop.step;
        counts[i] = min(loop.tile_size, loop.size - first);
        if (i == LOOPS - 1)
            *last_lanes = first + counts[i] == loop.size ? lrn->last_lanes : LANES;
    }
    return start;
}

static void run_task(const void *job, int64_t task, int thread) {
    const Lrn *lrn = job;
    Tile tile = {.last_axis = lrn->axes[lrn->axis_count - 1],
                 .row_step = lrn->axes[0].step,
                 .vector_step = lrn->loops[LOOPS - 1].scratch_step,
                 .lines = lrn->loops[LOOPS - 2],
                 .weight = lrn->weight,
                 .k = lrn->k,
                 .coefficient = 2 * lrn->beta * lrn->weight,
                 .exponent = exponent_of(-lrn->beta)};
    int64_t next = locate(lrn, task + 1, tile.counts, &tile.last_lanes);
    int64_t start = locate(lrn, task, tile.counts, &tile.last_lanes);
    tile.next_tile = next - start;
    tile.src = source_at(lrn->src, start);
    tile.out = target_at(lrn->out, start);
    int64_t buffer_size = lrn->extent + 2 * lrn->margin;
    for (int i = 0; i < LRN_BUFFERS; i++)
        tile.buffers[i] = lrn->scratch + (thread * LRN_BUFFERS + i) * buffer_size + lrn->margin;

    run_stage(SQUARE, lrn, &tile);
    if (lrn->diff_dst.data) {
        tile.diff_dst = source_at(lrn->diff_dst, start);
        run_stage(GRADIENT_TERMS, lrn, &tile);
        run_stage(GRADIENT_SUM, lrn, &tile);
    } else {
        run_stage(NORMALIZE, lrn, &tile);
    }
    if (lrn->out.streams)
        end_streaming();
}

void lrn_run(const Lrn *lrn) {
    int64_t tiles = 1;
    for (int i = 0; i < LOOPS; i++)
        tiles *= ceil_div(lrn->loops[i].size, lrn->loops[i].tile_size);
    parallel_for(lrn->threads, tiles, run_task, lrn);
}
