/* Panels of b in any type. With many rows of a, a chunk is converted to f32 once and then reused.
 * With few, each value is widened in a register, and a group's scale and zero point apply to its
 * sums: sum(a * (b - z) * s) = (sum(a * b) - z * sum(a)) * s. */
#include "panels.h"

#include "common/transpose.h"

/* A streamed tile has fewer rows than the usual one, which leaves registers for the conversion. */
#define STREAMED_ROWS 4
/* The scales and zero points of this many groups are loaded together, so their misses overlap. */
#define GROUPS 32
#define PREFETCH_BYTES 2048
#define PREFETCH_ROWS 16

#define EACH_B_TYPE(X)                                                                             \
    X(TYPE_F32)                                                                                    \
    X(TYPE_BF16)                                                                                   \
    X(TYPE_F16)                                                                                    \
    X(TYPE_S8) X(TYPE_U8) X(TYPE_F8_E5M2) X(TYPE_F8_E4M3) X(TYPE_F4_E2M1) X(TYPE_S4) X(TYPE_U4)

/* Up to GROUPS consecutive groups of a chunk. Their rows count from the chunk's first. */
typedef struct {
    int64_t first_row, stop_row, size;
    bool has_zero_points;
    _Alignas(64) float scales[GROUPS][PANEL_FLOATS];
    _Alignas(64) float zero_points[GROUPS][PANEL_FLOATS];
} Groups;

static void load_values(const GroupedValues *values, const Chunk *chunk, const Groups *groups,
                        float absent, float table[GROUPS][PANEL_FLOATS]) {
    int64_t row = chunk->first_row + groups->first_row, size = max(1, values->group_size);
    int64_t index = row / size, next = (index + 1) * size, bytes = type_bytes(values->type);
    for (; row < chunk->first_row + groups->stop_row; row += groups->size, table++) {
        if (row >= next)
            index++, next += size;
        const char *from = values->data;
        if (from)
            from +=
                bytes * (index * values->group_step + values->is_per_column * chunk->first_column);
        if (from && values->is_per_column && chunk->columns == PANEL_FLOATS) {
            for (int i = 0; i < PANEL_FLOATS * bytes; i += CACHE_LINE_BYTES) /* The next panel's. */
                prefetch_l2((const float *)from, (PANEL_FLOATS * bytes + i) / 4);
            UNROLLED
            for (int i = 0; i < PANEL_FLOATS; i += LANES)
                store(*table + i, load_whole_as(values->type, from + i * bytes));
            continue;
        }
        Vec same = splat(from ? load_as(values->type, from, 1)[0] : absent);
        for (int i = 0; i < PANEL_FLOATS; i += LANES) {
            int lanes = (int)min(LANES, chunk->columns - i);
            bool varies = from && values->is_per_column && lanes > 0;
            store(*table + i, varies ? load_as(values->type, from + i * bytes, lanes) : same);
        }
    }
}

/* Moves on to the groups after those that it holds. Returns false at the end of the chunk. */
static bool next_groups(const Matmul *matmul, const Chunk *chunk, Groups *groups) {
    groups->size = matmul->group_size ? matmul->group_size : chunk->rows;
    groups->first_row = groups->stop_row;
    groups->stop_row = min(chunk->rows, groups->first_row + GROUPS * groups->size);
    groups->has_zero_points = matmul->zero_points.data;
    load_values(&matmul->scales, chunk, groups, 1, groups->scales);
    if (groups->has_zero_points)
        load_values(&matmul->zero_points, chunk, groups, 0, groups->zero_points);
    return groups->first_row < groups->stop_row;
}

/* Vector v of a row of b. With 4 bits, `position` picks the row within the dwords. */
INLINE Vec value_at(Type type, const char *row, int v, int position) {
    const char *from = row + v * LANES * step_bytes(type);
    if (has_4_bits(type))
        return nibble_value(type, (Bits)load((const float *)from), position);
    return is_rare(type) ? rare_value(type, from) : load_whole_as(type, from);
}

/* ---- Copies ---- */

INLINE void copy_groups(Type type, const Matmul *matmul, const Chunk *chunk, const Groups *groups,
                        float *to) {
    int64_t pitch = matmul->b_row_step * step_bytes(type), width = matmul->panel_width;
    int columns = chunk->columns, readable = matmul->b_is_padded ? (int)width : columns;
    bool is_scaled = matmul->scales.data, is_shifted = groups->has_zero_points;
    for (int64_t g = 0, k = groups->first_row; k < groups->stop_row; g++) {
        for (int64_t stop = min(k + groups->size, groups->stop_row); k < stop; k++) {
            const char *row = chunk->first;
            row += (has_4_bits(type) ? k / ROWS_PER_DWORD : k) * pitch;
            for (int i = 0; i < columns; i += LANES) {
                prefetch_bytes(row, PREFETCH_ROWS * pitch + i * step_bytes(type));
                Vec value = i + LANES <= readable
                                ? value_at(type, row, i / LANES, (int)(k % ROWS_PER_DWORD))
                                : load_as(type, row + i * type_bytes(type), columns - i);
                if (is_shifted)
                    value -= load(groups->zero_points[g] + i);
                store(to + k * width + i, is_scaled ? value * load(groups->scales[g] + i) : value);
            }
        }
    }
}

void copy_chunk(const Matmul *matmul, const Chunk *chunk, float *to) {
    if (matmul->b_column_step) { /* Only plain f32 comes this way. */
        transpose((Matrix){(float *)chunk->first, matmul->b_column_step, NULL, TYPE_F32},
                  matrix_of(to, matmul->panel_width), chunk->columns, chunk->rows, false);
        return;
    }
    Groups groups;
#define COPY(type)                                                                                 \
    if (matmul->b_type == type)                                                                    \
        copy_groups(type, matmul, chunk, &groups, to);
    for (groups.stop_row = 0; next_groups(matmul, chunk, &groups);) {
        EACH_B_TYPE(COPY)
    }
}

/* ---- Streaming ---- */

/* The rows of a and of the totals that one call of a streamed tile works on. */
typedef struct {
    const float *a;
    const char *b;
    int64_t a_pitch, b_pitch, ahead; /* the last two count bytes */
    float (*totals)[PANEL_FLOATS];
} Stream;

/* Adds the products with one row of b. A single row of a takes turns between two sets of sums, so
 * that enough multiply-adds are independent. */
INLINE void add_row(Type type, int rows, Sums sums, const float *a, int64_t a_pitch, const char *b,
                    int step) {
    Vec columns[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++)
        columns[v] = value_at(type, b, v, step);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        Vec factor = splat(a[r * a_pitch + step]), *line = sums[rows == 1 ? step % 2 : r];
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++)
            line[v] = accumulate(line[v], factor, columns[v]);
    }
}

INLINE float sum_of(const float *values, int64_t count) {
    Vec sum = splat(0);
    for (int64_t i = 0; i < count; i += LANES)
        sum += load_partial(values + i, (int)min(LANES, count - i));
    return add_across(&sum, 1)[0];
}

INLINE void stream_groups(Type type, int rows, const Stream *given, const Groups *groups) {
    const Stream s = *given;
    int steps = has_4_bits(type) ? ROWS_PER_DWORD : 2, row_bytes = PANEL_FLOATS * step_bytes(type);
    int64_t row_step = has_4_bits(type) ? 0 : s.b_pitch;
    for (int64_t g = 0, k = groups->first_row; k < groups->stop_row; g++, k += groups->size) {
        int64_t count = min(groups->size, groups->stop_row - k), left = count;
        const char *b = s.b + (has_4_bits(type) ? k / ROWS_PER_DWORD : k) * s.b_pitch;
        const float *a = s.a + k;
        Sums sums;
        start_sums(tile_size(rows == 1 ? 2 : rows, TILE_VECTORS, PANEL_FLOATS), sums, NULL);
        for (; left >= steps; left -= steps, a += steps) {
            UNROLLED
            for (int step = 0; step < steps; step++) {
                UNROLLED
                for (int i = 0; i < row_bytes; i += CACHE_LINE_BYTES) {
                    if (!has_4_bits(type) || step == 0)
                        prefetch_bytes(b, s.ahead + i);
                }
                add_row(type, rows, sums, a, s.a_pitch, b, step);
                b += row_step;
            }
            b += s.b_pitch - row_step;
        }
        for (int step = 0; step < left; step++) {
            UNROLLED
            for (int r = 0; r < rows; r++) {
                UNROLLED
                for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] += a[r * s.a_pitch + step] * value_at(type, b, v, step);
            }
        }
        UNROLLED
        for (int r = 0; r < rows; r++) {
            float a_sum = groups->has_zero_points ? sum_of(s.a + r * s.a_pitch + k, count) : 0;
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++) {
                Vec sum = rows == 1 ? sums[0][v] + sums[1][v] : sums[r][v];
                if (groups->has_zero_points)
                    sum -= a_sum * load(groups->zero_points[g] + v * LANES);
                float *total = s.totals[r] + v * LANES;
                store(total, load(total) + sum * load(groups->scales[g] + v * LANES));
            }
        }
    }
}

typedef void Instance(const Stream *stream, const Groups *groups);

#define DEFINE_ONE(type, rows)                                                                     \
    static void stream_##type##_##rows(const Stream *stream, const Groups *groups) {               \
        stream_groups(type, rows, stream, groups);                                                 \
    }
#define DEFINE(type) DEFINE_ONE(type, 1) DEFINE_ONE(type, 2) DEFINE_ONE(type, 3) DEFINE_ONE(type, 4)
#define LIST(type)                                                                                 \
    [type] = {stream_##type##_1, stream_##type##_2, stream_##type##_3, stream_##type##_4},

EACH_B_TYPE(DEFINE)
static Instance *const instances[][STREAMED_ROWS] = {EACH_B_TYPE(LIST)};

void stream_chunk(const Matmul *matmul, const Chunk *chunk, const Product *product) {
    _Alignas(64) float totals[MAX_STREAMED_ROWS][PANEL_FLOATS] = {0};
    int64_t pitch = matmul->b_row_step * step_bytes(matmul->b_type);
    /* In a row-major b, the next chunk of this panel comes only after all other panels. */
    int64_t ahead = matmul->b_is_padded ? PREFETCH_BYTES
                                        : max(2 * PANEL_FLOATS * step_bytes(matmul->b_type), 256);
    Groups groups;
    for (groups.stop_row = 0; next_groups(matmul, chunk, &groups);) {
        for (int64_t r = 0; r < product->rows; r += STREAMED_ROWS) {
            Stream stream = {product->a + r * product->a_pitch,
                             chunk->first,
                             product->a_pitch,
                             pitch,
                             ahead,
                             totals + r};
            instances[matmul->b_type][min(STREAMED_ROWS, product->rows - r) - 1](&stream, &groups);
        }
    }
    for (int64_t r = 0; r < product->rows; r++) {
        float *c = product->c + r * product->c_pitch;
        const float *start = product->accumulates ? c : product->bias;
        for (int i = 0; i < chunk->columns; i += LANES) {
            int lanes = (int)min(LANES, chunk->columns - i);
            Vec total = load(totals[r] + i);
            store_partial(c + i, start ? total + load_partial(start + i, lanes) : total, lanes);
        }
    }
}
