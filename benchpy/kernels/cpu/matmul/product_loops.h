/* Multiplies one panel, a register tile at a time down the rows. Each tile sums over the whole
 * depth in registers. Prefetches are spread evenly over that loop, so they overlap the
 * arithmetic. product.c and product_narrow.c instantiate this. */
#pragma once

#include "product.h"

/* The depth loop runs in rounds of UNROLL steps. Each round prefetches B_LINES cache lines of
 * `next_b` and A_LINES of `next_a`. */
#define UNROLL 4
#define B_LINES (TILE_VECTORS * LANES / CACHE_LINE_FLOATS)
#define A_LINES (LANES == 16 ? 2 : 1)

/* A byte address and its step. It is an integer because it may run past the end of its buffer. */
typedef struct {
    uintptr_t address, step;
} Prefetcher;

typedef struct {
    const float *a, *row_bias;
    float *c;
    uint16_t *rounded;
    Prefetcher next_a, next_b;
} Progress;

INLINE Prefetcher prefetcher_for(PrefetchRange range, const float *fallback, float per_round,
                                 int lines) {
    int64_t step = min((int64_t)((float)range.count * sizeof(float) * per_round + 0.99f),
                       lines * CACHE_LINE_FLOATS * sizeof(float));
    return (Prefetcher){(uintptr_t)(range.count ? range.first : fallback), (uintptr_t)step};
}

INLINE void prefetch_next(Prefetcher *prefetcher, int lines) {
    UNROLLED
    for (int i = 0; i < lines; i++)
        prefetch_l2((const float *)prefetcher->address, i * CACHE_LINE_FLOATS);
    prefetcher->address += prefetcher->step;
}

/* Runs `steps` steps of the depth loop. The six rows of a are addressed from two pointers, three
 * rows each, so only those two have to advance. */
INLINE void multiply_steps(TileSize size, bool transposed, int steps, Sums sums, Sums odd_sums,
                           const float **halves, int64_t a_pitch, const float **b,
                           int64_t b_pitch) {
    UNROLLED
    for (int k = 0; k < steps; k++) {
        const float *a[TILE_ROWS];
        UNROLLED
        for (int r = 0; r < size.rows; r++)
            a[r] = transposed ? halves[0] + r : halves[r / 3] + r % 3 * a_pitch + k;
        add_products(size, k % 2 && takes_turns(size) ? odd_sums : sums, a, 0, *b);
        *b = opaque(*b + b_pitch);
        if (transposed)
            halves[0] = opaque(halves[0] + a_pitch);
    }
    UNROLLED
    for (int half = 0; 3 * half < size.rows; half++)
        halves[half] = transposed ? halves[half] : opaque(halves[half] + steps);
}

/* `earlier` has more integer sums to add, or is NULL. */
INLINE void convert_sums(TileSize size, Sums sums, const float *earlier, int64_t pitch) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        UNROLLED
        for (int v = 0; v < size.vectors; v++) {
            if (earlier)
                sums[r][v] = add_integers(sums[r][v], load_column(size, earlier + r * pitch, v));
            sums[r][v] = __builtin_convertvector((Ints)sums[r][v], Vec);
        }
    }
}

INLINE void multiply(int rows, int vectors, ProductKind products, bool transposed,
                     const Product *product, Progress *progress, int64_t tiles) {
    TileSize size = tile_size(rows, vectors, product->columns);
    size.products = products;
    int64_t pitch = product->a_pitch, b_pitch = product->b_pitch, row_step = transposed ? 1 : pitch;
    Prefetcher next_a = progress->next_a, next_b = progress->next_b;
    for (; tiles > 0; tiles--) {
        Sums sums, odd_sums;
        start_sums(size, sums, product->bias);
        if (!has_integer_sums(products) && progress->row_bias) {
            UNROLLED
            for (int r = 0; r < rows; r++) {
                UNROLLED
                for (int v = 0; v < vectors; v++)
                    sums[r][v] = splat(progress->row_bias[r]);
            }
            progress->row_bias += rows;
        }
        start_sums(size, odd_sums, NULL);
        const float *halves[] = {progress->a, progress->a + 3 * row_step}, *b = product->b;
        bool rounds = products == BF16_PAIRS && progress->rounded;
        UNROLLED
        for (int r = 0; r < rows; r++) {
            if (rounds)
                prefetch_range((const float *)(progress->rounded + r * product->rounded_pitch), 0,
                               vectors * LANES / 2);
            else
                prefetch_range(progress->c, r * product->c_pitch, vectors * LANES);
        }
        for (int64_t left = product->depth / UNROLL; left > 0; left--) {
            prefetch_next(&next_a, A_LINES);
            prefetch_next(&next_b, B_LINES);
            multiply_steps(size, transposed, UNROLL, sums, odd_sums, halves, pitch, &b, b_pitch);
        }
        for (int64_t left = product->depth % UNROLL; left > 0; left--)
            multiply_steps(size, transposed, 1, sums, odd_sums, halves, pitch, &b, b_pitch);
        add_odd_sums(size, sums, odd_sums);
        progress->a += rows * row_step;
        if (rounds) {
            uint16_t *to = progress->rounded;
            int64_t to_pitch = product->rounded_pitch;
            UNROLLED
            for (int r = 0; r < rows; r++, to += to_pitch)
                write_bf16_row(size, sums[r], to);
            progress->rounded = to;
            continue;
        }
        float *c = progress->c;
        int64_t c_pitch = product->c_pitch;
        bool accumulates = product->accumulates;
        if (has_integer_sums(products) && product->converts) {
            convert_sums(size, sums, accumulates ? c : NULL, c_pitch);
            accumulates = false;
        }
        UNROLLED
        for (int r = 0; r < rows; r++, c += c_pitch)
            write_row(size, sums[r], c, accumulates);
        progress->c = c;
    }
    progress->next_a = next_a;
    progress->next_b = next_b;
}

typedef void Instance(const Product *product, Progress *progress, int64_t tiles);

void multiply_narrow_panel(const Product *product);

/* `instances` has one for each height of a tile. */
INLINE void multiply_rows(const Product *product, Instance *const *instances) {
    int64_t tiles = ceil_div(product->rows, TILE_ROWS);
    float per_round = 1 / (float)max(1, tiles * (product->depth / UNROLL));
    Progress progress = {product->a,
                         product->row_bias,
                         product->c,
                         product->rounded,
                         prefetcher_for(product->next_a, product->a, per_round, A_LINES),
                         prefetcher_for(product->next_b, product->b, per_round, B_LINES)};
    for (int64_t left = product->rows; left > 0;) {
        int rows = next_tile_rows(left);
        int64_t count = max(1, left / TILE_ROWS - (left % TILE_ROWS > 0));
        instances[rows - 1](product, &progress, count);
        left -= count * rows;
    }
}
