/* The vector loops of batch normalization; `Bnorm` describes the layout.
 *
 * The data is processed in strips of STRIP columns, so that a strip's table entries and sums stay
 * in registers. After a few rows, the f32 sums are added to sums in double precision. */
#include "bnorm_sweeps.h"

#include "common/convert.h"

#define VECTORS (REGISTERS / 8)
#define STRIP (VECTORS * LANES)

/* A patch is `runs` runs. Each has `rows` rows of STRIP columns, and then a row of `last_columns`.
 * The rows are few, so that their sums are precise in f32. */
typedef struct {
    int64_t start, column;
    int64_t runs, run_step, rows, row_step;
    int last_columns;
} Patch;

/* The compile-time parameters of one instance. For 16-bit data, `relu` is not a constant. */
typedef struct {
    Sweep sweep;
    bool relu, is_narrow;
} Variant;

/* Calls a function with the Variant that `bnorm` and `sweep` need, as a constant. */
#define FOR_ITS_VARIANT(function, ...)                                                             \
    do {                                                                                           \
        bool relu = bnorm.relu && sweep != SUM_DEVIATIONS;                                         \
        if (bnorm.type != TYPE_F32)                                                                \
            function((Variant){sweep, relu, true}, __VA_ARGS__);                                   \
        else if (relu)                                                                             \
            function((Variant){sweep, true, false}, __VA_ARGS__);                                  \
        else                                                                                       \
            function((Variant){sweep, false, false}, __VA_ARGS__);                                 \
    } while (0)

/* The table entries and the sums of one vector of columns. They stay in registers. */
typedef struct {
    Vec table[BNORM_TABLES], first_sum, second_sum;
} Column;

INLINE bool is_summing(Sweep sweep) { return sweep == SUM_DEVIATIONS || sweep == SUM_GRADIENTS; }

INLINE Vec get(const float *from, int lanes) {
    return lanes == LANES ? load(from) : load_partial(from, lanes);
}

INLINE Vec get_data(Variant variant, const Bnorm *bnorm, const void *data, int64_t at, int lanes) {
    int size = variant.is_narrow ? 2 : 4;
    const char *from = (const char *)data + at * size;
    prefetch_bytes(from, bnorm->ahead * size);
    if (!variant.is_narrow)
        return get((const float *)from, lanes);
    return bnorm->type == TYPE_BF16 ? load_as(TYPE_BF16, from, lanes)
                                    : load_as(TYPE_F16, from, lanes);
}

INLINE void put_data(Variant variant, const Bnorm *bnorm, int64_t at, Vec value, int lanes) {
    float *to = (float *)((char *)bnorm->out + at * (variant.is_narrow ? 2 : 4));
    if (variant.is_narrow && bnorm->type == TYPE_BF16)
        store_as(TYPE_BF16, to, value, lanes);
    else if (variant.is_narrow)
        store_as(TYPE_F16, to, value, lanes);
    else if (bnorm->streams && lanes == LANES && is_aligned(to))
        stream(to, value);
    else
        store_partial(to, value, lanes);
}

INLINE void visit(Variant variant, const Bnorm *bnorm, Column *column, int64_t at, int lanes,
                  Vec mean) {
    const Vec *table = column->table;
    Vec d = get_data(variant, bnorm, bnorm->src, at, lanes) - mean, g = d;
    /* The backward pass repeats the forward arithmetic, to find where the relu clipped. */
    Vec result = fmadd(d, table[BNORM_SCALE], table[BNORM_SHIFT]);
    if (variant.relu && !variant.is_narrow && bnorm->src_add)
        result += get(bnorm->src_add + at, lanes);
    if (variant.sweep == SUM_GRADIENTS || variant.sweep == BACKPROPAGATE) {
        g = get_data(variant, bnorm, bnorm->diff_dst, at, lanes);
        g = variant.relu ? if_greater(result, splat(0), g, splat(0)) : g;
        result = g * table[BNORM_SCALE] - (d * table[BNORM_SLOPE] + table[BNORM_INTERCEPT]);
    } else if (variant.relu) {
        result = at_least(result, 0);
    }
    if (is_summing(variant.sweep)) {
        column->first_sum += g;
        column->second_sum += g * d;
    } else {
        put_data(variant, bnorm, at, result, lanes);
    }
    if (variant.sweep == BACKPROPAGATE && variant.relu && !variant.is_narrow && bnorm->diff_src_add)
        store_partial(bnorm->diff_src_add + at, g, lanes);
}

INLINE void add_sums(double *sums, int64_t table_size, const Column *column) {
    add_to_doubles(sums, column->first_sum);
    add_to_doubles(sums + table_size, column->second_sum);
}

INLINE void sweep_patch(Variant variant, const Bnorm *bnorm, Patch patch, const float *tables,
                        double *sums) {
    Column columns[VECTORS] = {0};
    Vec last_means[VECTORS];
    int last_lanes[VECTORS];
    int64_t table_offsets[VECTORS];
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        last_lanes[v] = (int)max(0, min(LANES, patch.last_columns - v * LANES));
        table_offsets[v] = patch.rows || last_lanes[v] ? patch.column + v * LANES : 0;
        while (table_offsets[v] >= bnorm->period)
            table_offsets[v] -= bnorm->period;
        UNROLLED
        for (int t = 0; t < BNORM_TABLES; t++)
            columns[v].table[t] = load(tables + t * bnorm->table_size + table_offsets[v]);
        /* Lanes past the end load as zero. Their mean must be zero too, so they add nothing. */
        last_means[v] =
            load_partial(tables + BNORM_MEAN * bnorm->table_size + table_offsets[v], last_lanes[v]);
    }
    for (int64_t run = 0; run < patch.runs; run++) {
        int64_t at = patch.start + run * patch.run_step;
        for (int64_t row = 0; row < patch.rows; row++, at += patch.row_step) {
            UNROLLED
            for (int v = 0; v < VECTORS; v++)
                visit(variant, bnorm, &columns[v], at + v * LANES, LANES,
                      columns[v].table[BNORM_MEAN]);
        }
        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            if (last_lanes[v])
                visit(variant, bnorm, &columns[v], at + v * LANES, last_lanes[v], last_means[v]);
    }
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        if (is_summing(variant.sweep) && (patch.rows || last_lanes[v]))
            add_sums(sums + table_offsets[v], bnorm->table_size, &columns[v]);
    }
}

INLINE void sweep_any(Sweep sweep, const Bnorm *in_memory, const Patch *patch, const float *tables,
                      double *sums) {
    const Bnorm bnorm = *in_memory; /* No store can alias this copy. */
    FOR_ITS_VARIANT(sweep_patch, &bnorm, *patch, tables, sums);
}

typedef struct {
    const Bnorm *bnorm;
    Sweep sweep;
    const float *tables;
    double *sums;
} SweepArgs;

static void run_patch(const SweepArgs *args, Patch patch) {
    if (args->sweep == SUM_DEVIATIONS)
        sweep_any(SUM_DEVIATIONS, args->bnorm, &patch, args->tables, args->sums);
    else if (args->sweep == NORMALIZE)
        sweep_any(NORMALIZE, args->bnorm, &patch, args->tables, args->sums);
    else if (args->sweep == SUM_GRADIENTS)
        sweep_any(SUM_GRADIENTS, args->bnorm, &patch, args->tables, args->sums);
    else
        sweep_any(BACKPROPAGATE, args->bnorm, &patch, args->tables, args->sums);
}

/* Sweeps rows of any width, one strip of columns at a time. */
static void sweep_rows(const SweepArgs *args, int64_t start, int64_t rows, int64_t columns) {
    int64_t width = args->bnorm->width, chunk = args->bnorm->chunk_rows[is_summing(args->sweep)];
    for (int64_t row = 0; row < rows; row += chunk) {
        for (int64_t column = 0; column < columns; column += STRIP) {
            Patch patch = {start + row * width + column, column, 1, 0,
                           min(chunk, rows - row),       width,  0};
            if (column + STRIP > columns)
                patch =
                    (Patch){patch.start, column, patch.rows, width, 0, 0, (int)(columns - column)};
            run_patch(args, patch);
        }
    }
}

void sweep_part(const Bnorm *bnorm, Sweep sweep, int64_t group, int64_t part, const float *tables,
                double *sums) {
    SweepArgs args = {bnorm, sweep, tables, sums};
    int64_t width = bnorm->width, rows = bnorm->run_length / width;
    if (is_summing(sweep))
        memset(sums, 0, 2 * (size_t)bnorm->table_size * sizeof(double));
    /* The parts split the runs, or the rows of each run if there are more rows than runs. */
    bool splits_runs = bnorm->runs >= rows;
    int64_t count = splits_runs ? bnorm->runs : rows;
    int64_t first = part_start(count, bnorm->parts, part),
            stop = part_start(count, bnorm->parts, part + 1);
    for (int64_t run = splits_runs ? first : 0; run < (splits_runs ? stop : bnorm->runs); run++) {
        int64_t start = group * bnorm->group_step + run * bnorm->run_step;
        sweep_rows(&args, start + (splits_runs ? 0 : first * width),
                   splits_runs ? rows : stop - first, width);
        if (splits_runs || part == bnorm->parts - 1)
            sweep_rows(&args, start + rows * width, 1, bnorm->run_length % width);
    }
    if (bnorm->streams && !is_summing(sweep))
        end_streaming();
}

INLINE void sweep_short_runs(Variant variant, const Bnorm *bnorm, int64_t first, int64_t count,
                             const float *tables, double *sums) {
    int last_lanes = (int)(bnorm->run_length % LANES);
    int64_t whole = bnorm->run_length - last_lanes;
    for (int64_t run = 0; run < bnorm->runs; run++) {
        for (int64_t i = 0; i < count; i++) {
            int64_t start = (first + i) * bnorm->group_step + run * bnorm->run_step;
            const float *group_tables = tables + i * BNORM_TABLES * LANES;
            Column column = {0};
            UNROLLED
            for (int t = 0; t < BNORM_TABLES; t++)
                column.table[t] = load(group_tables + t * LANES);
            for (int64_t at = start; at < start + whole; at += LANES)
                visit(variant, bnorm, &column, at, LANES, column.table[BNORM_MEAN]);
            if (last_lanes)
                visit(variant, bnorm, &column, start + whole, last_lanes,
                      load_partial(group_tables + BNORM_MEAN * LANES, last_lanes));
            if (is_summing(variant.sweep))
                add_sums(sums + 2 * i * LANES, LANES, &column);
        }
    }
}

INLINE void sweep_short_runs_any(Sweep sweep, const Bnorm *in_memory, int64_t first, int64_t count,
                                 const float *tables, double *sums) {
    const Bnorm bnorm = *in_memory;
    FOR_ITS_VARIANT(sweep_short_runs, &bnorm, first, count, tables, sums);
}

void sweep_adjacent_groups(const Bnorm *bnorm, Sweep sweep, int64_t first, int64_t count,
                           const float *tables, double *sums) {
    if (is_summing(sweep))
        memset(sums, 0, (size_t)count * 2 * LANES * sizeof(double));
    if (sweep == SUM_DEVIATIONS)
        sweep_short_runs_any(SUM_DEVIATIONS, bnorm, first, count, tables, sums);
    else if (sweep == NORMALIZE)
        sweep_short_runs_any(NORMALIZE, bnorm, first, count, tables, sums);
    else if (sweep == SUM_GRADIENTS)
        sweep_short_runs_any(SUM_GRADIENTS, bnorm, first, count, tables, sums);
    else
        sweep_short_runs_any(BACKPROPAGATE, bnorm, first, count, tables, sums);
    if (bnorm->streams && !is_summing(sweep))
        end_streaming();
}
