/* The accumulators of a register tile: c[row][column] += a[row][k] * b[k][column].
 *
 * The tile is six rows by four vectors, or by two if there are 16 registers. That leaves registers
 * for one row of b and one value of a. At 6 x 4, ten loads feed 24 multiply-adds, which keeps both
 * units busy. */
#pragma once

#include "api.h"
#include "common/convert.h"
#include "common/integers.h"

#define TILE_ROWS 6
#define TILE_VECTORS (REGISTERS / 8)

#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define EACH_TILE_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_TILE_SIZE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

/* The products of dwords that this build has. */
#if defined(EMULATES_PRODUCTS) || (defined(USE_AVX512) && defined(ASSEMBLES_BF16))
#define HAS_BF16_PAIRS
#define EACH_PRODUCT(X, ...)                                                                       \
    X(WORDS, __VA_ARGS__)                                                                          \
    X(BYTE_PAIRS, __VA_ARGS__) X(BYTE_DOTS, __VA_ARGS__) X(BF16_PAIRS, __VA_ARGS__)
#elif defined(USE_AVX512) || defined(USE_AVX2)
#define EACH_PRODUCT(X, ...)                                                                       \
    X(WORDS, __VA_ARGS__) X(BYTE_PAIRS, __VA_ARGS__) X(BYTE_DOTS, __VA_ARGS__)
#elif defined(__aarch64__) && LANES == 4
#define EACH_PRODUCT(X, ...) X(WORDS, __VA_ARGS__) X(BYTE_DOTS, __VA_ARGS__)
#else
#define EACH_PRODUCT(X, ...) X(WORDS, __VA_ARGS__)
#endif

INLINE bool has_integer_sums(ProductKind products) { return products >= WORDS; }

/* The product of floats by a float type as it lies. */
INLINE ProductKind floats_by(Type type) {
    return type == TYPE_BF16 ? FLOATS_BY_BF16 : type == TYPE_F16 ? FLOATS_BY_F16 : FLOATS;
}

/* How many terms a dword of a holds. */
INLINE int terms_per_dword(ProductKind products) {
    return products < BF16_PAIRS ? 1 : products < BYTE_PAIRS ? 2 : 4;
}

/* All but `last_lanes` are known at compile time. Only the last vector of a row can be partial. */
typedef struct {
    int rows, vectors, last_lanes;
    Arrangement arrangement;
    ProductKind products;
} TileSize;

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

/* The height of the next tile. Two medium tiles are faster than a full one and a very short one. */
INLINE int next_tile_rows(int64_t left) {
    return (int)(left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? left / 2 : left);
}

INLINE TileSize tile_size(int rows, int vectors, int columns) {
    return (TileSize){rows, vectors, columns - (vectors - 1) * LANES, BROADCAST, FLOATS};
}

INLINE Vec load_column(TileSize size, const float *row, int v) {
    return v == size.vectors - 1 ? load_partial(row + v * LANES, size.last_lanes)
                                 : load(row + v * LANES);
}

INLINE void start_sums(TileSize size, Sums sums, const float *bias) {
    UNROLLED
    for (int v = 0; v < size.vectors; v++) {
        Vec start = bias ? load_column(size, bias, v) : splat(0);
        UNROLLED
        for (int r = 0; r < size.rows; r++)
            sums[r][v] = start;
    }
}

INLINE Vec factor_at(TileSize size, const float *a) {
    if (size.arrangement != BROADCAST)
        return size.products == WIDENED ? load_widened(a) : load(a);
    return size.products < BF16_PAIRS ? splat(*a) : splat_dword(a);
}

INLINE Vec add_product(ProductKind products, Vec sum, Vec a, Vec b) {
    return products < BF16_PAIRS    ? accumulate(sum, a, b)
           : products == BYTE_DOTS  ? add_byte_dots(sum, a, b)
           : products == BF16_PAIRS ? add_bf16_pairs(sum, a, b)
           : products == BYTE_PAIRS ? add_byte_pairs(sum, a, b)
                                    : add_word_products(sum, a, b);
}

INLINE Vec add_sums(TileSize size, Vec a, Vec b) {
    return has_integer_sums(size.products) ? add_integers(a, b) : a + b;
}

/* A small tile has too few sums to hide their latency, so odd terms go to a second set. Pairs of
 * bf16 have the longest. */
INLINE bool takes_turns(TileSize size) {
    int most = size.products == BF16_PAIRS && REGISTERS == 32 ? 2 * TILE_ROWS : TILE_ROWS;
    return size.arrangement == BROADCAST && size.rows * size.vectors <= most;
}

INLINE void add_odd_sums(TileSize size, Sums sums, Sums odd_sums) {
    UNROLLED
    for (int i = 0; i < size.rows * size.vectors * takes_turns(size); i++) {
        int r = i / size.vectors, v = i % size.vectors;
        sums[r][v] = add_sums(size, sums[r][v], odd_sums[r][v]);
    }
}

INLINE void add_products(TileSize size, Sums sums, const float *const *a, int64_t at,
                         const float *b) {
    Vec columns[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < size.vectors; v++)
        columns[v] = size.products == FLOATS_BY_BF16  ? load_whole_as(TYPE_BF16, b + v * LANES / 2)
                     : size.products == FLOATS_BY_F16 ? load_whole_as(TYPE_F16, b + v * LANES / 2)
                                                      : load(b + v * LANES);
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        Vec factor = factor_at(size, a[r] + at);
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = add_product(size.products, sums[r][v], factor, columns[v]);
    }
}

INLINE void write_bf16_row(TileSize size, const Vec *sums, uint16_t *c) {
    UNROLLED
    for (int v = 0; v < size.vectors; v += 2) {
        if (v + 2 < size.vectors || (v + 2 == size.vectors && size.last_lanes == LANES)) {
            store_two_as(TYPE_BF16, c + v * LANES, sums[v], sums[v + 1]);
            continue;
        }
        if (v + 2 == size.vectors)
            store_as(TYPE_BF16, c + v * LANES, sums[v], LANES);
        store_as(TYPE_BF16, c + (size.vectors - 1) * LANES, sums[size.vectors - 1],
                 size.last_lanes);
    }
}

INLINE void write_row(TileSize size, const Vec *sums, float *c, bool accumulates) {
    UNROLLED
    for (int v = 0; v < size.vectors; v++) {
        Vec sum = accumulates ? add_sums(size, sums[v], load_column(size, c, v)) : sums[v];
        if (v == size.vectors - 1)
            store_partial(c + v * LANES, sum, size.last_lanes);
        else
            store(c + v * LANES, sum);
    }
}
