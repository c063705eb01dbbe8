/* Stores a tile's sums straight from their registers: integers as s8, u8 or f32, and floats as
 * bf16. It is the single pass of common/epilogue.c. */
#pragma once

#include "common/convert.h"
#include "tile_sums.h"

INLINE bool stores_from_registers(const Epilogue *epilogue, ProductKind products) {
    bool has_type =
        products == BF16_PAIRS
            ? epilogue->type == TYPE_BF16
            : epilogue->has_integer_sums && (is_int8(epilogue->type) || epilogue->type == TYPE_F32);
    return has_type && !epilogue->post_op_count && !epilogue->rounds_down;
}

INLINE void convert_each(TileSize size, Sums sums, bool to_floats) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = to_floats ? __builtin_convertvector((Ints)sums[r][v], Vec)
                                   : (Vec)to_integer(sums[r][v], -256, 256);
    }
}

/* A LANEWISE tile may lack several vectors at its end. Then `last_lanes` is not positive. */
INLINE int lanes_of(TileSize size, int v) {
    if (size.arrangement != LANEWISE)
        return v < size.vectors - 1 ? LANES : size.last_lanes;
    return (int)max(0, min(LANES, (size.vectors - 1 - v) * LANES + size.last_lanes));
}

/* Sets each sum to max(sum, floor) * factor + addend, with a column's values from two tables. */
INLINE void apply_tables(TileSize size, Sums sums, const float *floor, const float *factors,
                         const float *addends) {
    UNROLLED
    for (int v = 0; v < size.vectors; v++) {
        Vec factor = load(factors + v * LANES), addend = load(addends + v * LANES);
        UNROLLED
        for (int r = 0; r < size.rows; r++)
            sums[r][v] = (floor ? at_least(sums[r][v], *floor) : sums[r][v]) * factor + addend;
    }
}

INLINE void add_dst(Type type, TileSize size, Sums sums, const Epilogue *epilogue, int64_t shift,
                    const int64_t *offsets) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        const char *row = (const char *)epilogue->dst + (shift + offsets[r]) * type_bytes(type);
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            if (lanes_of(size, v))
                sums[r][v] +=
                    epilogue->sum_scale *
                    (load_as(type, row + v * LANES * type_bytes(type), lanes_of(size, v)) -
                     epilogue->sum_zero_point);
    }
}

INLINE void apply_arithmetic(TileSize size, Sums sums, const Epilogue *epilogue, int64_t channel,
                             int64_t shift, const int64_t *offsets) {
    const float *tables = epilogue->tables + channel;
    int64_t step = epilogue->table_size;
    apply_tables(size, sums, NULL, tables + TABLE_SCALE * step, tables + TABLE_BIAS * step);
    if (epilogue->adds_dst) {
        if (size.products == BF16_PAIRS)
            add_dst(TYPE_BF16, size, sums, epilogue, shift, offsets);
        else if (epilogue->type == TYPE_F32)
            add_dst(TYPE_F32, size, sums, epilogue, shift, offsets);
        else if (epilogue->type == TYPE_S8)
            add_dst(TYPE_S8, size, sums, epilogue, shift, offsets);
        else
            add_dst(TYPE_U8, size, sums, epilogue, shift, offsets);
    }
    float floor = epilogue->has_relu ? 0 : -INFINITY;
    apply_tables(size, sums, &floor, tables + TABLE_DST_FACTOR * step,
                 tables + TABLE_DST_ZERO_POINT * step);
}

INLINE void write_bytes_as(Type type, TileSize size, Sums sums, char *dst, const int64_t *offsets) {
    int columns = (size.vectors - 1) * LANES + size.last_lanes;
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        char *to = dst + offsets[r];
        UNROLLED
        for (int v = 0; v < size.vectors; v += 2, to += 2 * LANES) {
            int left = columns - v * LANES;
            if (v + 1 < size.vectors && __builtin_expect(left >= 2 * LANES, 1)) {
                store_saturated(type, to, (Ints)sums[r][v], (Ints)sums[r][v + 1]);
                continue;
            }
            if (left > 0)
                store_saturated_lanes(type, to, (Ints)sums[r][v], (int)min(LANES, left));
            if (v + 1 < size.vectors && left > LANES)
                store_saturated_lanes(type, to + LANES, (Ints)sums[r][v + 1], left - LANES);
        }
    }
}

INLINE void write_f32(TileSize size, Sums sums, float *dst, const int64_t *offsets) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        float *row = dst + offsets[r];
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            store_partial(row + v * LANES, sums[r][v], lanes_of(size, v));
    }
}

INLINE void write_bf16(TileSize size, Sums sums, uint16_t *dst, const int64_t *offsets) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        write_bf16_row(size, sums[r], dst + offsets[r]);
    }
}

/* Row r goes to `shift + offsets[r]` in dst. */
INLINE void write_bytes(TileSize size, Sums sums, const Epilogue *epilogue, int64_t channel,
                        int64_t shift, const int64_t *offsets) {
    if (size.products == BF16_PAIRS) {
        if (epilogue->has_arithmetic)
            apply_arithmetic(size, sums, epilogue, channel, shift, offsets);
        write_bf16(size, sums, (uint16_t *)epilogue->dst + shift, offsets);
        return;
    }
    if (epilogue->has_arithmetic || epilogue->type == TYPE_F32) {
        convert_each(size, sums, true);
        if (epilogue->has_arithmetic)
            apply_arithmetic(size, sums, epilogue, channel, shift, offsets);
        if (epilogue->type == TYPE_F32) {
            write_f32(size, sums, (float *)epilogue->dst + shift, offsets);
            return;
        }
        convert_each(size, sums, false);
    }
    if (epilogue->type == TYPE_S8)
        write_bytes_as(TYPE_S8, size, sums, (char *)epilogue->dst + shift, offsets);
    else
        write_bytes_as(TYPE_U8, size, sums, (char *)epilogue->dst + shift, offsets);
}
