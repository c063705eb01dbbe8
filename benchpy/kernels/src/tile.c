#include "tile.h"

const int vector_lanes = LANES, tile_rows = TILE_ROWS, tile_vectors = TILE_VECTORS;

/* The compile-time shape of one instance. */
typedef struct {
    int rows, vectors;
    bool columnwise, looks_ahead;
} Form;

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

/* Only the last vector of a row can be partial. */
INLINE Vec load_column(Form form, const float *row, int v, int last_lanes) {
    return v == form.vectors - 1 ? load_some(row + v * LANES, last_lanes) : load(row + v * LANES);
}

INLINE void add_products(Form form, Sums sums, const float *const *a, int64_t at, const float *b,
                         int last_lanes) {
    Vec columns[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < form.vectors; v++)
        columns[v] = load(b + v * LANES);
    UNROLLED
    for (int r = 0; r < form.rows; r++) {
        UNROLLED
        for (int v = 0; v < form.vectors; v++) {
            Vec factor =
                form.columnwise ? load_column(form, a[r] + at, v, last_lanes) : splat(a[r][at]);
            sums[r][v] += factor * columns[v];
        }
    }
}

INLINE void write_sums(Form form, Sums sums, const Tile *tile, int64_t shift, int last_lanes) {
    bool accumulates = tile->accumulates;
    UNROLLED
    for (int r = 0; r < form.rows; r++) {
        float *c = tile->c[r] + shift;
        UNROLLED
        for (int v = 0; v < form.vectors; v++) {
            Vec sum = accumulates ? sums[r][v] + load_column(form, c, v, last_lanes) : sums[r][v];
            if (v == form.vectors - 1)
                store_some(c + v * LANES, sum, last_lanes);
            else
                store(c + v * LANES, sum);
        }
    }
}

INLINE void multiply(Form form, const Tile *tile, const Panel *panel) {
    int last_lanes = panel->columns - (form.vectors - 1) * LANES;
    Sums sums;
    UNROLLED
    for (int v = 0; v < form.vectors; v++) {
        Vec start = panel->bias ? load_column(form, panel->bias, v, last_lanes) : splat(0);
        UNROLLED
        for (int r = 0; r < form.rows; r++)
            sums[r][v] = start;
    }
    const float *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < form.rows; r++) {
        a[r] = tile->a[r];
        prefetch_run(tile->c[r], panel->c_shift, form.vectors * LANES);
    }

    const Loop *loops = tile->loops, inner = loops[3];
    const float *first_b = panel->b;
    int64_t ahead = panel->ahead, ahead_step = panel->ahead_step;
    for (int64_t i = 0; i < loops[0].count; i++) {
        for (int64_t j = 0; j < loops[1].count; j++) {
            int64_t a_start = panel->a_shift + i * loops[0].in_step + j * loops[1].in_step;
            int64_t b_start = i * loops[0].out_step + j * loops[1].out_step;
            for (int64_t k = loops[2].count; k > 0; k--) {
                int64_t at = a_start;
                const float *b = panel->b + b_start;
                int64_t left = inner.count;
                do {
                    add_products(form, sums, a, at, b, last_lanes);
                    UNROLLED
                    for (int line = 0; line < LARGEST_AHEAD_STEP; line += CACHE_LINE_FLOATS)
                        if (form.looks_ahead)
                            prefetch_far(first_b, ahead + line);
                    ahead += ahead_step;
                    at += inner.in_step;
                    b += inner.out_step;
                } while (--left);
                a_start += loops[2].in_step;
                b_start += loops[2].out_step;
            }
        }
    }
    write_sums(form, sums, tile, panel->c_shift, last_lanes);
}

/* Each instance is a function of its own, which gives the register allocator an easy job. */
typedef void Instance(const Tile *tile, const Panel *panel);

#define DEFINE(rows, vectors)                                                                      \
    static void shared_##rows##x##vectors(const Tile *tile, const Panel *panel) {                  \
        multiply((Form){rows, vectors, false, false}, tile, panel);                                \
    }                                                                                              \
    static void columnwise_##rows##x##vectors(const Tile *tile, const Panel *panel) {              \
        multiply((Form){rows, vectors, true, false}, tile, panel);                                 \
    }                                                                                              \
    static void ahead_##rows##x##vectors(const Tile *tile, const Panel *panel) {                   \
        multiply((Form){rows, vectors, false, true}, tile, panel);                                 \
    }
#define LIST(rows, vectors)                                                                        \
    [vectors - 1][rows - 1] = {shared_##rows##x##vectors, columnwise_##rows##x##vectors,           \
                               ahead_##rows##x##vectors},

#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define EACH_FORM(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_FORM(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_FORM(DEFINE)
static Instance *const instances[TILE_VECTORS][TILE_ROWS][3] = {EACH_FORM(LIST)};

void multiply_tile(const Tile *tile, const Panel *panel) {
    int kind = tile->columnwise ? 1 : panel->ahead_step ? 2 : 0;
    instances[(panel->columns - 1) / LANES][tile->rows - 1][kind](tile, panel);
}
