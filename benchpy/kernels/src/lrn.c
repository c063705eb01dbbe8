/* Local response normalization, for any layout and window.
 *
 * A tile is whole along the window's axes. Its squares go to a sheet of scratch memory with zeros
 * around each axis, where a window's sum is a few loads at fixed distances, without bounds or
 * masks. A window with several axes is summed along one at a time. The backward pass works the
 * base out again, which is cheaper than a workspace that has to travel through memory. */
#include "parallel.h"
#include "vector_math.h"

#define LEVELS 5

typedef enum { SQUARE, NORMALIZE, SPLIT_GRADIENT, JOIN_GRADIENT } Stage;

/* The compile-time shape of one instance. */
typedef struct {
    Stage stage;
    int reach; /* 0 if not known */
    bool usual_power;
} Form;

typedef struct {
    const float *src, *diff_dst;
    float *out;
    float *sheets[LRN_SHEETS];
    const float *summands; /* summed along every axis but the last */
    Reach last_axis;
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

/* base^(-3/4): from a rough base^(-1/4), and the series of (1 - miss)^(-3/4). */
INLINE Vec usual_power(Vec base) {
    Vec half = rough_inverse_root(base), quarter = half * rough_inverse_root(half);
    Vec square = quarter * quarter, cube = square * quarter, miss = 1 - base * square * square;
    return cube + cube * miss * (0.75f + 0.65625f * miss);
}

INLINE void visit(Form form, const Tile *tile, int64_t at, int64_t in_sheet, int lanes) {
    bool whole = lanes == LANES;
    Vec x = whole ? load(tile->src + at) : load_some(tile->src + at, lanes), result;
    if (form.stage == SQUARE) {
        store(tile->sheets[LRN_SQUARES] + in_sheet, x * x);
        return;
    }
    Vec sum = window_sum(form.reach, tile->summands + in_sheet, tile->last_axis);
    if (form.stage == JOIN_GRADIENT) {
        prefetch_far(tile->diff_dst, at + tile->next_tile);
        result = load(tile->sheets[LRN_OWN] + in_sheet) - tile->slope * x * sum;
    } else {
        prefetch_far(tile->src, at + tile->next_tile);
        Vec base = clamp(tile->k + tile->weight * sum, FLT_MIN, FLT_MAX);
        Vec factor = form.usual_power
                         ? usual_power(base)
                         : if_equal(base, base, positive_power(base, tile->exponent), base);
        result = x * factor;
        if (form.stage == SPLIT_GRADIENT) {
            Vec dy = whole ? load(tile->diff_dst + at) : load_some(tile->diff_dst + at, lanes);
            store(tile->sheets[LRN_OWN] + in_sheet, dy * factor);
            store_some(tile->sheets[LRN_TERMS] + in_sheet, dy * result / base, lanes);
            return;
        }
    }
    if (whole && tile->streams && is_aligned(tile->out + at)) {
        stream(tile->out + at, result);
    } else {
        prefetch_far(tile->out, at + tile->next_tile);
        store_some(tile->out + at, result, lanes);
    }
}

INLINE void visit_all(Form form, const Lrn *lrn, const Tile *in_memory) {
    const Tile tile = *in_memory;
    const Level *levels = lrn->levels, inner = levels[LEVELS - 1];
    const int64_t *counts = tile.counts, whole = counts[4] - (tile.last_lanes < LANES);
    for (int64_t i = 0; i < counts[0]; i++) {
        for (int64_t j = 0; j < counts[1]; j++) {
            for (int64_t k = 0; k < counts[2]; k++) {
                int64_t line = i * levels[0].step + j * levels[1].step + k * levels[2].step;
                int64_t sheet_line = i * levels[0].scratch_step + j * levels[1].scratch_step +
                                     k * levels[2].scratch_step;
                for (int64_t l = 0; l < counts[3]; l++) {
                    int64_t at = line + l * levels[3].step;
                    int64_t in_sheet = sheet_line + l * levels[3].scratch_step;
                    for (int64_t v = 0; v < whole; v++) {
                        visit(form, &tile, at, in_sheet, LANES);
                        at += inner.step;
                        in_sheet += inner.scratch_step;
                    }
                    if (tile.last_lanes < LANES)
                        visit(form, &tile, at, in_sheet, tile.last_lanes);
                }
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

INLINE void run_stage(Stage stage, const Lrn *lrn, Tile *tile) {
    tile->summands = sum_outer_axes(lrn, tile, stage == JOIN_GRADIENT ? LRN_TERMS : LRN_SQUARES);
    if (lrn->beta != 0.75f && stage != JOIN_GRADIENT)
        visit_all((Form){stage, 0, false}, lrn, tile);
    else if (tile->last_axis.reach == 1)
        visit_all((Form){stage, 1, true}, lrn, tile);
    else if (tile->last_axis.reach == 2)
        visit_all((Form){stage, 2, true}, lrn, tile);
    else
        visit_all((Form){stage, 0, true}, lrn, tile);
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

    visit_all((Form){.stage = SQUARE}, lrn, &tile);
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
