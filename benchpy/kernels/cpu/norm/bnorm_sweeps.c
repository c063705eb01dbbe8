/* The vector loops of batch normalization; `Bnorm` describes the layout.
 *
 * The data is processed in strips of STRIP columns, so that a strip's table entries and sums stay
 * in registers. After a few rows, the f32 sums are added to sums in double precision. */
#include "bnorm_sweeps.h"

#include "common/tensors.h"

#define VECTORS (REGISTERS / 8)
#define STRIP (VECTORS * LANES)

/* Part of a strip: `columns` columns of `rows` rows. The rows are few, so that their sums are
 * precise in f32. */
typedef struct {
    int64_t start, column, rows;
    int columns;
    int64_t next, next_step; /* what the first row prefetches, and how that moves with each */
} Patch;

/* The compile-time parameters of one instance. With ANY_TYPE, `relu` is not a constant. */
typedef struct {
    Sweep sweep;
    bool relu;
} Variant;

/* Calls a function with the Variant and the types that `bnorm` and `sweep` need, as constants. */
#define FOR_ITS_VARIANT(function, ...)                                                             \
    do {                                                                                           \
        bool relu = bnorm.relu && sweep != SUM_DEVIATIONS;                                         \
        fix_types(type, &bnorm.src, &bnorm.diff_dst, &bnorm.out);                                  \
        fix_types(type, &bnorm.src, &bnorm.src_add, &bnorm.diff_src_add);                          \
        if (type == ANY_TYPE)                                                                      \
            function((Variant){sweep, relu}, __VA_ARGS__);                                         \
        else if (relu)                                                                             \
            function((Variant){sweep, true}, __VA_ARGS__);                                         \
        else                                                                                       \
            function((Variant){sweep, false}, __VA_ARGS__);                                        \
    } while (0)

/* The table entries and the sums of one vector of columns. They stay in registers. */
typedef struct {
    Vec table[BNORM_TABLES], first_sum, second_sum;
} Column;

INLINE bool is_summing(Sweep sweep) { return sweep == SUM_DEVIATIONS || sweep == SUM_GRADIENTS; }

/* Visits `vectors` adjacent vectors, which belong to the columns `column_step` apart. */
INLINE void visit(Variant variant, const Bnorm *bnorm, Column *columns, int column_step, int64_t at,
                  int64_t next, int vectors, int lanes) {
    bool is_backward = variant.sweep == SUM_GRADIENTS || variant.sweep == BACKPROPAGATE;
    Vec d[VECTORS], g[VECTORS], results[VECTORS];
    prefetch_source(bnorm->src, next, vectors);
    read_vectors(bnorm->src, at, vectors, lanes, d);
    /* The backward pass repeats the forward arithmetic, to find where the relu clipped. */
    EACH_VECTOR_OF_STEP {
        const Vec *table = columns[v * column_step].table;
        d[v] = first_lanes(d[v] - table[BNORM_MEAN], is_summing(variant.sweep) ? lanes : LANES, 0);
        results[v] = fmadd(d[v], table[BNORM_SCALE], table[BNORM_SHIFT]);
    }
    if (variant.relu && bnorm->src_add.data) {
        read_vectors(bnorm->src_add, at, vectors, lanes, g);
        EACH_VECTOR_OF_STEP
            results[v] += g[v];
    }
    if (is_backward) {
        prefetch_source(bnorm->diff_dst, next, vectors);
        read_vectors(bnorm->diff_dst, at, vectors, lanes, g);
    }
    if (variant.relu) {
        EACH_VECTOR_OF_STEP {
            if (is_backward)
                g[v] = if_greater(results[v], splat(0), g[v], splat(0));
            else
                results[v] = at_least(results[v], 0);
        }
    }
    EACH_VECTOR_OF_STEP {
        Column *column = &columns[v * column_step];
        const Vec *table = column->table;
        if (is_summing(variant.sweep)) {
            column->first_sum += is_backward ? g[v] : d[v];
            column->second_sum += (is_backward ? g[v] : d[v]) * d[v];
        } else if (is_backward) {
            results[v] =
                g[v] * table[BNORM_SCALE] - (d[v] * table[BNORM_SLOPE] + table[BNORM_INTERCEPT]);
        }
    }
    if (!is_summing(variant.sweep))
        write_vectors(bnorm->out, at, vectors, lanes, results);
    if (variant.sweep == BACKPROPAGATE && variant.relu && bnorm->diff_src_add.data)
        write_vectors(bnorm->diff_src_add, at, vectors, lanes, g);
}

INLINE void add_sums(double *sums, int64_t table_size, const Column *column) {
    add_to_doubles(sums, column->first_sum);
    add_to_doubles(sums + table_size, column->second_sum);
}

INLINE void sweep_patch(Variant variant, const Bnorm *bnorm, Patch patch, bool is_whole,
                        const float *tables, double *sums) {
    Column columns[VECTORS] = {0};
    int lanes[VECTORS];
    int64_t table_offsets[VECTORS];
    /* A period that is shorter than the width is a power of two. */
    int64_t mask = bnorm->period < bnorm->width ? bnorm->period - 1 : -1;
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        lanes[v] = is_whole ? LANES : (int)max(0, min(LANES, patch.columns - v * LANES));
        table_offsets[v] = lanes[v] ? (patch.column + v * LANES) & mask : 0;
        UNROLLED
        for (int t = 0; t < BNORM_TABLES; t++)
            columns[v].table[t] = load(tables + t * bnorm->table_size + table_offsets[v]);
    }
    int64_t at = patch.start, next = patch.next;
    for (int64_t row = 0; row < patch.rows; row++, at += bnorm->row_step, next += patch.next_step) {
        if (is_whole)
            visit(variant, bnorm, columns, 1, at, next, VECTORS, LANES);
        UNROLLED
        for (int v = 0; v < VECTORS; v++)
            if (!is_whole && lanes[v])
                visit(variant, bnorm, &columns[v], 0, at + v * LANES, next + v * LANES, 1,
                      lanes[v]);
    }
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        if (is_summing(variant.sweep) && lanes[v])
            add_sums(sums + table_offsets[v], bnorm->table_size, &columns[v]);
    }
}

/* Where rows are adjacent, a chunk prefetches the next one in memory order. Strip by strip, it
 * would come more slowly. */
INLINE Patch patch_at(const Bnorm *bnorm, int64_t start, int64_t rows, int64_t column,
                      int columns) {
    int64_t next = start + bnorm->ahead + (has_slices(bnorm) ? column : column * rows);
    return (Patch){start + column, column, rows,
                   columns,        next,   has_slices(bnorm) ? bnorm->row_step : columns};
}

/* Sweeps rows of any width in chunks of a few, one strip of columns at a time. */
INLINE void sweep_chunks(Variant variant, const Bnorm *bnorm, int64_t start, int64_t rows,
                         int64_t columns, const float *tables, double *sums) {
    int64_t chunk = bnorm->chunk_rows;
    for (int64_t row = 0; row < rows; row += chunk, start += chunk * bnorm->row_step) {
        int64_t count = min(chunk, rows - row), column = 0;
        for (; column + STRIP <= columns; column += STRIP)
            sweep_patch(variant, bnorm, patch_at(bnorm, start, count, column, STRIP), true, tables,
                        sums);
        if (column < columns)
            sweep_patch(variant, bnorm,
                        patch_at(bnorm, start, count, column, (int)(columns - column)), false,
                        tables, sums);
    }
}

INLINE void sweep_any(Type type, Sweep sweep, const Bnorm *in_memory, int64_t start, int64_t rows,
                      int64_t columns, const float *tables, double *sums) {
    Bnorm bnorm = *in_memory; /* No store can alias this copy. */
    FOR_ITS_VARIANT(sweep_chunks, &bnorm, start, rows, columns, tables, sums);
}

typedef struct {
    const Bnorm *bnorm;
    Sweep sweep;
    const float *tables;
    double *sums;
} SweepArgs;

#define EACH_SWEEP(X)                                                                              \
    EACH_INSTANCE_TYPE(X, SUM_DEVIATIONS)                                                          \
    EACH_INSTANCE_TYPE(X, NORMALIZE)                                                               \
    EACH_INSTANCE_TYPE(X, SUM_GRADIENTS) EACH_INSTANCE_TYPE(X, BACKPROPAGATE)
#define DEFINE_ROWS(type, sweep)                                                                   \
    static void rows_##sweep##_##type(const SweepArgs *args, int64_t start, int64_t rows,          \
                                      int64_t columns) {                                           \
        sweep_any(type, sweep, args->bnorm, start, rows, columns, args->tables, args->sums);       \
    }
#define LIST_ROWS(type, sweep) [sweep][type] = rows_##sweep##_##type,
EACH_SWEEP(DEFINE_ROWS)

INLINE Type type_of(const Bnorm *bnorm) {
    return instance_type(bnorm->src, bnorm->diff_dst, bnorm->out);
}

static void sweep_rows(const SweepArgs *args, int64_t start, int64_t rows, int64_t columns) {
    static void (*const instances[][INSTANCE_TYPES])(const SweepArgs *, int64_t, int64_t,
                                                     int64_t) = {EACH_SWEEP(LIST_ROWS)};
    if (rows && columns)
        instances[args->sweep][type_of(args->bnorm)](args, start, rows, columns);
}

void sweep_part(const Bnorm *bnorm, Sweep sweep, int64_t group, int64_t part, const float *tables,
                double *sums) {
    SweepArgs args = {bnorm, sweep, tables, sums};
    int64_t width = bnorm->width, rows = bnorm->run_length / width;
    int64_t columns =
        has_slices(bnorm) ? min(width, bnorm->channels - first_channel(bnorm, group)) : width;
    if (is_summing(sweep))
        memset(sums, 0, 2 * (size_t)bnorm->table_size * sizeof(double));
    /* The parts split the runs, or the rows of each run if there are more rows than runs. */
    bool splits_runs = bnorm->runs >= rows;
    int64_t count = splits_runs ? bnorm->runs : rows;
    int64_t first = part_start(count, bnorm->parts, part),
            stop = part_start(count, bnorm->parts, part + 1);
    for (int64_t run = splits_runs ? first : 0; run < (splits_runs ? stop : bnorm->runs); run++) {
        int64_t start = group_start(bnorm, group) + run * bnorm->run_step;
        sweep_rows(&args, start + (splits_runs ? 0 : first * bnorm->row_step),
                   splits_runs ? rows : stop - first, columns);
        if (splits_runs || part == bnorm->parts - 1)
            sweep_rows(&args, start + rows * width, 1, bnorm->run_length % width);
    }
    if (bnorm->out.streams && !is_summing(sweep))
        end_streaming();
}

INLINE void sweep_short_runs(Variant variant, const Bnorm *bnorm, int64_t first, int64_t count,
                             const float *tables, double *sums) {
    for (int64_t run = 0; run < bnorm->runs; run++) {
        for (int64_t group = 0; group < count; group++) {
            int64_t start = (first + group) * bnorm->group_step + run * bnorm->run_step;
            const float *group_tables = tables + group * BNORM_TABLES * LANES;
            Column column = {0};
            UNROLLED
            for (int t = 0; t < BNORM_TABLES; t++)
                column.table[t] = load(group_tables + t * LANES);
            FOR_EACH_STEP(bnorm->run_length, 2,
                          visit(variant, bnorm, &column, 0, start + i, start + i + bnorm->ahead,
                                vectors, lanes));
            if (is_summing(variant.sweep))
                add_sums(sums + 2 * group * LANES, LANES, &column);
        }
    }
}

INLINE void sweep_short_runs_any(Type type, Sweep sweep, const Bnorm *in_memory, int64_t first,
                                 int64_t count, const float *tables, double *sums) {
    Bnorm bnorm = *in_memory;
    FOR_ITS_VARIANT(sweep_short_runs, &bnorm, first, count, tables, sums);
}

#define DEFINE_SHORT(type, sweep)                                                                  \
    static void short_##sweep##_##type(const SweepArgs *args, int64_t first, int64_t count) {      \
        sweep_short_runs_any(type, sweep, args->bnorm, first, count, args->tables, args->sums);    \
    }
#define LIST_SHORT(type, sweep) [sweep][type] = short_##sweep##_##type,
EACH_SWEEP(DEFINE_SHORT)

void sweep_adjacent_groups(const Bnorm *bnorm, Sweep sweep, int64_t first, int64_t count,
                           const float *tables, double *sums) {
    if (is_summing(sweep))
        memset(sums, 0, (size_t)count * 2 * LANES * sizeof(double));
    static void (*const instances[][INSTANCE_TYPES])(const SweepArgs *, int64_t,
                                                     int64_t) = {EACH_SWEEP(LIST_SHORT)};
    instances[sweep][type_of(bnorm)](&(SweepArgs){bnorm, sweep, tables, sums}, first, count);
    if (bnorm->out.streams && !is_summing(sweep))
        end_streaming();
}
