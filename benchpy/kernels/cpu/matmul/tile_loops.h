/* The loops of the register tile in tile.h. tile.c and tile_integers.c instantiate them. */
#pragma once

#include "common/tensors.h"
#include "common/transpose.h"
#include "tile.h"
#include "tile_bytes.h"

/* A tile that is two vectors wide unrolls its inner loop. On a CPU that issues four instructions a
 * cycle, the loop overhead would otherwise displace multiply-adds. */
#define UNROLL 4

/* On entry, vector v has the sums of the v-th channel of each dword. This puts the channels in
 * order, and adds `initial` unless it is NULL. */
INLINE void interleave(Vec *sums, int vectors, const float *initial) {
    Ints alternating = lane_numbers() / 2 + lane_numbers() % 2 * LANES;
    UNROLLED
    for (int round = 1; round < vectors; round *= 2) {
        Vec mixed[TILE_VECTORS];
        UNROLLED
        for (int v = 0; v < vectors; v++)
            mixed[v] =
                shuffle(sums[v / 2], sums[(v + vectors) / 2], alternating + v % 2 * (LANES / 2));
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = mixed[v];
    }
    UNROLLED
    for (int v = 0; v < vectors; v++)
        sums[v] = initial ? add_integers(sums[v], load(initial + v * LANES)) : sums[v];
}

/* For groups of several dwords: each in turn is copied to all lanes of its group. */
INLINE void add_group_products(TileSize size, Sums sums, const float *const *a, int64_t at,
                               const float *b, int dwords) {
    Ints source_lanes = lane_numbers() & -dwords;
    for (; dwords > 0; dwords--, source_lanes += 1, b += size.vectors * LANES) {
        Vec columns[TILE_VECTORS];
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            columns[v] = load(b + v * LANES);
        UNROLLED
        for (int r = 0; r < size.rows; r++) {
            Vec factor = permute(load(a[r] + at), source_lanes);
            UNROLLED
            for (int v = 0; v < size.vectors; v++)
                sums[r][v] = add_product(size.products, sums[r][v], factor, columns[v]);
        }
    }
}

INLINE void multiply(int rows, int vectors, ProductKind products, Arrangement arrangement,
                     const Tile *tile, const Panel *panel) {
    bool dots = arrangement == DOTS, broadcasts = arrangement == BROADCAST;
    /* Integer sums go to the epilogue's buffer, which has room for whole vectors. */
    bool is_whole = dots || (products != FLOATS && products != BF16_PAIRS);
    int last_lanes = is_whole ? LANES : panel->columns - (vectors - 1) * LANES;
    TileSize size = {rows, vectors, last_lanes, arrangement, products};
    Sums sums, odd_sums;
    start_sums(size, sums, broadcasts ? panel->bias : NULL);
    start_sums(size, odd_sums, NULL);
    const float *a[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < rows; r++) {
        a[r] = tile->a[r];
        if (products == FLOATS)
            prefetch_range(tile->c[r], panel->c_shift, dots ? 1 : vectors * LANES);
        if (products == BF16_PAIRS && tile->bytes)
            prefetch_vectors(tile->bytes->dst, TYPE_BF16, tile->offsets[r] + panel->c_shift,
                             vectors);
        else if (products == BF16_PAIRS)
            prefetch_range(tile->c[r], panel->c_shift, vectors * LANES);
        else if (products != FLOATS && tile->bytes && tile->bytes->type == TYPE_F32)
            prefetch_range(tile->bytes->dst, tile->offsets[r] + panel->c_shift, vectors * LANES);
        else if (products != FLOATS && tile->bytes && tile->bytes->adds_dst)
            prefetch_bytes(tile->bytes->dst, tile->offsets[r] + panel->c_shift);
    }

    const Loop *loops = tile->loops, inner = loops[3];
    bool unrolls = TILE_VECTORS == 2 && rows > TILE_ROWS / 2 && broadcasts &&
                   inner.out_step == vectors * LANES;
    int dwords = arrangement == LANEWISE && products == BYTE_DOTS ? tile->group_dwords : 1;
    for (int64_t i = 0; i < loops[0].count; i++) {
        for (int64_t j = 0; j < loops[1].count; j++) {
            int64_t a_start = panel->a_shift + i * loops[0].in_step + j * loops[1].in_step;
            int64_t b_start = i * loops[0].out_step + j * loops[1].out_step;
            for (int64_t k = loops[2].count; k > 0; k--) {
                int64_t at = a_start;
                const float *b = panel->b + b_start;
                int64_t left = inner.count;
                for (; unrolls && left >= UNROLL; left -= UNROLL, b += UNROLL * vectors * LANES) {
                    UNROLLED
                    for (int step = 0; step < UNROLL; step++, at = opaque_index(at + inner.in_step))
                        add_products(size, takes_turns(size) && step % 2 ? odd_sums : sums, a, at,
                                     b + step * vectors * LANES);
                }
                for (; takes_turns(size) && left >= 2; left -= 2, b += 2 * inner.out_step) {
                    add_products(size, sums, a, at, b);
                    at = opaque_index(at + inner.in_step);
                    add_products(size, odd_sums, a, at, b + inner.out_step);
                    at = opaque_index(at + inner.in_step);
                }
                for (; dwords > 1 && left > 0; left--, at += inner.in_step, b += inner.out_step)
                    add_group_products(size, sums, a, at, b, dwords);
                for (; left > 0; left--, at += inner.in_step, b += inner.out_step)
                    add_products(size, sums, a, at, b);
                a_start += loops[2].in_step;
                b_start += loops[2].out_step;
            }
        }
    }
    add_odd_sums(size, sums, odd_sums);
    UNROLLED
    for (int r = 0; r < rows && arrangement == LANEWISE; r++)
        interleave(sums[r], vectors, panel->bias);
    if (products != FLOATS && rows == TILE_ROWS && tile->bytes) {
        size.last_lanes = panel->columns - (vectors - 1) * LANES;
        write_bytes(size, sums, tile->bytes, panel->channel, panel->c_shift, tile->offsets);
        return;
    }
    bool accumulates = !has_integer_sums(products) && tile->accumulates;
    int64_t shift = panel->c_shift;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        if (dots)
            sums[r][0] = add_across(sums[r], vectors) +
                         (panel->bias ? load_partial(panel->bias, vectors) : splat(0));
        write_row(dots ? tile_size(rows, 1, vectors) : size, sums[r], tile->c[r] + shift,
                  accumulates);
    }
}

/* Each instance is a separate function, which keeps register allocation simple. */
typedef void TileInstance(const Tile *tile, const Panel *panel);
