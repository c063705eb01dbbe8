/* Local response normalization, for any layout and window. lrn_planes.c is faster where it serves.
 *
 * A tile is whole along the window's axes. Its squares go to a sheet of scratch memory with zeros
 * around each axis, where a window's sum is a few loads at fixed distances, without bounds or
 * masks. A window with several axes is summed along one at a time. The backward pass works the
 * base out again, which is cheaper than a workspace that has to travel through memory. */
#include "api.h"
#include "common/parallel.h"
#include "lrn_powers.h"

#define LEVELS 5
#define LINE_CHAINS (REGISTERS / 8)

typedef enum { SQUARE, NORMALIZE, SPLIT_GRADIENT, JOIN_GRADIENT, STAGES } Stage;
typedef enum {
    ANY_POWER,
    ANY_REACH,
    REACH_1,
    REACH_2,
    SPREAD_REACH_2,
    THREE_BY_THREE,
    NARROW_THREE_BY_THREE,
    KINDS
} Kind;

INLINE bool is_square(Kind kind) { return kind == THREE_BY_THREE || kind == NARROW_THREE_BY_THREE; }

/* The compile-time shape of one instance. */
typedef struct {
    Stage stage;
    int reach; /* 0 if not known */
    bool usual_power;
    bool square; /* a 3x3 window, summed at once */
    bool narrow; /* its columns are less than a vector apart */
    bool spread; /* a line's vectors may lie apart in the sheets */
} Form;

typedef struct {
    const float *src, *diff_dst;
    float *out;
    float *sheets[LRN_SHEETS];
    const float *summands; /* summed along every axis but the last */
    Reach last_axis;
    int64_t row_step, vector_step;
    Level lines;
    int64_t counts[LEVELS], next_tile;
    int last_lanes;
    bool streams;
    float weight, k, slope;
    Exponent exponent;
} Tile;

INLINE Vec window_sum(int known_reach, const float *centre, Reach axis) {
    Vec sum = load(centre);
    for (int64_t i = 1; i <= (known_reach ? known_reach : axis.reach); i++)
        sum += load(centre - i * axis.step) + load(centre + i * axis.step);
    return sum;
}

/* Shuffles stand in for loads that would each straddle two cache lines. */
INLINE Vec narrow_square_sum(const Tile *tile, const float *centre) {
    Reach rows = {1, tile->row_step};
    Vec before = window_sum(1, centre - LANES, rows), own = window_sum(1, centre, rows);
    Vec after = window_sum(1, centre + LANES, rows);
    int32_t apart = tile->last_axis.step;
    return own + shuffle(before, own, lane_numbers() + (LANES - apart)) +
           shuffle(own, after, lane_numbers() + apart);
}

INLINE Vec whole_sum(Form form, const Tile *tile, const float *centre) {
    if (form.narrow)
        return narrow_square_sum(tile, centre);
    Vec sum = window_sum(form.reach, centre, tile->last_axis);
    if (form.square)
        sum += window_sum(1, centre - tile->row_step, tile->last_axis) +
               window_sum(1, centre + tile->row_step, tile->last_axis);
    return sum;
}

/* One vector's results: for the output or a sheet, and in SPLIT_GRADIENT a term. */
typedef struct {
    Vec value, term;
} Results;

INLINE Results compute(Form form, const Tile *tile, int64_t at, int64_t in_sheet, int lanes) {
    Vec x = lanes == LANES ? load(tile->src + at) : load_some(tile->src + at, lanes);
    if (form.stage == SQUARE)
        return (Results){.value = x * x};
    Vec sum = whole_sum(form, tile, tile->summands + in_sheet);
    if (form.stage == JOIN_GRADIENT) {
        prefetch_far(tile->diff_dst, at + tile->next_tile);
        return (Results){.value = load(tile->sheets[LRN_OWN] + in_sheet) - tile->slope * x * sum};
    }
    prefetch_far(tile->src, at + tile->next_tile);
    if (!tile->streams)
        prefetch_far(tile->out, at + (form.stage == NORMALIZE ? tile->next_tile : 0));
    Vec base = base_of(sum, tile->weight, tile->k);
    Powers powers = form.usual_power ? usual_powers(base) : any_powers(base, tile->exponent);
    if (form.stage == NORMALIZE)
        return (Results){.value = x * powers.factor};
    Vec dy = lanes == LANES ? load(tile->diff_dst + at) : load_some(tile->diff_dst + at, lanes);
    return (Results){dy * powers.factor, dy * powers.factor * (x * powers.inverse)};
}

INLINE void keep(Form form, const Tile *tile, Results results, int64_t at, int64_t in_sheet,
                 int lanes) {
    if (form.stage == SQUARE) {
        store(tile->sheets[LRN_SQUARES] + in_sheet, results.value);
    } else if (form.stage == SPLIT_GRADIENT) {
        store(tile->sheets[LRN_OWN] + in_sheet, results.value);
        store_some(tile->sheets[LRN_TERMS] + in_sheet, results.term, lanes);
    } else if (lanes == LANES && tile->streams && is_aligned(tile->out + at)) {
        stream(tile->out + at, results.value);
    } else {
        store_some(tile->out + at, results.value, lanes);
    }
}

INLINE void visit_run(Form form, const Tile *restrict tile, int chains, int64_t at,
                      int64_t in_sheet) {
    int64_t step = form.spread ? tile->vector_step : LANES;
    Results results[LINE_CHAINS];
    UNROLLED
    for (int i = 0; i < chains; i++)
        results[i] = compute(form, tile, at + i * LANES, in_sheet + i * step, LANES);
    UNROLLED
    for (int i = 0; i < chains; i++)
        keep(form, tile, results[i], at + i * LANES, in_sheet + i * step, LANES);
}

INLINE void visit_line(Form form, const Tile *restrict tile, int64_t at, int64_t in_sheet) {
    int64_t count = tile->counts[LEVELS - 1], whole = count - (tile->last_lanes < LANES), v = 0;
    int64_t step = form.spread ? tile->vector_step : LANES;
    for (; v + LINE_CHAINS <= whole; v += LINE_CHAINS)
        visit_run(form, tile, LINE_CHAINS, at + v * LANES, in_sheet + v * step);
    if (LINE_CHAINS > 2 && v + 2 <= whole) {
        visit_run(form, tile, 2, at + v * LANES, in_sheet + v * step);
        v += 2;
    }
    for (; v < count; v++) {
        int lanes = v < whole ? LANES : tile->last_lanes;
        Results results = compute(form, tile, at + v * LANES, in_sheet + v * step, lanes);
        keep(form, tile, results, at + v * LANES, in_sheet + v * step, lanes);
    }
}

INLINE void visit_lines(Form form, const Tile *shared, int64_t at, int64_t in_sheet) {
    Tile tile = *shared; /* A copy that no store can alias stays in registers. */
    for (int64_t i = 0; i < tile.counts[LEVELS - 2]; i++)
        visit_line(form, &tile, at + i * tile.lines.step, in_sheet + i * tile.lines.scratch_step);
}

/* Each instance is a function of its own, which gives the register allocator an easy job. */
typedef void Visitor(const Tile *tile, int64_t at, int64_t in_sheet);

/* clang-format off */
#define EACH_KIND(X, stage)                                                                        \
    X(stage, ANY_POWER, 0, false, true) X(stage, ANY_REACH, 0, true, true)                         \
    X(stage, REACH_1, 1, true, false) X(stage, REACH_2, 2, true, false)                            \
    X(stage, SPREAD_REACH_2, 2, true, true) X(stage, THREE_BY_THREE, 1, true, false)               \
    X(stage, NARROW_THREE_BY_THREE, 1, true, false)
#define EACH_FORM(X)                                                                               \
    EACH_KIND(X, SQUARE) EACH_KIND(X, NORMALIZE)                                                   \
    EACH_KIND(X, SPLIT_GRADIENT) EACH_KIND(X, JOIN_GRADIENT)
/* clang-format on */

#define DEFINE(stage, kind, reach, usual_power, spread)                                            \
    static void visit_##stage##_##kind(const Tile *restrict tile, int64_t at, int64_t in_sheet) {  \
        visit_lines((Form){stage, reach, usual_power, is_square(kind),                             \
                           kind == NARROW_THREE_BY_THREE, spread},                                 \
                    tile, at, in_sheet);                                                           \
    }
EACH_FORM(DEFINE)

#define LIST(stage, kind, reach, usual_power, spread) [stage][kind] = visit_##stage##_##kind,
static Visitor *const visitors[STAGES][KINDS] = {EACH_FORM(LIST)};

static Kind kind_of(const Lrn *lrn) {
    int64_t reach = lrn->axes[lrn->axis_count - 1].reach;
    if (lrn->beta != 0.75f)
        return ANY_POWER;
    if (lrn->levels[LEVELS - 1].scratch_step != LANES)
        return reach == 2 ? SPREAD_REACH_2 : ANY_REACH;
    if (reach == 1 && lrn->axis_count == 2 && lrn->axes[0].reach == 1) {
        bool is_narrow = LANES == CACHE_LINE_FLOATS && lrn->axes[1].step < LANES;
        return is_narrow ? NARROW_THREE_BY_THREE : THREE_BY_THREE;
    }
    if (reach == 1)
        return REACH_1;
    return reach == 2 ? REACH_2 : ANY_REACH;
}

static void visit_all(Visitor *visit, const Level *levels, const Tile *tile) {
    for (int64_t i = 0; i < tile->counts[0]; i++) {
        for (int64_t j = 0; j < tile->counts[1]; j++) {
            for (int64_t k = 0; k < tile->counts[2]; k++) {
                int64_t at = i * levels[0].step + j * levels[1].step + k * levels[2].step;
                int64_t in_sheet = i * levels[0].scratch_step + j * levels[1].scratch_step +
                                   k * levels[2].scratch_step;
                visit(tile, at, in_sheet);
            }
        }
    }
}

INLINE void sum_sheet(int known_reach, const float *from, float *to, int64_t extent, Reach axis) {
    for (int64_t i = 0; i < extent; i += LANES)
        store(to + i, window_sum(known_reach, from + i, axis));
}

/* Outer axes go first, which leaves the zeros around the inner ones as they are. */
static const float *sum_outer_axes(const Lrn *lrn, const Tile *tile, int sheet) {
    const float *from = tile->sheets[sheet];
    for (int a = 0; a < lrn->axis_count - 1; a++) {
        float *to = tile->sheets[LRN_SUMS + a];
        if (lrn->axes[a].reach == 1)
            sum_sheet(1, from, to, lrn->extent, lrn->axes[a]);
        else
            sum_sheet(0, from, to, lrn->extent, lrn->axes[a]);
        from = to;
    }
    return from;
}

static void run_stage(Stage stage, const Lrn *lrn, Tile *tile) {
    Kind kind = kind_of(lrn);
    int sheet = stage == JOIN_GRADIENT ? LRN_TERMS : LRN_SQUARES;
    if (stage != SQUARE)
        tile->summands = is_square(kind) ? tile->sheets[sheet] : sum_outer_axes(lrn, tile, sheet);
    visit_all(visitors[stage][kind], lrn->levels, tile);
}

/* Returns where a tile starts, and gives its turns at each level. */
static int64_t locate(const Lrn *lrn, int64_t number, int64_t *counts, int *last_lanes) {
    int64_t start = 0;
    for (int i = LEVELS - 1; i >= 0; i--) {
        Level level = lrn->levels[i];
        int64_t pieces = ceil_div(level.size, level.piece), first = number % pieces * level.piece;
        number /= pieces;
        start += first * level.step;
        counts[i] = min(level.piece, level.size - first);
        if (i == LEVELS - 1)
            *last_lanes = first + counts[i] == level.size ? lrn->last_lanes : LANES;
    }
    return start;
}

static void run_task(const void *job, int64_t task, int thread) {
    const Lrn *lrn = job;
    Tile tile = {.last_axis = lrn->axes[lrn->axis_count - 1],
                 .row_step = lrn->axes[0].step,
                 .vector_step = lrn->levels[LEVELS - 1].scratch_step,
                 .lines = lrn->levels[LEVELS - 2],
                 .streams = lrn->streams,
                 .weight = lrn->weight,
                 .k = lrn->k,
                 .slope = 2 * lrn->beta * lrn->weight,
                 .exponent = exponent_of(-lrn->beta)};
    int64_t next = locate(lrn, task + 1, tile.counts, &tile.last_lanes);
    int64_t start = locate(lrn, task, tile.counts, &tile.last_lanes);
    tile.next_tile = next - start;
    tile.src = lrn->src + start;
    tile.out = lrn->out + start;
    int64_t sheet_size = lrn->extent + 2 * lrn->margin;
    for (int i = 0; i < LRN_SHEETS; i++)
        tile.sheets[i] = lrn->scratch + (thread * LRN_SHEETS + i) * sheet_size + lrn->margin;

    run_stage(SQUARE, lrn, &tile);
    if (lrn->diff_dst) {
        tile.diff_dst = lrn->diff_dst + start;
        run_stage(SPLIT_GRADIENT, lrn, &tile);
        run_stage(JOIN_GRADIENT, lrn, &tile);
    } else {
        run_stage(NORMALIZE, lrn, &tile);
    }
    if (lrn->streams)
        end_streaming();
}

void lrn_run(const Lrn *lrn) {
    int64_t tiles = 1;
    for (int i = 0; i < LEVELS; i++)
        tiles *= ceil_div(lrn->levels[i].size, lrn->levels[i].piece);
    parallel_for(lrn->threads, tiles, run_task, lrn);
}
