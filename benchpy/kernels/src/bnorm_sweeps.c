#include "bnorm_sweeps.h"

#include "simd.h"

#define VECTORS (REGISTERS / 8)
#define STRIP (VECTORS * LANES)

typedef double Doubles __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

/* Some rows of at most STRIP columns. They are few, so that sums over them are precise in f32. */
typedef struct {
    int64_t start, rows, row_step, column, ahead;
    int columns;
} Patch;

/* The compile-time shape of one instance. */
typedef struct {
    Sweep sweep;
    bool relu, whole;
} Form;

INLINE Vec get(Form form, const float *from, int lanes) {
    return form.whole ? load(from) : load_some(from, lanes);
}

INLINE void sweep_patch(Form form, const Bnorm *bnorm, Patch patch, const float *tables,
                        double *sums) {
    const float *src = bnorm->src, *src_add = bnorm->src_add, *diff_dst = bnorm->diff_dst;
    float *out = bnorm->out, *diff_src_add = bnorm->diff_src_add;
    bool is_summing = form.sweep == SUM_DEVIATIONS || form.sweep == SUM_GRADIENTS;
    bool streams = bnorm->streams && form.whole && is_aligned(out + patch.start) &&
                   patch.row_step % LANES == 0;
    int lanes[VECTORS];
    int64_t places[VECTORS];
    Vec table[BNORM_TABLES][VECTORS], first[VECTORS], second[VECTORS];
    UNROLLED
    for (int v = 0; v < VECTORS; v++) {
        lanes[v] = form.whole ? LANES : (int)max(0, min(LANES, patch.columns - v * LANES));
        places[v] =
            !lanes[v] || bnorm->period == LANES ? 0 : (patch.column + v * LANES) % bnorm->period;
        first[v] = second[v] = splat(0);
        UNROLLED
        for (int t = 0; t < BNORM_TABLES; t++)
            table[t][v] = get(form, tables + t * bnorm->table_size + places[v], lanes[v]);
    }
    for (int64_t row = 0; row < patch.rows; row++) {
        UNROLLED
        for (int v = 0; v < VECTORS; v++) {
            if (!lanes[v])
                continue;
            int64_t at = patch.start + row * patch.row_step + v * LANES;
            prefetch(src, at + patch.ahead);
            Vec d = get(form, src + at, lanes[v]) - table[BNORM_MEAN][v], g = d;
            /* Backward, the same arithmetic finds again where the relu clipped. */
            Vec result = fused(d, table[BNORM_GAIN][v], table[BNORM_SHIFT][v]);
            if (form.relu && src_add)
                result += get(form, src_add + at, lanes[v]);
            if (form.sweep == SUM_GRADIENTS || form.sweep == BACKPROPAGATE) {
                prefetch(diff_dst, at + patch.ahead);
                g = get(form, diff_dst + at, lanes[v]);
                g = form.relu ? if_greater(result, splat(0), g, splat(0)) : g;
                result =
                    g * table[BNORM_GAIN][v] - (d * table[BNORM_SLOPE][v] + table[BNORM_LEVEL][v]);
            } else if (form.relu) {
                result = at_least(result, 0);
            }
            if (is_summing) {
                first[v] += g;
                second[v] += g * d;
            } else if (streams) {
                stream(out + at, result);
            } else {
                prefetch(out, at + patch.ahead);
                store_some(out + at, result, lanes[v]);
            }
            if (form.sweep == BACKPROPAGATE && form.relu && diff_src_add)
                store_some(diff_src_add + at, g, lanes[v]);
        }
    }
    UNROLLED
    for (int v = 0; v < VECTORS && is_summing; v++) {
        *(Doubles *)(sums + places[v]) += __builtin_convertvector(first[v], Doubles);
        *(Doubles *)(sums + bnorm->table_size + places[v]) +=
            __builtin_convertvector(second[v], Doubles);
    }
}

INLINE void sweep_rows(Form form, const Bnorm *bnorm, Patch rows, int64_t columns,
                       const float *tables, double *sums) {
    for (int64_t row = 0; row < rows.rows; row += bnorm->chunk_rows) {
        for (int64_t column = 0; column < columns; column += STRIP) {
            Patch patch = rows;
            patch.start += row * rows.row_step + column;
            patch.rows = min(bnorm->chunk_rows, rows.rows - row);
            patch.column = column;
            patch.columns = (int)min(STRIP, columns - column);
            if (patch.columns == STRIP)
                sweep_patch((Form){form.sweep, form.relu, true}, bnorm, patch, tables, sums);
            else
                sweep_patch(form, bnorm, patch, tables, sums);
        }
    }
}

/* A part has its share of each run's whole rows, and the ragged ends of its share of the runs. */
INLINE void sweep_runs(Form form, const Bnorm *bnorm, int64_t group, int64_t part,
                       const float *tables, double *sums) {
    int64_t width = bnorm->width, rows = bnorm->run_length / width;
    int64_t first = part_start(rows, bnorm->parts, part);
    Patch patch = {.start = group * bnorm->group_step + first * width,
                   .rows = part_start(rows, bnorm->parts, part + 1) - first,
                   .row_step = width,
                   .ahead = bnorm->ahead};
    for (int64_t run = 0; run <= bnorm->runs; run++, patch.start += bnorm->run_step) {
        if (run == bnorm->runs || !rows) {
            run = bnorm->runs;
            first = part_start(bnorm->runs, bnorm->parts, part);
            patch.start = group * bnorm->group_step + first * bnorm->run_step + rows * width;
            patch.rows = part_start(bnorm->runs, bnorm->parts, part + 1) - first;
            patch.row_step = bnorm->run_step;
            width = bnorm->run_length % width;
        }
        sweep_rows(form, bnorm, patch, width, tables, sums);
    }
}

INLINE void sweep_with_or_without_relu(Sweep sweep, const Bnorm *bnorm, int64_t group, int64_t part,
                                       const float *tables, double *sums) {
    if (bnorm->relu && sweep != SUM_DEVIATIONS)
        sweep_runs((Form){sweep, true, false}, bnorm, group, part, tables, sums);
    else
        sweep_runs((Form){sweep, false, false}, bnorm, group, part, tables, sums);
}

void sweep_part(const Bnorm *bnorm, Sweep sweep, int64_t group, int64_t part, const float *tables,
                double *sums) {
    if (sweep == SUM_DEVIATIONS || sweep == SUM_GRADIENTS)
        memset(sums, 0, 2 * (size_t)bnorm->table_size * sizeof(double));
    if (sweep == SUM_DEVIATIONS)
        sweep_with_or_without_relu(SUM_DEVIATIONS, bnorm, group, part, tables, sums);
    else if (sweep == NORMALIZE)
        sweep_with_or_without_relu(NORMALIZE, bnorm, group, part, tables, sums);
    else if (sweep == SUM_GRADIENTS)
        sweep_with_or_without_relu(SUM_GRADIENTS, bnorm, group, part, tables, sums);
    else
        sweep_with_or_without_relu(BACKPROPAGATE, bnorm, group, part, tables, sums);
    if (bnorm->streams && (sweep == NORMALIZE || sweep == BACKPROPAGATE))
        end_streaming();
}
