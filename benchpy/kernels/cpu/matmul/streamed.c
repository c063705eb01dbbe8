/* Multiplies floats by weights of 8 bits or fewer, each of which is widened in a register. A
 * group's scale and zero point apply to its sums: sum(a * (b - z) * s) = (sum(a * b) - z * sum(a))
 * * s. */
#include "micro_kernels.h"

/* Adds the products with the terms at one position of b's dwords. A single row of a takes turns
 * between several sets of sums, so that enough multiply-adds are independent. */
INLINE void add_position(Type type, int rows, Sums sums, const float *a, int64_t a_pitch,
                         const Vec *dwords, int position, int turn) {
    Vec columns[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++)
        columns[v] = value_in_dword(type, (Bits)dwords[v], position);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        Vec factor = splat(a[r * a_pitch + position]), *line = sums[rows == 1 ? turn : r];
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++)
            line[v] = accumulate(line[v], factor, columns[v]);
    }
}

INLINE void load_dwords(const float *b, Vec *dwords) {
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++)
        dwords[v] = load(b + v * LANES);
}

INLINE void multiply(Type type, int rows, const Piece *piece, int64_t row, TileTotals totals) {
    const Groups groups = piece->groups;
    const int terms = 32 / type_bits(type);
    int64_t a_pitch = piece->product.a_pitch, depth = piece->product.depth;
    const float *a = piece->product.a + row * a_pitch, *b = piece->product.b;
    for (int64_t g = 0; depth > 0; g++, depth -= groups.size) {
        Sums sums;
        Vec dwords[TILE_VECTORS];
        start_sums(tile_size(max(rows, 2), TILE_VECTORS, PANEL_FLOATS), sums, NULL);
        int64_t left = min(groups.size, depth);
        for (; left >= terms; left -= terms, a += terms, b += PANEL_FLOATS) {
            prefetch_packed(b, rows);
            load_dwords(b, dwords);
            UNROLLED
            for (int position = 0; position < terms; position++)
                add_position(type, rows, sums, a, a_pitch, dwords, position, position % 2);
        }
        for (int position = 0; position < left; position++) {
            load_dwords(b, dwords);
            add_position(type, rows, sums, a, a_pitch, dwords, position, 0);
        }
        UNROLLED
        for (int r = 0; r < rows; r++) {
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++) {
                Vec sum = rows == 1 ? sums[0][v] + sums[1][v] : sums[r][v];
                int64_t at = g * groups.b_pitch + v * LANES;
                if (groups.b_zero_points)
                    sum -= groups.a_sums[(row + r) * groups.a_pitch + g] *
                           load(groups.b_zero_points + at);
                float *total = totals[r] + v * LANES;
                store(total, load(total) + sum * load(groups.b_scales + at));
            }
        }
    }
}

#define DEFINE_ONE(type, rows)                                                                     \
    static void type##_##rows(const Piece *piece, int64_t row, TileTotals totals) {                \
        multiply(type, rows, piece, row, totals);                                                  \
    }
#define LIST_ONE(type, rows) [type][rows - 1] = type##_##rows,
#define DEFINE(type) EACH_UNPACKING_HEIGHT(DEFINE_ONE, type)
#define LIST(type) EACH_UNPACKING_HEIGHT(LIST_ONE, type)
EACH_SMALL_TYPE(DEFINE)
static UnpackingTile *const instances[][UNPACKING_ROWS] = {EACH_SMALL_TYPE(LIST)};

void run_unpacking_tiles(const Piece *piece, UnpackingTile *const tiles[UNPACKING_ROWS]) {
    const Product *product = &piece->product;
    for (int64_t row = 0; row < product->rows; row += UNPACKING_ROWS) {
        _Alignas(64) TileTotals totals;
        int64_t rows = min(UNPACKING_ROWS, product->rows - row);
        for (int64_t r = 0; r < rows; r++) {
            prefetch_range(product->c, (row + r) * product->c_pitch, PANEL_FLOATS);
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++)
                store(totals[r] + v * LANES, splat(0));
        }
        tiles[rows - 1](piece, row, totals);
        for (int64_t r = 0; r < rows; r++) {
            float *c = product->c + (row + r) * product->c_pitch;
            const float *start = product->accumulates ? c : product->bias;
            FOR_EACH_VECTOR(product->columns, {
                Vec total = load(totals[r] + i);
                store_partial(c + i, start ? total + load_partial(start + i, lanes) : total, lanes);
            });
        }
    }
}

void multiply_streamed(const Piece *piece) { run_unpacking_tiles(piece, instances[piece->b_type]); }
